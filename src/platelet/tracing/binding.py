"""Hand each key of the data, by name, to an argument of the model or to a site."""

import difflib
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from platelet.data import Column, SparseColumn, Table
from platelet.data.options import ColumnOptions
from platelet.data.spelling import loose_name
from platelet.errors import DataError, ModelError, did_you_mean, listing
from platelet.tracing.pyro_hooks import inside_handlers

Model = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Binding:
    """A model's arguments with their data. The later fields are what other rows take over from training."""

    model: Model | None  # None in a fit that was loaded without it
    table: Table
    rows: int | None = None  # the number of rows, if the table is not to decide it
    targets: frozenset[str] = frozenset()  # sites that will be predicted
    parameters: Mapping[str, inspect.Parameter] = None  # type: ignore[assignment]  # by default, the model's
    columns: Mapping[str, bool] | None = None  # the only ones that it takes, and whether each has labels
    ignored: frozenset[str] = frozenset()  # keys that a builder saw and left out
    target: str | None = None  # the column that a builder was told to predict
    reserved: frozenset[str] = frozenset()  # site names that differ only in letter case or spacing
    counts: frozenset[str] = frozenset()  # columns whose states are the whole numbers that a builder happened to see
    # By loose name, the `ColumnOptions` of the training columns that have any.
    reading: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    merges: tuple[str, ...] = ()  # a note for each of them in which spellings were merged
    labels: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)  # of text arguments
    states: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)  # of sites
    sizes: Mapping[str, int] = field(default_factory=dict)  # of plates, whatever the model says
    summaries: Mapping[str, Tensor] = field(default_factory=dict)  # such as x.mean(), by fingerprint
    like: Mapping[str, tuple[tuple[int, ...], np.dtype]] = field(default_factory=dict)  # of per-row arguments
    unplated: frozenset[str] = frozenset()  # sites whose rows have no plate around them
    forget: frozenset[str] = frozenset()  # sites whose `obs=` is to be ignored unless it comes from an argument
    takes_gaps: frozenset[str] = frozenset()  # covariates in which the model looks for gaps itself
    unknown: str = "error"
    rolls: bool = True  # loops whose turns are alike become plates
    joins: bool = True  # MarkovChains that meet become one hidden chain
    is_training: bool = True  # otherwise whatever is not given is unknown, and no fault
    is_proven: bool = False  # an earlier reading showed that the model keeps nothing from the record

    def __post_init__(self) -> None:
        if self.parameters is None:
            function = inside_handlers(self.model)
            # A function may name the columns that it takes, and fix the labels of its arguments.
            columns, labels = (getattr(function, name, None) for name in ("columns", "labels"))
            vars(self).update(parameters=_parameters(function))
            if isinstance(columns, dict):
                vars(self).update(columns={name: bool(states) for name, states in columns.items()})
                vars(self).update(ignored=frozenset(getattr(function, "ignored", ())))
                vars(self).update(counts=frozenset(getattr(function, "counts", ())))
                vars(self).update(target=getattr(function, "target", None))
            if isinstance(labels, dict):
                vars(self).update(labels=labels | dict(self.labels))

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
        is_column = "n" in self.arrays or "n" in self.like  # here, or in training
        takes_rows = "n" in self.parameters and not is_column and not given.get("n")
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
        assert self.model is not None
        self.model(*[values.pop(name) for name in by_position], **values)

    def guide_call(self, guide: Model, arrays: Mapping[str, Tensor]) -> Callable[[], Any]:
        """A guide takes the model's arguments: by name if it uses their names, and otherwise by position."""
        values, own = self.constants | dict(arrays), inspect.signature(getattr(guide, "forward", guide)).parameters
        if own.keys() <= self.parameters.keys():
            return partial(guide, **{name: value for name, value in values.items() if name in own})
        return partial(guide, *[values.get(name, parameter.default) for name, parameter in self.parameters.items()])

    def labels_of(self, argument: str) -> tuple[Any, ...] | None:
        column = self.arrays.get(argument)
        if argument in self.labels or not (column and column.is_text):
            return self.labels.get(argument) or None
        if self.columns and self.columns.get(argument) is False and column.is_dates:  # a builder takes them as days
            return None
        held_numbers = argument in self.like and all(isinstance(label, Real) for label in column.labels())
        return None if held_numbers else column.ordered_labels()

    def as_in_training(self, column: Column) -> Column:
        """A column of other rows, to be read as the training column of its name was."""
        earlier = self.reading.get(loose_name(column.name)) if self.reading else None
        return column.read_like(ColumnOptions(*earlier)) if earlier else column

    def remember_reading(self, fed: Collection[str]) -> None:
        """Once the model has read its arguments, and the keys that are `fed` to its sites."""
        columns = [*self.arrays.values(), *filter(None, map(self.table.cells_for, sorted(fed)))]
        used = Table({column.name: column for column in columns})
        options = {loose_name(name): column.options_used() for name, column in used.columns.items()}
        vars(self).update(reading={**self.reading, **{key: tuple(own) for key, own in options.items() if any(own[1:])}})
        vars(self).update(merges=used.merges)

    def fixes_labels(self, key: str) -> bool:
        """Whether a builder took this key's labels from the data, so that the user knows of no codes for them."""
        return bool(self.columns and self.columns.get(key))

    def takes(self, key: str, table: Table) -> bool:
        """Whether a column of this name is meant for the model, and not just named like one of its sites."""
        if self.columns is None or key in self.columns:
            return True
        return not table.is_frame and key not in self.ignored

    def array(self, argument: str) -> np.ndarray:
        """An argument's numbers or codes, with NaN or -1 for gaps. The array is shared with the user's data."""
        if argument not in self._arrays:
            self._arrays[argument] = self._read(argument)
        return self._arrays[argument]

    def dense(self, argument: str, rows: int | None = None) -> np.ndarray:
        """A copy of its first rows, or of all. `array` leaves a sparse matrix as it is."""
        array: Any = self.array(argument) if rows is None else self.array(argument)[:rows]
        return np.array(array) if isinstance(array, np.ndarray) else array.toarray()

    def filled(self, argument: str, rows: int | None = None) -> Tensor:
        """The same, with some other cell's value in each gap."""
        value = torch.from_numpy(self.dense(argument, rows))
        if argument in self.arrays and (gaps := self.gaps(argument)) is not None:
            known = 0 if gaps.flat[place := gaps.argmin()] else self.array(argument).flat[place].item()
            value[torch.tensor(gaps if rows is None else gaps[:rows])] = known
        return value

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        return {}

    def _read(self, argument: str) -> np.ndarray:
        if argument in self.absent:
            shape, dtype = self.like.get(argument, ((self.traced_rows,), np.dtype(float)))
            # One has a logarithm, and is an id whether those count from zero or from one.
            return np.broadcast_to(np.array(argument not in self.labels, dtype), shape)
        column = self.arrays[argument]
        if column.length == 0:
            return np.zeros((1, *column.shape[1:]), np.int64 if column.is_text else column.numbers().dtype)
        if isinstance(column, SparseColumn):
            return column.matrix
        if (labels := self.labels_of(argument)) is not None:
            return column.codes(labels, self.unknown if argument in self.takes_gaps else "error").astype(np.int64)
        numbers = column.numbers()
        dtype = self.like[argument][1] if argument in self.like else column.array().dtype
        if dtype == numbers.dtype or (argument not in self.like and dtype.kind != "b"):
            return numbers
        whole = np.nan_to_num(numbers).astype(dtype)  # gaps in an observation are read from its column
        kept = numbers if argument in self.takes_gaps else np.nan_to_num(numbers)
        return whole if np.array_equal(whole, kept) else numbers

    def gaps(self, argument: str) -> np.ndarray | None:
        if argument not in self.arrays:
            return np.ones(self.array(argument).shape, bool)
        if self.arrays[argument].length == 0 or not self.labels.get(argument):
            return self.arrays[argument].missing()
        gaps = self.array(argument) < 0  # "NA" may be one of the labels
        return gaps if gaps.any() else None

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
        return self._column(site) if self.table.constants.get(site) is None else self.table.cells_for(site)

    def _column(self, name: str) -> Column | None:
        """A loose match gives way to an argument or a site that has the column's exact name."""
        column = self.table.find(name) if self.takes(name, self.table) else None
        is_taken = column and column.name != name and (column.name in self.parameters or column.name in self.reserved)
        return None if is_taken else column

    def check_names(self, sites: Collection[str], unobserved: Collection[str], used: Collection[str]) -> None:
        """Refuse keys that went nowhere, since ignoring them would quietly return the prior."""
        used = {*used, *(column.name for column in self.arrays.values()), *self.parameters, *self.ignored}
        unobserved = [name for name in unobserved if self.takes(name, self.table)]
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


