"""Probabilistic PCA: each row is a few hidden scores, mapped to the columns, plus noise.

    P(means) P(loadings) P(noise) ∏ₙ Normal(scoresₙ | 0, 1) Normal(xₙ | means + loadings · scoresₙ, noise)

The columns are standardised. Turning the loadings changes no prediction, so one orientation is chosen: against the
data's principal axes they form a lower triangle with a positive diagonal. The scores are then the principal ones.
"""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch

from platelet.data import Table
from platelet.errors import PlateletError
from platelet.models.columns import (
    Feature,
    WeightedTable,
    avoiding,
    describe,
    numeric_columns,
    positive,
    read_table,
    taking_vectors,
)
from platelet.models.weighting import scaled_to_data


@scaled_to_data
def probabilistic_pca(
    data: Any, components: int, prior: float = 1, types: Mapping[str, str] | None = None
) -> Callable[[int], None]:
    """The vector `x` is made of the table's numeric columns. `prior` is the priors' scale, in sds of a column."""
    table, prior = read_table(data), positive("prior", prior)
    numeric = numeric_columns(table)
    features = describe(numeric, types, ["gaussian"])
    size, own = len(features), avoiding(features)
    if not (isinstance(components, Integral) and 1 <= components < size):
        raise PlateletError(
            f"components= must be 1 or more, and fewer than the {size} columns, but it is {components!r}."
        )
    axes = _principal_axes(numeric, list(features.values()))
    below = np.tril_indices(size, -1, components)
    place = np.zeros((size, components), int)  # of each loading, among a zero, the lengths and the tilts
    place[range(components), range(components)] = 1 + np.arange(components)
    place[below] = 1 + components + np.arange(len(below[0]))

    def model(n: int) -> None:
        centre = torch.tensor([feature.centre for feature in features.values()])
        spread = torch.tensor([feature.variance for feature in features.values()]).sqrt()

        means = pyro.sample(own("means"), dist.Normal(torch.zeros(size), prior).to_event(1), infer={"axes": [features]})
        lengths = pyro.sample(own("lengths"), dist.HalfNormal(torch.full((components,), prior * size**0.5)).to_event(1))
        tilts = pyro.sample(own("tilts"), dist.Normal(torch.zeros(len(below[0])), prior).to_event(1))
        triangle = torch.cat([torch.zeros(1), lengths, tilts])[torch.tensor(place)]
        loadings = pyro.deterministic(own("loadings"), torch.tensor(axes) @ triangle)
        noise = pyro.sample(own("noise"), dist.HalfNormal(prior))
        with pyro.plate("rows", n):
            scores = pyro.sample(own("scores"), dist.Normal(torch.zeros(components), 1.0).to_event(1))
            x = dist.Normal(centre + spread * (means + scores @ loadings.T), spread * noise)
            pyro.sample("x", x.to_event(1), infer={"columns": list(features)})

    return taking_vectors(model, table, features)


def _principal_axes(table: Table, features: Sequence[Feature]) -> list[list[float]]:
    """As columns, the longest first, each pointing the way of its first sizeable entry."""
    weights = table.weights if isinstance(table, WeightedTable) else None
    length = None if weights is None else len(weights)
    rows = np.nan_to_num([(table.columns[f.name].numbers()[:length] - f.centre) / f.variance**0.5 for f in features])
    axes = np.linalg.eigh((rows if weights is None else rows * weights) @ rows.T)[1][:, ::-1]
    return (axes * np.sign(axes[(np.abs(axes) > 0.5 / len(axes) ** 0.5).argmax(0), range(len(axes))])).tolist()
