"""The oracle itself, against textbook formulas."""

import numpy as np
import pytest
from scipy import optimize, stats

from tests.properties.grammar import Model, Rows
from tests.properties.oracle import TARGET, Truth, summarise

X = np.array([1.0, 2.5, 2.0, 4.0, 3.0, 6.0, 7.0])
Y = np.array([0.5, 1.5, 2.5, 2.0, 4.0, 3.0, 5.5])
G = np.array([0, 1, 2, 0, 1, 2, 3])
SEEN = np.arange(7) < 5


def truth_of(model, **columns):
    rows = Rows(columns)
    return Truth(model, rows, {}, summarise(model, rows.take(SEEN)), SEEN)


def test_new_rows_follow_the_training_rows_and_keep_their_summaries():
    model = Model("normal", noise="constant", covariate="centred", position="fraction", lag="target")
    truth = truth_of(model, x=X, y=Y)
    design = np.c_[X - X[SEEN].mean(), np.arange(7) / 5, np.r_[0, Y[:-1]]]
    covariance = 2**2 + 1.5**2 * design @ design.T + 1.25**2 * np.eye(7)
    gain = covariance[5:, :5] @ np.linalg.inv(covariance[:5, :5])
    mean = 0.5 + gain @ (Y[:5] - 0.5)
    sd = np.sqrt(np.diag(covariance[5:, 5:] - gain @ covariance[:5, 5:]))
    evidence = stats.multivariate_normal(np.full(5, 0.5), covariance[:5, :5]).logpdf(Y[:5])
    assert truth.posterior.log_evidence == pytest.approx(evidence)
    np.testing.assert_allclose(truth.predict([5, 6]), [mean, sd])
    np.testing.assert_allclose(truth.log_ratio([5, 6], TARGET)[0], stats.norm(mean, sd).logpdf(Y[5:]))


def test_the_grid_integrates_a_bounded_latent_and_skips_gaps():
    y = np.array([3.0, np.nan, 8.0, 5.0, 1.0, 2.0, 2.0])
    truth = truth_of(Model("binomial", trials="column"), trials=np.full(7, 10), y=y)
    expected = stats.betabinom(10, 2 + 17, 3 + 23)
    np.testing.assert_allclose(truth.predict([5]), [[expected.mean()], [expected.std()]])


@pytest.mark.parametrize("noncentred", [False, True])
def test_the_mode_integrates_random_effects_out(noncentred):
    effects = {"groups": "intercepts", "population": "scale", "noncentred": noncentred, "n_groups": 3}
    truth = truth_of(Model("normal", "map", noise="constant", **effects), g=G, y=Y)

    def loss(point):
        a, spread = point
        covariance = spread**2 * (G[:5, None] == G[:5]) + 1.25**2 * np.eye(5)
        priors = stats.norm(0.5, 2).logpdf(a) + stats.lognorm(0.5).logpdf(spread)
        return -priors - stats.multivariate_normal(np.full(5, a), covariance).logpdf(Y[:5])

    a, spread = optimize.minimize(loss, [1, 1], bounds=[(None, None), (0.01, None)]).x
    np.testing.assert_allclose([truth.latent("a")[0], truth.latent("spread")[0]], [a, spread], rtol=1e-3)
    np.testing.assert_allclose(truth.predict([6]), [[a], [np.hypot(spread, 1.25)]], rtol=1e-3)
