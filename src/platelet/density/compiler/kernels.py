"""The functions that a tape calls. Each takes the workspace and its operands, and returns the next entry.

A kernel knows the form of its computation, but no address, length or constant: those are operands.
So the steps of a time series share their code.
"""

import math
from typing import NamedTuple

from platelet.codegen.assembly import Function, Module, Value
from platelet.density.compiler.functions import as_number, evaluate
from platelet.density.compiler.graph import REDUCTIONS

_AHEAD = 1024  # elements


class Instruction(NamedTuple):
    op: str
    args: tuple[int, ...]  # an earlier instruction's number, or ~k for the kernel's input k
    kept: bool  # whether the result is needed outside the kernel


Pattern = tuple[Instruction, ...]


class Kernel(Function):
    """Its methods read the next operand."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._workspace, self._operands = self.parameter("ptr"), self.parameter("ptr")
        self._count = 0

    def integer(self) -> Value:
        self._count += 1
        return (self._operands + (self._count - 1)).load(element="i64")

    def slot(self) -> Value:
        """A place in the workspace."""
        return self._workspace + self.integer()

    def array(self) -> Value:
        """A place in the workspace or, if negative, the address of a constant."""
        operand = self.integer()
        return (operand < 0).choose((0 - operand).cast("inttoptr", "ptr"), self._workspace + operand)

    def close(self) -> str:
        return self.finish(self._operands + self._count)


def scalar_kernel(code: Kernel, pattern: Pattern) -> None:
    """Operands: the first of consecutive slots for the results, then the slot of each input."""
    out = code.slot()
    values: dict[int, Value] = {}
    stored = 0
    for number, (op, args, kept) in enumerate(pattern):
        for arg in args:
            if arg not in values:
                values[arg] = code.slot().load()
        values[number] = evaluate(op, [values[arg] for arg in args])
        if kept:
            (out + stored).store(as_number(values[number]))
            stored += 1


def loop_kernel(code: Kernel, pattern: Pattern, kinds: tuple[str, ...], lanes: int, streams: bool) -> None:
    """A SIMD loop whose inputs are each a "scalar", a "vector" or a "column" of the constant table.

    A table that is too large for the nearer caches `streams`, and is fetched ahead.
    Operands: the rows, the table, the slot of each other input, then the slot of each result.
    Every vector is padded, so the loop needs no remainder; only its reductions mask the spare lanes.
    """
    rows, table = code.integer(), code.array()
    slots = {~place: code.slot() for place, kind in enumerate(kinds) if kind != "column"}
    columns = [~place for place, kind in enumerate(kinds) if kind == "column"]
    values = {arg: slot.load().splat(lanes) for arg, slot in slots.items() if kinds[~arg] == "scalar"}
    slots |= {number: code.slot() for number, step in enumerate(pattern) if step.kept}
    reductions = [number for number, step in enumerate(pattern) if step.op in REDUCTIONS]
    sums = [code.literal(0.0 if pattern[each].op == "sum" else -math.inf, lanes=lanes) for each in reductions]
    limit = rows.splat(lanes) - code.lane_numbers(lanes)
    with code.loop(0, rows, lanes, sums) as row:
        for number, (op, args, kept) in enumerate(pattern):
            for arg in args:
                if arg in slots and arg not in values:
                    values[arg] = (slots[arg] + row).load(lanes)
                elif arg not in values:
                    cell = table + row * len(columns) + columns.index(arg) * lanes
                    values[arg] = cell.load(lanes)
                    for line in range(0, lanes * streams, 8):
                        (cell + (_AHEAD + line)).prefetch()
            operands = [values[arg] for arg in args]
            if op in REDUCTIONS:
                place = reductions.index(number)
                grown = evaluate("add" if op == "sum" else "maximum", [sums[place], *operands])
                sums[place] = (row.splat(lanes) < limit).choose(grown, sums[place])
            else:
                values[number] = evaluate(op, operands)
                if kept:
                    (slots[number] + row).store(as_number(values[number]))
    for number, total in zip(reductions, sums, strict=True):
        slots[number].store(total.across_lanes(pattern[number].op))
