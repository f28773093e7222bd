"""Each conjugate family against its formulas, and every other engine against the exact one."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pytest import approx
from scipy import special, stats

from platelet import explain, fit
from platelet.solvers.convergence import diagnose

RNG = np.random.default_rng(1)
X = RNG.normal(size=(12, 2))
Y = X @ [1.0, -2.0] + RNG.normal(size=12) / 2
COUNTS, EXPOSURE = np.array([3, 0, 7, 2, 4]), np.array([1.0, 0.5, 3.0, 1.0, 2.0])
WORDS = np.array([[3, 0, 1], [1, 1, 2], [0, 0, 4]])


def binomial(tries, hits):
    p = pyro.sample("p", dist.Beta(2.0, 3.0))
    with pyro.plate("rows", len(tries)):
        pyro.sample("obs", dist.Binomial(tries, p), obs=hits)


def multinomial(words):
    p = pyro.sample("p", dist.Dirichlet(torch.tensor([1.0, 2.0, 3.0])))
    with pyro.plate("rows", len(words)):
        pyro.sample("obs", dist.Multinomial(4, p), obs=words)


def poisson(exposure, counts):
    rate = pyro.sample("rate", dist.Gamma(2.0, 0.5))
    with pyro.plate("rows", len(exposure)):
        pyro.sample("obs", dist.Poisson(rate * exposure), obs=counts)


def exponential(n):
    rate = pyro.sample("rate", dist.Gamma(2.0, 0.5))
    with pyro.plate("rows", n):
        pyro.sample("wait", dist.Exponential(rate))


def unknown_variance(n):
    variance = pyro.sample("variance", dist.InverseGamma(3.0, 2.0))
    with pyro.plate("rows", n):
        pyro.sample("y", dist.Normal(1.0, variance.sqrt()))


def known_noise(x, y):
    w = pyro.sample("w", dist.Normal(torch.zeros(2), 2.0).to_event(1))
    b = pyro.sample("b", dist.Normal(1.0, 3.0))
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.Normal(x @ w + b, 0.5), obs=y)


def unknown_noise(x, y):
    tau = pyro.sample("tau", dist.Gamma(3.0, 2.0))
    w = pyro.sample("w", dist.MultivariateNormal(torch.zeros(2), 4 * torch.eye(2) / tau))
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.Normal((x * w).sum(-1), 1 / tau.sqrt()), obs=y)


def normal_wishart(x):
    precision = pyro.sample("precision", dist.Wishart(torch.tensor(5.0), torch.eye(2) / 3))
    mean = pyro.sample("mean", dist.MultivariateNormal(torch.ones(2), precision_matrix=2 * precision))
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.MultivariateNormal(mean, torch.linalg.inv(precision)), obs=x)


def fair_or_biased(n):
    fair = pyro.sample("fair", dist.Bernoulli(0.7))
    p = pyro.sample("p", dist.Beta(1.0, 1.0))
    with pyro.plate("rows", n):
        pyro.sample("flip", dist.Bernoulli(torch.where(fair == 1, 0.5, p)))


def change_point(counts):
    when = pyro.sample("when", dist.Categorical(torch.ones(len(counts))))
    rates = pyro.sample("rates", dist.Gamma(2.0, 1.0).expand([2]).to_event(1))
    with pyro.plate("years", len(counts)) as year:
        pyro.sample("obs", dist.Poisson(rates[(year >= when).long()]), obs=counts)


CASES = {
    binomial: {"tries": [5, 10, 3], "hits": [1, 6, 3]},
    multinomial: {"words": WORDS},
    poisson: {"exposure": EXPOSURE, "counts": COUNTS},
    exponential: {"wait": EXPOSURE},
    unknown_variance: {"y": Y},
    known_noise: {"x": X, "y": Y},
    unknown_noise: {"x": X, "y": Y},
    normal_wishart: {"x": X},
    fair_or_biased: {"flip": [1] * 8 + [0] * 2},
    change_point: {"counts": [5, 6, 4, 1, 0, 2]},
}


def exact(model):
    posterior = fit(model, CASES[model])
    assert posterior.exact
    return posterior


def test_beta_binomial():
    posterior = exact(binomial)
    ways = np.log(special.comb([5, 10, 3], [1, 6, 3])).sum()
    assert posterior.log_evidence == approx(ways + special.betaln(12, 11) - special.betaln(2, 3))
    assert posterior.predict("hits", {"tries": 4}).probs.iloc[0].tolist() == approx(
        stats.betabinom(4, 12, 11).pmf(range(5))
    )


def test_dirichlet_multinomial():
    posterior, alpha = exact(multinomial), np.array([5, 3, 10])
    assert posterior.distribution("p").concentration.tolist() == alpha.tolist()
    assert posterior.log_prob({"words": WORDS}) == approx(stats.dirichlet_multinomial.logpmf(WORDS, alpha, 4))
    assert posterior.predict("words").mean[0] == approx(4 * alpha / 18)


def test_gamma_poisson():
    posterior, shape, rate = exact(poisson), 18, 8
    new = stats.nbinom(shape, rate / (rate + 2))
    assert (posterior.mean("rate"), posterior.sd("rate")) == approx((shape / rate, shape**0.5 / rate))
    assert posterior.log_prob({"exposure": [2.0], "counts": [5]}) == approx(new.logpmf(5))
    assert posterior.predict("counts", {"exposure": 2}).sd == approx(new.std())
    assert fit(poisson, CASES[poisson], estimate="map").mean("rate") == approx(17 / 8)
    assert fit(poisson, CASES[poisson], estimate="ml").mean("rate") == approx(16 / 7.5)


def test_gamma_exponential():
    posterior, new = exact(exponential), stats.lomax(7, scale=8)
    predicted = posterior.predict("wait")
    assert posterior.log_prob({"wait": [0.3, 4]}) == approx(new.logpdf([0.3, 4]))
    assert (predicted.mean.item(), predicted.sd.item()) == approx((new.mean(), new.std()))


def test_unknown_variance():
    posterior, shape, scale = exact(unknown_variance), 9, 2 + ((Y - 1) ** 2).sum() / 2
    assert posterior.mean("variance") == approx(scale / (shape - 1))
    assert posterior.sd("variance") == approx(stats.invgamma(shape, scale=scale).std())
    assert posterior.log_evidence == approx(stats.multivariate_t(np.ones(12), np.eye(12) * 2 / 3, 6).logpdf(Y))
    assert fit(unknown_variance, {"y": Y}, estimate="map").mean("variance") == approx(scale / (shape + 1))


def test_regression_with_known_noise():
    posterior, design = exact(known_noise), np.c_[X, np.ones(12)]
    prior_mean, prior = np.array([0, 0, 1.0]), np.diag([4, 4, 9.0])
    covariance = np.linalg.inv(np.linalg.inv(prior) + 4 * design.T @ design)
    mean = covariance @ (np.linalg.solve(prior, prior_mean) + 4 * design.T @ Y)
    marginal = stats.multivariate_normal(design @ prior_mean, design @ prior @ design.T + np.eye(12) / 4)
    new = posterior.predict("y", {"x": X[:3]})
    assert posterior.log_evidence == approx(marginal.logpdf(Y))
    assert posterior.distribution("w").covariance_matrix.numpy() == approx(covariance[:2, :2])
    assert new.mean == approx(design[:3] @ mean)
    assert new.sd**2 == approx(np.diag(design[:3] @ covariance @ design[:3].T) + 0.25)


def test_regression_with_unknown_noise():
    posterior = exact(unknown_noise)
    covariance = np.linalg.inv(np.eye(2) / 4 + X.T @ X)
    mean = covariance @ X.T @ Y
    shape, rate = 9, 2 + (Y @ Y - mean @ X.T @ Y) / 2
    new = stats.t(2 * shape, X[0] @ mean, np.sqrt(rate / shape * (1 + X[0] @ covariance @ X[0])))
    assert posterior.log_evidence == approx(
        stats.multivariate_t(0 * Y, (np.eye(12) + 4 * X @ X.T) * 2 / 3, 6).logpdf(Y)
    )
    assert posterior.sd("w") ** 2 == approx(np.diag(covariance) * rate / (shape - 1))
    assert np.ravel(posterior.predict("y", {"x": X[0]}).interval(0.8)) == approx(new.interval(0.8))
    assert fit(unknown_noise, CASES[unknown_noise], estimate="ml").mean("w") == approx(np.linalg.lstsq(X, Y)[0])


def test_normal_wishart():
    posterior, centre = exact(normal_wishart), X.mean(0)
    mean = (2 + 12 * centre) / 14
    scatter = 3 * np.eye(2) + (X - centre).T @ (X - centre) + 24 / 14 * np.outer(centre - 1, centre - 1)
    new = stats.multivariate_t(mean, scatter * 15 / 14 / 16, 16)
    assert posterior.mean("precision") == approx(17 * np.linalg.inv(scatter))
    assert posterior.sd("precision") ** 2 == approx(stats.wishart(17, np.linalg.inv(scatter)).var())
    assert posterior.log_prob({"x": X[:2]}) == approx(new.logpdf(X[:2]))
    assert posterior.log_prob({"x": [[0.5, None]]}) == approx(stats.t(16, mean[0], new.shape[0, 0] ** 0.5).logpdf(0.5))


def test_hypothesis_above_a_conjugate_parameter():
    posterior, odds = exact(fair_or_biased), np.array([0.3 * special.beta(9, 3), 0.7 * 0.5**10])
    weights = odds / odds.sum()
    assert posterior.log_evidence == approx(np.log(odds.sum()))
    assert posterior.probs("fair").tolist() == approx(weights)
    assert posterior.predict("flip").probs[1].item() == approx(weights @ [0.75, 0.5])
    assert posterior.mean("p") == approx(weights @ [0.75, 0.5])


def test_change_point():
    counts = np.array(CASES[change_point]["counts"])

    def evidence(part):
        return special.gamma(2 + part.sum()) / (1 + len(part)) ** (2 + part.sum()) / special.factorial(part).prod()

    odds = np.array([evidence(counts[:when]) * evidence(counts[when:]) for when in range(6)])
    assert exact(change_point).probs("when").tolist() == approx(odds / odds.sum())


def continuous_latents(model):
    sites = explain(model, CASES[model]).program.sites.values()
    return [site.name for site in sites if site.is_latent and not site.is_discrete]


@pytest.mark.parametrize("model", CASES)
def test_samplers_agree_with_the_exact_answer(model):
    truth = exact(model)
    chains, guide = (fit(model, CASES[model], method=method) for method in ("mcmc", "svi"))
    assert chains.converged and guide.converged
    assert chains.log_evidence == approx(truth.log_evidence, abs=4.5 * chains.evidence_error)
    for name in continuous_latents(model):
        mean, sd = truth.mean(name).ravel(), truth.sd(name).ravel()
        for draws in (chains.draws(name), truth.draws(name)):
            draws = draws.reshape(*draws.shape[:2], -1)
            squares = (draws - mean) ** 2
            assert (abs(draws.mean((0, 1)) - mean) < 4.5 * diagnose(draws).mcse).all()
            assert (abs(squares.mean((0, 1)) - sd**2) < 4.5 * diagnose(squares).mcse).all()
        assert (abs(guide.mean(name).ravel() - mean) < 0.1 * sd).all()


@pytest.mark.parametrize("estimate", ["ml", "map"])
@pytest.mark.parametrize("model", [model for model in CASES if model is not fair_or_biased])
def test_climbers_agree_with_the_exact_answer(model, estimate):
    truth = fit(model, CASES[model], estimate=estimate, method="exact")
    for method in ("em", "optimize"):
        found = fit(model, CASES[model], estimate=estimate, method=method)
        assert found.converged
        assert found.log_likelihood == approx(truth.log_likelihood, abs=1e-4)
        for name in continuous_latents(model):
            assert found.mean(name) == approx(truth.mean(name), rel=1e-4, abs=1e-5)