def _parameters(function: Any) -> dict[str, inspect.Parameter]:
    if not callable(function):
        hint = (
            " For a formula, pass models.glm(formula, data)." if isinstance(function, str) and "~" in function else ""
        )
        raise ModelError(f"A model is a Pyro function, but this is a {type(function).__name__}.{hint}")
    signature = inspect.signature(_as_called(function))
    # A function that takes **keywords names in `.keywords` the columns that it wants there.
    keyword = inspect.Parameter("keyword", inspect.Parameter.KEYWORD_ONLY, default=None)
    wanted = () if isinstance(function, partial) else getattr(function, "keywords", ())
    return dict.fromkeys(wanted, keyword) | {
        name: parameter
        for name, parameter in signature.parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def _as_called(function: Any) -> Any:
    """What takes a model's arguments, whose signature handlers and modules hide."""
    function = inside_handlers(function)
    if isinstance(function, partial):
        return partial(_as_called(function.func), *function.args, **function.keywords)
    if isinstance(function, torch.nn.Module):
        return _as_called(function.forward)
    if inspect.ismethod(function):
        return partial(_as_called(function.__func__), function.__self__)
    call = getattr(function, "__wrapped__", function.__call__)
    return _as_called(call) if isinstance(call, partial) else function


def _is_slip(column: str, site: str) -> bool:
    """Whether a column's name looks like a slip for a site's, and not like a relative such as `mu_x` for `x`."""
    if column.rstrip("0123456789") == site.rstrip("0123456789") and column[-1].isdigit() and site[-1].isdigit():
        return False
    if set(column) == set(site) and abs(len(column) - len(site)) <= 1:
        return True
    return difflib.SequenceMatcher(None, column, site).ratio() >= 0.8 and abs(len(column) - len(site)) <= 2
