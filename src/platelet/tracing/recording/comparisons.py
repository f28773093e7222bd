"""What a function compares or looks up, read from its code, since outside PyTorch that cannot be watched."""

import dis
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from platelet.data.cells import is_instance

_LOOKUPS = frozenset(["get", "map", "replace", "isin", "in1d", "eq", "ne", "equal", "not_equal"])
_VARIABLES = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FAST", "LOAD_DEREF")


class Comparison(NamedTuple):
    """What is written in one comparison, or in one call of a lookup."""

    constants: list[Any]
    variables: set[str]
    attributes: set[str]

    def values(self, frame: FrameType) -> list[Any]:
        """Of its variables, as they last were."""
        own = frame.f_locals
        return [own.get(name, frame.f_globals.get(name)) for name in sorted(self.variables)]


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def names_in(code: CodeType) -> set[str]:
    """Its global names and attributes."""
    return {name for part in _with_inner(code) for name in part.co_names}


@lru_cache(256)
def comparisons_in(code: CodeType) -> tuple[Comparison, ...]:
    found = []
    for part in _with_inner(code):
        steps = list(dis.get_instructions(part))
        for place, step in enumerate(steps):
            if step.opname in ("COMPARE_OP", "CONTAINS_OP"):
                found.append(_written_in(step, steps))
            elif step.opcode in dis.hasname and step.argval in _LOOKUPS:
                calls = [call for call in steps[place:] if call.opname.startswith("CALL") and _is_within(step, call)]
                found += [_written_in(call, steps) for call in calls[:1]]
    return tuple(found)


def _is_within(step: dis.Instruction, whole: dis.Instruction) -> bool:
    """By their places in the source, of which Python may have kept only the lines."""
    inner, outer = ([number or 0 for number in one.positions or [0] * 4] for one in (step, whole))
    return outer[0::2] <= inner[0::2] and inner[1::2] <= outer[1::2]


def _written_in(whole: dis.Instruction, steps: list[dis.Instruction]) -> Comparison:
    found = Comparison([], set(), set())
    for step in steps:
        if not _is_within(step, whole):
            continue
        if step.opname == "LOAD_CONST":
            found.constants.append(step.argval)
        elif step.opname.startswith(_VARIABLES):  # one step may load two
            found.variables.update([step.argval] if isinstance(step.argval, str) else step.argval)
        elif step.opcode in dis.hasname:
            found.attributes.add(step.argval)
    return found


def texts_in(value: Any) -> list[str]:
    """The value if it is text, or else the texts among its items or keys."""
    if is_instance(value, "pandas", "Series"):
        value = [*value.index, *value]
    elif is_instance(value, "pandas", "Index") or (isinstance(value, np.ndarray) and value.dtype.kind in "UO"):
        value = np.ravel(value).tolist()
    items = value if isinstance(value, dict | list | tuple | set | frozenset) else [value]
    return [item for item in items if isinstance(item, str)]
