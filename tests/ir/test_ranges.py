"""The range that is proved for a random formula holds the values that it takes."""

import random

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
import torch.nn.functional as F

from platelet.ir.ranges import Range, Ranges
from platelet.tracing import isolated, read_program

UNARY = [
    *(torch.neg, torch.abs, torch.square, torch.sqrt, torch.rsqrt, torch.reciprocal, torch.log, torch.log1p),
    *(torch.relu, F.softplus, torch.sigmoid, torch.tanh, torch.cos, torch.floor),
    lambda a: a.tanh().exp(),
    lambda a: a.softmax(-1),
    lambda a: a.cumsum(0),
    lambda a: a - a.mean(),
    lambda a: a.flip(0),
    lambda a: 1 - a,
    lambda a: 2 / a,
    lambda a: 0.5 ** a.tanh(),
    lambda a: a**3,
    lambda a: a**-2,
    lambda a: a**0.7,
    lambda a: a * a,
    lambda a: a.clamp(-0.5, 0.5),
    lambda a: a.clamp(max=0.0),
    lambda a: a.long().double(),
]
BINARY = [
    *(torch.add, torch.sub, torch.rsub, torch.mul, torch.div, torch.maximum, torch.minimum),
    lambda a, b: a ** b.tanh(),
    lambda a, b: torch.add(a, b, alpha=-2),
    lambda a, b: torch.where(a > 0, a, b),
    lambda a, b: a.where(a > 0, b),
    lambda a, b: torch.cat([a[:1], b[1:]]),
    lambda a, b: a.diag() @ b,
]
KNOWN = {"real": Range(is_nonzero=True, is_finite=True), "positive": Range(0.0, np.inf, True, True)}


def formula(rng, leaves, depth):
    if not depth:
        return rng.choice(leaves)
    if rng.random() < 0.6:
        return rng.choice(UNARY)(formula(rng, leaves, depth - 1))
    return rng.choice(BINARY)(formula(rng, leaves, depth - 1), formula(rng, leaves, rng.randrange(depth)))


@pytest.mark.parametrize("seed", range(6))
def test_values_lie_in_their_proved_range(seed):
    def model():
        real = pyro.sample("real", dist.Normal(torch.zeros(3), 1.0).to_event(1))
        positive = pyro.sample("positive", dist.Exponential(torch.ones(3)).to_event(1))
        rng, leaves = random.Random(seed), [real, positive, positive * torch.tensor([0.0, 0.5, 2.0])]
        for place in range(100):
            pyro.deterministic(f"formula {place}", formula(rng, leaves, rng.randint(1, 3)))

    with isolated(seed):
        program = read_program(model, {})
        assert not program.opacity
        ranges = Ranges(lambda node: KNOWN.get(node.name) if node.sites else Range.of(program.fixed(node)))
        for _ in range(10):
            state = program.at({"real": torch.randn(3), "positive": torch.rand(3) * 3})
            for site in (site for site in program.sites.values() if site.expression):
                proved, values = ranges(site.expression), state.value(site)
                assert not ((values < proved.low - 1e-12) | (values > proved.high + 1e-12)).any(), site.name
                assert not proved.is_finite or values.isfinite().all(), site.name
                assert not proved.is_nonzero or values.all(), site.name
