"""Markov chains and hidden Markov models, against sums over every path."""

import itertools

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pytest import approx
from scipy import special, stats

from platelet import PlateletError, compare, fit, simulate
from platelet.distributions import MarkovChain
from platelet.factors.discrete.chain import Steps, Trellis
from platelet.models import hmm

START, MOVE, EMIT = np.array([0.9, 0.1]), np.array([[0.2, 0.8], [0.6, 0.4]]), np.array([[0.7, 0.3], [0.1, 0.9]])


def vectorised(n, sequence=None):
    state = pyro.sample("state", MarkovChain(torch.tensor(START), torch.tensor(MOVE), n, sequence))
    with pyro.plate("time", n):
        pyro.sample("y", dist.Categorical(torch.tensor(EMIT)[state]))


def looped(y):
    probs = torch.tensor(START)
    for t in pyro.markov(range(len(y))):
        state = pyro.sample(f"state_{t}", dist.Categorical(probs))
        pyro.sample(f"y_{t}", dist.Categorical(torch.tensor(EMIT)[state]), obs=y[t])
        probs = torch.tensor(MOVE)[state]


def paths(y):
    found = {}
    for path in itertools.product(range(2), repeat=len(y)):
        emitted = [EMIT[state, seen] for state, seen in zip(path, y, strict=True) if seen is not None]
        found[path] = START[path[0]] * MOVE[path[:-1], path[1:]].prod() * np.prod(emitted)
    return found


def smoothed(y):
    found = paths(y)
    return sum(p * np.array(path) for path, p in found.items()) / sum(found.values())


@pytest.mark.parametrize("model", [vectorised, looped])
def test_first_state_emits_before_it_moves(model):
    assert np.exp(fit(model, {"y": [0, 1]}).log_evidence) == approx(0.4968)
    assert np.exp(fit(model, {"y": [0, None, 1]}).log_evidence) == approx(0.37728)
    assert np.exp(fit(model, {"y": [1, 1, 1, 0]}).log_prob({"y": [0, None, 1]}).sum()) == approx(0.37728)


@pytest.mark.parametrize("length", [1, 2, 5, 8])
def test_smoothing_decoding_and_draws(length):
    y = [0, 1, None, 1, 1, 0, 0, 1][:length]
    posterior, found = fit(vectorised, {"y": y}), paths(y)
    best = max(found, key=found.get)
    share = found[best] / sum(found.values())
    assert posterior.probs("state")[1].tolist() == approx(smoothed(y))
    assert tuple(posterior.most_probable("state")) == best
    assert tuple(fit(vectorised, {"y": [0, 0]}).most_probable("state", {"y": y})) == best
    assert fit(looped, {"y": y}).most_probable(f"state_{length - 1}") == best[-1]
    assert (posterior.draws("state") == best).all(-1).mean() == approx(
        share, abs=4.5 * (share * (1 - share) / 4000) ** 0.5
    )
    assert fit(vectorised, {"y": [0, 0]}).predict("state", {"y": y}).probs[1].tolist() == approx(smoothed(y))


def test_each_row_is_scored_given_those_before_it():
    y = [0, 1, None, 1, 0]
    prefixes = np.log([1] + [sum(paths(y[:length]).values()) for length in range(1, 6)])
    assert fit(vectorised, {"y": [1]}).log_prob({"y": y}) == approx(np.diff(prefixes))
    seen = fit(vectorised, {"y": [1]}).log_prob({"state": [0, 1], "y": [0, None]})
    assert np.exp(seen) == approx([0.9 * 0.7, 0.8])


def test_a_chain_holds_out_its_end():
    y = [0, 1, 1, 0, 0, 1, 1, 1]
    expected = -np.log(smoothed([None] * 2) * 0.6 + 0.3).mean()
    assert compare(vectorised, {"y": y}, "y", test=0.25).table["log_loss"].tolist() == approx([expected] * 3)


def test_forecast():
    y = [0, 1, 1]
    ahead = smoothed([*y, None, None])[-2:]
    posterior = fit(vectorised, {"y": y})
    assert posterior.forecast("state", 2).probs[1].tolist() == approx(ahead)
    assert posterior.forecast("y", 2).probs[1].tolist() == approx(0.3 + 0.6 * ahead)
    assert fit(vectorised, {"y": [1]}).forecast("y", 2, {"y": y}).probs[1].tolist() == approx(0.3 + 0.6 * ahead)


