import numpy as np
import pandas as pd
import pytest

from platelet.errors import DataError, LimitError, UndefinedError
from platelet.networks import Network
from platelet.networks.dynamic import DynamicNetwork, read_dynamic_network

YES_NO = ["yes", "no"]


def umbrella(**changes):
    """From Russell and Norvig's chapter on reasoning over time."""
    parts = {
        "states": {"rain": YES_NO, "umbrella": YES_NO},
        "parents": {"rain": ["rain[t-1]"], "umbrella": ["rain"]},
        "tables": {"rain": [[0.7, 0.3], [0.3, 0.7]], "umbrella": [[0.9, 0.1], [0.2, 0.8]]},
        "initial": {"rain": [0.5, 0.5]},
    }
    return DynamicNetwork(**parts | changes)


def random_process(seed):
    random, nodes = np.random.default_rng(seed), ["a", "b", "c"]
    states = {node: ["x", "y", "z"][: random.choice([1, 2, 2, 3])] for node in nodes}
    within = {
        node: [other for other in nodes[place + 1 :] if random.random() < 0.5] for place, node in enumerate(nodes)
    }
    parents = {node: [f"{other}[t-1]" for other in nodes if random.random() < 0.4] + within[node] for node in nodes}

    def tables(parents):
        for node in nodes:
            weights = random.random([len(states[name[0]]) for name in (*parents[node], node)])
            weights *= (weights > 0.2) | (weights == weights.max(-1, keepdims=True))
            yield node, weights / weights.sum(-1, keepdims=True)

    return DynamicNetwork(states, parents, dict(tables(parents)), dict(tables(within)))


def brute_force(network, rows, steps):
    """The probability of the rows, and each of so many steps' marginals given them, from the whole joint."""
    nodes, operands = list(network.states), []
    for step in range(steps):
        part = network.transition if step else network.initial
        for node, states in network.states.items():
            axes = [3 * (step - (len(name) > 1)) + nodes.index(name[0]) for name in (*part.parents[node], node)]
            seen = rows[node].iloc[step] if node in rows and step < len(rows) else None
            operands += [part.tables[node] * [pd.isna(seen) or seen == state for state in states], axes]
    joint = np.einsum(*operands, range(3 * steps), optimize="greedy")
    marginals = [np.einsum(joint, range(3 * steps), [axis]) for axis in range(3 * steps)]
    return joint.sum(), np.concatenate(marginals).reshape(steps, -1) / joint.sum()


def test_the_umbrella_has_the_textbooks_numbers():
    rows = {"umbrella": ["yes", "yes"]}
    assert umbrella().filter(rows)["rain", "yes"].tolist() == pytest.approx([0.818, 0.883], abs=5e-4)
    assert umbrella().smooth(rows)["rain", "yes"].tolist() == pytest.approx([0.883, 0.883], abs=5e-4)
    assert umbrella().forecast(rows, 50)["rain", "yes"][[1, 50]].tolist() == pytest.approx([0.653, 0.5], abs=5e-4)
    assert umbrella().forecast(None, 2)["umbrella", "yes"].tolist() == pytest.approx([0.55, 0.55])


@pytest.mark.parametrize("seed", range(12))
def test_every_answer_equals_brute_force(seed, either_kernel):
    network, random = random_process(seed), np.random.default_rng(seed)
    data = network.sample(3, 2, seed).iloc[[3, 0, 1, 4, 2]]  # interleaved, and of two lengths
    for node, share in zip("abc", random.choice([0, 0.4, 0.4, 1], 3), strict=True):
        data[node] = data[node].mask(random.random(5) < share)
    filtered, smoothed = network.filter(data, "sequence"), network.smooth(data, "sequence")
    ahead, log_probs = network.forecast(data, 2, "sequence"), network.log_prob(data, "sequence")
    for label, rows in data.groupby("sequence"):
        total, marginals = brute_force(network, rows, len(rows) + 2)
        np.testing.assert_allclose(smoothed.loc[rows.index], marginals[:-2], atol=1e-12)
        np.testing.assert_allclose(ahead.loc[label], marginals[-2:], atol=1e-12)
        assert log_probs[data["sequence"] == label].sum() == pytest.approx(np.log(total), abs=1e-12)
        for step, index in enumerate(rows.index, 1):
            np.testing.assert_allclose(filtered.loc[index], brute_force(network, rows[:step], step)[1][-1], atol=1e-12)


