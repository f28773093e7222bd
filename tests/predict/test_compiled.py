"""A compiled prediction gives the general path's answer for any rows, and leaves to it what it has not proved."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from platelet import PlateletError, estimators, fit, load, models
from platelet.data import read_data
from platelet.predict import queries
from platelet.predict.compiled import KernelCache


def table(rows, seed):
    rng = np.random.default_rng(seed)
    kind, x, g = rng.integers(0, 3, rows), rng.normal(size=rows), rng.integers(0, 4, rows)
    columns = {
        "kind": np.take(["a", "b", "c"], kind),
        "colour": np.take(["red", "blue"], (rng.random(rows) < 0.2 + 0.3 * kind).astype(int)),
        "x": x,
        "u": rng.normal(4 * kind, 1),
        "v": rng.normal(-3 * kind, 1),
        "w": rng.gamma(4, 0.5, rows),
        "year": rng.integers(1990, 2020, rows),
        "flag": rng.random(rows) < 0.5,
        "g": g,
        "site": np.take(["north", "south", "east", "west"], g),
        "y": 1 + 2 * x + g + rng.normal(size=rows),
        "hit": (rng.random(rows) < special.expit(x)).astype(int),
        "count": rng.poisson(np.exp(0.3 * x + 0.5 * kind)),
    }
    return pd.DataFrame(columns, rng.permutation(rows) + 100)


TRAINING = table(90, 0)


def line(mean, noise=lambda sigma, w: sigma):
    def model(x, year, flag, w, y):
        tau = pyro.sample("tau", dist.Gamma(2.0, 2.0))
        a = pyro.sample("a", dist.Normal(0.0, 10 * tau**-0.5))
        b = pyro.sample("b", dist.Normal(torch.zeros(2), 10 * tau**-0.5).to_event(1))
        with pyro.plate("people", len(x)):
            pyro.sample("obs", dist.Normal(mean(a, b, x, year, flag), noise(tau**-0.5, w)), obs=y)

    return model


MEANS = {
    "terms": lambda a, b, x, year, flag: a + b[0] * x + b[1] * (year - 2000),
    "design": lambda a, b, x, year, flag: torch.stack([x, year.double() - 2000], -1) @ b + a,
    "summaries": lambda a, b, x, year, flag: a + b[0] * (x - x.mean()) / x.std() + b[1] * (year - year[0]),
    "curved": lambda a, b, x, year, flag: a + b[0] * x**2 + b[1] * (year % 4 == 0),
    "flagged": lambda a, b, x, year, flag: a + b[0] * x + b[1] * flag,
    "chosen": lambda a, b, x, year, flag: a + torch.where(flag, b[0] * x, b[1]),
    "looked up": lambda a, b, x, year, flag: a + b[year % 2] + torch.ones(len(x)),
}


def known_noise(x, y):
    slope = pyro.sample("slope", dist.Normal(0.0, 10.0))
    with pyro.plate("rows", len(x)):
        pyro.sample("y", dist.Normal(slope * x, 2.0), obs=y)


def by_group(key):
    def model(x, y, g, site):
        with pyro.plate("groups", 4):
            level = pyro.sample("level", dist.Normal(0.0, 10.0))
        with pyro.plate("rows", len(x)):
            pyro.sample("y", dist.Normal(level[g if key == "g" else site] + 2 * x, 1.0), obs=y)

    return model


def counts(x, count):
    b = pyro.sample("b", dist.Normal(torch.zeros(2), 3.0).to_event(1))
    with pyro.plate("rows", len(x)):
        pyro.sample("count", dist.Poisson((b[0] + b[1] * x).exp()), obs=count)


def two_lines(x, y):
    share = pyro.sample("share", dist.Beta(4.0, 4.0))
    slopes = pyro.sample("slopes", dist.Normal(torch.tensor([0.0, 3.0]), 1.0).to_event(1))
    with pyro.plate("rows", len(x)):
        z = pyro.sample("z", dist.Bernoulli(share)).long()
        pyro.sample("y", dist.Normal(2 + slopes[z] * x, 1.5), obs=y)


NETWORK = {"kind": [], "colour": ["kind"], "site": ["kind", "colour"], "u": ["kind", "colour"]}
EDGES = [(parent, child) for child, parents in NETWORK.items() for parent in parents]
MIXED = ["kind", "colour", "u", "v", "count"]
LINE = ["x", "year", "flag", "w", "y"]
FEW_DRAWS = {"method": "mcmc", "draws": 51, "warmup": 100, "chains": 2}

# The model or its builder, its columns, the options of the fit, and its targets.
CASES = {
    **{
        f"naive Bayes, {estimate}": (
            lambda rows: models.naive_bayes(rows, "kind", types={"count": "poisson"}),
            MIXED,
            {"estimate": estimate},
            ["kind", "colour", "u", "count"],
        )
        for estimate in ("bayes", "map")
    },
    **{
        f"network, {estimate}": (
            lambda rows: models.bayes_net(EDGES, rows),
            list(NETWORK),
            {"estimate": estimate},
            list(NETWORK),
        )
        for estimate in ("bayes", "map")
    },
    **{
        f"mixture, {shape}": (
            lambda rows, shape=shape: models.gaussian_mixture(rows, 3, shape),
            ["u", "v"],
            {"estimate": "map", "restarts": 1},
            ["cluster"],
        )
        for shape in ("full", "tied", "diagonal", "spherical")
    },
    "one normal vector": (lambda rows: models.gaussian_mixture(rows, 1), ["u", "v"], {}, []),
    "regression": (lambda rows: models.linear_regression(rows, "y"), ["x", "year", "y"], {}, ["y"]),
    "regression on labels": (lambda rows: models.linear_regression(rows, "y"), ["x", "site", "y"], {}, ["y"]),
    "polynomial": (lambda rows: models.polynomial_regression(rows, "y", 3), ["x", "y"], {}, ["y"]),
    "logistic": (lambda rows: models.logistic_regression(rows, "hit"), ["x", "hit"], {"estimate": "map"}, ["hit"]),
    "logistic, draws": (lambda rows: models.logistic_regression(rows, "hit"), ["x", "hit"], FEW_DRAWS, ["hit"]),
    "softmax": (lambda rows: models.logistic_regression(rows, "kind"), ["x", "kind"], {"estimate": "map"}, ["kind"]),
    **{f"line, {name}": (lambda _, mean=mean: line(mean), LINE, {}, ["y"]) for name, mean in MEANS.items()},
    "line, ML": (lambda _: line(MEANS["terms"]), LINE, {"estimate": "ml"}, ["obs"]),
    "uneven noise": (lambda _: line(MEANS["terms"], lambda sigma, w: w), LINE, {"estimate": "map"}, ["y"]),
    "scaled noise": (lambda _: line(MEANS["terms"], lambda sigma, w: sigma * w), LINE, {"estimate": "map"}, ["y"]),
    "known noise": (lambda _: known_noise, ["x", "y"], {}, ["y"]),
    "groups by id": (lambda _: by_group("g"), ["x", "y", "g", "site"], {}, ["y"]),
    "groups by label": (lambda _: by_group("site"), ["x", "y", "g", "site"], {}, ["y"]),
    "counts": (lambda _: counts, ["x", "count"], {"estimate": "map"}, ["count"]),
    "counts, draws": (lambda _: counts, ["x", "count"], FEW_DRAWS, ["count"]),
    "two lines": (lambda _: two_lines, ["x", "y"], {"estimate": "map"}, ["z", "y"]),
    "two lines, draws": (lambda _: two_lines, ["x", "y"], FEW_DRAWS, ["z", "y"]),
}


@cache
def fitted(case):
    build, columns, options, _ = CASES[case]
    return fit(build(TRAINING[columns]), TRAINING[columns], **options)


def kernels(posterior):
    return KernelCache(posterior.program, posterior.result)


def test_a_logistic_kernel_takes_any_number_of_rows():
    def model(x, y):
        slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
        with pyro.plate("rows", len(x)):
            pyro.sample("obs", dist.Bernoulli(logits=slope * x), obs=y)

    posterior, x = fit(model, {"x": [1.0] * 4, "y": [1, 1, 1, 0]}, estimate="ml"), np.linspace(-5, 5, 100_000)
    found = kernels(posterior).predict("obs", read_data({"x": x}), 0)
    assert_allclose(found.probs[1], 1 / (1 + 3.0**-x), 1e-4)


def general(posterior, target, rows, unknown="error"):
    if target is None:
        return queries.log_prob(posterior.program, posterior.result, read_data(rows), unknown, 0)
    return queries.Query(posterior.program, target, read_data(rows), unknown=unknown).predict(posterior.result, 0)


def assert_same(found, expected):
    assert found is not None, "no kernel answered"
    if isinstance(expected, np.ndarray):
        assert found.shape == expected.shape
        assert_allclose(found, expected, 1e-9, 1e-10)
        return
    for fact in ("exact", "notes", "states", "n_undefined", "axis"):
        assert getattr(found, fact) == getattr(expected, fact)
    assert (found.site.name, found.site.shape) == (expected.site.name, expected.site.shape)
    assert_allclose(found.error, expected.error, 1e-7)
    assert_same(found.mean, expected.mean)
    assert_same(found.sd, expected.sd)
    (assert_array_equal if found.states else assert_same)(found.sample(3), expected.sample(3))
    pd.testing.assert_frame_equal(found.table(), expected.table(), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_one_kernel_serves_any_rows(case):
    posterior, (_, columns, _, targets) = fitted(case), CASES[case]
    compiled = kernels(posterior)
    for seed, count in enumerate([1, 7, 2, 3, 7], 1):
        rows = table(count, seed)[columns]
        assert_same(compiled.log_prob(read_data(rows)), general(posterior, None, rows))
        for target in targets:
            assert_same(compiled.predict(target, read_data(rows), 0), general(posterior, target, rows))


@pytest.mark.parametrize("case", ["naive Bayes, bayes", "network, bayes", "network, map"])
def test_columns_that_are_not_given_are_summed_out(case):
    posterior, rows = fitted(case), table(5, 1)
    compiled = kernels(posterior)
    for keys in (["u"], ["colour"], ["u", "colour"], ["colour", "u"]):
        for given in (rows[keys], {key: rows[key].tolist() for key in keys}):
            assert_same(compiled.log_prob(read_data(given)), general(posterior, None, given))
            assert_same(compiled.predict("kind", read_data(given), 0), general(posterior, "kind", given))


def test_a_regression_is_the_student_t_of_the_textbook():
    def design(rows):
        return np.column_stack([np.ones(len(rows)), rows["x"], rows["year"] - 2000])

    old, y, new = design(TRAINING), TRAINING["y"].to_numpy(), table(70_000, 1)[LINE]
    covariance = np.linalg.inv(old.T @ old + np.eye(3) / 100)
    weights = covariance @ old.T @ y
    shape, rate = 2 + len(y) / 2, 2 + (y @ y - weights @ old.T @ y) / 2
    leverage = (design(new) @ covariance * design(new)).sum(1)
    expected = stats.t(2 * shape, design(new) @ weights, np.sqrt(rate / shape * (1 + leverage)))
    for spelling in ("terms", "design"):
        compiled = kernels(fitted(f"line, {spelling}"))
        found = compiled.predict("y", read_data(new), 0)
        assert_allclose(found.mean, expected.mean(), 1e-8, 1e-9)
        assert_allclose(found.sd, expected.std(), 1e-8)
        assert_allclose(found.interval(0.8), expected.interval(0.8), 1e-8, 1e-9)
        assert_allclose(compiled.log_prob(read_data(new[:50])), expected.logpdf(new["y"])[:50], 1e-8)


def outcome(ask):
    try:
        return ask()
    except PlateletError as error:
        return f"{type(error).__name__}: {error}"


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    ("case", "target", "column", "cell"),
    [
        ("naive Bayes, bayes", "kind", "u", np.nan),
        ("naive Bayes, bayes", "kind", "u", np.inf),
        ("naive Bayes, bayes", "kind", "u", "tall"),
        ("naive Bayes, bayes", "kind", "colour", None),
        ("naive Bayes, bayes", "kind", "colour", "green"),
        ("naive Bayes, bayes", "kind", "colour", " RED"),
        ("naive Bayes, bayes", "kind", "count", -1),
        ("naive Bayes, map", "kind", "count", 1.5),
        ("naive Bayes, map", "kind", "u", 1e200),
        ("mixture, full", "cluster", "v", np.nan),
        ("regression", "y", "x", np.nan),
        ("regression", "y", "year", 2000.5),
        ("regression on labels", "y", "site", "centre"),
        ("logistic", "hit", "x", 1e4),
        ("logistic", "hit", "x", np.nan),
        ("logistic", "hit", "hit", 2),
        ("uneven noise", "y", "w", -1.0),
        ("scaled noise", "y", "w", -1.0),
        ("line, flagged", "y", "flag", 2),
        ("groups by id", "y", "g", 4),
        ("groups by id", "y", "g", -1),
        ("groups by label", "y", "site", "centre"),
    ],
)
@pytest.mark.slow
def test_unusual_cells_get_the_general_answer_or_its_error(case, target, column, cell, is_first):
    posterior = pickle.loads(pickle.dumps(fitted(case)))
    usual = table(4, 1)[CASES[case][1]]
    odd = usual.assign(**{column: [cell, cell, *usual[column][2:]]})
    for rows in (odd, usual, odd) if is_first else (usual, odd, usual):
        for unknown in ("error", "missing"):
            for name in (target, None):
                expected = outcome(lambda: general(posterior, name, rows, unknown))  # noqa: B023
                ask = posterior.log_prob if name is None else lambda *a, **k: posterior.predict(target, *a, **k)
                found = outcome(lambda: ask(rows, unknown=unknown))  # noqa: B023
                if isinstance(expected, str):
                    assert found == expected
                else:
                    assert_same(found, expected)


@pytest.mark.parametrize(
    "mean",
    [
        lambda a, b, x, year, flag: a + b[0] * torch.arange(len(x)) + b[1] * x,
        lambda a, b, x, year, flag: a + b[0] * x.cumsum(0) + b[1] * x,
    ],
)
def test_rows_that_depend_on_their_places_are_not_compiled(mean):
    posterior = fit(line(mean), TRAINING[LINE])
    assert kernels(posterior).predict("y", read_data(table(3, 1)[LINE]), 0) is None


def test_a_row_whose_scale_comes_out_negative_has_no_prediction():
    posterior, rows = fitted("scaled noise"), table(3, 1)[LINE].assign(w=[1.0, -1.0, 2.0])
    prediction, sigma = posterior.predict("y", rows), posterior.mean("tau") ** -0.5
    assert_allclose(prediction.sd, [sigma, np.nan, 2 * sigma])
    assert prediction.n_undefined == 1
    assert_array_equal(np.isnan(prediction.sample(2)), [[False, True, False]] * 2)


def test_gaps_in_the_first_request_do_not_hide_a_column_later():
    posterior, rows = fitted("naive Bayes, bayes"), table(4, 1)[["u", "v"]]
    compiled = kernels(posterior)
    assert compiled.predict("kind", read_data(rows.assign(u=np.nan)), 0) is None
    assert_same(compiled.predict("kind", read_data(rows), 0), general(posterior, "kind", rows))


def test_a_prediction_is_untouched_by_later_edits():
    posterior, rows = fitted("known noise"), table(4, 1)[["x"]].reset_index(drop=True)
    expected, array = general(posterior, "y", rows), rows["x"].to_numpy(copy=True)
    found = [posterior.predict("y", given) for given in (rows, {"x": rows["x"]}, {"x": array})]
    rows.iloc[0, 0] = array[0] = 99.0
    for prediction in found:
        prediction.mean[:] = prediction.sd[:] = 0
        assert_same(prediction, expected)
        assert_same(pickle.loads(pickle.dumps(prediction)), expected)


def test_kernels_are_neither_pickled_nor_saved(tmp_path):
    posterior, rows = fit(known_noise, TRAINING[["x", "y"]]), table(4, 1)[["x"]]
    size = len(pickle.dumps(posterior))
    expected = posterior.predict("y", rows)
    assert len(pickle.dumps(posterior)) == size
    assert_same(kernels(load(posterior.save(tmp_path / "fit"))).predict("y", read_data(rows), 0), expected)


def test_the_first_call_and_later_ones_agree_to_the_last_bit():
    rows = table(9, 1)[MIXED]
    posterior = pickle.loads(pickle.dumps(fitted("naive Bayes, bayes")))
    assert_array_equal(posterior.log_prob(rows), posterior.log_prob(rows))


def test_an_estimator_reads_arrays_and_frames_alike_and_still_checks_them():
    frame, new = TRAINING[["x", "u"]], table(5, 1)[["x", "u"]]
    by_name = estimators.LinearRegression().fit(frame, TRAINING["y"])
    by_place = estimators.LinearRegression().fit(frame.to_numpy(), TRAINING["y"])
    expected = general(by_name.posterior_, "y", new)
    for found in (by_name.predict(new, return_std=True), by_place.predict(new.to_numpy(), return_std=True)):
        assert_allclose(found, (expected.mean, expected.sd))
    with pytest.raises(ValueError, match="feature names"):
        by_name.predict(new[["u", "x"]])
    with pytest.raises(ValueError, match="expecting 2 features"):
        by_place.predict(np.ones((5, 3)))
    gappy = np.array([[1.0, 2.0], [np.nan, 1.0]])
    assert_allclose(
        by_place.predict(gappy), general(by_name.posterior_, "y", pd.DataFrame(gappy, columns=["x", "u"])).mean
    )
