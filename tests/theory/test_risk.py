import math
from itertools import product

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, LeaveOneOut, ShuffleSplit, cross_val_predict

from platelet import PlateletError, fit
from platelet.estimators import Density, GaussianMixture, NaiveBayes, Regressor
from platelet.models import candy, coin
from platelet.theory import bias_variance, cross_validated_risk, decide, description_length, empirical_risk

X, Y = load_iris(return_X_y=True)


def slope(x0, y):
    w = pyro.sample("w", dist.Normal(0.0, 1.0))
    with pyro.plate("rows", len(x0)):
        pyro.sample("y", dist.Normal(w * x0, 1.0), obs=y)


def test_classification_risks():
    fitted = NaiveBayes().fit(X, Y)
    probs = fitted.predict_proba(X)
    assert empirical_risk(fitted, X, Y).mean == pytest.approx(log_loss(Y, probs))
    assert empirical_risk(fitted, X, Y, loss="squared").mean == pytest.approx(((probs - np.eye(3)[Y]) ** 2).sum() / 150)
    risk = empirical_risk(fitted, X, Y, loss="zero_one")
    assert (risk.mean, risk.error) == pytest.approx((1 - fitted.score(X, Y), stats.sem(fitted.predict(X) != Y)))
    assert empirical_risk(DummyClassifier().fit(X, Y), X, Y, loss="zero_one").losses == pytest.approx(2 / 3)


def test_cross_validation_matches_scikit_learn():
    cv = KFold(3, shuffle=True, random_state=0)
    expected = log_loss(Y, cross_val_predict(NaiveBayes(), X, Y, cv=cv, method="predict_proba"))
    assert cross_validated_risk(NaiveBayes(), X, Y, cv=cv).mean == pytest.approx(expected)
    assert cross_validated_risk(NaiveBayes(), X, Y, cv=3, loss="zero_one").mean < 0.1  # though the rows are sorted


def test_leave_one_out_of_a_mean_and_partial_splits():
    y = X[:20, 0]
    risk = cross_validated_risk(DummyRegressor(), X[:20], y, loss="squared", cv=LeaveOneOut())
    assert risk.mean == pytest.approx(y.var() * (20 / 19) ** 2)
    part = cross_validated_risk(DummyRegressor(), X[:20], y, loss="squared", cv=ShuffleSplit(1, test_size=5))
    assert np.isfinite(part.losses).sum() == 5 and part.mean == pytest.approx(np.nanmean(part.losses))


def test_log_loss_of_a_regression_and_a_density():
    fitted = Regressor(slope).fit([[1.0], [1.0], [1.0]], [1.0, 2.0, 3.0])  # w ~ N(1.5, 1/4)
    assert empirical_risk(fitted, [[2.0]], [2.0]).mean == pytest.approx(-stats.norm(3, 2**0.5).logpdf(2))
    flips = pd.DataFrame({"flip": ["heads", "heads", "tails"]})
    held_out = cross_validated_risk(Density(coin()), flips, cv=LeaveOneOut())
    assert held_out.losses == pytest.approx(-np.log([3 / 6, 3 / 6, 2 / 6]))


def test_quantization():
    means = KMeans(3, random_state=0).fit(X)
    assert empirical_risk(means, X, loss="quantization").mean == pytest.approx(means.inertia_ / 150)
    assert empirical_risk(GaussianMixture(1).fit(X), X, loss="quantization").mean == pytest.approx(X.var(0).sum())


def test_weights_and_unlabelled_rows():
    fitted, weights = DummyRegressor().fit(X, Y), np.arange(150) % 3
    weighted = empirical_risk(fitted, X, X[:, 0], loss="squared", weights=weights)
    repeated = empirical_risk(fitted, X.repeat(weights, 0), X[:, 0].repeat(weights), loss="squared")
    assert (weighted.mean, weighted.error) == pytest.approx((repeated.mean, repeated.error))
    assert empirical_risk(fitted, X[:3], [3.0, np.nan, 1.0], loss="squared").mean == 2


