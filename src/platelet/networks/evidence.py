"""Turn labelled evidence into codes."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Mapping, Set
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

import numpy as np

from platelet.data import Column, Table, read_every_row
from platelet.errors import DataError, listing
from platelet.networks.definition import Definition
from platelet.networks.inference import Evidence
from platelet.networks.labelled import column_codes

if TYPE_CHECKING:
    import pandas as pd


def is_single(given: Any) -> bool:
    """Whether this is one set of evidence (a dict, or one row of a DataFrame) and not a table of rows."""
    pandas = sys.modules.get("pandas")
    return given is None or isinstance(given, Mapping) or (pandas is not None and isinstance(given, pandas.Series))


def read_evidence(definition: Definition, given: Any) -> tuple[Evidence, pd.Index | None]:
    """The evidence, and the index of its rows if it is a table."""
    if is_single(given):
        return _one_set(definition, {} if given is None else given), None
    return _rows(definition, given)


def _one_set(definition: Definition, given: Mapping[str, Any]) -> Evidence:
    codes, likelihoods, numbers, log_scale = {}, {}, {}, 0.0
    for node, value in given.items():
        states = definition.states.get(definition.require(node))
        is_one = isinstance(value, str) or not hasattr(value, "__len__") or getattr(value, "ndim", None) == 0
        if states is None:
            if not is_one:
                raise DataError(
                    f"Node {node!r} is continuous, so its evidence is one number, not a {type(value).__name__}. "
                    "For rows of evidence, give a DataFrame."
                )
            numbers[node] = _numbers(node, Column.of(node, value)).reshape(1)
        elif is_one:
            codes[node] = _code(node, states, value)
        else:
            likelihood = _likelihood(node, states, value)
            likelihoods[node] = likelihood / likelihood.max()
            log_scale += np.log(likelihood.max())
    return Evidence(tuple(codes), np.array([list(codes.values())], np.int64), likelihoods, log_scale, numbers)


def _numbers(node: str, column: Column) -> np.ndarray:
    numbers = column.numbers()
    if column.has_truth_values:
        raise DataError(f"Node {node!r} is continuous, but its evidence is true or false. Give a number.")
    return numbers.astype(float)


def _likelihood(node: str, states: list[Any], value: Any) -> np.ndarray:
    if not isinstance(value, Mapping | Set):
        raise DataError(
            f"The evidence on {node!r} is a {type(value).__name__}. Give one state, a set of states, or "
            "a dict with a likelihood for each state. For rows of evidence, give a DataFrame."
        )
    codes = [_code(node, states, label) for label in value]
    if -1 in codes or (isinstance(value, Mapping) and sorted(codes) != list(range(len(states)))):
        raise DataError(
            f"The evidence on {node!r} names {listing(value)}, but its states are {listing(states)}. "
            "A likelihood needs each of them once."
        )
    likelihood = np.zeros(len(states))
    try:
        likelihood[codes] = list(value.values()) if isinstance(value, Mapping) else 1.0
    except (TypeError, ValueError):
        likelihood[:] = np.nan
    if not (likelihood.min() >= 0 and 0 < likelihood.max() < np.inf):
        raise DataError(
            f"The likelihoods of {node!r} must be finite numbers, zero or more and not all zero, but found {value!r}."
        )
    return likelihood


def _code(node: str, states: list[Any], label: Any) -> int:
    if isinstance(label, str | int) and label in states:
        return states.index(label)
    return int(column_codes(Column.of(node, label), states))


def _rows(definition: Definition, given: Any) -> tuple[Evidence, pd.Index]:
    import pandas as pd

    table = read_every_row(given)
    columns = _columns_by_node(definition, table)
    index = pd.RangeIndex(table.n_rows) if table.index is None else table.index
    numbers = {node: _numbers(node, columns.pop(node)) for node in [*columns] if node not in definition.states}
    codes = [column_codes(column, definition.states[node]) for node, column in columns.items()]
    stacked = np.stack(codes, 1) if codes else np.empty((len(index), 0), np.int64)
    return Evidence(tuple(columns), stacked, numbers=numbers), index


def _columns_by_node(definition: Definition, table: Table) -> dict[str, Column]:
    """Extra columns are left alone, unless one looks like a misspelling of a node that has no column."""
    columns = {node: table.columns[node] for node in definition.parents if node in table.columns}
    loose = {node: table.find(node) for node in definition.parents if node not in columns}
    claims = Counter([*columns.values(), *loose.values()])
    columns |= {node: column for node, column in loose.items() if column and claims[column] == 1}
    absent = {node.casefold(): node for node in definition.parents if node not in columns}
    used = set(columns.values())
    for name, column in table.columns.items():
        if column not in used and (close := get_close_matches(name.casefold(), absent, 1, cutoff=0.8)):
            raise DataError(
                f"The column {name!r} is no node of the network. Did you mean {absent[close[0]]!r}? "
                "Rename the column, or drop it."
            )
    if not columns:
        raise DataError(
            f"None of the columns ({listing(table.columns)}) is a node of the network. "
            f"Name them after its nodes: {listing(definition.parents)}."
        )
    for node, column in columns.items():
        if column.shape != (table.n_rows,):
            raise DataError(f"The column of {node!r} has shape {column.shape}, but needs one value in each row.")
    return columns
