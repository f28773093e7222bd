"""Captions say what the code says, and factorisations mention only what exists."""

import math

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch

from platelet import diagram, models
from tests.draw.test_diagram import edges, ground, normal


@pytest.mark.parametrize(
    ("make", "caption"),
    [
        (lambda p, a, b: dist.Categorical(p), "Categorical(θ)"),
        (lambda p, a, b: dist.Categorical(logits=p), "Categorical(logits=θ)"),
        (lambda p, a, b: dist.Categorical(p / a.exp()), "Categorical(θ/exp(a))"),
        (lambda p, a, b: dist.Multinomial(5, p), "Multinomial(5, θ)"),
        (lambda p, a, b: dist.Bernoulli(1 - p[0]), "Bernoulli(1 − θ[0])"),
        (lambda p, a, b: dist.Normal(a - (b - 1), 1 / p[1]), "Normal(a − (b − 1), 1/θ[1])"),
        (lambda p, a, b: dist.Normal(-(a + b) * 2, p[0] ** -0.5), "Normal(2·(−(a + b)), 1/√θ[0])"),
        (lambda p, a, b: dist.Normal(a / (b * a), (a * b) ** 2), "Normal(a/(b·a), (a·b)²)"),
        (lambda p, a, b: dist.Normal(a.long() + b, 1.0), "Normal(f(a, b), 1)"),
        (lambda p, a, b: dist.Normal(2**a, p[2].sqrt()), "Normal(2^a, √θ[2])"),
        (lambda p, a, b: dist.Normal(torch.where(a > 0, a, b), 1.0), "Normal(f(a, b), 1)"),
    ],
)
def test_captions(make, caption):
    def model():
        theta = pyro.sample("theta", dist.Dirichlet(torch.ones(3)))
        pyro.sample("y", make(theta, normal("a"), normal("b")))

    assert diagram(model, distributions=True).graph.nodes["y"]["caption"] == f"∼ {caption}"


def test_a_caption_uses_labels_and_steps():
    def model(u):
        z = torch.tensor(0.0)
        for t in pyro.markov(range(len(u))):
            z = normal(f"state_{t}", 0.9 * z + u[t])

    graph = diagram(model, n=4, distributions=True, labels={"state": "z"}).graph
    assert graph.nodes["state"]["caption"] == "∼ Normal(0.9·zₜ₋₁ + uₜ, 1)"


def test_a_caption_does_not_take_one_turn_for_all():
    def model():
        mu = pyro.sample("mu", dist.Normal(torch.zeros(3), 1.0).to_event(1))
        for i in pyro.plate("rows", 3):
            pyro.sample(f"y_{i}", dist.Normal(mu[i], 1.0 + i))

    assert diagram(model, distributions=True).graph.nodes["y"]["caption"] == "∼ Normal(μ[n], …)"


def autoregression(order, steps):
    def model():
        past = []
        for t in pyro.markov(range(steps), history=order):
            past.append(normal(f"x_{t}", sum(past[-order:], 0.0)))

    return model


def observed_at(steps):
    def model():
        z = normal("z_0")
        for t in pyro.markov(range(1, 10)):
            z = normal(f"z_{t}", z)
            if t in steps:
                normal(f"y_{t}", z)

    return model


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (autoregression(2, 5), "P(x₀) P(x₁|x₀) ∏ₜ₌₂ P(xₜ|xₜ₋₁,xₜ₋₂)"),
        (autoregression(2, 2), "P(x₀) P(x₁|x₀)"),
        (autoregression(8, 20), "P(x₀) [∏ₜ₌₁⁷ P(xₜ|xₜ₋₁,…,x₀)] ∏ₜ₌₈ P(xₜ|xₜ₋₁,xₜ₋₂,…,xₜ₋₈)"),
        (observed_at(range(10)), "P(z₀) ∏ₜ₌₁ P(zₜ|zₜ₋₁) P(yₜ|zₜ)"),
        (observed_at(range(4)), "P(z₀) [∏ₜ₌₁ P(zₜ|zₜ₋₁)] ∏ₜ₌₁³ P(yₜ|zₜ)"),
        (observed_at(range(1, 10, 2)), "P(z₀) [∏ₜ₌₁ P(zₜ|zₜ₋₁)] ∏ₜ₌₁,₃,₅,…,₉ P(yₜ|zₜ)"),
    ],
)
def test_a_factorisation_mentions_only_steps_that_exist(model, expected):
    assert diagram(model).factorization() == expected


