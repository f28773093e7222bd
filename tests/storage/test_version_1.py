"""Files of format version 1, which every later Platelet must still read. The answers are from the formulas."""

from pathlib import Path

from pytest import approx

from platelet import load
from tests.storage.user_models import normal_mean

FOLDER = Path(__file__).with_name("version_1")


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