def test_interleaved_sequences():
    posterior = fit(vectorised, {"y": [0, 1, 1, 0, 1], "sequence": list("abaab")})
    assert np.exp(posterior.log_evidence) == approx(sum(paths([0, 1, 0]).values()) * sum(paths([1, 1]).values()))
    assert posterior.probs("state")[1][[0, 2, 3]].tolist() == approx(smoothed([0, 1, 0]))
    assert posterior.forecast("state").probs[1].item() == approx(smoothed([1, 1, None])[-1])
    again = posterior.predict("state", {"y": [1, 1], "sequence": ["c", "d"]})
    assert again.probs[1].tolist() == approx([smoothed([1])[0]] * 2)
    assert posterior.predict("state", {"y": [1, 1]}).probs[1].tolist() == approx(smoothed([1, 1]))


def test_compiled_loop_equals_the_derivative_of_the_total():
    torch.manual_seed(0)
    tables = [torch.randn(shape, dtype=torch.float64) * 3 for shape in [(4, 2), (4, 4, 2), (4, 2, 3000)]]
    steps = Steps.of(torch.randint(5, (3000,)))
    found = Trellis(steps, *tables).smoothed
    total = Trellis(steps, *(table.requires_grad_() for table in tables)).log_total()
    for ours, expected in zip(found, (total, *torch.autograd.grad(total.sum(), tables)), strict=True):
        assert torch.allclose(ours, expected, rtol=1e-8, atol=1e-10)


def test_a_long_loop_is_eliminated_as_a_chain():
    y = np.random.default_rng(0).integers(2, size=300)
    assert fit(looped, {"y": y}).log_evidence == approx(fit(vectorised, {"y": y}).log_evidence)


def test_an_observed_chain_is_conjugate():
    def model(n):
        move = pyro.sample("move", dist.Dirichlet(torch.ones(2, 2)).to_event(1))
        pyro.sample("weather", MarkovChain(torch.ones(2), move, n), infer={"states": ["dry", "wet"]})

    posterior = fit(model, {"weather": ["dry", "dry", "wet", "dry", "dry"]})
    assert posterior.distribution("move").base_dist.concentration.tolist() == [[3, 2], [2, 1]]
    assert posterior.log_evidence == approx(np.log(0.5 * special.beta(3, 2) * special.beta(2, 1)))
    with_gap = fit(model, {"weather": ["dry", "dry", None, "dry"]}, estimate="map")
    assert with_gap.method == "em"
    assert with_gap.mean("move")[0, 0] == approx(1, abs=1e-3)


@pytest.mark.parametrize(("states", "expected"), [(2, -341.8787), (3, -328.5275)])
def test_earthquakes(shared, states, expected):
    path = shared("data/tables/earthquakes.csv")
    with pytest.raises(PlateletError, match="year"):
        hmm(path, states, "poisson")
    posterior = fit(hmm(path, states, "poisson", types={"year": "ignore"}), path, estimate="ml")
    assert (posterior.method, posterior.converged) == ("em", True)
    assert posterior.log_likelihood == approx(expected, abs=1e-4)
    if states == 3:
        assert sorted(posterior.mean("lambda_count")) == approx([13.134, 19.713, 29.710], abs=1e-3)


@pytest.mark.parametrize(
    ("estimate", "method"), [("map", "em"), ("map", "optimize"), ("bayes", "mcmc"), ("bayes", "svi")]
)
def test_gaussian_emissions(estimate, method):
    regime = np.repeat([0, 1, 0, 1], 25)
    data = {"level": 10.0 * regime + np.random.default_rng(0).normal(size=100)}
    posterior = fit(hmm(data, 2), data, estimate=estimate, method=method)
    assert posterior.converged
    assert sorted(posterior.mean("mu_level")) == approx([data["level"][regime == k].mean() for k in (0, 1)], abs=0.02)
    assert len(set(zip(posterior.most_probable("state"), regime, strict=True))) == 2
    assert posterior.forecast("level").mean.item() > 8


def test_simulation_follows_the_chain():
    state = simulate(vectorised, n=20_000)["state"].to_numpy()
    moved = state[1:][state[:-1] == 0]
    assert stats.binomtest(int(moved.sum()), len(moved), 0.8).pvalue > 1e-5
