import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.special import gammaln

from platelet import explain, fit, load, models
from platelet.errors import DataError, LimitError, ModelError, UndefinedError
from platelet.networks.dynamic import DynamicNetwork
from platelet.structure.dynamic import learn_dynamic_structure

TRUTH = DynamicNetwork(
    {"rain": ["dry", "wet"], "soil": ["a", "b", "c"], "coat": ["no", "yes"], "mud": ["no", "yes"]},
    {"rain": ["rain[t-1]"], "soil": ["rain", "soil[t-1]"], "coat": ["rain"], "mud": ["mud[t-1]", "soil"]},
    {
        "rain": [[0.9, 0.1], [0.2, 0.8]],
        "soil": [
            [[0.9, 0.05, 0.05], [0.5, 0.4, 0.1], [0.1, 0.5, 0.4]],
            [[0.2, 0.7, 0.1], [0.1, 0.3, 0.6], [0.1, 0.1, 0.8]],
        ],
        "coat": [[0.9, 0.1], [0.1, 0.9]],
        "mud": [[[0.9, 0.1], [0.6, 0.4], [0.3, 0.7]], [[0.6, 0.4], [0.3, 0.7], [0.05, 0.95]]],
    },
    {"rain": [0.5, 0.5], "soil": [[0.3, 0.3, 0.4]] * 2, "mud": [[0.5, 0.5]] * 3},
)
NODES = list(TRUTH.states)


def with_gaps(data, nodes, share=0.15):
    return data.assign(**data[nodes].mask(np.random.default_rng(0).random((len(data), len(nodes))) < share))


def test_complete_rows_are_counted_within_their_sequences():
    data = TRUTH.sample(30, 10)
    shuffled = data.iloc[np.arange(300).reshape(10, 30).T.ravel()]
    posterior = fit(models.dynamic_bayes_net(TRUTH, shuffled, sequence="sequence"), shuffled)
    assert posterior.exact
    before, network = data.groupby("sequence").shift(), posterior.network()
    counts = pd.crosstab([data["rain"], before["soil"]], data["soil"], dropna=True).to_numpy() + 2
    np.testing.assert_allclose(network.table("soil"), counts / counts.sum(1, keepdims=True))
    firsts = data[::30]["rain"].value_counts(sort=False).to_numpy() + 2
    np.testing.assert_allclose(network.initial.tables["rain"], firsts / 14)


@pytest.mark.parametrize("name", ["x", "n", "steps"])
@pytest.mark.parametrize("states", [[1, 2, 5], [False, True], pd.Categorical([2, 0, 1], [2, 0, 1]), ["b", "a"]])
def test_states_of_any_kind_are_counted_by_their_labels(states, name):
    data = pd.Series(states).sample(60, replace=True, random_state=0, ignore_index=True).to_frame(name)
    table = fit(models.dynamic_bayes_net([(f"{name}[t-1]", name)], data), data, estimate="ml").network().table(name)
    pairs = Counter(itertools.pairwise(data[name]))
    counts = np.array([[pairs[before, after] for after in table.columns] for before in table.index])
    np.testing.assert_allclose(table, counts / counts.sum(1, keepdims=True))


@pytest.mark.parametrize("gappy", [NODES, ["rain"], ["coat"], ["mud"]])
def test_with_gaps_a_step_of_em_uses_the_unrolled_networks_expected_counts(gappy):
    data = with_gaps(TRUTH.sample(4, 8), gappy, 0.3)
    model = models.dynamic_bayes_net(TRUTH, data, sequence="sequence")
    start = {f"theta_{node}": TRUTH.transition.tables[node] for node in NODES}
    start |= {f"initial_{node}": TRUTH.initial.tables[node] for node in ("rain", "soil", "mud")}
    assert "every M-step has a closed form" in explain(model, data, estimate="map", method="em").reason
    stepped = fit(model, data, estimate="map", method="em", init=start, max_iter=1)
    unrolled, counts = TRUTH.unroll(4), np.ones((6, 3))
    for _, rows in data.groupby("sequence"):
        given = {f"{n}[{t}]": state for n in NODES for t, state in enumerate(rows[n]) if isinstance(state, str)}
        for t in (1, 2, 3):
            counts += unrolled.query([f"rain[{t}]", f"soil[{t - 1}]", f"soil[{t}]"], given).to_numpy().reshape(6, 3)
    np.testing.assert_allclose(stepped.network().table("soil"), counts / counts.sum(1, keepdims=True))
    assert stepped.log_likelihood == pytest.approx(stepped.network().log_prob(data, "sequence").sum())


