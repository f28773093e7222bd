"""A mixture of Gaussians: each row comes from one of several normal clusters.

P(weights) ∏ₖ P(precisionsₖ) P(meansₖ | precisionsₖ) ∏ₙ P(clusterₙ | weights) P(xₙ | clusterₙ, means, precisions)
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import pyro
import pyro.distributions as dist
import torch

from platelet.data import Table, read_data
from platelet.errors import PlateletError
from platelet.models.columns import MEAN_WEIGHT, describe, positive, with_features


def gaussian_mixture(
    data: Any,
    components: int,
    covariance: str = "full",
    prior: float = 2,
    types: Mapping[str, str] | None = None,
) -> Callable[[int], None]:
    """The vector `x` is made of the table's numeric columns. `prior` is the weights' Dirichlet concentration."""
    if not (isinstance(components, int) and components >= 1):
        raise PlateletError(f"components= must be a whole number, 1 or more, but it is {components!r}.")
    if covariance != "full":
        raise PlateletError(f"There is no covariance {covariance!r}. Use 'full'.")
    prior, features = positive("prior", prior), describe(_numeric(read_data(data)), types, ["gaussian"])
    size = len(features)

    def model(n: int) -> None:
        centre = torch.tensor([feature.centre for feature in features.values()])
        # The clusters are expected to share out the volume that the data fills.
        variance = torch.tensor([feature.variance for feature in features.values()]) / components ** (2 / size)

        weights = pyro.sample("weights", dist.Dirichlet(torch.full((components,), prior)))
        with pyro.plate("components", components):
            precisions = pyro.sample(
                "precisions",
                dist.Wishart(torch.tensor(size + 2.0), precision_matrix=variance.diag()),
                infer={"axes": [None, features, features]},
            )
            means = pyro.sample(
                "means",
                dist.MultivariateNormal(centre, precision_matrix=MEAN_WEIGHT * precisions),
                infer={"axes": [None, features]},
            )
        with pyro.plate("rows", n):
            cluster = pyro.sample("cluster", dist.Categorical(weights))
            x = dist.MultivariateNormal(means[cluster], precision_matrix=precisions[cluster])
            pyro.sample("x", x, infer={"columns": list(features)})

    return with_features(model, features)


def _numeric(table: Table) -> Table:
    """The columns that hold numbers. A matrix under the key "x" counts as its columns."""
    columns = [column for column in table.columns.values() if not column.is_text]
    if len(columns) == 1 and len(columns[0].shape) == 2:
        columns = columns[0].split([f"x{place}" for place in range(columns[0].shape[1])])
    if not columns:
        raise PlateletError("A Gaussian mixture needs numeric columns, and the data has none.")
    return replace(table, columns={column.name: column for column in columns})
