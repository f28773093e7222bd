"""Ordinary ways to write a model, each with an answer that is known another way."""

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from pyro import deterministic, factor, plate, poutine, sample
from pytest import approx
from scipy import stats

from platelet import PlateletError, fit, learning_curve, load, models, rank_models

ROWS = np.arange(12)
TABLE = pd.DataFrame({"x": np.sin(ROWS) + 2, "k": ROWS % 3, "y": np.cos(ROWS) + 2})


def through_origin(feature):
    def model(x, k, y):
        slope = sample("slope", dist.Normal(0.0, 2.0))
        with plate("rows", len(x)):
            sample("obs", dist.Normal(slope * feature(x, k), 1.0), obs=y)

    return model


def slope_of(feature, y):
    return feature @ y / (feature @ feature + 1 / 4)


@pytest.mark.parametrize(
    "feature",
    [
        lambda x, k: x - torch.dot(x, k.double()) / k.sum(),
        lambda x, k: x / torch.count_nonzero(k),
        lambda x, k: x - x[k == 0].mean(),
        lambda x, k: x * (1.0 if len(x) < 13 else 5.0),
    ],
)
def test_weights_reach_every_summary(feature):
    weights = (ROWS + 1) % 4
    repeated = TABLE.loc[ROWS.repeat(weights)]
    values = feature(torch.tensor(repeated.x.values), torch.tensor(repeated.k.values)).numpy()
    posterior = fit(through_origin(feature), TABLE, weights=weights)
    assert posterior.predict("y", TABLE[:1]).mean == approx(values[0] * slope_of(values, repeated.y.values))


def test_a_learning_curve_counts_the_rows_of_a_subset():
    model = through_origin(lambda x, k: x - x[k == 0].sum() / len(x[k == 0]))
    centre = TABLE.x[TABLE.k == 0].mean()
    curve = learning_curve(model, TABLE, "y", given={"x": [4.0], "k": [1]}, sizes=[9, 12])
    assert curve.table["bayes", "mean"].iloc[-1] == approx((4 - centre) * slope_of(TABLE.x - centre, TABLE.y))


def test_positions_from_a_python_list_go_on_in_an_update():
    model = through_origin(lambda x, k: torch.tensor([float(i >= 8) for i in range(len(x))]))
    assert fit(model, TABLE[:7]).update(TABLE[7:]).mean("slope") == approx(slope_of(1.0 * (ROWS >= 8), TABLE.y))


def test_numeric_categories_are_numbers_where_training_had_numbers():
    posterior = fit(through_origin(lambda x, k: x), TABLE)
    given = pd.DataFrame({"x": pd.Categorical([10, 30, 20])})
    assert posterior.predict("y", given).mean == approx(np.array([10, 30, 20]) * slope_of(TABLE.x, TABLE.y))


@pytest.mark.parametrize("cell", ["true", "TRUE", True, 0])
def test_a_truth_value_is_no_code(cell):
    def model(n):
        chances = sample("chances", dist.Dirichlet(torch.ones(2)))
        with plate("rows", n):
            sample("c", dist.Categorical(chances), infer={"states": ["true", "false"]})

    assert fit(model, {"c": [cell] * 8}).mean("chances") == approx([0.9, 0.1])


def test_bic_counts_no_masked_rows():
    def model(k, y):
        mean = sample("mean", dist.Normal(0.0, 2.0))
        with plate("rows", len(y)), poutine.mask(mask=k == 0):
            sample("obs", dist.Normal(mean, 1.0), obs=y)

    y = TABLE.y[TABLE.k == 0]
    expected = stats.norm.logpdf(y, y.mean()).sum() - np.log(4) / 2
    assert rank_models({"model": model}, TABLE, loo=False).bic.iloc[0] == approx(expected)


def effects(index, count):
    def model(g, y):
        with plate("groups", count(g)):
            u = sample("u", dist.Normal(0.0, 1.0))
        with plate("rows", len(g)):
            sample("obs", dist.Normal(index(u, g), 1.0), obs=y)

    return model


def test_a_year_before_the_first_is_a_new_group():
    model = effects(lambda u, g: u[g - g.min()], lambda g: int(g.max() - g.min()) + 1)
    posterior = fit(model, {"g": [2000, 2000, 2001, 2001], "y": [-3.0, -3, 6, 6]})
    assert posterior.predict("y", {"g": [1999]}).mean == approx(0, abs=0.2)


def test_a_known_group_is_not_taken_for_a_new_one():
    posterior = fit(effects(lambda u, g: u[g], lambda g: 2), {"g": list("aabb"), "y": [5.0, 5, 0, 0]})
    with pytest.raises(PlateletError, match="member of 'groups' already"):
        posterior.predict("u", {"g": ["a"]})


