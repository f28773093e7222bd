"""Find the rows for a question about one turn of a rolled loop, such as y_12 of a longer sequence."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from platelet.data import Column, Table
from platelet.errors import DataError
from platelet.predict.prediction import Prediction
from platelet.tracing import Loop, Program, Site
from platelet.tracing.axes.columns import shape_of
from platelet.tracing.loops.merging import stacked_data
from platelet.tracing.loops.names import one_turn, turn_called
from platelet.tracing.observations import observe
from platelet.tracing.rows.new_rows import new_rows
from platelet.tracing.rows.request import NewRows


class Turn(NamedTuple):
    rows: NewRows
    site: Site  # of `rows`
    place: tuple[int, ...]  # of the turn in that site; empty if it is a site of its own


class TurnPrediction(Prediction):
    """Its parts are those of a whole rolled site, and `first` is the turn."""

    def _gather(self, arrays: Any, lead: int = 0) -> Tensor:
        return super()._gather(arrays, lead).select(lead, self.first)


def given_turn(
    program: Program, name: str, given: Table, new: str | Collection[str] | None, unknown: str
) -> Turn | None:
    """None if the name is no turn's. The loop starts again on the given rows, and its other turns keep their data."""
    if (found := turn_called(program, name)) is None:
        return None
    whole, turn = found
    axis, is_plain_loop = program.axes[program.row_axis], whole.innermost is None
    if whole.repeats[0] not in axis.repeats or (is_plain_loop and not (given.columns or given.constants)):
        return _in_training(program, name, given, () if new is None and is_plain_loop else new, unknown)

    cells = given.columns | {key: Column.of(key, value) for key, value in given.constants.items() if key != "n"}
    named = {key: own for key in cells if key not in program.binding.parameters and (own := turn_called(program, key))}
    columns = {key: column for key, column in given.columns.items() if key not in named}
    key = next((key for key in axis.keys if key not in program.arguments and name in program.turns), None)
    if key and not (axis.obstacle or axis.keys.keys() & columns.keys()):  # a column of gaps gives the number of turns
        count = 1 + max([turn, *(place for _, place in named.values())])
        columns[key] = Column.of(key, np.full((count, *shape_of(program, key)[1:]), np.nan))
    table = replace(given, columns=columns, constants={k: v for k, v in given.constants.items() if k not in named})
    target = whole.but(name=name, fed_by=frozenset(), loops=(Loop(whole.repeats[0], turn, whole.is_chain),))
    (rows,) = new_rows(program, table, target, new, unknown)
    for key in named:
        rows = _with_turn(rows, key, cells[key], unknown)
    return _located(_with_turn(rows, name, None, unknown), name)


def _in_training(
    program: Program, name: str, given: Table, new: str | Collection[str] | None, unknown: str
) -> Turn | None:
    """A turn that training had, or any new member in its place."""
    if name not in program.turns:
        return None
    whole, turn = program.turns[name]
    rows, *_ = new_rows(program, given, program.sites[whole], new, unknown)
    site = rows.site(whole)
    return Turn(rows, site, (min(turn, site.shape[0] - 1),))


def _located(rows: NewRows, name: str) -> Turn:
    if name in rows.program.sites:
        return Turn(rows, rows.program.sites[name], ())
    found = turn_called(rows.program, name)
    if found is None or not 0 <= found[1] < found[0].shape[0]:
        raise DataError(f"The loop makes no site {name!r} on the given rows. Give all the rows up to that turn.")
    return Turn(rows, found[0], (found[1],))


def _with_turn(rows: NewRows, name: str, cell: Column | None, unknown: str) -> NewRows:
    """With this as one turn's data."""
    _, site, index = _located(rows, name)
    if cell is None and site.data is None:
        return rows
    if site.kind != "sample" or (site.plates and rows.new.isdisjoint(site.repeats)):
        raise DataError(f"`given` cannot fix {name!r}. Fit again with it in the data.")
    turns = [one_turn(site, name, turn) for turn in range(site.shape[0])] if index else [site]
    place = index[0] if index else 0
    turns[place] = turns[place].but(data=cell and observe(turns[place], [cell], unknown, 1))
    data = stacked_data(turns) if index else turns[0].data
    return replace(rows, program=replace(rows.program, sites=rows.program.sites | {site.name: site.but(data=data)}))
