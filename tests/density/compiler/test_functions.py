"""The SIMD elementary functions, against arbitrary-precision arithmetic and on special values."""

import math

import mpmath
import numpy as np
import pytest
import scipy.special
import torch

from platelet.codegen import machine
from platelet.density.compiler.graph import ExprGraph
from platelet.density.compiler.loading import MachineCode

EXACT = {
    "exp": mpmath.exp,
    "expm1": mpmath.expm1,
    "log": mpmath.log,
    "log1p": mpmath.log1p,
    "tanh": mpmath.tanh,
    "softplus": lambda x: mpmath.log1p(mpmath.exp(x)),
    "sigmoid": lambda x: 1 / (1 + mpmath.exp(-x)),
    "lgamma": lambda x: mpmath.loggamma(x).real,
    "digamma": mpmath.digamma,
    "trigamma": lambda x: mpmath.psi(1, x),
}
IN_TORCH = {
    "log1p": lambda x: torch.tensor(scipy.special.log1p(x.numpy())),  # old PyTorch loses the extremes
    "softplus": lambda x: torch.logaddexp(x, torch.zeros(())),
    "trigamma": lambda x: torch.polygamma(1, x),
}


def run(op, points):
    graph = ExprGraph(len(points))
    return MachineCode.of(graph.zero, graph.input.call(op)).value_and_gradient(points)[1]


@pytest.fixture(params=["host", "baseline"])
def processor(request, monkeypatch):
    """Also with no instruction set beyond the architecture's own, so with no fused multiply-add."""
    if request.param == "baseline":
        monkeypatch.setattr(machine, "host", lambda: ("", ""))


@pytest.mark.parametrize("op", EXACT)
def test_accuracy(processor, op):
    random = np.random.default_rng(0)
    points = np.concatenate([random.normal(size=100) * 3, random.uniform(-745, 709, 60)])
    points = np.concatenate([points, random.choice([-1, 1], 60) * 10 ** random.uniform(-100, 0, 60)])
    if op in ("log", "log1p"):
        points = np.concatenate([points, 10 ** random.uniform(-323, 308, 60), 1 + points[-60:]])
        points = points[points > (0 if op == "log" else -1)]
    if op == "trigamma":
        points = points[points > -20]
    with mpmath.workdps(30):
        exact = np.array([float(EXACT[op](mpmath.mpf(point))) for point in points])
    # The gamma functions are differences of terms near twenty, so near their zeros the error is absolute.
    unit = np.spacing(np.maximum(np.abs(exact), 20 if "gamma" in op else 0))
    assert (np.abs(run(op, points) - exact) / unit).max() <= (8 if "gamma" in op else 3)


@pytest.mark.parametrize("op", EXACT)
def test_special_values(processor, op):
    points = [math.inf, math.nan, 0.0, 1e308, 1e200, 709.7, 709.8, 746.0, 5e-324, 1.0, 2.0, 1e-200]
    if op != "trigamma":  # whose poles PyTorch rounds to large numbers
        points += [-point for point in points if point]
    expected = (IN_TORCH.get(op) or getattr(torch, op))(torch.tensor(points))
    tolerance = 1e-8 if "gamma" in op else 1e-15
    slack = 1e-14 if "gamma" in op else 1e-307
    np.testing.assert_allclose(run(op, np.array(points)), expected, rtol=tolerance, atol=slack)


def test_powers(processor):
    special = [math.inf, math.nan, 0.0, 1.0, 2.0, 3.0, 0.5, 1e-200, 1e200, 2.0**53 + 2, 17.3]
    special += [-value for value in special]
    random = np.random.default_rng(0)
    bases = np.concatenate([np.repeat(special, len(special)), 10 ** random.uniform(-30, 30, 200)])
    exponents = np.concatenate([np.tile(special, len(special)), random.uniform(-9, 9, 200)])
    graph = ExprGraph(len(bases))
    code = MachineCode.of(graph.zero, graph.input.call("pow", graph.constant(exponents)))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(code.value_and_gradient(bases)[1], np.power(bases, exponents), rtol=1e-12)
