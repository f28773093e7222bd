import numpy as np
import pytest
from scipy.signal import lfilter

from platelet.solvers.convergence import diagnose
from platelet.solvers.pareto import pareto_k


def autoregression(correlation, *shape):
    noise = np.random.default_rng(0).normal(size=(shape[0], shape[1] + 500, *shape[2:]))
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=1)[:, 500:]


@pytest.mark.parametrize("correlation", [-0.3, 0.0, 0.5, 0.9])
def test_an_autoregression_is_worth_what_theory_says(correlation):
    found = diagnose(autoregression(correlation, 4, 4000, 40))
    worth = 16_000 * (1 - correlation) / (1 + correlation)
    # One estimate has a relative sd of at most 0.12, so the mean of forty has 0.02.
    assert found.ess_bulk.mean() == pytest.approx(worth, rel=0.08)
    assert found.mcse.mean() == pytest.approx(worth**-0.5, rel=0.04)
    assert np.median(found.r_hat) < 1.01


def test_r_hat_sees_location_spread_and_drift():
    draws = autoregression(0, 4, 1000, 3)
    draws[0, :, 0] += 1
    draws[0, :, 1] *= 3
    draws[:, :, 2] += np.linspace(0, 2, 1000)
    assert np.all(diagnose(draws).r_hat > 1.05)


def test_shapes_are_kept_and_what_cannot_be_judged_is_nan():
    draws = autoregression(0, 2, 100, 2, 2)
    draws[..., 0, 0] = 7
    draws[0, 0, 0, 1] = np.inf
    for field in diagnose(draws):
        assert np.isnan(field).tolist() == [[True, True], [False, False]]
    assert np.isnan(diagnose(draws[:, :3]).r_hat).all()


@pytest.mark.parametrize("correlation", [-0.5, 0.3, 0.95])
@pytest.mark.parametrize("shape", [(4, 1000), (2, 100), (3, 20)])
@pytest.mark.parametrize("transform", [np.exp, np.round])
def test_agrees_with_arviz(correlation, shape, transform):
    arviz = pytest.importorskip("arviz")
    draws = transform(2 * autoregression(correlation, *shape))
    tail = arviz.ess(draws, method="tail", prob=(0.05, 0.95))
    expected = [arviz.rhat(draws), arviz.ess(draws), tail, arviz.mcse(draws)]
    assert np.array(diagnose(draws)) == pytest.approx(np.hstack(expected), rel=1e-6)


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_k_recovers_the_tail_s_shape(shape):
    log_ratios = shape * np.random.default_rng(0).exponential(size=1_000_000)
    assert pareto_k(log_ratios) == pytest.approx(shape, abs=4 * (1 + shape) / np.sqrt(3000))
