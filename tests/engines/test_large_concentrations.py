"""The search for other modes visits concentrations of e^40, where differences of log gammas are only noise."""

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from pyro import factor, plate, sample
from pytest import approx
from scipy import optimize, stats

from platelet import fit
from platelet.tracing import exact_zeros

RANDOM = np.random.default_rng(0)
COUNTS, HITS = RANDOM.negative_binomial(2, 0.1, 40), RANDOM.binomial(8, RANDOM.beta(2, 2, 40))
HEAVY = RANDOM.standard_t(2, 40)

CASES = {
    "gamma-Poisson": (
        lambda k: dist.GammaPoisson(k, k / 18),
        COUNTS,
        lambda k: stats.nbinom.logpmf(COUNTS, k, k / (k + 18)),
    ),
    "negative binomial": (
        lambda k: dist.NegativeBinomial(k, logits=(18 / k).log()),
        COUNTS,
        lambda k: stats.nbinom.logpmf(COUNTS, k, k / (k + 18)),
    ),
    "zero-inflated": (
        lambda k: dist.ZeroInflatedNegativeBinomial(k, logits=(18 / k).log(), gate=torch.tensor(0.1)),
        COUNTS,
        lambda k: np.log(0.1 * (COUNTS == 0) + 0.9 * stats.nbinom.pmf(COUNTS, k, k / (k + 18))),
    ),
    "beta-binomial": (lambda k: dist.BetaBinomial(k, k, 8), HITS, lambda k: stats.betabinom.logpmf(HITS, 8, k, k)),
    "Dirichlet-multinomial": (
        lambda k: dist.DirichletMultinomial(k * torch.ones(2), 8),
        np.c_[HITS, 8 - HITS],
        lambda k: stats.betabinom.logpmf(HITS, 8, k, k),
    ),
    "Student t": (dist.StudentT, HEAVY, lambda k: stats.t.logpdf(HEAVY, k)),
    "folded t": (
        lambda k: dist.FoldedDistribution(dist.StudentT(k)),
        abs(HEAVY),
        lambda k: np.log(2 * stats.t.pdf(HEAVY, k)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_maximum_likelihood_of_a_log_concentration_is_not_rounding_noise(name):
    family, data, log_density = CASES[name]

    def model(y):
        size = sample("log_size", dist.Normal(0.0, 1.0)).exp()
        with plate("rows", len(y)):
            sample("obs", family(size), obs=y)

    best = optimize.minimize_scalar(lambda log: -log_density(np.exp(log)).sum(), bounds=(-3, 5))
    found = fit(model, {"y": data}, estimate="ml")
    assert (found.mean("log_size"), found.log_likelihood) == approx((best.x, -best.fun), abs=1e-3)


@pytest.mark.parametrize("size", [1e9, 1e17, 1e100])
def test_counts_reach_their_limits(size):
    counts, size = torch.arange(9.0).double(), torch.tensor(size, dtype=torch.float64)
    poisson, binomial = stats.poisson.logpmf(counts, 3), stats.binom.logpmf(counts, 8, 0.25)
    assert exact_zeros.GammaPoisson(size, size / 3).log_prob(counts).numpy() == approx(poisson, abs=1e-7)
    assert exact_zeros.BetaBinomial(size, 3 * size, 8).log_prob(counts).numpy() == approx(binomial, abs=1e-7)


def negative_binomial(k, y):
    return (y + k).lgamma() - k.lgamma() - (y + 1).lgamma() + k * (k / (k + 18)).log() + y * (18 / (k + 18)).log()


def beta_binomial(k, y):
    return (y + k).lgamma() + (8 - y + k).lgamma() - (8 + 2 * k).lgamma() - 2 * k.lgamma() + (2 * k).lgamma()


@pytest.mark.parametrize(
    ("name", "formula"), [("negative binomial", negative_binomial), ("beta-binomial", beta_binomial)]
)
def test_the_rounding_noise_of_a_formula_in_a_factor_is_no_mode(name, formula):
    _, data, log_density = CASES[name]

    def model(y):
        size = sample("log_size", dist.Normal(0.0, 1.0)).exp()
        with plate("rows", len(y)):
            factor("obs", formula(size, y))

    best = optimize.minimize_scalar(lambda log: -log_density(np.exp(log)).sum(), bounds=(-3, 5))
    found = fit(model, {"y": data}, estimate="ml")
    assert found.converged and found.mean("log_size") == approx(best.x, abs=1e-3)
