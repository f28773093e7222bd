import numpy as np
import pytest
from scipy import special

from platelet.errors import ModelError, PlateletError
from platelet.solvers.variational import fit_gaussian
from tests.solvers import densities

ERROR = 0.06  # in sds: the fit stops at a Monte Carlo error of 0.01 to 0.02


def test_a_gaussian_is_recovered_exactly_whatever_its_scales():
    factor = densities.awkward_factor(10)
    mean = 100 * np.linalg.norm(factor, axis=1)
    fitted = fit_gaussian(densities.gaussian(mean, factor), np.zeros(10))
    assert fitted.converged
    assert np.linalg.solve(factor, fitted.mean - mean) == pytest.approx(0, abs=1e-6)
    assert fitted.elbo == pytest.approx(0, abs=1e-6)
    assert fitted.pareto_k < 0.5
    whitened = np.linalg.solve(factor, (fitted.sample(10_000, np.random.default_rng(0)) - mean).T)
    assert np.cov(whitened) == pytest.approx(np.eye(10), abs=4.5 * np.sqrt(2 / 10_000))


def test_mean_field_finds_the_conditional_sds_and_owns_up():
    factor = densities.awkward_factor(10)
    sds = 1 / np.linalg.norm(np.linalg.inv(factor), axis=0)
    fitted = fit_gaussian(densities.gaussian(np.ones(10), factor), np.zeros(10), guide="meanfield")
    assert (fitted.mean - 1) / sds == pytest.approx(0, abs=1e-4)
    assert fitted.sd == pytest.approx(sds, rel=1e-4)
    elbo = np.log(sds).sum() - np.linalg.slogdet(factor).logabsdet
    assert fitted.elbo == pytest.approx(elbo, abs=4 * fitted.elbo_error)
    assert fitted.pareto_k > 0.7


@pytest.mark.parametrize(("guide", "size"), [("fullrank", 4), ("meanfield", 4), ("auto", 450)])
def test_skewed_marginals_get_the_best_gaussian_and_not_the_mode(guide, size):
    # The ELBO is a m - exp(m + s^2 / 2) + log s, so s^2 = 1 / a and m = log a - 1 / (2 a).
    shapes = np.linspace(1, 10, size)
    fitted = fit_gaussian(densities.log_gamma(shapes), np.zeros(size), guide=guide)
    assert fitted.converged
    assert (fitted.mean - np.log(shapes) + 0.5 / shapes) * shapes**0.5 == pytest.approx(0, abs=ERROR)
    assert fitted.sd == pytest.approx(shapes**-0.5, rel=ERROR)
    assert fitted.elbo < special.gammaln(shapes).sum()


@pytest.mark.parametrize("guide", ["fullrank", "meanfield"])
def test_a_kink_at_the_mode(guide):
    # For the Laplace density the ELBO is log s - s sqrt(2 / pi).
    fitted = fit_gaussian(densities.target(2, lambda x: (-np.abs(x).sum(), -np.sign(x))), np.ones(2), guide=guide)
    assert fitted.converged
    assert fitted.sd == pytest.approx(np.sqrt(np.pi / 2), rel=ERROR)


def test_a_funnel_with_no_mode_reaches_a_stationary_point():
    target = densities.schools(centred=True)
    fitted = fit_gaussian(target, np.zeros(10), tol=0.03)
    draws = fitted.sample(4000, np.random.default_rng(0))
    slopes = np.array([target.value_and_gradient(draw)[1] for draw in draws]) @ fitted.factor
    assert fitted.converged
    assert np.all(np.abs(slopes.mean(axis=0)) < 4 * np.hypot(0.03, slopes.std(axis=0) / np.sqrt(4000)))


@pytest.mark.parametrize("guide", ["fullrank", "meanfield"])
def test_minibatches_reach_the_same_answer_with_few_passes_over_the_data(guide):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(5000, 3)) * [1, 100, 0.01] + [2, 0, 0]
    outcomes = rng.random(5000) < special.expit(design @ [0.5, 0.01, -50])
    passes = []

    def logistic(x, rows, weight):
        logits = design[rows] @ x
        value = outcomes[rows] @ logits - np.logaddexp(0, logits).sum()
        return weight * value, weight * (outcomes[rows] - special.expit(logits)) @ design[rows]

    target = densities.target(3, lambda x: passes.append(1) or logistic(x, slice(None), 1))

    def minibatch(rng):
        rows = rng.integers(5000, size=200)
        return densities.target(3, lambda x: logistic(x, rows, 25))

    batched = fit_gaussian(target, np.zeros(3), guide=guide, minibatch=minibatch)
    assert batched.converged
    assert len(passes) < 150
    whole = fit_gaussian(target, np.zeros(3), guide=guide)
    assert (batched.mean - whole.mean) / whole.sd == pytest.approx(0, abs=ERROR)
    assert batched.sd == pytest.approx(whole.sd, rel=ERROR)
    assert batched.elbo == pytest.approx(whole.elbo, abs=4 * np.hypot(batched.elbo_error, whole.elbo_error))


def test_what_has_no_best_gaussian_or_hits_the_cap_is_not_converged():
    flat_in_one = densities.target(2, lambda x: (-(x[0] ** 2) / 2, -x * [1, 0]))
    bounded = densities.target(1, lambda x: (-x @ x / 2 if x[0] > 0 else -np.inf, -x))
    for guide in ("fullrank", "meanfield"):
        assert not fit_gaussian(flat_in_one, np.ones(2), guide=guide).converged
        assert not fit_gaussian(bounded, np.ones(1), guide=guide).converged
    capped = fit_gaussian(densities.log_gamma(np.ones(2)), np.zeros(2), max_iter=2)
    assert (capped.converged, capped.iterations) == (False, 2)


def test_bad_arguments_are_named():
    target = densities.log_gamma(np.ones(1))
    with pytest.raises(PlateletError, match="Did you mean 'meanfield'"):
        fit_gaussian(target, np.zeros(1), guide="mean-field")
    with pytest.raises(ModelError, match="init="):
        fit_gaussian(target, np.array([np.nan]))
