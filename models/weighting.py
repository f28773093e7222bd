"""Let `fit(builder(data), data, weights=...)` scale the priors as if the rows were repeated."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, ParamSpec

import numpy as np

from platelet.data import Table
from platelet.data.partitions import is_partitioned
from platelet.errors import PlateletError
from platelet.models.columns import Built, WeightedTable, read_table, with_weights
from platelet.tracing import read_program
from platelet.tracing.signature import signature_of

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
        is_scaled = "keywords" in facts or any(not feature.states for feature in facts["features"].values())
        if is_scaled and not isinstance(data, WeightedTable):
            facts["under_weights"] = Rebuilder(builder, arguments, model)
        return model

    return build


@dataclass(frozen=True)
class Rebuilder:
    """It keeps no rows, and need not know them again.

    If the builder makes the very same program of the rows to be fitted, then the model is the one built on those.
    """

    builder: Callable[..., Any]
    arguments: Mapping[str, Any]
    model: Any

    def __call__(self, data: Any, weights: Any) -> Callable[..., None] | None:
        """None for rows that would give another model: their weights have no bearing on this one's priors."""
        try:
            if not self._is_made_by(read_table(data)):
                return None
        except PlateletError:
            return None
        if is_partitioned(data):
            return self._built(read_table(data, weights))
        table = read_table(data)
        column = table.without_weights(weights)[1]
        frequencies = column.numbers().astype(float)
        is_valid = column.shape == (table.n_rows,) and np.all(frequencies >= 0)  # the fit says what is wrong with them
        return self._built(with_weights(table, frequencies)) if is_valid else None

    def _built(self, table: Table) -> Any:
        known = {*self.model.columns, *self.model.ignored}
        columns = {name: column for name, column in table.columns.items() if name in known}
        return self.builder(data=replace(table, columns=columns), **self.arguments)

    def _is_made_by(self, table: Table) -> bool:
        again, first = self._built(table), np.zeros(2, int)
        used = [column for name in again.columns if (column := table.find(name))]
        rows = Table({c.name: c.take(first, c.origin.take(first, c.shape[0])) for c in used}, is_frame=table.is_frame)
        if again.columns != self.model.columns:
            return False
        return signature_of(read_program(again, rows), ()) == signature_of(read_program(self.model, rows), ())
