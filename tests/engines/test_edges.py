"""Fits whose distributions are invalid for some values of the latents, against quadrature and constrained search."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pytest import approx
from scipy import optimize, special, stats

from platelet import PlateletError, fit, simulate
from platelet.density.joint import Joint
from platelet.tracing import isolated, read_program


def rows(name, distribution, y):
    with pyro.plate("rows", len(y)):
        pyro.sample(name, distribution, obs=y)


def normal(name, loc=0.0, scale=1.0):
    return pyro.sample(name, dist.Normal(loc, scale))


def mean_by_quadrature(grid, log_density):
    return special.softmax(log_density) @ grid


def is_cut_off(posterior, site="obs"):
    return any("cut off" in note and repr(site) in note for note in posterior.notes)


def test_a_rate_stays_positive_and_the_note_says_so():
    posterior = fit(lambda y: rows("obs", dist.Poisson(normal("rate", 0.5)), y), {"y": np.zeros(6)})
    grid = np.linspace(0, 5, 5001)
    log_density = stats.norm.logpdf(grid, 0.5) - 6 * grid
    assert posterior.converged and is_cut_off(posterior) and posterior.draws("rate").min() >= 0
    assert posterior.mean("rate") == approx(mean_by_quadrature(grid, log_density), abs=0.02)
    assert posterior.log_evidence == approx(np.log(np.trapezoid(np.exp(log_density), grid)), abs=0.06)


def test_an_edge_far_from_the_posterior_gets_no_note():
    posterior = fit(lambda y: rows("obs", dist.Poisson(normal("rate", 5.0, 3.0)), y), {"y": np.full(50, 6.0)})
    assert posterior.converged and not posterior.notes


def test_a_shifted_prior_keeps_its_bound():
    def model(y):
        shifted = dist.TransformedDistribution(dist.Exponential(2.0), dist.transforms.AffineTransform(3.0, 1.0))
        rows("obs", dist.Normal(pyro.sample("level", shifted), 1.0), y)

    posterior, grid = fit(model, {"y": np.full(4, 2.5)}), np.linspace(3, 8, 5001)
    assert posterior.draws("level").min() >= 3
    assert posterior.mean("level") == approx(mean_by_quadrature(grid, -2 * grid - 2 * (grid - 2.5) ** 2), abs=0.02)


def test_a_computed_observation_stays_in_its_support():
    def model(y):
        rows("obs", dist.Exponential(1.0), y - normal("onset"))

    y, grid = np.array([1.2, 2.0, 3.1]), np.linspace(-4, 1.2, 5001)
    assert fit(model, {"y": y}).mean("onset") == approx(mean_by_quadrature(grid, 3 * grid - grid**2 / 2), abs=0.03)
    best = fit(model, {"y": y}, estimate="ml")
    assert best.converged and best.mean("onset") == approx(1.2, abs=1e-5)


def test_cutpoints_stay_in_order_when_a_level_is_unseen():
    def model(y):
        cuts = pyro.sample("cuts", dist.Normal(torch.zeros(2), 1.0).to_event(1))
        rows("obs", dist.OrderedLogistic(torch.zeros(()), cuts), y)

    low, high = np.meshgrid(*[np.linspace(-5, 5, 801)] * 2)
    density = (low < high) * special.expit(low) ** 3 * special.expit(-high) ** 2 * np.exp(-(low**2 + high**2) / 2)
    cuts = fit(model, {"y": [0, 0, 0, 2, 2]}).draws("cuts").reshape(-1, 2)
    assert (cuts[:, 0] <= cuts[:, 1]).all()
    assert cuts.mean(0) == approx([np.average(end, weights=density) for end in (low, high)], abs=0.06)


@pytest.mark.parametrize("seed", range(3))
def test_the_maximum_on_an_edge_is_found_along_it(seed):
    def model(x, y):
        rows("obs", dist.Bernoulli((normal("a") + normal("b") * x).exp()), y)

    x = np.linspace(0, 1, 120)
    y = (np.random.default_rng(seed).random(120) < np.exp(-1.2 + 1.8 * x)) * 1.0
    along = optimize.minimize_scalar(lambda a: -stats.bernoulli.logpmf(y, np.exp(a * (1 - x))).sum(), bounds=(-5, 0))
    best = fit(model, {"x": x, "y": y}, estimate="ml", seed=seed)
    assert best.converged and any("edge" in note and "'obs'" in note for note in best.notes)
    assert [best.mean("a"), best.mean("b")] == approx([along.x, -along.x], abs=1e-3)


def test_a_start_is_found_in_a_small_and_distant_domain():
    def model(y):
        levels = pyro.param("levels", torch.zeros(6))
        with pyro.plate("rows", len(y)):
            pyro.sample("obs", dist.Binomial(50, levels - 300), obs=y)

    y = np.arange(10.0, 40.0, 5.0)
    best = fit(model, {"y": y}, estimate="ml")
    assert best.converged and best.mean("levels") == approx(300 + y / 50, abs=1e-5)


def test_a_state_with_an_invalid_argument_is_ruled_out():
    def model(y):
        z = pyro.sample("z", dist.Categorical(torch.ones(3)))
        rows("obs", dist.Normal(normal("mean"), torch.tensor([-1.0, 1.0, 2.0])[z]), y)

    y = np.array([0.5, -1.0, 2.0])
    evidence = [stats.multivariate_normal(cov=1 + scale**2 * np.eye(3)).pdf(y) for scale in (1, 2)]
    assert fit(model, {"y": y}).mean("z") == approx(np.average([1, 2], weights=evidence), abs=0.03)


def test_a_closed_form_does_not_square_away_a_negative_scale():
    def model(x, y):
        rows("obs", dist.Normal(0.0, x * pyro.sample("precision", dist.Gamma(2.0, 2.0)).rsqrt()), y)

    assert fit(model, {"x": [1.0, 2.0], "y": [0.3, 0.4]}).exact
    with pytest.raises(PlateletError, match="No value of 'precision' was found at which 'obs'"):
        fit(model, {"x": [1.0, -2.0], "y": [0.3, 0.4]})


def test_an_unknown_total_is_summed_over_the_totals_that_allow_the_data():
    def model(y):
        total = pyro.sample("total", dist.Categorical(torch.ones(8)))
        rows("obs", dist.Binomial(total, pyro.sample("p", dist.Beta(2.0, 2.0))), y)

    y, totals = np.array([1.0, 3.0]), np.arange(3, 8)
    weights = special.comb(totals, y[:, None]).prod(0) * special.beta(2 + y.sum(), 2 + 2 * totals - y.sum())
    assert fit(model, {"y": y}).mean("total") == approx(np.average(totals, weights=weights), abs=0.12)


def test_a_prediction_leaves_out_the_draws_that_make_it_invalid():
    def model(x, y):
        rows("obs", dist.Bernoulli(x * pyro.sample("risk", dist.Beta(2.0, 2.0))), y)

    posterior = fit(model, {"x": np.full(6, 0.9), "y": [1.0, 0, 0, 1, 0, 0]})
    risk = posterior.draws("risk").ravel()
    for _ in range(2):  # the second call may use a kernel
        found = posterior.predict("y", {"x": [1.0, 2.0]}).mean
        assert np.asarray(found) == approx([risk.mean(), 2 * risk[risk <= 0.5].mean()], abs=1e-6)


CURVES = {
    "power": lambda x, k, h: (x / k) ** h / (1 + (x / k) ** h),
    "inverse power": lambda x, k, h: 1 / (1 + (k / x) ** h),
    "logistic in the log": lambda x, k, h: (h * (x.log() - k.log())).sigmoid(),
    "log of a product": lambda x, k, h: (h * (x / k).log()).sigmoid(),
    "root": lambda x, k, h: ((x / k).sqrt() ** (2 * h)) / (1 + (x / k) ** h),
}


@pytest.mark.parametrize("name", CURVES)
def test_a_dose_of_zero_has_a_slope_of_zero(name):
    def model(x, y):
        k, h = (pyro.sample(site, dist.LogNormal(0.0, 1.0)) for site in "kh")
        rows("obs", dist.Normal(CURVES[name](x, k, h), 0.1), y)

    x = np.array([0.0, 0.5, 1, 2, 4, 8])
    best = fit(model, {"x": x, "y": CURVES["power"](x, 1.5, 0.7)}, estimate="ml")
    assert best.converged and "compiled" in best.reason
    assert [best.mean("k"), best.mean("h")] == approx([1.5, 0.7], abs=1e-5)


EXPOSED = {
    "product": lambda exposure, a: dist.Poisson(exposure * a.exp()),
    "offset": lambda exposure, a: dist.Poisson((exposure.log() + a).exp()),
    "logits": lambda exposure, a: dist.NegativeBinomial(1e4, logits=exposure.log() + a - np.log(1e4)),
}


@pytest.mark.parametrize("name", EXPOSED)
def test_an_exposure_of_zero_says_nothing(name):
    def model(exposure, y):
        rows("obs", EXPOSED[name](exposure, normal("a")), y)

    best = fit(model, {"exposure": [0.0, 2.0, 2.0], "y": [0.0, 5.0, 1.0]}, estimate="ml")
    assert best.converged and best.mean("a") == approx(np.log(6 / 4), abs=1e-5)
    with pytest.raises(PlateletError, match="impossible"):
        fit(model, {"exposure": [0.0, 2.0, 2.0], "y": [1.0, 5.0, 1.0]}, estimate="ml")


def test_ordinary_models_are_proved_to_have_no_edges():
    def model(x, group, y, count):
        scale = pyro.sample("scale", dist.HalfNormal(1.0))
        shares = pyro.sample("shares", dist.Dirichlet(torch.ones(2)))
        p = pyro.sample("p", dist.Beta(scale, 1 / scale**2))
        effect = pyro.sample("effect", dist.Normal(0.0, scale.sqrt()).expand([2]).to_event(1))
        with pyro.plate("rows", len(y)):
            z = pyro.sample("z", dist.Categorical(shares))
            line = effect[group] + effect[z] * x
            pyro.sample("hit", dist.Bernoulli((1 - p) * line.sigmoid()), obs=(count > 0).double())
            pyro.sample("many", dist.Poisson(x.abs() * line.exp()), obs=count)
            pyro.sample("obs", dist.Normal(line, scale + torch.nn.functional.softplus(line)), obs=y)

    with isolated():
        joint = Joint(read_program(model, {"x": [1.0, -2.0], "group": [0, 1], "y": [0.1, 0.2], "count": [0.0, 2.0]}))
        assert [name for name, factor in joint.factors.items() if factor.has_edges] == []


@pytest.mark.parametrize("shift", [5.0, torch.tensor(5.0)])
def test_transformed_latents_are_mapped_onto_their_true_support(shift):
    def model(y):
        shifted = dist.TransformedDistribution(dist.Exponential(1.0), dist.transforms.AffineTransform(shift, 1.0))
        common = pyro.sample("common", shifted)
        with pyro.plate("rows", len(y)):
            pyro.sample("obs", dist.Normal(pyro.sample("own", shifted), 1.0), obs=y)
            pyro.sample("again", dist.Normal(common, 1.0), obs=y)

    posterior, grid = fit(model, {"y": np.full(20, 3.0)}), np.linspace(5, 10, 5001)
    assert posterior.converged and not posterior.notes
    assert posterior.mean("own").mean() == approx(mean_by_quadrature(grid, -grid - (grid - 3) ** 2 / 2), abs=0.01)
    assert fit(model, {"y": np.full(20, 3.0)}, estimate="ml").mean("common") == approx(5.0, abs=1e-5)


def test_em_starts_inside_and_goes_on_along_an_edge():
    def model(x, y):
        a, b = normal("a"), normal("b")
        with pyro.plate("rows", len(y)):
            z = pyro.sample("z", dist.Bernoulli(0.5))
            pyro.sample("obs", dist.Poisson(a - 40 + b * x + z), obs=y)

    x, y = np.repeat([1.0, 2.0, 3.0], 4), np.array([0, 0, 0, 0, 1, 2, 0, 1, 6, 5, 7, 4.0])

    def loss(slope):
        return -np.log(sum(stats.poisson.pmf(y, slope * (x - 1) + z) for z in (0, 1))).sum()

    slope = optimize.minimize_scalar(loss, bounds=(0, 5)).x
    best = fit(model, {"x": x, "y": y}, estimate="ml", method="em")
    assert best.converged and any("edge" in note for note in best.notes)
    assert [best.mean("a"), best.mean("b")] == approx([40 - slope, slope], abs=1e-3)


def test_an_invalid_distribution_is_not_drawn_from():
    def model(y):
        rows("obs", dist.Poisson(pyro.sample("rate", dist.Uniform(-2.0, -1.0))), y)

    with pytest.raises(PlateletError, match="'obs' cannot be drawn"):
        simulate(model, n=3)


def test_a_covariance_stays_positive_definite():
    def model(y):
        covariance = 0.1 * torch.eye(2) + normal("r", 0.0, 3.0) * (1 - torch.eye(2))
        rows("obs", dist.MultivariateNormal(torch.zeros(2), covariance), y)

    y, grid = np.random.default_rng(0).normal(0, 0.3, (8, 2)), np.linspace(-0.0999, 0.0999, 999)
    each = [stats.multivariate_normal(cov=[[0.1, r], [r, 0.1]]).logpdf(y).sum() for r in grid]
    assert fit(model, {"y": y}).mean("r") == approx(mean_by_quadrature(grid, each - grid**2 / 18), abs=0.004)


def test_places_where_climbs_meet_an_edge_are_not_taken_for_modes():
    def model(x, y):
        rows("obs", dist.Bernoulli(normal("a") + normal("b") * x), y)

    x = np.linspace(0, 1, 30)
    posterior = fit(model, {"x": x, "y": (x > 0.4) * 1.0})
    assert posterior.converged and is_cut_off(posterior) and len(posterior.notes) == 1
