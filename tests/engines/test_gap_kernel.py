"""The random variates of a network's Gibbs sweep, as machine code, against SciPy's distributions."""

import ctypes

import numpy as np
import pytest
from scipy import stats

from platelet.codegen.kernels import kernel
from platelet.engines.gibbs import gap_kernel

COUNT = 20_000
KOLMOGOROV = 2.2 / COUNT**0.5  # exceeded one time in ten thousand


def draws(name, result, *arguments):
    code = kernel(gap_kernel, vectorise=False)
    signature = ctypes.CFUNCTYPE(result, ctypes.c_void_p, *map(type, arguments))
    function, state = ctypes.cast(code.function(name), signature), code.new_state(np.random.default_rng(0))
    return np.array([function(ctypes.addressof(state), *arguments) for _ in range(COUNT)])


@pytest.mark.parametrize("shape", [1e-4, 0.3, 1.0, 2.5, 1e7])
def test_log_gamma(shape):
    found = draws("log_gamma", ctypes.c_double, ctypes.c_double(shape))
    assert stats.kstest(found, stats.loggamma(shape).cdf).statistic < KOLMOGOROV


@pytest.mark.parametrize(("trials", "chance"), [(5, 0.3), (17, 0.9), (100, 0.01), (10**9, 0.4), (50, 0.0), (50, 1.0)])
def test_binomial(trials, chance):
    found = draws("binomial", ctypes.c_int64, ctypes.c_int64(trials), ctypes.c_double(chance))
    values, counts = np.unique(found, return_counts=True)
    assert np.abs(counts.cumsum() / COUNT - stats.binom.cdf(values, trials, chance)).max() < KOLMOGOROV
