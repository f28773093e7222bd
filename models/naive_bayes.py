"""Naive Bayes: given its class, the columns of a row are independent.

    P(θ) ∏ⱼ P(θⱼ) ∏ₙ P(classₙ | θ) ∏ⱼ P(xₙⱼ | classₙ, θⱼ)

A categorical column has a table for each class, and a Gaussian column a mean and a precision.
"""

from collections.abc import Callable, Mapping
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from platelet.data import read_data
from platelet.models.columns import MEAN_WEIGHT, Feature, describe, find_column, positive, with_features


def naive_bayes(
    data: Any, target: str, prior: float = 2, types: Mapping[str, str] | None = None
) -> Callable[[int], None]:
    """`prior` is the Dirichlet concentration of every table. `types` maps columns to kinds, or to "ignore"."""
    table, prior = read_data(data), positive("prior", prior)
    name = find_column(table, target).name
    features = describe(table, {name: "categorical", **(types or {})})
    classes = features[name].states
    columns = [feature for feature in features.values() if feature.name != name]

    def sample_parameters(column: Feature) -> Callable[[Tensor], dist.Distribution]:
        """Draw a column's parameters, and return its distribution given the class."""
        if column.kind == "categorical":
            concentration = torch.full((len(column.states),), prior)
            axes = {"axes": [classes, column.states]}
            theta = pyro.sample(f"theta_{column.name}", dist.Dirichlet(concentration), infer=axes)
            return lambda label: dist.Categorical(theta[label])
        # The classes are expected to share out the column's spread.
        rate, axes = column.variance / len(classes) ** 2 / 2, {"axes": [classes]}
        tau = pyro.sample(f"tau_{column.name}", dist.Gamma(1.5, rate), infer=axes)
        mu = pyro.sample(f"mu_{column.name}", dist.Normal(column.centre, (MEAN_WEIGHT * tau) ** -0.5), infer=axes)
        return lambda label: dist.Normal(mu[label], tau[label] ** -0.5)

    def model(n: int) -> None:
        shares = dist.Dirichlet(torch.full((len(classes),), prior))
        theta = pyro.sample(f"theta_{target}", shares, infer={"axes": [classes]})
        with pyro.plate("classes", len(classes)):
            given_class = [sample_parameters(column) for column in columns]
        with pyro.plate("rows", n):
            label = pyro.sample(str(target), dist.Categorical(theta), infer={"states": classes})
            for column, distribution in zip(columns, given_class, strict=True):
                pyro.sample(column.name, distribution(label), infer={"states": column.states or None})

    return with_features(model, features)
