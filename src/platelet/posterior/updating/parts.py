"""Read a model on the partitions of a table, a few rows at a time, and add up what is found there."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from platelet.data import read_data
from platelet.data.partitions import Partitions
from platelet.engines.likelihood_summary import LikelihoodSummary
from platelet.errors import DataError
from platelet.posterior.updating.further_rows import read_batch, weighted_rows
from platelet.tracing import Program
from platelet.tracing.axes.columns import columns_of
from platelet.tracing.isolation import lending
from platelet.tracing.placement import Device, placed

if TYPE_CHECKING:
    import pandas as pd

Total = TypeVar("Total")

WORKING_CELLS = 2**25  # that the tables of one part may hold, which bounds a worker's memory


@dataclass(frozen=True, eq=False)
class Reader:
    """All that a worker needs to bind some rows to the graph."""

    program: Program  # on placeholder rows
    weights: str | None
    device: Device | None
    cells: int  # that the work takes for each row

    def read(self, rows: "pd.DataFrame") -> Program:
        table, weights = weighted_rows(self.program, rows, self.weights)
        return placed(read_batch(self.program, table, weights), self.device)

    def parts(self, rows: "pd.DataFrame") -> Iterator[Program]:
        count = -(-len(rows) * self.cells // WORKING_CELLS)
        step = -(-len(rows) // max(count, 1))
        return (self.read(rows.iloc[start : start + step]) for start in range(0, len(rows), max(step, 1)))


@dataclass(frozen=True)
class Sum(Generic[Total]):
    total: Total | None  # None for no rows
    n_rows: int = 0
    extra: Any = None

    def __add__(self, other: "Sum[Total]") -> "Sum[Total]":
        return Sum(_added(self.total, other.total), self.n_rows + other.n_rows, _added(self.extra, other.extra))


def _added(one: Any, other: Any) -> Any:
    if one is None or other is None:
        return other if one is None else one
    return type(one)(map(operator.add, one, other)) if isinstance(one, tuple | list) else one + other


def sum_over(
    partitions: Partitions,
    reader: Reader,
    function: Callable[[Program], Total],
    extra: Callable[["pd.DataFrame", int], Any] | None = None,
) -> Sum[Total]:
    """One pass. Outcomes add with `+`, and tuples of them item by item. `extra` sees each partition and its number."""
    with lending() as borrow:
        return partitions.total(borrow(partial(_of_partition, reader, function, extra)), operator.add)


def _of_partition(
    reader: Reader, function: Callable[[Program], Total], extra: Any, rows: "pd.DataFrame", number: int
) -> Sum[Total]:
    total = reduce(_added, map(function, reader.parts(rows)), None)
    return Sum(total, len(rows), extra and extra(rows, number))


def with_partitions(
    likelihood: LikelihoodSummary, partitions: Partitions, reader: Reader
) -> tuple[LikelihoodSummary, int]:
    """The likelihood with these rows too, and their number."""
    found = sum_over(partitions, reader, partial(likelihood.scaled(0).plus, rows=reader.program.withheld))
    # Adding no rows compresses the partitions' statistics into one.
    return likelihood if found.total is None else (likelihood + found.total).plus(reader.program, ()), found.n_rows


def require_column_name(weights: Any) -> str | None:
    if not (weights is None or isinstance(weights, str)):
        raise DataError("With data in partitions, weights= must be the name of one of its columns.")
    return weights


def used_columns(partitions: Partitions, program: Program, weights: str | None) -> Partitions:
    """Without the columns that the model has no use for."""
    import pandas as pd

    names = {str(name): name for name in partitions.frame.columns}
    table = read_data(pd.DataFrame(columns=list(names)))
    keys = [*columns_of(program), *([weights] if weights else [])]
    used = {column.name for key in keys if (column := table.find(key))}
    return partitions.with_only([name for text, name in names.items() if text in used])
