"""Weights, folds, censoring and interventions, where they meet one another."""

import json

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

from platelet import Stream, compare, fit, models, rank_models
from platelet.cli import main
from platelet.distributions import Censored
from platelet.errors import DataError, NotApplicableError, PlateletError
from platelet.estimators import Regressor

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": RNG.normal(size=12), "y": RNG.normal(size=12), "w": RNG.integers(1, 4, 12)})
COPIES = ROWS.loc[ROWS.index.repeat(ROWS.w)]
LIVES = pd.DataFrame({"time": RNG.exponential(size=12), "died": [1, 1, 0] * 4})


def line(x, y):
    slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.Normal(slope * x, 1.0), obs=y)


def censored(time, died):
    rate = pyro.sample("rate", dist.Gamma(2.0, 1.0))
    with pyro.plate("rows", len(time)):
        pyro.sample("life", Censored(dist.Exponential(rate), upper=torch.where(died == 1, torch.inf, time)), obs=time)


def censored_by_hand(time, died):
    rate = pyro.sample("rate", dist.Gamma(2.0, 1.0))
    with pyro.plate("rows", len(time)):
        with pyro.poutine.mask(mask=died == 1):
            pyro.sample("life", dist.Exponential(rate), obs=time)
        with pyro.poutine.mask(mask=died == 0):
            pyro.factor("survival", -rate * time)


def uncensored(time):
    rate = pyro.sample("rate", dist.Gamma(2.0, 1.0))
    with pyro.plate("rows", len(time)):
        pyro.sample("life", dist.Exponential(rate), obs=time)


@pytest.mark.parametrize(
    "use",
    [
        lambda rows, weights: fit(line, rows, weights=weights),
        lambda rows, weights: fit(line, ROWS).update(rows, weights=weights),
        lambda rows, weights: compare(line, rows, "y", test=0.5, weights=weights),
        lambda rows, weights: compare(line, rows, "y", folds=2, weights=weights),
    ],
)
def test_weights_indexed_in_another_order_than_the_rows_are_refused(use):
    rows = ROWS.sort_values("x")
    use(rows, rows.w)
    with pytest.raises(DataError, match="same index in different orders"):
        use(rows, ROWS.w)


def test_a_stream_takes_each_row_as_often_as_its_weight():
    stream = Stream(line, forget=0.9)
    for start in (0, 6):
        stream.learn(ROWS[start : start + 6], weights="w")
    weighted = COPIES.x * 0.9 ** np.arange(len(COPIES))[::-1]
    assert_allclose(stream.posterior.mean("slope"), (weighted * COPIES.y).sum() / (1 + (weighted * COPIES.x).sum()))


@pytest.mark.parametrize("labels", [[f"week {n}" for n in range(1, 13)], [f"2020-M{n}" for n in range(1, 13)]])
def test_forward_folds_count_through_numbered_labels(labels):
    losses = compare(line, ROWS.assign(when=labels[::-1]), "y", folds=2, by="when", forward=True).losses
    assert list(losses["fold"]) == [1] * 4 + [0] * 4
    assert list(losses.index) == list(range(8))


@pytest.mark.parametrize(
    "labels", [["winter", "spring", "summer"], ["W52 2019", "W1 2020", "W2 2020"], ["t-3", "t-2", "t-1"]]
)
def test_forward_folds_never_take_the_alphabet_for_time(labels):
    when = np.repeat(labels, 4)
    with pytest.raises(DataError, match="need the order of 'when'"):
        compare(line, ROWS.assign(when=when), "y", folds=2, by="when", forward=True)
    declared = ROWS.assign(when=pd.Categorical(when, labels))
    assert list(compare(line, declared, "y", folds=2, by="when", forward=True).losses["fold"]) == [0] * 4 + [1] * 4


def test_the_command_makes_folds_of_weighted_rows_for_a_builder(tmp_path, capsys):
    scores = []
    for rows, flags in ((ROWS, ["--weights", "w"]), (COPIES[["x", "y"]], [])):
        rows.to_csv(path := tmp_path / "rows.csv", index=False)
        assert main(["compare", "linear_regression", str(path), "--target", "y", "--folds", "2", "--json", *flags]) == 0
        scores.append(json.loads(capsys.readouterr().out)["scores"]["bayes"])
    assert scores[0] == pytest.approx(scores[1])


@pytest.mark.parametrize("model", [censored, censored_by_hand])
@pytest.mark.parametrize("scheme", [{"test": LIVES[6:]}, {"folds": 1, "forward": True}])
def test_a_censored_row_is_scored_by_its_chance_of_lasting(model, scheme):
    early, late = LIVES[:6], LIVES[6:]
    found = compare(model, early if "test" in scheme else LIVES, "time", draws=20, warmup=20, chains=1, **scheme)
    rate = early.died.sum() / early.time.sum()
    assert_allclose(found.table.loc["ml", "log_loss"], (rate * late.time - late.died * np.log(rate)).mean(), 1e-4)
    assert found.table[["rmse", "coverage_90"]].isna().all(axis=None)


@pytest.mark.parametrize("model", [censored, censored_by_hand])
def test_a_censored_row_has_the_same_conditional_density_however_it_is_written(model):
    regressor = Regressor(model, "time", estimate="ml").fit(LIVES[["died"]], LIVES.time)
    rate = LIVES.died.sum() / LIVES.time.sum()
    assert_allclose(regressor.log_prob(LIVES[["died"]], LIVES.time), LIVES.died * np.log(rate) - rate * LIVES.time)