def test_a_state_that_underflows_can_come_back(either_kernel):
    """The coin never changes. After 400 heads the odds on the other are 1e-382, and 401 tails restore them."""
    network = umbrella(tables={"rain": np.eye(2), "umbrella": [[0.9, 0.1], [0.1, 0.9]]})
    rows = {"umbrella": ["yes"] * 400 + ["no"] * 401}
    assert network.filter(rows)["rain", "no"].iloc[-1] == pytest.approx(0.9)
    np.testing.assert_allclose(network.smooth(rows)["rain", "no"], 0.9)
    assert network.log_prob(rows).sum() == pytest.approx(400 * np.log(0.09) + np.log(0.5))


def test_it_equals_pyagrum():
    peers = pytest.importorskip("benchmarks.dynamics")
    network, hidden = peers.coupled(3, 3, 1), ["h0", "h1", "h2"]
    data = network.sample(20).drop(columns=hidden).astype(str).mask(np.random.default_rng(0).random((20, 3)) < 0.2)
    peer = peers.to_pyagrum(network)
    engine = peers.ktbn.KTBNInference(peer)
    found = peers.smoothed(engine, [*peers.records(data), {}, {}], hidden)
    expected = np.concatenate([[tensor.toarray() for tensor in series] for series in found], 1)
    np.testing.assert_allclose(network.smooth(data)[hidden], expected[:20], atol=1e-12)
    np.testing.assert_allclose(network.filter(data)[hidden].iloc[-1], expected[19], atol=1e-12)
    np.testing.assert_allclose(network.forecast(data, 2)[hidden], expected[20:], atol=1e-12)
    assert network.log_prob(data).sum() == pytest.approx(engine.logObservationProbability())


def test_samples_follow_the_tables():
    network, count = random_process(3), 4000
    shares = pd.get_dummies(network.sample(3, count).drop(columns="sequence")).to_numpy().reshape(count, 3, -1).mean(0)
    np.testing.assert_allclose(shares, brute_force(network, pd.DataFrame(), 3)[1], atol=4 * 0.5 / count**0.5)


@pytest.mark.parametrize("suffix", ["bif", "xdsl"])
def test_a_saved_network_comes_back(tmp_path, suffix):
    first = Network(
        {"umbrella": YES_NO, "rain": YES_NO},
        {"rain": ["umbrella"]},
        {"umbrella": [0.2, 0.8], "rain": [[0.6, 0.4], [0.1, 0.9]]},
    )
    network, rows = umbrella(initial=first), {"umbrella": ["yes", None, "no"]}
    again = read_dynamic_network(network.save(tmp_path / f"two.{suffix}"))
    expected = network.unroll(3).query("rain[1]", {"umbrella[0]": "yes", "umbrella[2]": "no"})
    for each in (network, again):
        np.testing.assert_allclose(each.smooth(rows)["rain"].iloc[1], expected)
    with pytest.raises(DataError, match="has each node twice"):
        read_dynamic_network(first.save(tmp_path / f"one.{suffix}"))


def test_a_blank_row_in_a_file_is_a_step(tmp_path):
    (path := tmp_path / "days.csv").write_text("umbrella,note\nyes,1\n,\nyes,2\n,\n")
    np.testing.assert_allclose(umbrella().filter(path), umbrella().filter({"umbrella": ["yes", None, "yes"]}))
    path.write_text("umbrella,note\nyes,1\nno,2\n,\n,\n")
    np.testing.assert_allclose(umbrella().filter(path), umbrella().filter({"umbrella": ["yes", "no"]}))


def test_impossible_rows_are_named():
    network = umbrella(tables={"rain": np.eye(2), "umbrella": np.eye(2)})
    rows = {"umbrella": ["yes", "no", "yes", "no"], "who": [1, 1, 1, 2]}
    with pytest.raises(UndefinedError, match=r"index 1 is impossible .* umbrella = 'no'"):
        network.smooth(rows, "who")
    np.testing.assert_allclose(network.log_prob(rows, "who"), [np.log(0.5), -np.inf, np.nan, np.log(0.5)])


