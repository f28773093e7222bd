"""Hand each key of the data, by name, to an argument of the model or to a site."""

import difflib
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from platelet.data import Column, SparseColumn, Table
from platelet.errors import DataError, ModelError, did_you_mean, listing

Model = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Binding:
    """A model with its data. The later fields are what a prediction carries over from training."""

    model: Model
    table: Table
    rows: int | None = None  # the number of rows, if the table is not to decide it
    reserved: frozenset[str] = frozenset()  # site names that differ only in letter case or spacing
    labels: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)  # of text arguments
    states: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)  # of sites
    sizes: Mapping[str, int] = field(default_factory=dict)  # of plates, whatever the model says
    summaries: Mapping[str, Tensor] | None = None  # such as x.mean()
    like: Mapping[str, tuple[tuple[int, ...], np.dtype]] = field(default_factory=dict)  # of per-row arguments
    unplated: frozenset[str] = frozenset()  # sites whose rows have no plate around them
    forget: frozenset[str] = frozenset()  # sites whose `obs=` is to be ignored unless it comes from an argument
    unknown: str = "error"
    is_proven: bool = False  # an earlier reading showed that the model keeps nothing from the record

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        function = _inside_handlers(self.model)
        if not callable(function):
            raise ModelError(f"A model is a Pyro function, but this is a {type(function).__name__}.")
        signature = inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
        # A function that takes **keywords names in `.keywords` the columns that it wants there.
        keyword = inspect.Parameter("keyword", inspect.Parameter.KEYWORD_ONLY, default=None)
        wanted = () if isinstance(function, partial) else getattr(function, "keywords", ())
        return dict.fromkeys(wanted, keyword) | {
            name: parameter
            for name, parameter in signature.parameters.items()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }

    @cached_property
    def n_rows(self) -> int:
        if self.rows is not None:
            return self.rows
        lengths = [column.length for column in self.table.columns.values() if column.length is not None]
        stated = self.table.constants.get("n")
        if lengths or type(stated) is int:
            return max(lengths, default=stated or 0)
        return int(any(name not in self.parameters for name in self.table.constants))  # single values are one row

    @property
    def traced_rows(self) -> int:
        """Pyro has no empty plates, so a program with no rows is traced with one that does not count."""
        return max(self.n_rows, 1)

    @cached_property
    def arrays(self) -> dict[str, Column]:
        found = {name: self._column(name) for name in self.parameters if not self._counts_rows(name)}
        return {name: column for name, column in found.items() if column is not None}

    def _counts_rows(self, name: str) -> bool:
        """An argument `n: int` takes no column, so a site may be called "n" too."""
        return name == "n" and self.parameters[name].annotation in (int, "int")

    @cached_property
    def constants(self) -> dict[str, Any]:
        given = {name: value for name, value in self.table.constants.items() if name in self.parameters}
        takes_rows = "n" in self.parameters and "n" not in self.arrays and not given.get("n")
        return given | ({"n": self.traced_rows} if takes_rows else {})

    @cached_property
    def absent(self) -> list[str]:
        """Required arguments that the data lacks. They arrive as gaps, which is right if they only feed `obs=`."""
        return [
            name
            for name, parameter in self.parameters.items()
            if (parameter.default is parameter.empty or name in self.like)
            and name not in self.arrays
            and name not in self.constants
        ]

    def call(self, arrays: Mapping[str, Tensor]) -> None:
        values = self.constants | dict(arrays)
        by_position = [n for n, p in self.parameters.items() if p.kind is p.POSITIONAL_ONLY and n in values]
        self.model(*[values.pop(name) for name in by_position], **values)

    def labels_of(self, argument: str) -> tuple[Any, ...] | None:
        column = self.arrays[argument]
        # A function may fix its arguments' labels in `.labels`. A prediction brings the fit's own instead.
        declared = getattr(_inside_handlers(self.model), "labels", None) if self.summaries is None else None
        fixed = self.labels.get(argument) or (declared.get(argument) if isinstance(declared, dict) else None)
        return fixed or (column.labels() if column.is_text else None)

    def array(self, argument: str) -> np.ndarray:
        """An argument's numbers or codes, with NaN or -1 for gaps. The array is shared with the user's data."""
        if argument not in self._arrays:
            self._arrays[argument] = self._read(argument)
        return self._arrays[argument]

    def dense(self, argument: str, rows: int | None = None) -> np.ndarray:
        """A copy of its first rows, or of all. `array` leaves a sparse matrix as it is."""
        array: Any = self.array(argument) if rows is None else self.array(argument)[:rows]
        return np.array(array) if isinstance(array, np.ndarray) else array.toarray()

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        return {}

    def _read(self, argument: str) -> np.ndarray:
        if argument in self.absent:
            return np.zeros(*self.like.get(argument, (self.traced_rows, np.float64)))
        column = self.arrays[argument]
        if column.length == 0:
            return np.zeros((1, *column.shape[1:]), np.int64 if column.is_text else column.numbers().dtype)
        if isinstance(column, SparseColumn):
            return column.matrix
        if (labels := self.labels_of(argument)) is not None:
            return column.codes(labels).astype(np.int64)
        numbers = column.numbers()
        dtype = self.like[argument][1] if argument in self.like else bool if column.array().dtype == bool else None
        if dtype is None or dtype == numbers.dtype:
            return numbers
        whole = np.nan_to_num(numbers).astype(dtype)  # gaps in an observation are read from its column
        return whole if np.array_equal(whole, np.nan_to_num(numbers)) else numbers

    def gaps(self, argument: str) -> np.ndarray | None:
        return self.arrays[argument].missing() if argument in self.arrays else np.ones(self.array(argument).shape, bool)

    def column_for(self, site: str) -> Column | None:
        """The data that goes to a site by name. An argument of the same name comes first."""
        if site not in self._columns:
            self._columns[site] = self._column_for(site)
        return self._columns[site]

    @cached_property
    def _columns(self) -> dict[str, Column | None]:
        return {}

    def _column_for(self, site: str) -> Column | None:
        if site in self.parameters:
            return self.table.find(site) if self._counts_rows(site) else None
        value = self.table.constants.get(site)
        return self._column(site) if value is None else Column.of(site, value)

    def _column(self, name: str) -> Column | None:
        """A loose match gives way to an argument or a site that has the column's exact name."""
        column = self.table.find(name)
        is_taken = column and column.name != name and (column.name in self.parameters or column.name in self.reserved)
        return None if is_taken else column

    def check_names(self, sites: Collection[str], unobserved: Collection[str], used: Collection[str]) -> None:
        """Refuse keys that went nowhere, since ignoring them would quietly return the prior."""
        used = {*used, *(column.name for column in self.arrays.values()), *self.parameters}
        unused = [name for name in (*self.table.columns, *self.table.constants) if name not in used]
        known = [*self.parameters, *sites]
        if not self.table.is_frame:
            for name in unused:
                raise DataError(f"The data's key {name!r} matches no argument or site.{did_you_mean(name, known)}")
            return
        for name in unused:
            for near in difflib.get_close_matches(name.casefold(), unobserved, n=1, cutoff=0.6):
                if _is_slip(name.casefold(), near.casefold()):
                    raise DataError(
                        f"Column {name!r} nearly matches {near!r}, which has no data. "
                        f"Rename the column to {near!r}, or drop it if it is something else."
                    )
        if unused and len(unused) == len(self.table.columns):
            raise DataError(
                f"None of the columns ({listing(unused)}) matches an argument or a site ({listing(known)}). "
                "Rename the columns, or the sites."
            )


def _inside_handlers(function: Any) -> Any:
    """The function that Pyro's handlers wrap, whose signature they hide."""
    while True:
        call = function
        while isinstance(call, partial) and not call.args and not call.keywords:
            call = call.func
        if isinstance(call, partial) and getattr(call.func, "__name__", "") == "_context_wrap":
            function = call.args[1]
        elif type(call).__module__.startswith("pyro.poutine") and hasattr(call, "fn"):
            function = call.fn
        else:
            return function


def _is_slip(column: str, site: str) -> bool:
    """Whether a column's name looks like a slip for a site's, and not like a relative such as `mu_x` for `x`."""
    if column.rstrip("0123456789") == site.rstrip("0123456789") and column[-1].isdigit() and site[-1].isdigit():
        return False
    if set(column) == set(site) and abs(len(column) - len(site)) <= 1:
        return True
    return difflib.SequenceMatcher(None, column, site).ratio() >= 0.8 and abs(len(column) - len(site)) <= 2
