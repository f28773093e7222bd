from itertools import combinations, product

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

from platelet import diagram, fit
from platelet.draw import draw_graph
from platelet.errors import LimitError, ModelError
from platelet.models import boltzmann

RING = [("a", "b"), ("a", "d"), ("b", "c"), ("c", "d")]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    cause = rng.random((300, 1)) < 0.4
    return pd.DataFrame((cause ^ (rng.random((300, 4)) < [0.1, 0.2, 0.3, 0.8])).astype(int), columns=list("abcd"))


def statistics(rows, edges):
    return np.column_stack([rows, *(rows[a] * rows[b] for a, b in edges)])


def by_brute_force(theta, units, edges):
    """Every joint state, its log probability, and log Z."""
    states = pd.DataFrame(product((0, 1), repeat=len(units)), columns=list(units))
    scores = statistics(states, edges) @ theta
    return states, scores - logsumexp(scores, 0), logsumexp(scores, 0)


def estimate_of(posterior):
    return np.concatenate([posterior.mean("bias"), posterior.mean("weight")])


@pytest.mark.parametrize("edges", [RING, list(combinations("abcd", 2))])
def test_ml_moments_equal_the_datas(data, edges):
    posterior = fit(boltzmann(data, edges), data, estimate="ml")
    states, log_probs, log_z = by_brute_force(estimate_of(posterior), "abcd", edges)
    assert np.exp(log_probs) @ statistics(states, edges) == pytest.approx(statistics(data, edges).mean(0), abs=1e-6)
    assert posterior.mean("log_Z") == pytest.approx(log_z)
    assert posterior.log_prob(states) == pytest.approx(log_probs)
    given = (states.a == 1) & (states.c == 0)
    expected = np.average(states.b[given], weights=np.exp(log_probs[given]))
    assert posterior.predict("b", {"a": [1], "c": [0]}).probs[1].item() == pytest.approx(expected)


def test_map_moments_fall_short_by_the_priors_pull(data):
    theta = estimate_of(fit(boltzmann(data, RING, prior=0.5), data, estimate="map"))
    states, log_probs, _ = by_brute_force(theta, "abcd", RING)
    gap = statistics(data, RING).sum(0) - len(data) * np.exp(log_probs) @ statistics(states, RING)
    assert gap == pytest.approx(theta / 0.5**2, abs=1e-3)


def test_bayes_matches_quadrature(data):
    rows, edges = data[["a", "b"]][:12], [("a", "b")]
    grid = np.array(list(product(np.linspace(-8, 8, 41), repeat=3))).T
    log_density = statistics(rows, edges).sum(0) @ grid - 12 * by_brute_force(grid, "ab", edges)[2]
    weights = np.exp(log_density - (grid**2).sum(0) / 8)
    mean = np.average(grid[2], weights=weights)
    sd = np.average((grid[2] - mean) ** 2, weights=weights) ** 0.5
    # Four standard errors at an effective size of 500, an eighth of the draws.
    assert fit(boltzmann(rows), rows).mean("weight").item() == pytest.approx(mean, abs=4 * sd / 500**0.5)


def test_hidden_units_and_gaps_are_summed_out(data):
    rows = data.astype(float).mask(np.arange(1200).reshape(300, 4) % 17 == 0)
    posterior = fit(boltzmann(rows, hidden=1), rows, estimate="map", method="optimize", restarts=1)
    states, log_probs, _ = by_brute_force(estimate_of(posterior), [*"abcd", "h1"], [(unit, "h1") for unit in "abcd"])
    agrees = ~(abs(rows.to_numpy()[:, None] - states[list("abcd")].to_numpy()) > 0).any(-1)
    assert posterior.log_likelihood == pytest.approx(np.log(agrees @ np.exp(log_probs)).sum())
    a, b, _, d = posterior.mean("weight")
    assert a * b > 1 and a * d < -1


def test_z_of_a_chain_too_long_to_list():
    rows = pd.DataFrame(np.random.default_rng(0).integers(2, size=(30, 40))).rename(columns="u{:02}".format)
    posterior = fit(boltzmann(rows, nx.path_graph(rows.columns)), rows, estimate="map")
    bias, message = posterior.mean("bias"), np.ones(2)
    for left, weight in zip(bias, posterior.mean("weight"), strict=False):
        message = (message * np.exp([0, left])) @ np.exp([[0, 0], [0, weight]])
    assert posterior.mean("log_Z") == pytest.approx(np.log(message @ np.exp([0, bias[-1]])))


def test_replicated_rows_follow_the_energy(data):
    again = fit(boltzmann(data, RING), data, estimate="ml").replicate()
    assert statistics(again, RING).mean(0) == pytest.approx(statistics(data, RING).mean(0), abs=4 * 0.5 / 300**0.5)


def test_z_out_of_reach_is_refused_with_its_cost():
    with pytest.raises(LimitError, match=r"Z is out of reach for 40 units .* 2\.2e\+12 cells"):
        boltzmann(pd.DataFrame(np.eye(40, dtype=int)))


def test_the_diagram_is_a_factor_graph(data):
    model = boltzmann(data, RING)
    for graph in (model.graph, diagram(model, data).graph.to_undirected()):
        factors = [name for name, kind in graph.nodes(data="kind") if kind == "factor" and name != "1/Z"]
        assert sorted(tuple(sorted(set(graph[name]) - {"weight"})) for name in factors) == RING
    assert diagram(model, data).independent("a", "c", ["b", "d", "bias", "weight"])
    assert not diagram(model, data).independent("a", "c", ["b", "bias", "weight"])
    assert draw_graph(model.graph).svg.count("<text") >= 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"edges": [("a", "a")]}, "itself"), ({"hidden": ["a"]}, "also a column"), ({"edges": RING, "hidden": 1}, "lack")],
)
def test_bad_graphs(data, arguments, message):
    with pytest.raises(ModelError, match=message):
        boltzmann(data, **arguments)