def test_a_hidden_node_is_learned_and_survives_saving(tmp_path):
    data = TRUTH.sample(1500).drop(columns="rain")
    model = models.dynamic_bayes_net(TRUTH, data, hidden={"rain": 2})
    posterior = fit(model, data, estimate="map")
    assert posterior.log_likelihood > TRUTH.log_prob(data).sum()
    network = load(posterior.save(tmp_path / "weather.fit"), model).network()
    assert sorted(network.transition.tables["rain"].diagonal()) == pytest.approx([0.8, 0.9], abs=0.07)  # 3 sds


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gibbs", "mcmc"])
def test_the_posterior_under_gaps_equals_the_sum_over_their_completions(method):
    rows = {"a": [0, None, 1, 1, None, 0, 0, 1], "b": [1, 0, None, 1, 1, 0, None, 0]}
    weights, means = [], []
    for a1, a4, b2, b6 in itertools.product((0, 1), repeat=4):
        a, b = np.array([0, a1, 1, 1, a4, 0, 0, 1]), np.array([1, 0, b2, 1, 1, 0, b6, 0])
        of_a, of_b = np.full((2, 2), 2.0), np.full((2, 2, 2), 2.0)
        np.add.at(of_a, (b[:-1], a[1:]), 1)
        np.add.at(of_b, (a[1:], a[:-1], b[1:]), 1)
        weights.append(np.exp(sum(gammaln(c).sum() - gammaln(c.sum(-1)).sum() for c in (of_a, of_b))))
        means.append(of_a / of_a.sum(-1, keepdims=True))
    data = pd.DataFrame(rows)
    model = models.dynamic_bayes_net([("b[t-1]", "a"), ("a[t-1]", "b"), ("a", "b")], data)
    found = fit(model, data, method=method, chains=2, draws=500, warmup=200).mean("theta_a")
    np.testing.assert_allclose(found, np.average(means, 0, weights), atol=0.025)  # 4 sds of 1,000 draws


def test_a_blank_row_in_a_file_is_a_step(tmp_path):
    data = TRUTH.sample(40)[["rain", "coat"]].astype(object)
    data.iloc[[5, 20]] = None
    data.to_csv(path := tmp_path / "days.csv", index=False)
    graph = [("rain[t-1]", "rain"), ("rain", "coat")]
    fits = [fit(models.dynamic_bayes_net(graph, rows), rows, estimate="map") for rows in (data, path)]
    assert fits[0].log_likelihood == pytest.approx(fits[1].log_likelihood)


def test_under_maximum_likelihood_only_a_row_that_can_be_used_must_be_determined():
    data = TRUTH.sample(500)
    posterior = fit(models.dynamic_bayes_net(TRUTH, data), data, estimate="ml")
    assert posterior.network().log_prob(data).sum() == pytest.approx(posterior.log_likelihood)
    data = {"x": ["a", "a", "b"]}
    with pytest.raises(UndefinedError, match="table of 'x' undetermined"):
        fit(models.dynamic_bayes_net([("x[t-1]", "x")], data), data, estimate="ml").network()


@pytest.mark.parametrize("share", [0, 0.1])
def test_the_graph_is_learned(share):
    data = with_gaps(TRUTH.sample(100, 20), NODES, share)
    assert set(learn_dynamic_structure(data, sequence="sequence").edges) == set(TRUTH.graph.edges)


def test_learning_assumes_neither_the_sequences_nor_the_order():
    rows = TRUTH.sample(4, 50)[["sequence", "rain"]].rename(columns={"sequence": "farm"})
    rows, graph = rows.assign(visit=[1, 3, 2, 4] * 50), [("rain[t-1]", "rain")]
    with pytest.raises(DataError, match="'farm' is no node"):
        models.dynamic_bayes_net(graph, rows)
    with pytest.raises(DataError, match="'visit' is no node, and goes back at row 3"):
        models.dynamic_bayes_net(graph, rows, sequence="farm")
    with pytest.raises(DataError, match="pass sequence=None"):
        learn_dynamic_structure(rows)
    with pytest.raises(DataError, match="a value of 'visit' twice"):
        learn_dynamic_structure(rows, sequence="farm")
    told = {"sequence": "farm", "types": {"visit": "ignore"}}
    assert list(learn_dynamic_structure(rows, **told, tiers=None, forbidden=None).edges) == graph
    assert "visit" in models.dynamic_bayes_net(graph, rows, **told).ignored


def test_no_pair_of_rows_spans_two_sequences():
    """Each sequence ends as the next begins, and there is no other pattern."""
    coins = np.random.default_rng(0).choice(["heads", "tails"], 501)
    data = {"coin": coins.repeat(2)[1:-1], "game": np.arange(500).repeat(2)}
    assert not learn_dynamic_structure(data, sequence="game").edges
    assert list(learn_dynamic_structure({"coin": data["coin"]}).edges) == [("coin[t-1]", "coin")]


@pytest.mark.parametrize(
    ("graph", "options", "error", "message"),
    [
        ([("rain", "rain[t-1]")], {}, ModelError, "Edges lead into the present"),
        ([("rain", "rain")], {}, ModelError, r"write 'rain\[t-1\]'"),
        ([("rain[t-2]", "rain")], {}, DataError, "longer lag"),
        ([("rain[t-1]", "heat")], {}, DataError, "'heat' is continuous"),
        ([("rain[t-1]", "mud")], {"sequence": "mud"}, ModelError, "cannot be a node too"),
        ([("rain[t-1]", "mud")], {"sequence": "mudd"}, DataError, "Did you mean 'mud'"),
        ([("rain[t-1]", "mud")], {"hidden": {"h": 2}}, ModelError, "which the graph lacks"),
        ([("h[t-1]", "h"), ("h", "mud")], {"hidden": {"h": 2000}}, LimitError, "2,000 joint states"),
    ],
)
def test_a_faulty_model_is_refused(graph, options, error, message):
    with pytest.raises(error, match=message):
        models.dynamic_bayes_net(graph, TRUTH.sample(50).assign(heat=np.linspace(0, 1, 50)), **options)