def test_an_update_lengthens_a_walk_that_the_data_size():
    model = effects(lambda u, g: u.cumsum(-1)[g], lambda g: int(g.max()) + 1)
    table = pd.DataFrame({"g": ROWS // 3, "y": np.sin(ROWS)})
    design = 1.0 * (table.g.values[:, None] >= np.arange(4))
    expected = np.linalg.solve(design.T @ design + np.eye(4), design.T @ table.y.values)
    assert fit(model, table[:9]).update(table[9:]).mean("u") == approx(expected)


def test_an_update_of_plates_that_counts_size():
    def model(k, y):
        mean = sample("mean", dist.Normal(0.0, 2.0))
        with plate("controls", int((k == 0).sum())):
            sample("control", dist.Normal(mean, 1.0), obs=y[k == 0])
        with plate("treated", int((k > 0).sum())):
            sample("treatment", dist.Normal(2 * mean, 1.0), obs=y[k > 0])

    assert fit(model, TABLE[:7]).update(TABLE[7:]).mean("mean") == approx(slope_of(1.0 + (TABLE.k > 0), TABLE.y))


def test_new_labels_in_crossed_plates():
    def model(g, h, y):
        with plate("G", 2, dim=-2), plate("H", 2, dim=-1):
            cell = sample("cell", dist.Normal(0.0, 2.0))
        with plate("rows", len(g)):
            sample("obs", dist.Normal(cell[g, h], 1.0), obs=y)

    posterior = fit(model, {"g": list("aabb"), "h": list("uvuv"), "y": [1.0, 2, 3, 5]})
    assert posterior.predict("y", {"g": list("zab"), "h": list("uwv")}).mean == approx([0, 0, 4], abs=0.3)


def test_a_covariate_of_groups_that_is_gathered_from_the_rows():
    def model(g, x, y):
        level = torch.zeros(3, dtype=x.dtype)
        level[g] = x
        with plate("groups", 3):
            u = sample("u", dist.Normal(level, 1.0))
        with plate("rows", len(g)):
            sample("obs", dist.Normal(u[g], 1.0), obs=y)

    table = pd.DataFrame({"g": list("abcabc"), "x": [0.5, -1, 2] * 2, "y": [1.0, -2, 4, 2, -1, 3]})
    means = (table.x[:3] + table.groupby("g").y.sum().values) / 3
    assert fit(model, table).log_prob(table[:3]) == approx(stats.norm.logpdf(table.y[:3], means, (4 / 3) ** 0.5), 0.03)


def test_the_density_of_a_row_is_that_of_its_cells_together():
    def model(y):
        with plate("persons", y.shape[0], dim=-2):
            u = sample("u", dist.Normal(0.0, 1.0))
            with plate("times", y.shape[1], dim=-1):
                sample("obs", dist.Normal(u, 1.0), obs=y)

    found = fit(model, {"y": np.sin(ROWS).reshape(4, 3)}).log_prob({"y": np.ones((1, 3))})
    assert found == approx([stats.multivariate_normal(cov=1 + np.eye(3)).logpdf(np.ones(3))], abs=0.1)


def test_a_running_total_is_not_answered_with_the_training_rows():
    def model(x, y):
        mean = sample("slope", dist.Normal(0.0, 2.0)) * x
        deterministic("total", mean.cumsum(0))
        with plate("rows", len(x)):
            sample("obs", dist.Normal(mean, 1.0), obs=y)

    with pytest.raises(PlateletError, match="all the rows at once"):
        fit(model, TABLE).predict("total", {"x": [10.0, 20.0]})


def test_a_censored_row_is_not_predicted_from_its_density_and_its_factor():
    def model(event, t):
        rate = sample("rate", dist.Gamma(2.0, 2.0))
        with plate("rows", len(event)):
            with poutine.mask(mask=event == 1):
                sample("obs", dist.Exponential(rate), obs=t)
            factor("censored", torch.where(event == 0, -rate * t, 0.0))

    posterior = fit(model, {"event": [1, 0, 1, 1], "t": [1.0, 3, 2, 0.5]}, estimate="map")
    assert posterior.predict("t", {"event": [1]}).mean == approx((2 + 6.5) / (1 + 3), 0.02)
    with pytest.raises(PlateletError, match="mask"):
        posterior.predict("t", {"event": [1, 0]})


def two_subsets(k, y):
    mean = sample("mean", dist.Normal(0.0, 2.0))
    for name, chosen in {"low": k < 1, "high": k >= 1}.items():
        with plate(name, len(y[chosen])):
            sample(f"obs_{name}", dist.Normal(mean, 1.0), obs=y[chosen])


@pytest.mark.parametrize("k", [ROWS % 2, ROWS % 3])
def test_loo_leaves_out_the_rows_of_subsets_one_at_a_time(k):
    y, precision = 3 * np.cos(ROWS), 11 + 1 / 4
    expected = stats.norm.logpdf(y, (y.sum() - y) / precision, (1 + 1 / precision) ** 0.5).sum()
    assert rank_models({"model": two_subsets}, {"k": k, "y": y})["loo"].item() == approx(expected, abs=0.15)


def test_a_model_that_cannot_be_read_without_its_rows_is_saved_with_them(tmp_path):
    posterior = fit(two_subsets, TABLE)
    with pytest.raises(PlateletError, match="only with rows=True"):
        posterior.save(tmp_path / "subsets.fit")
    path = posterior.save(tmp_path / "subsets.fit", rows=True)
    assert load(path, two_subsets).mean("mean") == approx(slope_of(np.ones(12), TABLE.y))


def test_truth_values_are_the_codes_of_other_states():
    assert fit(models.coin(1, 1), {"flip": [True, True, False]}).mean("theta") == approx(3 / 5)


def test_a_subclass_is_not_predicted_by_its_parents_sampler():
    class Truncated(dist.Poisson):
        def log_prob(self, value):
            return super().log_prob(value) - torch.log1p(-(-self.rate).exp())

    def model(y):
        rate = sample("rate", dist.Gamma(2.0, 1.0))
        with plate("rows", len(y)):
            sample("obs", Truncated(rate), obs=y)

    posterior = fit(model, {"y": [1.0, 1, 2, 3]}, estimate="ml")
    assert posterior.mean("rate") / -np.expm1(-posterior.mean("rate")) == approx(7 / 4, 1e-4)
    with pytest.raises(PlateletError, match="parent's sampler"):
        posterior.predict("obs")


def test_a_prediction_says_how_much_of_the_posterior_is_invalid():
    def model(x, y):
        slope = sample("slope", dist.Normal(0.0, 2.0))
        with plate("rows", len(y)):
            sample("obs", dist.Poisson(10 + slope * x), obs=y)

    posterior = fit(model, {"x": [0.0, 1, 2, 3], "y": [10.0, 9, 8, 7]})
    invalid = (10 + 10 * posterior.draws("slope") < 0).mean()
    (note,) = posterior.predict("obs", {"x": [10.0]}).notes
    assert float(note.partition("%")[0].split()[-1]) == approx(100 * invalid, abs=3)
    assert not posterior.predict("obs", {"x": [1.0]}).notes


def test_a_predictor_cannot_be_the_weights_too():
    with pytest.raises(PlateletError, match="'ignore'"):
        fit(models.linear_regression(TABLE, "y"), TABLE, weights="k")


def test_a_summed_factor_counts_once_when_the_model_is_run_again():
    def model(y):
        mean = sample("mean", dist.Normal(0.0, 2.0))
        factor("obs", dist.Normal(float(mean), 1.0).log_prob(y).sum())

    assert fit(model, TABLE, estimate="map").mean("mean") == approx(slope_of(np.ones(12), TABLE.y), 1e-4)


def lag_beside_another_plate(x, y, w):
    slope = sample("slope", dist.Normal(0.0, 2.0))
    with plate("rows", len(x)):
        sample("obs", dist.Normal(slope * torch.cat([torch.zeros(1), x[:-1]]), 1.0), obs=y)
    with plate("others", len(w)):
        sample("other", dist.Normal(sample("level", dist.Normal(0.0, 1.0)), 1.0), obs=w)


def test_a_lag_beside_another_plate():
    posterior = fit(lag_beside_another_plate, TABLE.assign(w=TABLE.x), estimate="map")
    slope = slope_of(TABLE.x.values[:-1], TABLE.y.values[1:])
    assert posterior.predict("y", {"x": [5.0, 1.0]}).mean == approx([slope * TABLE.x.iloc[-1], slope * 5], 1e-4)
    with pytest.raises(PlateletError, match="several plates"):
        posterior.predict("y", {"x": [5.0, 1.0], "w": [0.0, 0.0]})
    with pytest.raises(PlateletError, match="rows"):
        posterior.without_rows().predict("y", {"x": [5.0, 1.0]})


@pytest.mark.parametrize("origin", [lambda x: x[:1], lambda x: x[::4].mean(), lambda x: x.flip(0).narrow(0, 0, 1)])
def test_a_slice_keeps_its_training_value_when_a_scalar_changes(origin):
    def model(x, unit, y):
        slope = sample("slope", dist.Normal(0.0, 2.0))
        with plate("rows", len(x)):
            sample("obs", dist.Normal(slope * (x - origin(x)) * unit, 1.0), obs=y)

    start = float(origin(torch.tensor(TABLE.x.values)))
    posterior = fit(model, {"x": TABLE.x, "y": TABLE.y, "unit": 1.0})
    for each in (posterior, posterior.without_rows()):
        expected = 2 * (5 - start) * slope_of(TABLE.x - start, TABLE.y)
        assert each.predict("y", {"x": [5.0], "unit": 2.0}).mean == approx([expected])
