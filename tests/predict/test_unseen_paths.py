"""New rows may lead a model's Python code where the training rows did not, and one row shows little of it."""

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from pyro import factor, plate, sample
from pyro.poutine import mask
from pytest import approx
from scipy import stats

from platelet import PlateletError, fit, learning_curve, load

X, NEW = np.array([1.0, 2.0, 5.0, 4.0] * 4), np.array([19.0, 7.0, 30.0])
Y, LATER = X + np.sin(np.arange(16)), np.array([13.0, 8.0, 15.0])


def line(feature):
    def model(x, y=None):
        slope = sample("slope", dist.Normal(0.0, 2.0))
        with plate("rows", len(x)):
            sample("obs", dist.Normal(feature(slope, x), 1.0), obs=y)

    return model


def slope_of(x, y):
    return x @ y / (x @ x)


def capped_if_any(slope, x):
    return slope * (x.clamp(max=14) if (x > 14).any() else x)


def capped_if_some(slope, x):
    return slope * (x.clamp(max=14) if len(x[x > 14]) else x)


def capped_in_a_loop(slope, x):
    capped = x.clone()
    for row in range(len(x)):
        if x[row] > 14:
            capped[row] = 14.0
    return slope * capped


def capped_at(find):
    def feature(slope, x):
        mean = slope * x
        mean[find(x)] = mean[find(x)] * 14 / x[find(x)]
        return mean

    return feature


CAPS = {
    "any": capped_if_any,
    "length": capped_if_some,
    "loop": capped_in_a_loop,
    "numpy places": capped_at(lambda x: np.where(x.numpy() > 14)[0]),
    "list of places": capped_at(lambda x: [row for row, cell in enumerate(x.tolist()) if cell > 14]),
    "nonzero": capped_at(lambda x: (x > 14).nonzero()[:, 0]),
    "mask": capped_at(lambda x: x > 14),
}


@pytest.mark.parametrize("name", CAPS)
def test_a_cap_that_no_training_row_reached_applies_to_new_rows(name):
    posterior, capped = fit(line(CAPS[name]), {"x": X, "y": Y}, estimate="ml"), np.minimum(NEW, 14)
    mean, rows = slope_of(X, Y) * capped, {"x": NEW, "y": LATER}
    assert posterior.predict("y", rows).mean == approx(mean)
    assert posterior.log_prob(rows) == approx(stats.norm.logpdf(LATER, mean))
    assert posterior.update(rows).mean("slope") == approx(slope_of(np.r_[X, capped], np.r_[Y, LATER]))


def test_a_branch_outlives_an_update_that_did_not_take_it():
    posterior = fit(line(capped_if_any), {"x": X, "y": Y}, estimate="ml").update({"x": 7.0, "y": 8.0})
    assert posterior.predict("y", {"x": 30.0}).mean == approx(14 * slope_of(np.r_[X, 7], np.r_[Y, 8]))


def test_a_branch_is_not_lost_in_a_saved_fit(tmp_path):
    model = line(capped_if_any)
    posterior = fit(model, {"x": X, "y": Y}, estimate="ml")
    with pytest.raises(PlateletError, match="rows=True"):
        posterior.save(tmp_path / "fit")
    posterior.save(tmp_path / "fit", rows=True)
    assert load(tmp_path / "fit", model).predict("y", {"x": 30.0}).mean == approx(14 * slope_of(X, Y))
    with pytest.raises(PlateletError, match="load\\(path, model\\)"):
        load(tmp_path / "fit").predict("y", {"x": 30.0})


@pytest.mark.parametrize("is_special", [lambda x: x == 7, lambda x: (x > 6) & (x < 8)])
def test_a_branch_for_a_few_values_is_not_lost_in_a_saved_fit(is_special, tmp_path):
    model = line(lambda slope, x: slope * (x.where(~is_special(x), 0.0) if is_special(x).any() else x))
    posterior = fit(model, {"x": X, "y": Y}, estimate="ml")
    with pytest.raises(PlateletError, match="rows=True"):
        posterior.save(tmp_path / "fit")
    again = load(posterior.save(tmp_path / "fit", rows=True), model)
    assert again.predict("y", {"x": [7.0, 9.0]}).mean == approx([0, 9 * slope_of(X, Y)])


def test_a_branch_that_would_change_the_training_rows_stays_as_it_was(tmp_path):
    posterior = fit(line(lambda slope, x: slope * (x / 100 if (x > 14).any() else x)), {"x": X, "y": Y}, estimate="ml")
    posterior.save(tmp_path / "fit")
    for each in (posterior, load(tmp_path / "fit")):
        assert each.predict("y", {"x": NEW}).mean == approx(slope_of(X, Y) * NEW)


def test_a_limit_taken_in_numpy_keeps_its_training_value():
    posterior = fit(line(lambda slope, x: slope * x.clamp(max=x.numpy().max())), {"x": X, "y": Y}, estimate="ml")
    assert posterior.predict("y", {"x": 30.0}).mean == approx(5 * slope_of(X, Y))


