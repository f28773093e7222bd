"""Read a model that was given no data, by finding stand-ins that its arguments accept."""

import inspect
import itertools
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from platelet.data import read_data
from platelet.errors import DataError, ModelError, listing
from platelet.tracing import Binding, Program, read_bound, read_program
from platelet.tracing.binding import Model

ROWS = 3
MOST_TRIES = 400
_COUNT = re.compile(r"(n|num)_.*|.*_(size|count)|size|[A-W]|[dkm]")


class PlaceholderProgram(NamedTuple):
    program: Program
    invented: frozenset[str]  # arguments that hold stand-ins
    unsized: frozenset[str]  # plates whose size came from them


def _value(kind: str, rows: int) -> Any:
    return {
        "gaps": np.full(rows, np.nan),  # right for an argument that only feeds obs=
        "last group": np.full(rows, rows - 1),
        "ones": np.ones(rows, dtype=np.int64),
        "matrix": np.ones((rows, rows)),
        "matrix of gaps": np.full((rows, rows), np.nan),
        "count": rows,
    }[kind]


def _kinds(parameter: inspect.Parameter) -> list[str]:
    """The stand-ins to try for an argument, likeliest first."""
    if parameter.default is None:
        return ["gaps", "omitted", "matrix of gaps"]
    kinds = ["gaps", "last group", "matrix", "ones", "matrix of gaps", "count"]
    is_count = parameter.annotation in (int, "int") or _COUNT.fullmatch(parameter.name)
    return sorted(kinds, key=lambda kind: kind != ("count" if is_count else "matrix" if parameter.name == "X" else ""))


def _choices(options: list[list[str]]) -> Iterator[tuple[str, ...]]:
    """Every choice of one option each, by the sum of their places in the lists."""

    def costing(cost: int, rest: list[list[str]]) -> Iterator[tuple[str, ...]]:
        if not rest:
            yield from [()] if cost == 0 else []
            return
        for place, option in enumerate(rest[0][: cost + 1]):
            yield from ((option, *others) for others in costing(cost - place, rest[1:]))

    for cost in range(sum(map(len, options)) + 1):
        yield from costing(cost, options)


def _read(model: Model, kinds: Mapping[str, str], rows: int) -> Program:
    data = {name: _value(kind, rows) for name, kind in kinds.items()}
    return read_program(model, data, n=rows, roll=False, join=False)


def read_without_data(model: Model, n: int | None) -> PlaceholderProgram:
    parameters = Binding(model, read_data(None)).parameters
    open_ones = {
        name: _kinds(parameter)
        for name, parameter in parameters.items()
        if name != "n" and (parameter.default is None or parameter.default is parameter.empty)
    }
    errors = []
    for choice in itertools.islice(_choices(list(open_ones.values())), MOST_TRIES):
        kinds = {name: kind for name, kind in zip(open_ones, choice, strict=True) if kind != "omitted"}
        try:
            program = _read(model, kinds, n or ROWS)
        except (DataError, ModelError) as error:
            errors.append(error)
            continue
        observed = {key for site in program.sites.values() for key in site.fed_by}
        if n is None and any(site.arguments & observed for site in program.sites.values()):
            with suppress(DataError, ModelError):  # lags use up the first rows
                program = _read(model, kinds, 2 * ROWS)
        is_sized = n is not None or not (kinds or "n" in parameters)
        return PlaceholderProgram(
            program, frozenset(kinds), frozenset() if is_sized else _unsized(model, kinds, program)
        )
    if not open_ones:
        raise errors[0]
    raise DataError(
        f"The model cannot be run without data for {listing(open_ones)}. Pass diagram() a few rows; "
        f"their values do not matter. With stand-ins: {errors[0]}"
    ) from errors[0]


def _unsized(model: Model, kinds: Mapping[str, str], program: Program) -> frozenset[str]:
    """The plates and loops whose size changes with that of the stand-ins."""

    def sizes(program: Program) -> set[tuple[str, int]]:
        turns = {loop.name: loop.turn for site in program.sites.values() for loop in site.loops}
        return {*turns.items(), *((name, plate.size) for name, plate in program.plates.items())}

    table = read_data({name: _value(kind, ROWS + 1) for name, kind in kinds.items()})
    other = Binding(model, table, ROWS + 1, rolls=False, joins=False, is_proven=program.opacity is None)
    try:
        return frozenset(name for name, _ in sizes(program) - sizes(read_bound(other)))
    except (DataError, ModelError):  # no other size works, so this is the model's own
        return frozenset()