def test_impossible_and_undefined_rows_are_not_hidden():
    rows = pd.DataFrame({"u": list("ab"), "v": list("ab")})
    fitted = NaiveBayes(estimate="ml").fit(rows, [0, 1])
    assert empirical_risk(fitted, rows, [1, 1]).mean == math.inf
    with pytest.warns(UserWarning, match="undefined"):
        risk = empirical_risk(fitted, rows.assign(v="a"), [0, 1], loss="zero_one")
    assert math.isnan(risk.mean) and risk.undefined == 1
    with pytest.raises(PlateletError, match="zero_one"):
        empirical_risk(fitted, rows, [0, 1], loss="zero-one")
    with pytest.raises(PlateletError, match="each of the 2 rows"):
        empirical_risk(fitted, rows, [0, 1], loss=lambda estimator, X, y: 0.5)


def test_decisions():
    probs = pd.DataFrame({"well": [0.95, 0.8, 1.0, np.nan], "ill": [0.05, 0.2, 0.0, np.nan]}, index=list("wxyz"))
    found = decide(probs, {"treat": {"ill": 0, "well": 1}, "wait": {"ill": 9, "well": 0}})
    assert found.action[:3].tolist() == ["wait", "treat", "wait"] and found.loc["z"].isna().all()
    assert found[["loss", "margin"]][:3].to_numpy() == pytest.approx(np.array([[0.45, 0.5], [0.8, 1], [0, 1]]))
    fatal = decide(probs[:3], {"treat": {"ill": 0, "well": 1}, "wait": {"ill": math.inf, "well": 0}})
    assert fatal.action.tolist() == ["treat", "treat", "wait"]
    bets = {"call heads": {"heads": -1, "tails": 1}, "pass": {"heads": 0, "tails": 0}}
    assert decide(fit(coin(), {"flip": ["heads"]}).predict("flip"), bets).loss.item() == pytest.approx(-0.2)
    with pytest.raises(PlateletError, match="'ill'"):
        decide(probs, {"treat": {"well": 1}, "wait": {"ill": 9, "well": 0}})


def test_description_length():
    limes = {"flavor": ["lime"] * 2}
    assert description_length(fit(candy(), limes, estimate="map"))[:2] == pytest.approx(-np.log2([0.2, 0.75**2]))
    assert description_length(fit(candy(), limes, estimate="ml")) == pytest.approx((math.log2(5), 0, math.log2(5)))
    assert description_length(fit(candy(), limes)).total == pytest.approx(-math.log2(0.5 * 0.65))
    counted = fit(coin(), {"flip": ["heads", "tails"]}, weights=[8, 8], estimate="ml")
    assert description_length(counted) == pytest.approx((2, 16, 18))


def test_bias_variance_of_a_coin_is_the_textbooks():
    # Every sequence of two draws from a bag with one head in three: the exact sampling distribution.
    datasets = [{"flip": list(flips)} for flips in product(["heads", "tails", "tails"], repeat=2)]
    table = bias_variance(coin(), datasets, "flip", {"heads": 1 / 3, "tails": 2 / 3})
    for estimate, extra in {"ml": 0, "map": 1, "bayes": 2}.items():
        bias, variance = (2 / 3 + extra) / (2 + 2 * extra) - 1 / 3, 2 * (2 / 9) / (2 + 2 * extra) ** 2
        expected = [2 * bias**2, 2 * variance, 2 * (bias**2 + variance), 0]
        assert table.loc[estimate].tolist() == pytest.approx(expected, abs=1e-12)


def test_bias_variance_of_a_regression():
    datasets = [{"x0": [1.0], "y": [y]} for y in (1.0, 3.0)]  # ML gives w = y, and the prior halves it
    table = bias_variance(slope, datasets, "y", [2.0, -2.0], given={"x0": [1.0, -1.0]})
    assert table[["squared_bias", "variance"]].to_numpy() == pytest.approx(np.array([[0, 1], [1, 0.25], [1, 0.25]]))
    with pytest.raises(PlateletError, match="truth="):
        bias_variance(slope, datasets, "y", [1.0, 2.0, 3.0], given={"x0": [1.0, -1.0]})
