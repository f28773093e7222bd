"""A column whose distribution depends on a class: a label, a latent class, or the state of a chain."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from platelet.errors import PlateletError
from platelet.models.columns import MEAN_WEIGHT, Feature

KINDS = ("categorical", "gaussian", "bernoulli", "poisson")


def sample_emission(column: Feature, classes: Sequence[Any], prior: float) -> Callable[[Tensor], Tensor]:
    """Draw a column's parameters, inside the plate of classes. Returns a function that samples it given the class."""

    def parameter(name: str, distribution: dist.Distribution, *axes: Sequence[Any]) -> Tensor:
        return pyro.sample(f"{name}_{column.name}", distribution, infer={"axes": [classes, *axes]})

    def cell(distribution: dist.Distribution) -> Tensor:
        return pyro.sample(column.name, distribution, infer={"states": column.states or None})

    match column.kind:
        case "categorical":
            theta = parameter("theta", dist.Dirichlet(torch.full((len(column.states),), prior)), column.states)
            return lambda label: cell(dist.Categorical(theta[label]))
        case "bernoulli":
            theta = parameter("theta", dist.Beta(prior, prior))
            return lambda label: cell(dist.Bernoulli(theta[label]))
        case "poisson":
            rate = parameter("lambda", dist.Gamma(2.0, 2.0 / (column.centre or 1.0)))
            return lambda label: cell(dist.Poisson(rate[label]))
        case _:
            # The classes are expected to share out the column's spread.
            tau = parameter("tau", dist.Gamma(1.5, column.variance / len(classes) ** 2 / 2))
            mu = parameter("mu", dist.Normal(column.centre, (MEAN_WEIGHT * tau) ** -0.5))
            return lambda label: cell(dist.Normal(mu[label], tau[label] ** -0.5))


def count_of(name: str, value: Any) -> int:
    if not (isinstance(value, Integral) and int(value) >= 1):
        raise PlateletError(f"{name}= must be a whole number, 1 or more, but it is {value!r}.")
    return int(value)
