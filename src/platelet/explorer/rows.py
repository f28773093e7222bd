"""The rows that a fit sees: the first few, less those that were removed, and then those that were added."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from platelet.api.quantities import Quantity, as_given, quantities_of
from platelet.data import Table, read_every_row
from platelet.errors import PlateletError
from platelet.explorer.controls import SettingError, Settings
from platelet.tracing import Program
from platelet.tracing.rows.appending import appended

EDITS = "edits"  # a JSON list of {"add": {name: number or code}}, {"click": the same, roughly} and {"remove": row}


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows are numbered from 1, and added ones go on from the last of the data."""

    kept: np.ndarray  # places in the data
    waiting: np.ndarray  # places in the data that the slider has not reached
    new: Mapping[int, Mapping[Quantity, float]]  # by row number
    held: Mapping[Quantity, Any]

    @staticmethod
    def of(
        settings: Settings, seen: int, total: int, quantities: Mapping[str, Quantity], held: Mapping[Quantity, Any]
    ) -> "Rows":
        """An added row has the `held` values of any covariates that it does not set, and gaps in the rest."""
        is_kept, new, last = np.ones(total, bool), {}, total
        for edit in _edits(settings):
            cells, read = (edit["click"], _nearest) if "click" in edit else (edit.get("add"), _typed)
            if isinstance(cells, dict) and cells and cells.keys() <= quantities.keys():
                last += 1
                new[last] = {quantities[name]: read(quantities[name], cell) for name, cell in cells.items()}
            elif type(number := edit.get("remove")) is not int or not 1 <= number <= last:
                raise SettingError(EDITS, f"There is no such row. They are numbered from 1 to {last}.")
            elif number <= total:
                is_kept[number - 1] = False
            else:
                new.pop(number, None)
        places = np.flatnonzero(is_kept)
        return Rows(places[places < seen], places[places >= seen], new, held)

    def added_to(self, program: Program) -> Program:
        if not self.new:
            return program
        try:
            whole = appended(program, _table(list(self.new.values()), self.held, program), None)
        except PlateletError as why:
            raise SettingError(EDITS, str(why)) from None
        rows = enumerate(self.new.values(), start=-len(self.new))
        computed = [(place, q, value) for place, row in rows for q, value in row.items() if q.computed_in]
        quantities = quantities_of(whole) if computed else {}
        for place, quantity, value in computed:
            fitted = quantities.get(quantity.name)
            if fitted is None or not math.isclose(fitted.values[place], value, rel_tol=1e-6, abs_tol=1e-9):
                raise SettingError(EDITS, f"No data would make {quantity.name} {value:g}.")
        return whole

    def __len__(self) -> int:
        return len(self.kept) + len(self.new)

    @property
    def numbers(self) -> np.ndarray:
        return np.array([*self.kept + 1, *self.new], int) if self.new else self.kept + 1

    def values(self, quantity: Quantity) -> np.ndarray:
        return np.append(quantity.values[self.kept], [row.get(quantity, np.nan) for row in self.new.values()])


def _edits(settings: Settings) -> list[dict[str, Any]]:
    try:
        edits = json.loads(settings.get(EDITS, "[]"))
    except ValueError:
        edits = None
    if not (isinstance(edits, list) and all(isinstance(edit, dict) for edit in edits)):
        raise SettingError(EDITS, "The changes to the rows cannot be read. Reset them.")
    return edits


def _number(quantity: Quantity, cell: Any) -> float:
    if type(cell) not in (int, float) or not math.isfinite(cell):
        raise SettingError(EDITS, f"A new row needs a number for {quantity.name}.")
    return cell


def _nearest(quantity: Quantity, cell: Any) -> float:
    number = _number(quantity, cell)
    if quantity.states is not None:
        return min(max(round(number), 0), len(quantity.states) - 1)
    return round(number) if quantity.is_whole else number


def _typed(quantity: Quantity, cell: Any) -> float:
    if (number := _nearest(quantity, cell)) != cell:
        span = f" from 0 to {len(quantity.states) - 1}" if quantity.states else ""
        raise SettingError(EDITS, f"{quantity.name} takes a whole number{span}, not {cell!r}.")
    return number


def _table(rows: list[Mapping[Quantity, float]], held: Mapping[Quantity, Any], program: Program) -> Table:
    """What `obs=` computes is undone as in `program`, since a slider may have changed it."""

    def labelled(quantity: Quantity, row: Mapping[Quantity, float]) -> Any:
        if quantity not in row:
            return held.get(quantity, None if quantity.states else np.nan)
        return quantity.states[int(row[quantity])] if quantity.states else row[quantity]

    used = dict.fromkeys([*held, *(quantity for row in rows for quantity in row)])
    current = {
        q: replace(q, computed_in=program, site=program.sites[q.site.name]) for q in used if q.computed_in and q.site
    }
    columns: dict[Quantity, Any] = {current.get(q, q): [labelled(q, row) for row in rows] for q in used}
    return read_every_row(as_given(columns, to_append=True))
