from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, StackingClassifier
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB

from platelet import PlateletError
from platelet.estimators import Committee, CoTraining, NaiveBayes, Regressor

X, Y = load_iris(return_X_y=True)
ENSEMBLES = {
    "bagging": lambda member: BaggingClassifier(member, 3),
    "boosting": lambda member: AdaBoostClassifier(member, n_estimators=3),
    "stacking": lambda member: StackingClassifier([("only", member)], cv=2),
    "committee": lambda member: Committee(member, 3),
}


@pytest.mark.parametrize("name", ["boosting", "stacking", "committee"])
def test_ensembles_equal_those_over_scikit_learns_own_member(name):
    ours, theirs = (
        ENSEMBLES[name](member).fit(X[:, :2], Y).predict_proba(X[:, :2])
        for member in (NaiveBayes(estimate="ml"), GaussianNB(var_smoothing=0))
    )
    assert ours == pytest.approx(theirs, abs=1e-6)


def test_bagging_averages_fits_to_bootstrap_samples():
    bag = BaggingClassifier(NaiveBayes(), 3, random_state=0).fit(X, Y)
    by_hand = [NaiveBayes().fit(X[rows], Y[rows]).predict_proba(X) for rows in bag.estimators_samples_]
    assert bag.predict_proba(X) == pytest.approx(np.mean(by_hand, 0))


@pytest.mark.parametrize("name", ENSEMBLES)
def test_ensembles_take_text_and_gaps(name):
    rows = pd.read_csv(Path(__file__).parents[2] / "examples/penguins.csv")[["species", "island", "bill_length_mm"]]
    y = rows.pop("species")
    rows = rows.astype(object).where(rows.notna(), None)
    assert ENSEMBLES[name](NaiveBayes(unknown="missing")).fit(rows, y).score(rows, y) > 0.85


def test_a_committee_averages_its_folds():
    assert Committee(DummyRegressor(), 5).fit(X, X[:, 0]).predict(X[:1]) == pytest.approx([X[:, 0].mean()])
    lacking_a_class_each = Committee(DummyClassifier(), KFold(3)).fit(X, Y)
    assert lacking_a_class_each.predict_proba(X[:1])[0] == pytest.approx([1 / 3] * 3)


def two_views(rows, seed):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % 2
    return rng.normal(size=(rows, 6)) + 1.5 * y[:, None], y


def test_unlabelled_rows_bring_co_training_and_em_near_the_best_possible():
    (rows, y), test = two_views(200, 0), two_views(4000, 1)
    labels = np.where(np.arange(200) < 6, y, np.nan)
    alone = NaiveBayes(estimate="map").fit(rows[:6], y[:6]).score(*test)
    co = CoTraining(NaiveBayes(), [[0, 1, 2], [3, 4, 5]], rounds=4, per_round=20).fit(rows, labels)
    em = NaiveBayes(estimate="map").fit(rows, labels)
    # The best possible accuracy is Φ(1.5 √6 / 2) = 0.967.
    assert alone < 0.93 < min(co.score(*test), em.score(*test))
    assert np.bincount(co.labelled_in_ + 1).tolist() == [34, 6, 40, 40, 40, 40]
    assert (co.transduction_[:6] == y[:6]).all()


def test_co_training_with_every_label_is_naive_bayes():
    frame, y = load_iris(return_X_y=True, as_frame=True)
    co = CoTraining(NaiveBayes(estimate="ml"), [frame.columns[:1], frame.columns[1:]]).fit(frame[20:], y[20:])
    assert co.predict_proba(frame) == pytest.approx(GaussianNB(var_smoothing=0).fit(X[20:], Y[20:]).predict_proba(X))
    with pytest.raises(PlateletError, match="both views"):
        clone(co).set_params(views=[[0, 1], [1, 2]]).fit(X, Y)


def test_semi_supervised_em_keeps_the_classes_names():
    y = np.arange(600) % 6
    rows = np.random.default_rng(0).normal(size=(600, 6)) + 4 * np.eye(6)[y]
    assert NaiveBayes(estimate="map").fit(rows, np.where(np.arange(600) < 18, y, np.nan)).score(rows, y) > 0.95


def line_about_the_mean(x, y):
    slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
    with pyro.plate("rows", len(x)):
        pyro.sample("y", dist.Normal(y.mean() + slope * (x - x.mean()), 1.0), obs=y)


def test_folds_share_one_reading_but_not_its_summaries():
    runs = []

    def counted(x, y):
        runs.append(len(x))
        line_about_the_mean(x, y)

    x, y, new = X[:, :1], X[:, 2], np.array([[4.0], [9.0]])
    counts = []
    for folds in (2, 6):
        runs.clear()
        committee = Committee(Regressor(counted, inputs=["x"]), KFold(folds)).fit(x, y)
        counts.append(len(runs))
        for member, (train, _) in zip(committee.estimators_, KFold(folds).split(x), strict=True):
            centre = x[train].mean()
            slope = (x[train, 0] - centre) @ y[train] / (((x[train] - centre) ** 2).sum() + 1)
            assert member.predict(new) == pytest.approx(y[train].mean() + slope * (new[:, 0] - centre))
    assert counts[0] == counts[1]


def test_a_fold_knows_only_its_own_groups_and_python_summaries():
    def by_group(g, y):
        with pyro.plate("groups", int(g.max()) + 1):
            level = pyro.sample("level", dist.Normal(float(y.mean()), 1.0))
        with pyro.plate("rows", len(g)):
            pyro.sample("y", dist.Normal(level[g], 1.0), obs=y)

    g, y = pd.DataFrame({"g": ["a", "a", "b", "b", "c", "c"]}), np.arange(6.0)
    last = Committee(Regressor(by_group), KFold(3)).fit(g, y).estimators_[-1]
    assert last.posterior_.mean("level") == pytest.approx([(1.5 + 1) / 3, (1.5 + 5) / 3])
