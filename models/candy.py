"""A bag of candy that is one of five kinds, after Russell and Norvig.

P(bag) ∏ₙ P(flavorₙ | bag)
"""

from collections.abc import Callable

import pyro
import pyro.distributions as dist
import torch


def candy() -> Callable[[int], None]:
    """Bags h1 to h5 hold 0, 25, 50, 75 and 100% lime; the rest is cherry."""

    def model(n: int) -> None:
        prior = torch.tensor([0.1, 0.2, 0.4, 0.2, 0.1])
        lime_share = torch.tensor([0.0, 0.25, 0.5, 0.75, 1.0])
        bag = pyro.sample("bag", dist.Categorical(prior), infer={"states": ["h1", "h2", "h3", "h4", "h5"]})
        with pyro.plate("candies", n):
            pyro.sample("flavor", dist.Bernoulli(lime_share[bag]), infer={"states": ["cherry", "lime"]})

    return model
