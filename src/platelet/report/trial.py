"""A fair comparison: choose the target, hold rows out, and build the model from the training rows alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from platelet.api.comparison import Comparison, compare
from platelet.api.folds import cross_validate
from platelet.api.held_out import hold_out, with_column
from platelet.data import Column, Table, read_data
from platelet.errors import PlateletError, listing
from platelet.tracing import Program, Site, read_program
from platelet.tracing.binding import Model
from platelet.tracing.rows.steps import read_steps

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
    table, weights = read_data(data), options.get("weights")
    model = build(table)
    table = read_steps(model, table)
    program = read_program(model, table, weights=weights)
    n_rows = _count(table, program.n_rows or program.binding.n_rows, weights)
    site = _required_target(program, target)
    if test is None:
        test = HELD_OUT if given is None and _has_predictors(program, site) else 0
    if isinstance(test, int | float):
        if test == 0:
            test = None
        elif not isinstance(weights, str | None):
            raise PlateletError("To hold rows out, give weights= as the name of a column.")
        else:
            table, test = hold_out(program, _declaring(table, site, model), test, weights, options.get("seed", 0))
            model = build(table)
    if test is not None:
        test = read_data(test)
    comparison = compare(model, table, site.name, given=given, test=test, **options)
    comparison = replace(comparison, notes=(*_lone_classes(program, site), *comparison.notes))
    n_test = 0 if comparison.truth is None else _count(test, len(comparison.truth), weights)
    return Trial(model, table, comparison, n_rows, _count(table, comparison["bayes"].n_rows, weights), n_test)


def run_folds(
    build: Callable[[Table], Model],
    data: Any,
    target: str | None,
    count: int,
    by: str | None,
    forward: bool,
    options: dict[str, Any],
) -> Comparison:
    """A builder is run again on each fold's training rows. Nothing is fitted on all the rows."""
    table, options = read_data(data), dict(options)
    model, weights = build(table), options.pop("weights", None)
    site = _required_target(read_program(model, read_steps(model, table), weights=weights), target)

    def build_on_copies(rows: Table) -> Model:
        """A fold's rows have been written out, so each counts once."""
        return build(with_column(rows, weights, np.ones(rows.n_rows or 0)) if isinstance(weights, str) else rows)

    rebuild = build_on_copies if hasattr(model, "columns") else None
    found = cross_validate(
        model, _declaring(table, site, model), site.name, count, by, forward, rebuild, None, weights, options
    )
    return Comparison(site.name, found.scores, {}, {}, None, found.notes, losses=found.losses)


def _required_target(program: Program, target: str | None) -> Site:
    if (site := find_target(program, target)) is None:
        raise PlateletError(f"Name the target, such as one of {listing(s.name for s in _observed(program))}.")
    return site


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


def _lone_classes(program: Program, target: Site) -> list[str]:
    """Among many rows, a class that has only one is more often a slip of the hand than a class."""
    if not target.states or target.data is None or program.weights is not None:
        return []
    codes = target.data.values if target.missing is None else target.data.values[~target.missing]
    counts = np.bincount(codes.numpy().ravel(), minlength=len(target.states))
    lone = [state for state, count in zip(target.states, counts, strict=True) if count == 1]
    if not lone or len(counts) < 3 or counts.mean() < 20:
        return []
    return [f"Only one row has {target.name} = {listing(lone)}. If that is a typing error, correct it."]


def _has_predictors(program: Program, target: Site) -> bool:
    """Whether the data has the target for each row, and something else about the row too."""
    count = target.shape[0] if target.is_normal_vector else program.n_rows if program.rows in target.plates else 0
    if not target.holds_data or count < 2:
        return False
    covariates = [array for array in program.arguments.values() if array.shape[:1] == (count,)]
    return bool(covariates) or any(program.rows in s.plates for s in _observed(program) if s is not target)


def _count(table: Table, rows: int, weights: Any) -> int:
    """Rows, with each counted as often as it occurs."""
    column = table.find(weights) if isinstance(weights, str) else None
    return rows if column is None else round(column.numbers().sum())


def _declaring(table: Table, target: Site, model: Model) -> Table:
    """A builder must know of every class, even one whose few rows are all held out."""
    column = table.find(target.name)
    if column is None or not target.states or not hasattr(model, "columns") or column.is_text:
        return table
    declared = pd.Categorical.from_codes(column.codes(target.states), list(target.states))
    return replace(table, columns=table.columns | {column.name: Column.of(column.name, declared)})
