"""Write a scheduled graph as LLVM IR: a scalar main function that calls SIMD loops and routines.

Loops take their lengths and addresses as arguments, so the steps of a time series share the same code.
Every vector in memory is padded, so a loop needs no remainder; only its sums mask the spare lanes.
"""

import math
from collections.abc import Sequence

import numpy as np

from platelet.density.compiler.assembly import Function, Module, Value
from platelet.density.compiler.functions import as_number, evaluate
from platelet.density.compiler.graph import REDUCTIONS, ROUTINES, Node, is_run
from platelet.density.compiler.routines import BODIES
from platelet.density.compiler.schedule import Loop, schedule

PADDING = 16  # the most lanes that any loop uses
_SCATTER_BLOCK = 1024


def aligned_zeros(length: int) -> np.ndarray:
    """Starts on a cache line."""
    room = np.zeros(length + 8)
    start = -room.ctypes.data % 64 // 8
    return room[start : start + length]


class Emitter:
    """Holds two modules, `kernels` and `main`, and the constant `tables` whose addresses they contain."""

    def __init__(self, value: Node, gradient: Node, lanes: int) -> None:
        self.kernels, self.main = Module(), Module()
        self.tables: list[np.ndarray] = []
        self.workspace_size = 0
        self._lanes = lanes
        self._code = code = Function(self.main)
        self._values: dict[Node, Value] = {}  # a scalar's register, or a vector's address
        self._point, gradient_out, self._workspace = (code.parameter("ptr") for _ in range(3))

        steps = schedule([value, gradient])
        loop_of = {node: id(step) for step in steps if isinstance(step, list) for node in step}
        self._kept = {gradient}  # what is needed outside the loop that computes it
        for step in steps:
            for node in step if isinstance(step, list) else [step]:
                self._kept.update([arg for arg in node.args if loop_of.get(arg, id(step)) != id(step)])
        for step in steps:
            if isinstance(step, list):
                self._loop(step)
            elif step.op != "constant":
                self._values[step] = self._single(step)
        self._copy(gradient_out, self._value(gradient), value.graph.size)
        self.entry = code.finish(as_number(self._value(value)))
        self.workspace_size += PADDING

    def _integer(self, number: int) -> Value:
        return self._code.literal(number, "i64")

    def _allocate(self, length: int) -> Value:
        start = self.workspace_size
        self.workspace_size += math.ceil(length / PADDING) * PADDING
        return self._workspace + start

    def _table(self, entries: np.ndarray) -> Value:
        table = aligned_zeros(entries.nbytes // 8 + PADDING).view(entries.dtype)
        table[: entries.size].reshape(entries.shape)[...] = entries
        self.tables.append(table)
        return self._code.literal(table.ctypes.data, "ptr")

    def _value(self, node: Node) -> Value:
        if node not in self._values:
            assert node.op == "constant"
            self._values[node] = self._code.literal(node.data) if node.length == 1 else self._table(node.data)
        return self._values[node]

    def _run(self, kernel: str, *args: Value) -> None:
        self.main.declare(f"kernel.{kernel}", "void", args)
        self._code.run(f"@kernel.{kernel}", *args)

    def _routine(self, name: str, pointers: Sequence[Value], sizes: Sequence[int]) -> None:
        if name not in self.kernels.shared:
            function = Function(self.kernels)
            BODIES[name](function)
            self.kernels.shared[name] = function.finish()
        self._run(self.kernels.shared[name], *pointers, *map(self._integer, sizes))

    def _fill(self, intrinsic: str, out: Value, source: Value, length: int) -> None:
        args = [out, source, self._integer(8 * length), self._code.literal(0, "i1")]
        self.main.declare(intrinsic, "void", args)
        self._code.run(f"@{intrinsic}", *args)

    def _copy(self, out: Value, source: Value, length: int) -> None:
        self._fill("llvm.memcpy.p0.p0.i64", out, source, length)

    def _single(self, node: Node) -> Value:
        args = [self._value(arg) for arg in node.args]
        if node.op == "take" and node.length == 1:
            return (args[0] + node.data).load()
        if node.length == 1:
            return evaluate(node.op, args)
        if node.op == "take" and is_run(node.data):
            return args[0] + int(node.data[0])
        out = self._allocate(node.length)
        if node.op == "input":
            self._copy(out, self._point, node.graph.size)  # the caller's vector has no padding
        elif node.op == "take":
            self._routine("gather", [out, args[0], self._table(node.data)], [node.length])
        elif node.op in ROUTINES:
            self._routine(node.op, [out, *args], node.data)
        else:
            self._scatter(node, out, args)
        return out

    def _scatter(self, node: Node, out: Value, args: list[Value]) -> None:
        parts = list(zip(args, node.data, strict=True))
        runs = [isinstance(places, int) or is_run(places) for places in node.data]
        tiled = all(runs) and (np.bincount(np.hstack(node.data), minlength=node.length) == 1).all()
        if not tiled:
            self._fill("llvm.memset.p0.i64", out, self._code.literal(0, "i8"), node.length)
        for (source, places), run in zip(parts, runs, strict=True):
            if isinstance(places, int):
                cell = out + places
                cell.store(as_number(source) if tiled else cell.load() + as_number(source))
            elif tiled:
                self._copy(out + int(places[0]), source, len(places))
            elif run:
                self._routine("add_run", [out + int(places[0]), source], [len(places)])
            else:
                self._routine("scatter", [out, source, self._table(_interleaved(places))], [len(places)])

    def _loop(self, nodes: Loop) -> None:
        members = set(nodes)
        inputs = list(dict.fromkeys(arg for node in nodes for arg in node.args if arg not in members))
        columns = [node for node in inputs if node.op == "constant" and node.length > 1]
        passed = [node for node in inputs if node.op != "constant" or node.length == 1]
        reductions = [node for node in nodes if node.op in REDUCTIONS]
        stored = [node for node in nodes if node in self._kept and node.op not in REDUCTIONS]
        rows = max(node.length for node in [nodes[0], *nodes[0].args])
        lanes = self._lanes
        if rows >= 256 and len(reductions) <= 8 and len(nodes) <= 100:
            lanes *= 2  # two registers at once hide the latency of exp and log

        code = Function(self.kernels)
        length, table, results = code.parameter("i64"), code.parameter("ptr"), code.parameter("ptr")
        values = {node: code.parameter("double").splat(lanes) for node in passed if node.length == 1}
        pointers = {node: code.parameter("ptr") for node in [*passed, *stored] if node.length > 1}
        places = {node: place * lanes for place, node in enumerate(columns)}
        limit = length.splat(lanes) - code.lane_numbers(lanes)
        sums = [code.literal(0.0 if node.op == "sum" else -math.inf, lanes=lanes) for node in reductions]
        with code.loop(0, length, lanes, sums) as row:
            inside = row.splat(lanes) < limit
            for node in nodes:
                for arg in node.args:
                    if arg not in values:
                        source = (
                            table + row * len(columns) + places[arg] if arg in places else pointers[arg] + row
                        )
                        values[arg] = source.load(lanes)
                args = [values[arg] for arg in node.args]
                if node.op in REDUCTIONS:
                    place = reductions.index(node)
                    grown = evaluate("add" if node.op == "sum" else "maximum", [sums[place], *args])
                    sums[place] = inside.choose(grown, sums[place])
                else:
                    values[node] = evaluate(node.op, args)
                    if node in pointers:
                        (pointers[node] + row).store(as_number(values[node]))
        for place, node in enumerate(reductions):
            (results + place).store(sums[place].across_lanes(node.op))

        self._values.update({node: self._allocate(rows) for node in stored})
        out = self._allocate(len(reductions))
        scalars = [as_number(self._value(node)) for node in passed if node.length == 1]
        data = self._table(_in_blocks(columns, rows, lanes)) if columns else out
        self._run(code.finish(), self._integer(rows), data, out, *scalars, *map(self._value, pointers))
        self._values.update({node: (out + place).load() for place, node in enumerate(reductions)})


def _in_blocks(columns: Sequence[Node], rows: int, lanes: int) -> np.ndarray:
    """Constant columns in the order that a loop reads them, which makes a single stream from memory."""
    padded = np.empty((len(columns), math.ceil(rows / lanes) * lanes))
    for line, column in zip(padded, columns, strict=True):
        line[:rows], line[rows:] = column.data, column.data[-1]
    return padded.reshape(len(columns), -1, lanes).swapaxes(0, 1)


def _interleaved(places: np.ndarray) -> np.ndarray:
    """Pairs (source, place), ordered so that an addition seldom waits for the one before it."""
    block = np.arange(len(places)) // _SCATTER_BLOCK
    keys = block * (int(places.max()) + 1) + places
    by_key = np.argsort(keys, kind="stable")
    turn = np.arange(len(places)) - np.searchsorted(keys[by_key], keys[by_key])
    order = by_key[np.lexsort((turn, block))]
    return np.stack([order, places[order]], axis=1).astype(np.int32)