def test_a_late_lag_in_the_data_is_drawn():
    def model(y):
        for t in pyro.markov(range(len(y))):
            normal(f"y_{t}", y[t - 12] if t >= 12 else 0.0, obs=y[t])

    assert diagram(model, {"y": np.arange(30.0)}).factorization() == "[∏ₜ₌₀¹¹ P(yₜ)] ∏ₜ₌₁₂ P(yₜ|yₜ₋₁₂)"


def test_the_states_of_a_markov_chain_depend_on_one_another():
    data = {"x": ["a", "b", "a", "a"]}
    result = diagram(models.hmm(data, 2), data, labels={"state": "z"})
    assert "P(z₀|initial) [∏ₜ₌₁ P(zₜ|zₜ₋₁,transition)]" in result.factorization()
    parameters = ["initial", "transition", "theta_x"]
    assert not result.independent("x[0]", "x[3]", given=parameters)
    assert result.independent("x[0]", "x[3]", given=[*parameters, "state[2]"])


def test_a_markov_chain_starts_again_with_each_sequence():
    data = {"x": ["a", "b", "a", "a"], "who": ["p", "q", "p", "q"]}
    found = ground(models.hmm(data, 2, sequence="who"), data)
    assert {edge for edge in found if edge[0].startswith(("state", "initial")) and edge[1][0] == "s"} == edges(
        "initial>state[0] initial>state[1] state[0]>state[2] state[1]>state[3]"
    )


def test_learning_has_a_factorisation():
    picture = diagram(models.coin(), {"flip": [0, 1]}, labels={"flip": "y", "flip[new]": r"$\hat y$"}).learning()
    assert picture.factorization() == "P(θ) [∏ₙ P(yₙ|θ)] P(ŷ|θ)"
    assert picture.factorization("latex").endswith(r"P(\hat{y} \mid \theta)")


def test_names_are_text_in_html():
    def model():
        with pyro.plate("rows", 2):
            normal("<b>", normal("mu"))

    n = "<sub><i>n</i></sub>"
    assert diagram(model).factorization("html") == f"∏{n} P(<i>μ</i>{n}) P(&lt;b&gt;{n} | <i>μ</i>{n})"


def test_a_caption_holds_for_every_turn():
    def model():
        a, b = normal("a"), normal("b")
        for i in pyro.plate("rows", 5):
            normal(f"y_{i}", a if i < 2 else b)
        z = torch.tensor(0.0)
        for t in pyro.markov(range(8)):
            z = pyro.sample(f"z_{t}", dist.Normal(z, 1.0 if t < 4 else 2.0))

    nodes = diagram(model, distributions=True).graph.nodes
    assert (nodes["y"]["caption"], nodes["z"]["caption"]) == ("∼ Normal(…, 1)", "∼ Normal(zₜ₋₁, …)")


def test_a_value_that_went_through_python_is_not_written_as_a_constant():
    def model():
        a, c = normal("a"), normal("c")
        pyro.sample("y", dist.Normal(a, math.exp(c)))
        normal("z", a)

    nodes = diagram(model, distributions=True).graph.nodes
    assert not nodes["y"].get("caption") and nodes["z"]["caption"] == "∼ Normal(a, 1)"


def test_one_symbol_does_not_stand_for_several_members():
    def model():
        dice = [normal(f"d_{i}") for i in pyro.plate("dice", 3)]
        normal("gap", dice[0] - dice[1])
        with pyro.plate("people", 2):
            z = normal("z")
        with pyro.plate("i", 2, dim=-2), pyro.plate("j", 2, dim=-1):
            normal("tie", z[:, None] - z[None, :])

    captions = dict(diagram(model, distributions=True).graph.nodes(data="caption"))
    assert (captions["gap"], captions["tie"]) == ("∼ Normal(f(d), 1)", "∼ Normal(f(z), 1)")
