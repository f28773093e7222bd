"""Chains and series as they are written: numbered backwards, vectorised, side by side, and with states hidden."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch

from platelet import PlateletError, diagram
from platelet.distributions import MarkovChain
from tests.draw.test_diagram import edges, ground, normal

SERIES = {"y": [0.5, 1.5, 0.3, 1.2, 2.0]}


def walk(steps, start=None):
    def model():
        z = 0.0 if start is None else normal(f"z_{start}")
        for t in pyro.markov(steps):
            z = normal(f"z_{t}", z)

    return model


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (walk(range(3, -1, -1)), "z[3]>z[2] z[2]>z[1] z[1]>z[0]"),
        (walk(range(2, -1, -1), 3), "z[3]>z[2] z[2]>z[1] z[1]>z[0]"),
        (walk(range(0, 7, 2)), "z[0]>z[2] z[2]>z[4] z[4]>z[6]"),
        (walk([5, 1, 9]), "z[5]>z[1] z[1]>z[9]"),
    ],
)
def test_a_member_has_the_number_in_its_name(model, expected):
    assert ground(model) == edges(expected)
    drawn = diagram(model, unroll="both")
    assert "…" not in "".join(drawn.picture.positions)
    assert diagram(model).graph.graph["plates"]["steps"].size == len(edges(expected)) + 1


def test_a_backward_chain_looks_ahead():
    drawn = diagram(walk(range(8, -1, -1)), distributions=True)
    assert drawn.factorization() == "[∏ₜ₌₀⁷ P(zₜ|zₜ₊₁)] P(z₈)"
    assert drawn.graph.nodes["z"]["caption"] == "∼ Normal(zₜ₊₁, 1)"
    assert drawn.markov_blanket("z_8") == ["z[7]"]


def series(mean, observed):
    def model(y):
        with pyro.plate("steps", len(observed(y))):
            normal("next", mean(y), obs=observed(y))

    return model


@pytest.mark.parametrize(
    ("mean", "observed", "expected"),
    [
        (lambda y: y[:-1], lambda y: y[1:], "y_given>0 0>1 1>2 2>3"),
        (lambda y: y[:-1].log(), lambda y: y[1:].log(), "y_given>0 0>1 1>2 2>3"),
        (lambda y: y[1:-1] - y[:-2], lambda y: y[2:], "y_given>0 y_given>1 0>1 0>2 1>2"),
        (lambda y: torch.cat([torch.zeros(1), y[:-1]]), lambda y: y, "0>1 1>2 2>3 3>4"),
    ],
)
def test_a_vectorised_autoregression_hangs_from_its_own_steps(mean, observed, expected):
    named = {tuple(f"next[{end}]" if end.isdigit() else end for end in edge) for edge in edges(expected)}
    assert ground(series(mean, observed), SERIES) == named


@pytest.mark.parametrize("data", [SERIES, None])
def test_a_vectorised_autoregression_folds_to_a_chain(data):
    drawn = diagram(series(lambda y: y[:-1], lambda y: y[1:]), data)
    assert drawn.factorization() == "P(next₀|y_given) ∏ₜ₌₁ P(nextₜ|nextₜ₋₁)"
    assert not drawn.independent("next[0]", "next[2]") and drawn.independent("next[0]", "next[2]", given="next[1]")


def test_two_series_look_back_at_each_other():
    def model(a, b):
        with pyro.plate("steps", len(a) - 1):
            normal("u", b[:-1], obs=a[1:])
            normal("v", a[:-1] + a[1:], obs=b[1:])

    expected = "b_given>u[0] v[0]>u[1] a_given>v[0] u[0]>v[0] u[0]>v[1] u[1]>v[1]"
    assert ground(model, {"a": np.ones(3), "b": np.ones(3)}) == edges(expected)


def test_a_loop_reads_the_site_that_observed_a_cell():
    def model(y):
        for t in pyro.markov(range(1, 4)):
            normal(f"y_{t}", y[t], obs=y[t + 1])

    assert ground(model, SERIES) == edges("y_given>y[1] y[1]>y[2] y[2]>y[3]")


@pytest.mark.parametrize(
    "model", [series(lambda y: y[:-1], lambda y: y.diff()), series(lambda y: y[:-1] - y.mean(), lambda y: y[1:])]
)
def test_an_outcome_that_cannot_be_followed_is_marked_and_proves_nothing(model):
    drawn = diagram(model, SERIES)
    assert drawn.graph.nodes["y"]["caption"] == "data of next"
    with pytest.raises(PlateletError, match="also the data of 'next'"):
        drawn.independent("next[0]", "next[1]")
    with pytest.raises(PlateletError, match="also the data of 'next'"):
        drawn.markov_blanket("next[1]")


def test_a_hidden_chain_passes_on_all_of_the_past():
    def model():
        z, drift = 0.0, normal("drift")
        for t in pyro.markov(range(5)):
            normal(f"x_{t}", z + drift)
            z = normal(f"z_{t}", z + normal(f"u_{t}") + drift)

    found = diagram(model, hide="z").graph.edges
    assert found["u", "x"]["lags"] == (1, 2, 3, 4) and found["u", "x"]["steps"] == ("t−1", "t−2", "…")
    assert "steps" not in found["drift", "x"]


def test_chains_that_meet_stay_apart_and_stack_by_time():
    def model(y):
        a, b = (pyro.sample(name, MarkovChain(torch.ones(2), torch.ones(2, 2), len(y))) for name in "ab")
        with pyro.plate("steps", len(y)):
            normal("y", a + 2.0 * b, obs=y)

    assert ground(model, {"y": [0.0, 1.0]}) == edges("a[0]>a[1] b[0]>b[1] a[0]>y[0] b[0]>y[0] a[1]>y[1] b[1]>y[1]")
    places = diagram(model, SERIES, unroll=True).picture.positions
    assert places["a[2]"][0] == pytest.approx(places["b[2]"][0]) and places["a[0]"][1] == places["a[4]"][1]
    assert diagram(model).independent("a", "b")


def test_an_argument_that_is_bounded_in_python_keeps_its_edge():
    def model(b=0.01):
        pyro.sample("u", dist.Normal(0.0, b))
        pyro.sample("v", dist.Normal(0.0, max(b, 2.0)))
        pyro.sample("w", dist.Normal(0.0, 2.0))

    assert set(diagram(model, hyperparameters=["b"]).graph.succ["b"]) == {"u", "v"}


def urn():
    total = 0.0
    for n in pyro.plate("draws", 4):
        total = total + normal(f"x_{n}", total)


def field():
    x = {}
    for i in pyro.markov(range(3)):
        for j in pyro.markov(range(3)):
            x[i, j] = normal(f"x_{i}_{j}", x.get((i - 1, j), 0.0) + x.get((i, j - 1), 0.0))


def test_no_node_is_conditioned_on_itself():
    assert diagram(urn).factorization() == "∏ₙ P(xₙ|x_{<n})"
    assert diagram(urn).learning().factorization() == "[∏ₙ P(xₙ|x_{<n})] P(x_new|x)"
    assert diagram(field).factorization() == "∏ₜ P(xₜ₀|x_{<t,0}) ∏ₖ₌₁ P(xₜₖ|x_{<t,k},xₜ,ₖ₋₁)"


def test_two_series_that_look_back_at_each_other():
    def model(x, y):
        with pyro.plate("t", len(x) - 1):
            pyro.sample("u", dist.Normal(y[:-1], 1.0), obs=x[1:])
            pyro.sample("v", dist.Normal(x[:-1], 1.0), obs=y[1:])

    found = diagram(model, SERIES | {"x": SERIES["y"]}).factorization()
    assert found == "P(u₀|y_given) P(v₀|x_given) ∏ₜ₌₁ P(uₜ|vₜ₋₁) P(vₜ|uₜ₋₁)"
