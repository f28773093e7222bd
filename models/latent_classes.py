"""Latent classes: naive Bayes in which the class is never seen.

P(weights) ∏ⱼ P(θⱼ) ∏ₙ P(clusterₙ | weights) ∏ⱼ P(xₙⱼ | clusterₙ, θⱼ)
"""

from collections.abc import Callable, Mapping
from typing import Any

import pyro
import pyro.distributions as dist
import torch

from platelet.errors import whole_number
from platelet.models.columns import avoiding, labels_of, positive, read_table, taking
from platelet.models.emissions import describe_emissions, emission_priors, sample_emission
from platelet.models.weighting import scaled_to_data


@scaled_to_data
def latent_classes(
    data: Any, classes: int, prior: float = 2, types: Mapping[str, str] | None = None
) -> Callable[[int], None]:
    """`prior` is the Dirichlet concentration of every table. `types` maps columns to kinds, or to "ignore"."""
    classes, prior = whole_number("classes", classes), positive("prior", prior)
    table = read_table(data)
    features = describe_emissions(table, types)
    priors, own = emission_priors(table, features.values(), classes), avoiding(features)

    def model(n: int) -> None:
        weights = pyro.sample(own("weights"), dist.Dirichlet(torch.full((classes,), prior)))
        with pyro.plate("classes", classes):
            emissions = [sample_emission(column, range(classes), prior, priors, own) for column in features.values()]
        with pyro.plate("rows", n):
            cluster = pyro.sample(own("cluster"), dist.Categorical(weights))
            for emit in emissions:
                emit(cluster)

    return taking(model, table, labels_of(features.values()), features=features, priors=priors)
