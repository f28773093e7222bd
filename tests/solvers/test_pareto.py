"""Pareto smoothing of many rows at once."""

import numpy as np
import pytest

from platelet.posterior.pointwise import _smoothed

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("draws", [100, 4000])
def test_smoothing_equals_arvizs(draws):
    values = -(RANDOM.normal(size=(20, draws)) ** 2) * RANDOM.uniform(0.01, 1, (20, 1))
    weights, expected_shapes = pytest.importorskip("arviz_stats.base").array_stats.psislw(values.copy())
    densities, shapes = _smoothed(values)
    np.testing.assert_allclose(densities, np.logaddexp.reduce(weights + values, 1), atol=1e-10)
    np.testing.assert_allclose(shapes, expected_shapes, atol=1e-10)


def test_values_that_recur_give_their_harmonic_mean():
    likelihoods = RANDOM.choice([0.2, 0.5], (2, 400))
    densities, shapes = _smoothed(np.log(likelihoods))
    np.testing.assert_allclose(densities, -np.log((1 / likelihoods).mean(1)))
    assert not shapes.any()
