"""Files of format version 1, which every later Platelet must still read.

The answers are those of the release that wrote the files or, where they are spelled out, from the formulas.
"""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from pytest import approx

from platelet import load
from tests.storage.user_models import normal_mean
from tests.storage.version_1.cases import CASES, answers

FOLDER = Path(__file__).with_name("version_1")
RECORDED = json.loads((FOLDER / "answers.json").read_text())
FACTS = ["n_rows", "has_rows", "method", "estimate", "exact", "converged", "evidence_kind", "n_parameters", "notes"]


def assert_same_moments(found, expected, computed):
    """The moments of a `computed` site may come from 4,000 fresh draws."""
    assert found.keys() == expected.keys()
    for site, moments in expected.items():
        for name, values in moments.items():
            assert_allclose(found[site][name], values, 1e-8, 0.1 * computed.get(site, 0) + 1e-10, err_msg=site)


def assert_as_recorded(posterior, file):
    expected = RECORDED[file]
    found = answers(posterior, CASES[file.split(".")[0]], list(expected["moments"]))
    assert found.keys() >= expected.keys()
    assert [found[name] for name in (*FACTS, "labels")] == [expected[name] for name in (*FACTS, "labels")]
    for name in ("log_evidence", "log_likelihood"):
        assert found[name] == (expected[name] and approx(expected[name], rel=1e-9))

    error = expected["prediction"]["error"]
    assert found["prediction"]["states"] == expected["prediction"]["states"]
    for name in ("mean", "sd"):
        assert_allclose(found["prediction"][name], expected["prediction"][name], 1e-8, 5 * error + 1e-12)
    if "log_prob" in expected:
        assert_allclose(found["log_prob"], expected["log_prob"], 1e-8, 5 * error + 1e-12)

    deterministic = [name for name in expected["moments"] if posterior.program.site(name).kind == "deterministic"]
    computed = {name: posterior.sd(name).max() for name in deterministic}
    for name in {"moments", "updated"} & expected.keys():
        assert_same_moments(found[name], expected[name], computed)


@pytest.mark.parametrize("file", RECORDED)
def test_a_file_answers_as_it_did(file):
    assert_as_recorded(load(FOLDER / file, CASES[file.split(".")[0]].model), file)


def test_closed_counts():
    """fit(coin(), 9 heads and 11 tails)"""
    posterior = load(FOLDER / "coin.fit")
    assert posterior.log_evidence == approx(-14.723289)
    assert posterior.update({"flip": ["heads"]}).mean("theta") == approx(12 / 25)


def test_closed_hypotheses():
    """fit(candy(), 2 limes)"""
    assert load(FOLDER / "candy.fit").update({"flavor": ["lime"]}).predict("flavor").probs.lime[0] == approx(0.796053)


def test_closed_squares():
    """fit(normal_mean, y = 1, 2, 3)"""
    posterior = load(FOLDER / "closed.fit", normal_mean)
    assert (posterior.mean("mean"), posterior.sd("mean")) == approx((1.5, 0.5))
    assert posterior.update({"y": [4.0]}).mean("mean") == approx(2)


def test_point_with_rows():
    """The same by ML, saved with rows=True."""
    posterior = load(FOLDER / "point.fit", normal_mean)
    assert posterior.mean("mean") == approx(2) and posterior.mean("y").tolist() == [1, 2, 3]


def test_draws():
    """The same by MCMC, with 2 chains of 200 draws."""
    posterior = load(FOLDER / "draws.fit", normal_mean)
    assert posterior.draws("mean").shape == (2, 200)
    assert posterior.predict("y").mean[0] == approx(1.5, abs=4 * 0.5 / posterior.diagnostics["ess_bulk"] ** 0.5)