def test_a_factor_for_rows_of_a_new_kind_counts():
    def model(x, y):
        slope = sample("slope", dist.Normal(0.0, 2.0))
        with plate("rows", len(x)):
            sample("obs", dist.Normal(slope * x, 1.0), obs=y)
        if (x > 14).any():
            factor("penalty", -(slope * (x > 14)).sum())

    updated = fit(model, {"x": X, "y": Y}, estimate="ml").update({"x": NEW, "y": LATER})
    assert updated.mean("slope") == approx((X @ Y + NEW @ LATER - 2) / (X @ X + NEW @ NEW))


def test_a_forecast_takes_a_branch_on_its_covariates():
    def model(closed, y):
        mean = sample("slope", dist.Normal(0.0, 2.0)) * y[:-1]
        if closed.any():
            mean = mean * ~closed[1:]
        with plate("days", len(y) - 1):
            sample("obs", dist.Normal(mean, 1.0), obs=y[1:])

    posterior = fit(model, {"closed": np.zeros(16, bool), "y": Y}, estimate="ml")
    assert posterior.forecast("y", 2, {"closed": [False, True]}).mean == approx([slope_of(Y[:-1], Y[1:]) * Y[-1], 0])


def test_a_median_in_numpy_is_refused_though_no_training_row_changes_side():
    model = line(lambda slope, x: slope * torch.tensor(x.numpy() > np.median(x.numpy())))
    with pytest.raises(PlateletError, match="depends on which other rows"):
        fit(model, {"x": np.arange(16.0), "y": Y}).predict("y", {"x": 7.7})


def test_rows_that_the_model_sorts_are_not_scored_out_of_order():
    def model(x, y):
        line(torch.mul)(x[x.argsort()], y[x.argsort()])

    posterior = fit(model, {"x": np.arange(16.0), "y": Y}, estimate="ml")
    expected = stats.norm.logpdf([3, 9], slope_of(np.arange(16), Y) * np.array([20, 30]))
    assert posterior.log_prob({"x": [20.0, 30.0], "y": [3.0, 9.0]}) == approx(expected)
    with pytest.raises(PlateletError, match="another order"):
        posterior.log_prob({"x": [30.0, 20.0], "y": [9.0, 3.0]})


def test_a_column_that_two_sites_share_out_is_not_predicted_by_the_first():
    def model(x, y):
        slope = sample("slope", dist.Normal(0.0, 2.0))
        with plate("rows", len(x)):
            with mask(mask=x > 3):
                sample("high", dist.Normal(slope * x, 1.0), obs=y)
            with mask(mask=x <= 3):
                sample("low", dist.Normal(slope, 1.0), obs=y)

    with pytest.raises(PlateletError, match="'high', 'low'"):
        fit(model, {"x": X, "y": Y}).predict("y", {"x": [2.0]})


ONE_ROW = {
    "squeezed data": (lambda slope, x: slope * x[:, None].squeeze(), X),
    "squeezed mean": (lambda slope, x: (x[:, None] @ slope.reshape(1, 1)).squeeze(), X),
    "flattened": (lambda slope, x: (x[:, None] @ slope.reshape(1, 1)).view(-1), X),
    "numpy": (lambda slope, x: slope * torch.tensor(x.numpy() ** 2), X**2),
}


@pytest.mark.parametrize("name", ONE_ROW)
def test_one_row_is_not_taken_for_a_summary(name):
    feature, values = ONE_ROW[name]
    posterior = fit(line(feature), pd.DataFrame({"x": X[:1], "y": Y[:1]}), estimate="ml")
    assert posterior.predict("y", {"x": X[1:3]}).mean == approx(Y[0] * values[1:3])
    curve = learning_curve(line(feature), {"x": X, "y": Y}, "y", given={"x": X[2:3]}, sizes=[1, 2])
    assert list(curve.table["ml", "mean"]) == approx([slope_of(values[:n], Y[:n]) * values[2] for n in (1, 2)])


def test_a_loop_of_one_turn_does_not_answer_for_several_rows_with_one_number():
    def model(x, y):
        slope = sample("slope", dist.Normal(0.0, 2.0))
        for row in range(len(x)):
            sample(f"y_{row}", dist.Normal(slope * x[row], 1.0), obs=y[row])

    posterior = fit(model, {"x": X[:1], "y": Y[:1]})
    with pytest.raises(PlateletError, match="one at a time"):
        posterior.log_prob({"x": NEW, "y": LATER})
    with pytest.raises(PlateletError, match="y_0"):
        posterior.predict("y", {"x": NEW})


@pytest.mark.parametrize("kind", [np.array, torch.tensor, pd.Series])
def test_a_fit_keeps_its_rows_when_the_caller_writes_over_them(kind):
    data = {"x": kind(X.copy()), "y": kind(Y.copy())}
    posterior = fit(line(torch.mul), data, estimate="ml", method="optimize")
    data["x"][:], data["y"][:] = 7.0, 0.0
    assert posterior.update({"x": 2.0, "y": 3.0}).mean("slope") == approx(slope_of(np.r_[X, 2], np.r_[Y, 3]), 1e-5)
