"""A coin with an unknown bias.

P(θ) ∏ₙ P(flipₙ | θ)
"""

from collections.abc import Callable

import pyro
import pyro.distributions as dist


def coin(a: float = 2, b: float = 2) -> Callable[[int], None]:
    """The prior is worth `a` heads and `b` tails."""

    def model(n: int) -> None:
        theta = pyro.sample("theta", dist.Beta(float(a), float(b)))
        with pyro.plate("flips", n):
            pyro.sample("flip", dist.Bernoulli(theta), infer={"states": ["tails", "heads"]})

    return model