def test_bounds_are_not_plotted_as_true_values():
    found = compare(censored, LIVES[:6], "time", test=LIVES[6:], draws=20, warmup=20, chains=1)
    assert ["held-out" in axes.get_title() for axes in found.plot().axes] == [False] * len(LIVES[6:])


def test_models_that_censor_different_rows_are_not_ranked():
    with pytest.raises(PlateletError, match=r"as censored \(4 and 0"):
        rank_models({"censored": censored, "plain": uncensored}, LIVES)


def test_a_ranking_says_when_it_sets_probabilities_against_densities():
    def counts(time):
        rate = pyro.sample("rate", dist.Gamma(2.0, 1.0))
        with pyro.plate("rows", len(time)):
            pyro.sample("count", dist.Poisson(rate), obs=time)

    ranking = rank_models({"counts": counts, "lengths": uncensored}, {"time": [1, 2, 4]}, loo=False, bic=False)
    assert "'counts' are of probabilities" in ranking.notes[0]


@pytest.mark.parametrize(("formula", "rank"), [("y ~ a * b", 3), ("y ~ x + I(2 * x + 1)", 2)])
def test_bic_counts_only_the_coefficients_that_the_data_determines(formula, rank):
    rows = ROWS.assign(a=list("ppq") * 4, b=list("uvu") * 4)
    design = np.tile(np.eye(3), (4, 1)) if rank == 3 else np.c_[np.ones(12), rows.x]
    residuals = rows.y - design @ np.linalg.lstsq(design, rows.y)[0]
    likelihood = stats.norm.logpdf(residuals, 0, residuals.std(ddof=0)).sum()
    ranking = rank_models({"model": models.glm(formula, rows)}, rows, loo=False)
    assert_allclose(ranking["bic"], likelihood - (rank + 1) / 2 * np.log(12))


def test_setting_a_site_that_only_reports_the_parameters_is_refused():
    found = fit(models.glm("y ~ x", ROWS), ROWS, estimate="ml")
    with pytest.raises(NotApplicableError, match="only reports a function of 'level', 'slopes'"):
        found.predict("y", {"x": 1.0}, do={"intercept": 0.0})
    assert_allclose(found.predict("y", {"x": 1.0}, do={"slopes": [0.0]}).mean, found.mean("level"))


def deaths(compared, states):
    def model(status):
        risk = pyro.sample("risk", dist.Beta(1.0, 1.0))
        with pyro.plate("rows", len(status)):
            infer = {"states": states} if states else {}
            pyro.sample("died", dist.Bernoulli(risk), obs=(status == compared).float(), infer=infer)

    return model


@pytest.mark.parametrize("states", [None, ["alive", "dead"], ["no", "yes"]])
@pytest.mark.parametrize("kind", [list, lambda cells: pd.Categorical(cells, ["dead", "alive"])])
def test_an_observed_comparison_is_true_for_its_label_in_any_order(states, kind):
    found = fit(deaths("dead", states), {"status": kind(["dead"] * 3 + ["alive"] * 7 + [None])}, estimate="ml")
    assert found.predict("died").probs.iloc[0].to_dict() == pytest.approx(
        dict(zip(states or [0, 1], [0.7, 0.3], strict=True))
    )
    assert_allclose(found.log_prob({"status": ["dead"]}), np.log(0.3))
    assert_allclose(found.update({"status": ["dead"] * 10}).mean("risk"), 0.65)


@pytest.mark.parametrize("states", [None, ["dead", "alive"]])
def test_an_observed_comparison_of_text_with_a_number_is_refused(states):
    with pytest.raises(DataError, match="Compare with a label"):
        fit(deaths(1, states), {"status": ["dead", "alive"]})


def test_a_deterministic_site_can_be_set_only_if_the_outcome_or_the_target_uses_it():
    def model(x, y):
        slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
        pyro.deterministic("tenfold", 2 * pyro.deterministic("fivefold", 5 * slope))
        effect = pyro.deterministic("effect", 1 + pyro.deterministic("twice", 2 * slope))
        with pyro.plate("rows", len(x)):
            pyro.sample("obs", dist.Normal(effect * x, 1.0), obs=y)

    found = fit(model, ROWS, estimate="ml")
    assert_allclose(found.predict("y", {"x": 2.0}, do={"twice": 3.0}).mean, 8.0)
    assert_allclose(found.predict("tenfold", do={"fivefold": 3.0}).mean, 6.0)
    with pytest.raises(NotApplicableError, match="only reports"):
        found.predict("y", {"x": 2.0}, do={"fivefold": 3.0})


def test_a_site_named_like_its_column_is_scored_on_what_it_observes():
    def logs(y):
        centre = pyro.sample("centre", dist.Normal(0.0, 1.0))
        with pyro.plate("rows", len(y)):
            pyro.sample("y", dist.Normal(centre, 1.0), obs=y.log())

    scores = compare(logs, {"y": [1.0, 1.0, 1.0]}, "y", test={"y": [np.e]}).table.loc["ml"]
    assert_allclose(scores[["rmse", "coverage_90"]], [1, 1])
