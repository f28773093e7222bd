"""Rewritten sums keep their value and precision, and their cost stops growing with the rows."""

import math
from fractions import Fraction

import numpy as np
import pyro.distributions as dist
import pytest
import torch

from platelet.density.compiler import compile_density
from platelet.density.compiler.derivatives import gradient
from platelet.density.compiler.graph import ancestors
from platelet.density.compiler.recorder import AtenRecorder

ROWS, SIZE = 600, 12


def longest_vector(log_density):
    with np.errstate(all="ignore"):
        value = AtenRecorder(SIZE).record(log_density, torch.zeros(SIZE))
        return max(node.length for node in ancestors([value, gradient(value)]))


@pytest.fixture
def data():
    y = torch.randn(ROWS)
    return {
        "X": torch.randn(ROWS, 4),
        "y": y,
        "group": torch.randint(7, (ROWS,)),
        "flip": (y > 0).double(),
        "seen": torch.rand(ROWS) < 0.8,
        "weight": torch.rand(ROWS),
    }


def normal(mean, scale, y):
    return dist.Normal(mean, scale).log_prob(y)


SHRINKING = {
    "mean": lambda x, y, **_: normal(x[0], x[1].exp(), y),
    "regression": lambda x, X, y, **_: normal(X @ x[:4] + x[4], x[5].exp(), y),
    "by broadcasting": lambda x, X, y, **_: normal((X * x[:4]).sum(-1), 2.0, y),
    "by hand": lambda x, X, y, **_: -0.5 * (z := (y - X @ x[:4]) / x[4].exp()) * z,
    "known errors": lambda x, X, y, weight, **_: normal(X @ x[:4], weight + 0.1, y),
    "weighted": lambda x, X, y, weight, **_: normal(X @ x[:4], x[4].exp(), y) * weight,
    "masked": lambda x, X, y, seen, **_: torch.where(seen, normal(X @ x[:4], x[4].exp(), y), 0.0),
    "collinear": lambda x, X, y, **_: normal(X[:, [0, 0, 1]] @ x[:3] + x[3] + x[4], 1.0, y),
    "groups": lambda x, X, y, group, **_: normal(x[5:][group] * x[2] + X[:, 0] * x[0], x[1].exp(), y),
    "groups with scales": lambda x, y, group, **_: normal(x[5:][group], x[:7].exp()[group], y),
    "groups with slopes": lambda x, X, y, group, **_: normal(x[5:][group] + x[:7][group] * X[:, 0], 2.0, y),
    "multivariate": lambda x, X, **_: dist.MultivariateNormal(
        x[:6], scale_tril=(x[:6, None] * x[6:] / 4).exp().tril()
    ).log_prob(torch.cat([X, X[:, :2].sin()], 1)),
    "gamma": lambda x, weight, **_: dist.Gamma(x[0].exp(), x[1].exp()).log_prob(weight),
    "gamma by group": lambda x, weight, group, **_: dist.Gamma(x[:7].exp()[group], 2.0).log_prob(weight),
    "coin": lambda x, flip, **_: dist.Bernoulli(x[0].sigmoid()).log_prob(flip),
    "coins": lambda x, flip, group, **_: dist.Bernoulli(logits=x[group]).log_prob(flip),
    "categories": lambda x, group, **_: dist.Categorical(logits=x[:7]).log_prob(group),
}
NEAR_MISSES = {
    "signed weights": lambda x, X, y, **_: (y - X @ x[:4]) ** 2 * X[:, 0],
    "cross product": lambda x, X, y, **_: (y - X @ x[:4]) * (y - x[5]),
    "curved mean": lambda x, X, y, **_: normal((X @ x[:4]).tanh(), 1.0, y),
    "varying scale": lambda x, X, y, **_: normal(x[5], (X @ x[:4] / 4).exp(), y),
    "varying mask": lambda x, y, **_: torch.where(y > x[0], (y - x[1]) ** 2, 0.0),
}


@pytest.mark.parametrize("name", SHRINKING)
def test_cost_does_not_grow_with_rows(agrees, data, name):
    def log_density(x):
        return SHRINKING[name](x, **data).sum()

    agrees(log_density, SIZE)
    assert longest_vector(log_density) < 50


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_stay_right(agrees, data, name):
    agrees(lambda x: NEAR_MISSES[name](x, **data).sum(), SIZE)


def test_squares_keep_their_precision_far_from_the_origin():
    """The normal equations would lose every digit here: the terms are 1e18 times their sum."""
    time = 1e9 + torch.arange(100.0)
    y = 3 + time + torch.randn(100)
    target = compile_density(lambda x: ((y - x[0] - x[1] * time) ** 2).sum(), torch.tensor([3.0, 1.0]))
    exact = sum((Fraction(a) - 3 - Fraction(b)) ** 2 for a, b in zip(y.tolist(), time.tolist(), strict=True))
    assert target.native is not None
    assert target.value_and_gradient(np.array([3.0, 1.0]))[0] == pytest.approx(float(exact), rel=1e-6)


def test_masked_nan_is_left_out(data):
    y = data["y"].where(data["seen"], math.nan)
    target = compile_density(lambda x: torch.where(data["seen"], (y - x[0]) ** 2, 0.0).sum(), torch.zeros(1))
    value, slope = target.value_and_gradient(np.array([0.5]))
    assert value == pytest.approx(((y - 0.5) ** 2).nansum())
    assert slope[0] == pytest.approx(-2 * float((y - 0.5).nansum()))


@pytest.mark.parametrize("rows", [5, ROWS])
def test_a_probability_of_zero_stays_zero(rows):
    counts = torch.arange(rows) % 3.0
    target = compile_density(lambda x: torch.xlogy(counts, x[0].relu()).sum(), torch.ones(1))
    assert target.native is not None
    assert target.value_and_gradient(np.array([-1.0]))[0] == -math.inf
