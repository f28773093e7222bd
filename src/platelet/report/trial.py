"""A fair comparison: choose the target, hold rows out, and build the model from the training rows alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from platelet.api.comparison import Comparison, compare, split_rows
from platelet.data import Column, Table, read_data
from platelet.errors import PlateletError, listing
from platelet.program import Program, Site, read_program
from platelet.program.binding import Model

HELD_OUT = 0.25


@dataclass(frozen=True, eq=False)
class Trial:
    model: Model
    training: Table
    comparison: Comparison
    n_rows: int
    n_training: int
    n_test: int


def run_trial(
    build: Callable[[Table], Model], data: Any, target: str | None, test: Any = None, given: Any = None, **options: Any
) -> Trial:
    """`test` is rows or a share of the data. By default it is a quarter if the target has predictors, and else 0."""
    table = read_data(data)
    model = build(table)
    program = read_program(model, table, weights=options.get("weights"))
    site = find_target(program, target)
    if site is None:
        raise PlateletError(f"Name the target, such as one of {listing(s.name for s in _observed(program))}.")
    if test is None:
        test = HELD_OUT if given is None and _has_predictors(program, site) else 0
    if isinstance(test, int | float):
        if test == 0:
            test = None
        else:
            table, test = _split(_declaring(table, site, model), program, test, options)
            model = build(table)
    if test is not None:
        test = read_data(test)
    comparison = compare(model, table, site.name, given=given, test=test, **options)
    n_test = 0 if comparison.truth is None else len(comparison.truth)
    return Trial(model, table, comparison, program.n_rows, comparison["bayes"].program.n_rows, n_test)


def find_target(program: Program, target: str | None) -> Site | None:
    """The site of this name or column. With no name, the observed site if there is only one."""
    observed = _observed(program)
    if target is None:
        return observed[0] if len(observed) == 1 else None
    table = program.binding.table
    if target not in program.sites and (column := table.find(target)) is not None:
        target = next((site.name for site in observed if table.find(site.name) is column), target)
    return program.site(target)


def _observed(program: Program) -> list[Site]:
    return [site for site in program.sites.values() if site.holds_data]


def _has_predictors(program: Program, target: Site) -> bool:
    """Whether the data has the target for each row, and something else about the row too."""
    if not target.holds_data or program.rows not in target.plates or program.n_rows < 2:
        return False
    covariates = [array for array in program.arguments.values() if array.shape[:1] == (program.n_rows,)]
    return bool(covariates) or any(program.rows in s.plates for s in _observed(program) if s is not target)


def _split(table: Table, program: Program, share: float, options: dict[str, Any]) -> tuple[Table, Table]:
    if not isinstance(options.get("weights"), str | None):
        raise PlateletError("To hold rows out, give weights= as the name of a column.")
    training, held_out = split_rows(table, share, options.get("seed", 0))
    return table.take(training, program.n_rows), table.take(held_out, program.n_rows)


def _declaring(table: Table, target: Site, model: Model) -> Table:
    """A builder must know of every class, even one whose few rows are all held out."""
    column = table.find(target.name)
    if column is None or not target.states or not hasattr(model, "features") or column.is_text:
        return table
    declared = pd.Categorical.from_codes(column.codes(target.states), list(target.states))
    return replace(table, columns=table.columns | {column.name: Column.of(column.name, declared)})
