"""Rare labels, ties, constant columns, tables of counts, and constraints as people write them."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from platelet import PlateletError, bootstrap_structure, edge_probabilities, fit, independence_test, learn_structure
from platelet.structure import score_structure
from tests.structure.samples import discrete_table, gaussian_table


def pairs(result):
    return {"".join(sorted(edge)) for edge in result.graph.edges}


@pytest.fixture
def one_rare_label():
    random = np.random.default_rng(0)
    group = random.integers(3, size=300)
    table = pd.DataFrame({"g": np.array(["a", "b", "c"])[group]})
    table["y"], table["z"] = np.array([[0, 9, 4], [5, 0, 9]])[:, group] + random.normal(size=(2, 300))
    table.loc[0, "g"] = "d"
    return table


@pytest.mark.parametrize("search", ["auto", "pc", "chow_liu"])
def test_a_label_with_one_row_can_still_be_a_parent(one_rare_label, search):
    result = learn_structure(one_rare_label, search=search, tiers=[["g"], ["y", "z"]])
    assert pairs(result) == {"gy", "gz"}
    assert math.isfinite(result.score)


def test_a_lone_row_gets_its_column_s_variance(one_rare_label):
    table = one_rare_label[["g", "y"]]
    expected = np.log(table["g"].map(table["g"].value_counts(normalize=True))).sum()
    for _, y in table.groupby("g")["y"]:
        expected += stats.norm(y.mean(), (y if len(y) > 1 else table["y"]).std(ddof=0)).logpdf(y).sum()
    assert score_structure([("g", "y")], table, score="loglik") == pytest.approx(expected)
    with_empty_row = table.assign(w=[np.nan, *["u"] * 299])
    assert score_structure([("g", "y")], with_empty_row, score="loglik") == pytest.approx(expected)


def test_two_rows_that_tie_make_no_edge():
    y = np.random.default_rng(0).normal(50, 10, 300).round()
    y[:2] = 50
    assert not pairs(learn_structure({"g": ["rare"] * 2 + ["a", "b"] * 149, "y": y}))


def test_a_weak_chain_is_no_collider():
    counts = pd.DataFrame([(a, b, c) for a in (0, 1) for b in (0, 1) for c in (0, 1)], columns=[*"abc"])
    counts["n"] = 25 * np.where(counts.a == counts.b, 3, 2) * np.where(counts.b == counts.c, 3, 2)
    assert independence_test(counts, "a", "c", weights="n").p_value > 0.01
    assert learn_structure(counts, search="pc", weights="n").table()["edge"].tolist() == ["---", "---"]
    assert learn_structure(counts, search="fci", weights="n").table()["edge"].tolist() == ["o-o", "o-o"]


def test_a_constant_column_has_no_edges_and_sways_no_others():
    table = discrete_table(3, 60)
    wider = table.assign(k="same")
    expected = edge_probabilities(table).reindex(index=wider.columns, columns=wider.columns, fill_value=0.0)
    np.testing.assert_allclose(edge_probabilities(wider), expected, atol=1e-12)
    assert "never vary" in learn_structure(wider).notes[0]
    assert learn_structure(wider, search="tan", target="v00").graph.has_edge("v00", "k")
    assert learn_structure(wider, required=[("k", "v00")]).graph.has_edge("k", "v00")


def test_columns_that_are_never_seen_together_are_named():
    table = gaussian_table(3, 200)
    table.loc[:99, "x01"] = table.loc[100:, "x02"] = np.nan
    assert any("x01 and x02" in note for note in learn_structure(table).notes)


def test_counts_equal_repeated_rows():
    table = discrete_table(3, 300)
    counts = table.value_counts().reset_index()
    result, expected = learn_structure(counts, weights="count"), learn_structure(table)
    assert result.score == pytest.approx(expected.score)
    assert score_structure(result, counts[[*table]], weights=counts["count"]) == pytest.approx(expected.score)
    np.testing.assert_allclose(edge_probabilities(counts, weights="count"), edge_probabilities(table), atol=1e-9)
    rows = counts.loc[counts.index.repeat(counts["count"]), [*table]]
    strengths = bootstrap_structure(counts, weights="count", replicates=10).table()
    pd.testing.assert_frame_equal(strengths, bootstrap_structure(rows, replicates=10).table())
    evidence = fit(expected.model, table).log_evidence
    assert fit(result.model, counts, weights="count").log_evidence == pytest.approx(evidence)
    assert any("weights='count'" in note for note in learn_structure(counts).notes)


@pytest.mark.parametrize("weights", [[1, 0.5], [1, -1], [0, 0], [1, np.nan], [1, 2, 3], [1, 1e12]])
def test_weights_that_are_no_counts_are_refused(weights):
    with pytest.raises(PlateletError, match="weights"):
        learn_structure({"a": ["x", "y"]}, weights=weights)


@pytest.mark.parametrize("tiers", [{"x00": 1, "x01": 0}, {0: ["x01"], 1: ["x00"]}, {"x00", "x01"}])
def test_tiers_need_an_order(tiers):
    with pytest.raises(PlateletError, match="earliest first"):
        learn_structure(gaussian_table(2, 50), tiers=tiers)


def test_edges_may_come_in_a_frame():
    edges = pd.DataFrame({"to": ["x00"], "from": ["x01"]})
    assert list(learn_structure(gaussian_table(2, 50), required=edges).graph.edges) == [("x01", "x00")]


@pytest.mark.parametrize(("score", "gaps"), [("bic", 0), ("bge", 0), ("bic", 9)])
def test_a_constant_number_adds_nothing_to_a_score(score, gaps):
    table = gaussian_table(3, 60)
    table.iloc[:gaps, 0] = np.nan
    wider, options = table.assign(k=0.1), {"score": score, "search": "hill_climb", "tiers": None, "required": None}
    found, expected = learn_structure(wider, **options), learn_structure(table, **options)
    assert found.score == pytest.approx(expected.score, abs=1e-2 if gaps else 1e-9)
    assert score_structure(found.graph, wider, score=score) == pytest.approx(found.score)
    assert gaps or found.steps[-1].score == pytest.approx(found.score)
