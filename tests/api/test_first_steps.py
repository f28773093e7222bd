"""What people write in their first hour."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pytest import approx
from scipy import stats

from platelet import PlateletError, compare, fit, learning_curve, load

TRIAL = pd.DataFrame({"Arm": ["placebo", "drug", "placebo", "drug", "drug"], "Extra Sleep": [1.0, 4.0, 2.0, 5.0, 6.0]})


def trial(indicator):
    def model(arm, extra_sleep=None):
        base, effect = (pyro.sample(name, dist.Normal(0.0, 10.0)) for name in ("base", "effect"))
        with pyro.plate("rows", len(arm)):
            pyro.sample("y", dist.Normal(base + effect * indicator(arm), 1.0), obs=extra_sleep)

    return model


TREATED = trial(lambda arm: arm == "drug")


@pytest.mark.parametrize("copies", [1, 1000])
@pytest.mark.parametrize(
    "indicator",
    [
        lambda arm: arm == "drug",
        lambda arm: (arm != "placebo").float(),
        lambda arm: (arm == "drug") == np.ones(1, bool),
        lambda arm: (arm == "drug") != np.zeros(1, bool),
        lambda arm: torch.where(arm[:, None].squeeze(-1) == "drug", 1.0, 0.0),
    ],
)
def test_text_is_compared_with_its_label(indicator, copies, tmp_path):
    found = fit(trial(indicator), pd.concat([TRIAL] * copies), estimate="ml")
    assert (found.mean("base"), found.mean("effect"), found.notes) == (approx(1.5), approx(3.5), ())
    again = load(found.save(tmp_path / "trial.fit"))
    assert again.predict("y", {"arm": ["placebo"]}).mean == approx([1.5])
    assert again.predict("y", {"arm": ["drug"]}).mean == approx([5.0])


def test_text_is_compared_row_by_row():
    def model(arm, extra_sleep):
        drug, placebo = (pyro.sample(name, dist.Normal(0.0, 10.0)) for name in ("drug", "placebo"))
        for i, (own, y) in enumerate(zip(arm, extra_sleep, strict=True)):
            pyro.sample(f"y_{i}", dist.Normal(drug if own == "drug" else placebo, 1.0), obs=y)

    found = fit(model, TRIAL)
    assert (found.mean("drug"), found.mean("placebo")) == approx((15 / 3.01, 3 / 2.01))


def test_a_site_is_compared_with_its_state():
    def model():
        health = pyro.sample("health", dist.Bernoulli(0.99), infer={"states": ["ill", "well"]})
        pyro.sample("test", dist.Bernoulli(0.95 if health == "ill" else 0.05))

    assert fit(model, {"test": 1}).probs("health")["ill"] == approx(0.0095 / (0.0095 + 0.0495))


def test_a_misspelt_label_is_refused():
    with pytest.raises(PlateletError, match=r"compares 'arm' with 'Drug'.*Did you mean 'drug'"):
        fit(trial(lambda arm: arm == "Drug"), TRIAL)


POTENCY = {"drug": 1.0, "both": 2.0}
ARMS = ["drug", "placebo"]


def as_array(column):
    return column.numpy()


def by_name_and_code(arm):
    return sum(torch.tensor(arm.numpy() == code) for code in range(2) if ARMS[code] == "drug")


@pytest.mark.parametrize(
    "indicator",
    [
        lambda arm: torch.tensor([{"drug": 1.0, "placebo": 0.0}[own] for own in arm]),
        lambda arm: torch.tensor([POTENCY.get(own, 0.0) for own in arm]),
        lambda arm: torch.tensor([own in {"drug", "both"} for own in arm]),
        lambda arm: torch.tensor([POTENCY.get(ARMS[int(own)], 0.0) for own in arm]),
        lambda arm: torch.tensor([1 - float(own) for own in arm]),
        lambda arm: torch.tensor([str(own).startswith("dr") for own in arm]),
        by_name_and_code,
    ],
)
def test_a_cell_is_looked_up_by_its_label_or_its_code(indicator):
    found = fit(trial(indicator), TRIAL, estimate="ml")
    assert found.predict("y", {"arm": ["placebo", "drug"]}).mean == approx([1.5, 5.0])


@pytest.mark.parametrize("chance", [lambda z: {"ill": 0.95}.get(z, 0.05), lambda z: [0.95, 0.05][int(z)]])
def test_a_site_is_looked_up_by_its_state_or_its_code(chance):
    def model():
        health = pyro.sample("health", dist.Bernoulli(0.99), infer={"states": ["ill", "well"]})
        pyro.sample("test", dist.Bernoulli(chance(health)))

    assert fit(model, {"test": 1}).probs("health")["ill"] == approx(0.0095 / (0.0095 + 0.0495))


def shifted(by):
    def model(first, second, y):
        effect = pyro.sample("effect", dist.Normal(0.0, 10.0))
        with pyro.plate("rows", len(y)):
            pyro.sample("obs", dist.Normal(effect * by(first, second), 1.0), obs=y)

    return model


def test_two_columns_are_compared_by_their_labels():
    rows = {"first": ["ant", "bee", "cat"], "second": ["bee", "bee", "dog"], "y": [1.0, 4.0, 2.0]}
    by_cell = shifted(lambda first, second: torch.tensor([bool(a == b) for a, b in zip(first, second, strict=True)]))
    assert fit(by_cell, rows, estimate="ml").mean("effect") == approx(4.0)
    with pytest.raises(PlateletError, match="whose codes differ"):
        fit(shifted(lambda first, second: torch.tensor(first.numpy() == second.numpy())), rows)


def test_codes_are_not_read_as_dates():
    rows = {"first": ["2024-01-06", "2024-02-07", "2024-03-08"], "second": [0, 0, 0], "y": [1.0, 4.0, 2.0]}
    with pytest.raises(PlateletError, match="reads dates from 'first'"):
        fit(shifted(lambda first, _: torch.tensor(pd.to_datetime(first.numpy()).month.to_numpy())), rows)


def test_truth_values_that_had_gaps_are_negated_as_truth_values():
    rows = pd.DataFrame({"first": [True, None, False], "second": 0, "y": [1.0, 4.0, 2.0]}).dropna()
    assert fit(shifted(lambda first, _: ~first), rows, estimate="ml").mean("effect") == approx(2.0)


def test_truth_values_from_a_file_are_not_negated_bit_by_bit(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("first,second,y\nTrue,True,1\nFalse,True,2\nFalse,False,7\n")
    with pytest.raises(PlateletError, match=r"~first is -1 or -2. Write \(first == 0\)"):
        fit(shifted(lambda first, _: ~first), path)
    assert fit(shifted(lambda first, second: ~first & second), path, estimate="ml").mean("effect") == approx(2.0)


def test_truth_values_from_a_file_are_not_taken_for_row_numbers(tmp_path):
    def marked(first, _):
        marks = torch.zeros(len(first))
        marks[first] = 1
        return marks

    path = tmp_path / "rows.csv"
    path.write_text("first,second,y\nFalse,1,1\nFalse,2,2\nTrue,4,8\n")
    for feature in (marked, lambda first, second: second / second[first].sum()):
        with pytest.raises(PlateletError, match=r"write \[first == 1\]"):
            fit(shifted(feature), path)
    looked_up = shifted(lambda first, _: torch.tensor([0.0, 2.0])[first])
    assert fit(looked_up, path, estimate="ml").mean("effect") == approx(4.0)


def test_a_saved_fit_keeps_the_labels_of_a_column_that_only_numpy_reads(tmp_path):
    model = trial(lambda arm: torch.tensor(np.array([1.0, 0.0])[arm.numpy()]))
    with pytest.warns(UserWarning, match="outside PyTorch"):
        path = fit(model, TRIAL, estimate="ml").save(tmp_path / "trial.fit")
    assert load(path, model).predict("y", {"arm": ["placebo"]}).mean == approx([1.5])


def test_reversed_rows_are_scored_under_a_mask():
    def model(seen, y):
        rate = pyro.sample("rate", dist.Gamma(1.0, 1.0))
        with pyro.plate("rows", len(y)), pyro.poutine.mask(mask=seen):
            pyro.sample("obs", dist.Exponential(rate), obs=y)

    rows = pd.DataFrame({"seen": [True, False, True], "y": [1.0, 4.0, 3.0]})
    expected = stats.expon(scale=2.0).logpdf([3.0, 4.0, 1.0]) * [1, 0, 1]
    assert fit(model, rows, estimate="ml").log_prob(rows.iloc[::-1]) == approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("indicator", "message"),
    [
        (lambda arm: torch.cat([arm[:1], arm[1:]]) != "drug", "numbers with the text 'drug'"),
        (lambda arm: arm.clone().add_(1) == "drug", "numbers with the text 'drug'"),
        (lambda arm: arm + 2019 == "2020", "numbers with the text '2020'"),
        (lambda arm: torch.tensor(arm.numpy() == "drug"), "takes 'arm' out of PyTorch"),
        (lambda arm: torch.tensor([own.item() == "drug" for own in arm]), "takes 'arm' out of PyTorch"),
        (lambda arm: torch.tensor([own in ("drug", "both") for own in arm.tolist()]), "takes 'arm' out of PyTorch"),
        (lambda arm: torch.tensor([POTENCY.get(own, 0.0) for own in arm.tolist()]), "takes 'arm' out of PyTorch"),
        (lambda arm: torch.tensor([POTENCY.get(f"{own}", 0.0) for own in arm]), "takes 'arm' out of PyTorch"),
        (lambda arm: torch.tensor(pd.Series(arm).map(POTENCY).fillna(0.0)), "takes 'arm' out of PyTorch"),
        (lambda arm: torch.tensor(np.isin(arm, ["drug", "both"])), "takes 'arm' out of PyTorch"),
        (lambda arm, active="drug": torch.tensor(as_array(arm) == active), "takes 'arm' out of PyTorch"),
    ],
)
def test_codes_that_have_lost_their_labels_are_not_compared(indicator, message):
    with pytest.raises(PlateletError, match=message):
        fit(trial(indicator), TRIAL)


def test_a_constant_is_compared_with_text_as_in_python():
    scale = torch.tensor(2.0)
    found = fit(trial(lambda arm: (1.0 if scale == "auto" else scale) * (arm == "drug")), TRIAL, estimate="ml")
    assert found.mean("effect") == approx(3.5 / 2)


def test_data_whose_site_has_other_codes_is_not_compared():
    def model(arm, extra_sleep):
        effect = pyro.sample("effect", dist.Normal(0.0, 10.0))
        with pyro.plate("rows", len(arm)):
            pyro.sample("given", dist.Bernoulli(0.5), obs=arm, infer={"states": ["placebo", "drug"]})
            pyro.sample("y", dist.Normal(effect * (arm == "drug"), 1.0), obs=extra_sleep)

    with pytest.raises(PlateletError, match=r"Compare what pyro.sample\('given'"):
        fit(model, TRIAL)


def test_a_fit_says_which_label_counts_as_one():
    found = fit(trial(lambda arm: arm), TRIAL, estimate="ml")
    assert found.mean("effect") == approx(-3.5)
    assert "'drug' counts as 0 and 'placebo' as 1" in found.notes[0]


def test_an_outcome_that_reaches_no_site_is_refused():
    def forgetful(y):
        mu = pyro.sample("mu", dist.Normal(0.0, 1.0))
        with pyro.plate("rows", len(y)):
            pyro.sample("obs", dist.Normal(mu, 1.0))

    with pytest.raises(PlateletError, match="does not use the values of 'y'"):
        fit(forgetful, {"y": [1.0, 2.0]})
    with pytest.raises(PlateletError, match=r"'Gain'\. No column is called 'extra_sleep'"):
        fit(TREATED, TRIAL.rename(columns={"Extra Sleep": "Gain"}))


def test_the_prior_is_called_so():
    prior = fit(TREATED, TRIAL[["Arm"]])
    assert "this is the prior" in repr(prior)
    assert "this is the prior" not in repr(prior.update(TRIAL))


def test_a_target_may_be_spelt_as_in_the_file():
    assert fit(TREATED, TRIAL, estimate="ml").predict("Extra Sleep", TRIAL).mean == approx([1.5, 5, 1.5, 5, 5])
    scores = compare(TREATED, TRIAL, "Extra Sleep", test=TRIAL).table
    assert scores.loc["ml", "rmse"] == approx(np.sqrt(2.5 / 5))
    curve = learning_curve(TREATED, TRIAL, "Extra Sleep", given={"arm": "drug"}, sizes=[5]).table
    assert curve.loc[5, ("ml", "mean")] == approx(5.0)


@pytest.mark.parametrize("by_variance", [False, True])
@pytest.mark.parametrize("shape", [(), (2,)])
def test_intervals_of_a_closed_form_are_exact(shape, by_variance):
    def model(y):
        spread = pyro.sample("spread", (dist.InverseGamma if by_variance else dist.Gamma)(2.0, 3.0))
        sd = spread.sqrt() if by_variance else spread.rsqrt()
        mu = pyro.sample("mu", dist.Normal(torch.zeros(shape), sd).to_event(len(shape)))
        with pyro.plate("rows", len(y)):
            pyro.sample("obs", dist.Normal(mu.sum(), sd), obs=y)

    y, design = np.array([1.0, 2.0, 6.0]), np.ones((3, *(shape or (1,))))
    covariance = np.linalg.inv(np.eye(design.shape[1]) + design.T @ design)
    mean = covariance @ design.T @ y
    a, b = 3.5, 3 + y @ (y - design @ mean) / 2
    ends = fit(model, {"y": y}).summary(interval=0.95)[["2.5%", "97.5%"]].to_numpy()
    assert ends[0] == approx(
        (stats.invgamma(a, scale=b) if by_variance else stats.gamma(a, scale=1 / b)).interval(0.95)
    )
    assert ends[1] == approx(stats.t(2 * a, mean[0], np.sqrt(b / a * covariance[0, 0])).interval(0.95))


def test_intervals_hold_what_is_asked():
    prior = fit(TREATED, TRIAL[["Arm"]]).summary(interval=0.5)
    assert prior.loc["base", "75%"] == approx(stats.norm(0, 10).ppf(0.75))
    found = fit(TREATED, TRIAL, estimate="ml")
    assert found.summary(interval=0.95).loc["base", "97.5%"] == approx(stats.norm(1.5, 0.5**0.5).ppf(0.975))
    assert found.predict("y", {"arm": "drug"}).table(0.99)["0.5%"].item() == approx(stats.norm(5, 1).ppf(0.005))


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: fit(TREATED, TRIAL, method="ml"), "Write estimate='ml'"),
        (lambda: fit("y ~ x", TRIAL), "models.glm"),
        (lambda: fit(TREATED, TRIAL).predict({"arm": "drug"}), "Name the site first"),
        (lambda: fit(trial(lambda arm: arm.double() ^ 2), TRIAL), r"x \*\* 2"),
        (lambda: fit(lambda: pyro.sample("p", dist.Dirichlet([1, 1]))), "torch.tensor"),
        (lambda: fit(lambda: pyro.sample("x", dist.Normal(dist.Normal(0, 1), 1))), "what pyro.sample returns"),
    ],
)
def test_a_slip_is_met_with_its_fix(call, advice):
    with pytest.raises(PlateletError, match=advice):
        call()


def test_a_notebook_shows_the_users_line_and_the_message():
    with pytest.raises(PlateletError) as caught:
        fit(TREATED, TRIAL).mean("efect")
    line, message = caught.value._render_traceback_()
    assert '.mean("efect")' in line
    assert message == f"ModelError: {caught.value}"


@pytest.mark.parametrize("states", [None, ["no", "yes"]])
@pytest.mark.parametrize("column", [list, lambda cells: pd.Categorical(cells, ["win", "loss", "draw"])])
def test_a_test_for_a_label_is_observed(states, column, tmp_path):
    def model(result):
        p = pyro.sample("p", dist.Beta(1.0, 1.0))
        with pyro.plate("games", len(result)):
            notes = {"states": states} if states else {}
            pyro.sample("won", dist.Bernoulli(p), obs=(result == "win").float(), infer=notes)

    found = fit(model, {"result": column(["win", "loss", None, "win", "draw", "win"])})
    assert found.predict("won").probs["yes" if states else 1].item() == approx(4 / 7)
    assert found.update({"result": ["win"]}).mean("p") == approx(5 / 8)
    for each in (found, load(found.save(tmp_path / "games.fit"))):
        assert np.exp(each.log_prob({"result": ["win", "loss"]})) == approx([4 / 7, 3 / 7])


def test_a_gap_in_a_tested_column_leaves_the_observation_missing():
    def model(wording, answer):
        p = pyro.sample("p", dist.Beta(1.0, 1.0))
        with pyro.plate("rows", len(answer)):
            agrees = torch.where(wording == "reversed", 1 - answer, answer).double()
            pyro.sample("agrees", dist.Bernoulli(p), obs=agrees, infer={"states": ["no", "yes"]})

    assert fit(model, {"wording": ["plain", "reversed", None], "answer": ["yes", "no", "no"]}).mean("p") == approx(0.75)