def test_a_wide_network_is_cheap_if_it_is_observed_and_refused_if_not():
    nodes = [f"x{n}" for n in range(40)]
    parents, stay = {node: [f"{node}[t-1]"] for node in nodes}, [[0.9, 0.1], [0.1, 0.9]]
    network = DynamicNetwork(
        dict.fromkeys(nodes, YES_NO), parents, dict.fromkeys(nodes, stay), dict.fromkeys(nodes, (0.5, 0.5))
    )
    assert network.log_prob(dict.fromkeys(nodes, ("yes", "yes")))[1] == pytest.approx(40 * np.log(0.9))
    with pytest.raises(LimitError, match="joint of 39 nodes"):
        network.filter({"x0": ["yes", "no"]})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"initial": {}}, "first step. Node 'rain' has no table"),
        ({"initial": {"rain": [[0.5, 0.5]] * 2}}, "first step. The table of 'rain' has shape"),
        ({"parents": {"rain": ["rain[t-2]"]}}, "For a longer lag"),
        ({"parents": {"rain": ["rian[t-1]"]}}, "Did you mean 'rain'"),
        ({"parents": {"rain[t-1]": ["rain"]}}, "can only be a parent"),
        ({"initial": Network({"rain": YES_NO}, {}, {"rain": [1, 0]})}, "the same nodes"),
    ],
)
def test_a_faulty_network_is_refused(changes, message):
    with pytest.raises(DataError, match=message):
        umbrella(**changes)


def test_the_picture_shows_both_steps():
    assert "umbrella" in umbrella().draw().svg
    assert set(umbrella().graph.edges) == {("rain[t-1]", "rain"), ("rain", "umbrella")}


def test_rows_that_show_themselves_to_be_out_of_order_are_refused():
    days, seen = pd.date_range("2020-01-01", periods=4), {"umbrella": ["yes", "yes", "no", "yes"]}
    by_person = seen | {"day": days[[0, 1, 0, 1]].astype(str), "who": list("aabb")}
    for rows in (pd.DataFrame(seen, index=days[::-1]), pd.DataFrame(by_person)):
        with pytest.raises(DataError, match="order of time"):
            umbrella().filter(rows)
    assert umbrella().filter(pd.DataFrame(by_person), "who")["rain", "yes"][0] == pytest.approx(9 / 11)


@pytest.mark.parametrize(
    ("spare", "finding"),
    [([1, 3, 2], "goes back at row 3"), ([7, 7, 8], "repeats at row 2"), (["ann", None, "bo"], "changes at row 3")],
)
def test_a_column_that_is_no_node_must_agree_with_the_order_of_the_rows(spare, finding):
    rows = pd.DataFrame({"umbrella": ["yes"] * 3, "x": spare})
    for data in (rows, rows.set_index("x"), rows.set_index("x", append=True)):
        with pytest.raises(DataError, match=f"'x' is no node, and {finding}"):
            umbrella().filter(data)


def test_a_column_that_rises_or_is_constant_in_each_sequence_changes_nothing():
    rows = pd.DataFrame({"umbrella": ["yes"] * 4, "who": list("abab"), "visit": [9, 1, 10, 2], "sex": list("fmfm")})
    assert umbrella().filter(rows, "who")["rain", "yes"].tolist() == pytest.approx([9 / 11] * 2 + [621 / 703] * 2)


def test_a_first_step_that_is_left_out_is_asked_for():
    with pytest.raises(DataError, match="`initial` does not describe"):
        umbrella(initial=None)


def test_a_table_may_be_dicts_within_a_dict():
    shown = {"no": {"no": 0.8, "yes": 0.2}, "yes": {"yes": 0.9, "no": 0.1}}
    network = umbrella(tables={"rain": [[0.7, 0.3], [0.3, 0.7]], "umbrella": shown})
    assert network.table("umbrella").equals(umbrella().table("umbrella"))
