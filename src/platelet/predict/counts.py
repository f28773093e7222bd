"""A count that took few values in training is a table of them, which says nothing about any other."""

import warnings
from dataclasses import replace

import numpy as np

from platelet.data import Column, Table
from platelet.errors import listing
from platelet.tracing import Program


def without_new_counts(program: Program, given: Table, target: str | None) -> tuple[Table, list[str]]:
    """The rows with a gap for each count that training did not have, and a note for each column that had any."""
    notes = []
    for name in sorted(program.binding.counts.intersection(program.sites) - {target}):
        if (column := given.cells_for(name)) is None or column.is_text:
            continue
        if set(column.labels()) <= set(program.sites[name].labels):  # which are found once, for its codes too
            continue
        numbers = column.numbers()
        is_new = (numbers >= 0) & (numbers % 1 == 0) & ~np.isin(numbers, program.sites[name].labels)
        if is_new.any():
            new = np.unique(numbers[is_new]).astype(int).tolist()
            notes.append(f"Not among the training values of {name!r}, and so summed out: {listing(new)}.")
            known = replace(Column.of(column.name, np.where(is_new, np.nan, numbers)), origin=column.origin)
            constants = {key: value for key, value in given.constants.items() if key != name}
            given = replace(given, columns=given.columns | {column.name: known}, constants=constants)
    return given, notes


def scorable(program: Program, given: Table) -> Table:
    """The same for `log_prob`, whose plain array has no place for a note."""
    rows, notes = without_new_counts(program, given, None)
    for note in notes:
        warnings.warn(f"{note} Such rows are scored by their other cells. A 'poisson' column scores any.", stacklevel=4)
    return rows
