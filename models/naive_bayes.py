"""Naive Bayes: given its class, the columns of a row are independent.

    P(θ) ∏ⱼ P(θⱼ) ∏ₙ P(classₙ | θ) ∏ⱼ P(xₙⱼ | classₙ, θⱼ)

Each column has parameters for each class; `emissions.py` gives their priors.
"""

from collections.abc import Callable, Mapping
from typing import Any

import pyro
import pyro.distributions as dist
import torch

from platelet.errors import DataError
from platelet.models.columns import avoiding, find_column, labels_of, positive, read_table, taking
from platelet.models.emissions import describe_emissions, emission_priors, sample_emission
from platelet.models.weighting import scaled_to_data


@scaled_to_data
def naive_bayes(
    data: Any, target: str, prior: float = 2, types: Mapping[str, str] | None = None
) -> Callable[[int], None]:
    """`prior` is the Dirichlet concentration of every table. `types` maps columns to kinds, or to "ignore"."""
    table, prior = read_table(data), positive("prior", prior)
    name = find_column(table, target).name
    features = describe_emissions(table, {**(types or {}), name: "categorical"})
    if not (classes := features[name].states):
        raise DataError(f"The target column {name!r} has no values. Give at least one row a class.")
    columns = [feature for feature in features.values() if feature.name != name]
    priors, own = emission_priors(table, columns, features[name]), avoiding(features)

    def model(n: int) -> None:
        shares = dist.Dirichlet(torch.full((len(classes),), prior))
        theta = pyro.sample(own(f"theta_{target}"), shares, infer={"axes": [classes]})
        with pyro.plate("classes", len(classes)):
            emissions = [sample_emission(column, classes, prior, priors, own) for column in columns]
        with pyro.plate("rows", n):
            label = pyro.sample(str(target), dist.Categorical(theta), infer={"states": classes})
            for emit in emissions:
                emit(label)

    return taking(
        model, table, labels_of(columns) | {str(target): classes}, features=features, priors=priors, target=str(target)
    )
