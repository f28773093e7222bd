"""Let `fit(builder(data), data, weights=...)` scale the priors as if the rows were repeated."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, ParamSpec

import numpy as np

from platelet.data import Column, Table
from platelet.data.partitions import is_partitioned
from platelet.errors import PlateletError
from platelet.models.columns import Built, Feature, WeightedTable, read_table, with_weights

Arguments = ParamSpec("Arguments")


def scaled_to_data(builder: Callable[Arguments, Built]) -> Callable[Arguments, Built]:
    """Gives the builder's models the `under_weights` that `fit` looks for."""

    @wraps(builder)
    def build(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Built:
        model = builder(*args, **kwargs)
        call, facts = inspect.signature(builder).bind(*args, **kwargs), vars(model)
        call.apply_defaults()
        arguments = call.arguments
        data = arguments.pop("data")
        if not isinstance(data, WeightedTable) and any(not f.states for f in facts["features"].values()):
            facts["under_weights"] = Rebuilder(
                builder, arguments, facts["features"], {*facts["columns"], *facts["ignored"]}
            )
        return model

    return build


@dataclass(frozen=True)
class Rebuilder:
    """It keeps no rows. They are known again by their columns' labels and moments."""

    builder: Callable[..., Any]
    arguments: Mapping[str, Any]
    features: Mapping[str, Feature]
    columns: set[str]

    def __call__(self, data: Any, weights: Any) -> Callable[..., None] | None:
        """None for other rows than the builder's: their weights have no bearing on its priors."""
        try:
            found = self._built(read_table(data)).features
        except PlateletError:
            return None
        if found.keys() != self.features.keys() or not all(_are_alike(found[key], self.features[key]) for key in found):
            return None
        if is_partitioned(data):
            return self._built(read_table(data, weights))
        table = read_table(data)
        column = table.without_weights(weights)[1] if isinstance(weights, str) else Column.of("weights", weights)
        frequencies = column.numbers().astype(float)
        is_valid = column.shape == (table.n_rows,) and np.all(frequencies >= 0)  # the fit says what is wrong with them
        return self._built(with_weights(table, frequencies)) if is_valid else None

    def _built(self, table: Table) -> Any:
        columns = {name: column for name, column in table.columns.items() if name in self.columns}
        return self.builder(data=replace(table, columns=columns), **self.arguments)


def _are_alike(one: Feature, other: Feature) -> bool:
    is_as_wide = math.isclose(one.variance, other.variance)
    is_as_high = math.isclose(one.centre, other.centre, rel_tol=1e-14, abs_tol=1e-9 * one.variance**0.5)
    return is_as_wide and is_as_high and (one.kind, one.states) == (other.kind, other.states)
