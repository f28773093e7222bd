"""Averages over draws and answers for many rows, against NumPy and SciPy."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import integrate, special, stats

from platelet import PlateletError, fit, models
from platelet.engines.conjugate.gaussian import Gaussians
from platelet.factors.gaussian import row_kernels

RANDOM = np.random.default_rng(0)
SIDE = RANDOM.integers(2, size=200)
BLOBS = pd.DataFrame(RANDOM.normal(size=(200, 3)) @ [[1, 0.6, 0.2], [0, 1, -0.5], [0, 0, 1]], columns=list("abc"))
BLOBS += 3.0 * SIDE[:, None]


def counts(x, y=None):
    slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
    with pyro.plate("rows", len(x)):
        pyro.sample("y", dist.Poisson((slope * x).exp()), obs=y)


def two_sides(y=None, n=1):
    centre = pyro.sample("centre", dist.Normal(0.0, 3.0))
    with pyro.plate("rows", n):
        side = pyro.sample("side", dist.Bernoulli(0.5))
        pyro.sample("y", dist.Normal(centre * side, 1.0), obs=y)


@pytest.mark.parametrize("rows", [3, 9000, 60_000])  # all draws at once, a few at a time, and one at a time
def test_an_average_over_draws_is_the_plain_sum(rows):
    posterior = fit(two_sides, {"y": BLOBS["a"][:20]}, chains=2, draws=20, warmup=20)
    y, centres = RANDOM.normal(1, 3, rows), posterior.draws("centre").reshape(-1, 1)
    joint = np.stack([stats.norm.pdf(y), stats.norm.pdf(y, centres).mean(0)], 1) / 2
    np.testing.assert_allclose(posterior.predict("side", {"y": y}).probs, joint / joint.sum(1, keepdims=True), 1e-9)
    np.testing.assert_allclose(posterior.log_prob({"y": y}), np.log(joint.sum(1)), 1e-9)


def test_intervals_of_many_rows_are_found_in_parts(monkeypatch):
    monkeypatch.setattr("platelet.posterior.averaging.mixture._MOST_CELLS", 4)
    posterior = fit(counts, {"x": [1.0, 1.0], "y": [2, 4]}, estimate="ml")
    rates = np.arange(1.0, 12.0)
    low, high = posterior.predict("y", {"x": np.log(rates) / np.log(3)}).interval(0.8)
    assert abs(low - stats.poisson.ppf(0.1, rates)).max() <= 1  # where the level is within error of a jump
    assert abs(high - stats.poisson.ppf(0.9, rates)).max() <= 1


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_the_rest_of_a_vector_is_a_mixture_of_conditional_normals(covariance):
    posterior = fit(models.gaussian_mixture(BLOBS, 2, covariance), BLOBS, estimate="map", restarts=1)
    given = pd.DataFrame({"a": [0.0, 1.5, 3.0, np.nan], "b": [0.5, 1.0, np.nan, np.nan]})
    prediction = posterior.predict("x", given)
    assert prediction.exact

    def density(c, row):  # of what the row has and c, which involves no conditioning
        return np.exp(posterior.log_prob(given.iloc[[row] * len(c)].assign(c=c)))

    grid = np.linspace(-9, 12, 2001)
    low, _ = prediction.interval(0.8)
    for row in range(len(given)):
        chance = (chance := density(grid, row)) / chance.sum()
        mean = chance @ grid
        assert prediction.mean[row, 2] == pytest.approx(mean, abs=1e-8)
        assert prediction.sd[row, 2] == pytest.approx(np.sqrt(chance @ (grid - mean) ** 2))
        assert np.interp(low[row, 2], grid, chance.cumsum() - chance / 2) == pytest.approx(0.1, abs=1e-4)
    for known in (prediction.mean, low, prediction.sample(1)[0]):
        np.testing.assert_array_equal(known[:2, :2], given[:2])
    assert not prediction.sd[:2, :2].any()


def test_the_rest_of_a_vector_under_a_closed_form_is_a_conditional_student():
    def normal(n):
        precision = pyro.sample("precision", dist.Wishart(torch.tensor(4.0), torch.eye(3)))
        mean = pyro.sample("mean", dist.MultivariateNormal(torch.zeros(3), precision_matrix=precision))
        with pyro.plate("rows", n):
            pyro.sample("x", dist.MultivariateNormal(mean, precision_matrix=precision), infer={"columns": list("abc")})

    posterior = fit(normal, BLOBS[:6])
    prediction = posterior.predict("x", {"a": [4.0], "b": [-1.0]})
    grid = np.sinh(np.linspace(-7, 7, 4001))
    density = np.exp(posterior.log_prob(pd.DataFrame({"a": 4.0, "b": -1.0, "c": grid})))
    total, first, second = (integrate.simpson(density * grid**power, x=grid) for power in range(3))
    assert prediction.exact
    assert prediction.mean[0, 2] == pytest.approx(first / total)
    assert prediction.sd[0, 2] ** 2 == pytest.approx(second / total - (first / total) ** 2, rel=1e-5)


def test_a_long_chain_gives_each_row_its_density_given_those_before():
    rows = pd.DataFrame({"y": RANDOM.poisson(2 + 6 * (np.arange(14_000) // 9 % 2)), "run": np.arange(14_000) % 3})
    posterior = fit(models.hmm(rows[:300], 2, "poisson", "run"), rows[:300], estimate="map", restarts=1)
    initial, move, rates = (posterior.mean(name) for name in ("initial", "transition", "lambda_y"))
    ahead, expected = [initial] * 3, []
    for emitted, run in zip(stats.poisson.pmf(rows[["y"]], rates), rows["run"], strict=True):
        expected.append(ahead[run] @ emitted)
        ahead[run] = ahead[run] * emitted / expected[-1] @ move
    np.testing.assert_allclose(posterior.log_prob(rows), np.log(expected), 1e-10)


def test_the_compiled_best_path_equals_the_trees(monkeypatch):
    rows = pd.DataFrame({"y": RANDOM.normal(np.arange(15_000) // 9 % 3), "run": np.arange(15_000) % 2})
    posterior = fit(models.hmm(rows[:300], 3, "gaussian", "run"), rows[:300], estimate="map", restarts=1, max_iter=5)
    compiled = posterior.most_probable("state", rows)
    monkeypatch.setattr("platelet.factors.discrete.chain.best_quickly", lambda *_: None)
    np.testing.assert_array_equal(compiled, posterior.most_probable("state", rows))


@pytest.mark.parametrize(
    ("mean", "design"),
    [
        (lambda x, w: 1 + x @ w, lambda x: x),
        (lambda x, w: 1 - x @ w, lambda x: -x),
        (lambda x, w: torch.add(torch.ones(()), x @ w, alpha=3), lambda x: 3 * x),
        (lambda x, w: 1 + x @ w + x.square() @ w, lambda x: x + x**2),
        (lambda x, w: 1 + x @ w.flip(0), lambda x: x[:, ::-1]),
    ],
)
def test_a_design_is_read_off_a_product_only_when_that_is_all(mean, design):
    def model(x, y):
        w = pyro.sample("w", dist.Normal(torch.zeros(2), 1.0).to_event(1))
        with pyro.plate("rows", len(x)):
            pyro.sample("y", dist.Normal(mean(x, w), 1.0), obs=y)

    x, y = BLOBS[["a", "b"]].to_numpy(), BLOBS["c"].to_numpy()
    posterior = fit(model, {"x": x, "y": y}, estimate="ml", method="exact")
    np.testing.assert_allclose(posterior.mean("w"), np.linalg.lstsq(design(x), y - 1)[0])


def test_most_probable_drops_no_rows_of_new_groups():
    def model(group, y=None):
        with pyro.plate("groups", 2):
            is_high = pyro.sample("is_high", dist.Bernoulli(0.5), infer={"role": "parameter"})
        with pyro.plate("rows", len(group)):
            side = pyro.sample("side", dist.Bernoulli(0.5))
            pyro.sample("y", dist.Normal(10 * side + is_high[group], 1.0), obs=y)

    posterior = fit(model, {"group": ["a", "b"], "y": [1.0, 10.0]}, estimate="map")
    given = {"group": ["new", "a", "new", "b"], "y": [10.0, 0.0, 0.0, 10.0]}
    with pytest.raises(PlateletError, match="new groups"):
        posterior.most_probable("side", given)


def test_numeric_labels_keep_their_digits():
    def model(n):
        with pyro.plate("rows", n):
            pyro.sample("dose", dist.Categorical(torch.ones(2)), infer={"states": [0.1, 20_000_001.0]})

    assert fit(model, {"dose": [0.1]}).predict("dose").mean[0] == pytest.approx(10_000_000.55, abs=1e-6)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fitted: fitted.log_prob({"flip": [1]}, unknown="skip"), "unknown="),
        (lambda fitted: fitted.predict("flip", seed="a"), "seed="),
        (lambda fitted: fitted.predict("flip").sample(-1), "k="),
        (lambda fitted: fitted.predict("flip").interval("90%"), "between 0 and 1"),
    ],
)
def test_bad_settings_are_named(ask, message):
    with pytest.raises(PlateletError, match=message):
        ask(fit(models.coin(), {"flip": [0, 1]}))


@pytest.mark.parametrize("offset", [0.0, 1e9])
def test_scalar_moments_keep_their_digits(offset):
    values, group = RANDOM.normal(size=5000) + 1e4 * (np.arange(5000) > 3000) + offset, RANDOM.integers(2, size=5000)
    weights = special.softmax(RANDOM.normal(size=(2, 5000)), 0)
    found = row_kernels.moments(*map(torch.from_numpy, (values[None], weights, group)), 3)
    for item, (count, mean, scatter) in enumerate(zip(*found, strict=True)):
        own = weights[item // 3] * (group == item % 3)
        centre = own @ (values - offset) / max(own.sum(), 1e-300)
        assert count == pytest.approx(own.sum())
        assert scatter.item() == pytest.approx(own @ (values - offset - centre) ** 2, rel=1e-9)
        assert not own.any() or mean.item() - offset == pytest.approx(centre, abs=1e-6)


def test_only_children_that_are_alike_share_a_proof(monkeypatch):
    def model(n):
        with pyro.plate("rows", n):
            side = pyro.sample("side", dist.Bernoulli(0.5)).long()
        for name, index, multiple in (("a", side, 1), ("b", side, 1), ("c", side, 2), ("d", 1 - side, 1)):
            mean = pyro.sample(f"mean_{name}", dist.Normal(torch.zeros(2), 1.0).to_event(1))
            with pyro.plate("rows", n):
                pyro.sample(name, dist.Normal(multiple * mean[index], 1.0))

    probed, probe = [], Gaussians._items
    monkeypatch.setattr(Gaussians, "_items", lambda *given: probed.append(given[1].site.name) or probe(*given))
    data = BLOBS.assign(d=BLOBS["a"], side=SIDE)
    posterior, means = fit(model, data, estimate="ml"), data.groupby("side").mean()
    assert probed == ["a", "c", "d"]
    for name, expected in (("a", means["a"]), ("b", means["b"]), ("c", means["c"] / 2), ("d", means["d"][::-1])):
        np.testing.assert_allclose(posterior.mean(f"mean_{name}"), expected)
