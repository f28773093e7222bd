"""Lay a scheduled graph out in a workspace, as a tape: each kernel's address, then its operands."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from platelet.codegen.assembly import Function, Module
from platelet.codegen.memory import aligned_zeros
from platelet.density.compiler.graph import REDUCTIONS, ROUTINES, WIDE, Expr, is_run
from platelet.density.compiler.kernels import Instruction, Kernel, Pattern, loop_kernel, scalar_kernel
from platelet.density.compiler.routines import BODIES
from platelet.density.compiler.schedule import FusedLoop, ScalarRun, schedule

TAPE = "tape"
_PADDING = 16  # the most lanes that a loop uses
_WIDEST = 32  # and that a routine uses
_SCATTER_BLOCK = 1024
_CACHED_BLOCKS = 512  # that are filled together


@dataclass(frozen=True)
class Listing:
    """A tape that holds no address yet. Scalar and vector kernels have separate modules, to be optimised apart."""

    scalars: Module
    vectors: Module
    player: str  # the function that callers see; it finds the tape's address in the variable `TAPE`
    entries: np.ndarray  # ~k stands for the address of table k, negated
    calls: dict[tuple[Module, str], list[int]]  # where each kernel's address belongs
    tables: list[np.ndarray]
    size: int
    workspace_size: int


class Tape:
    def __init__(self, value: Expr, gradient: Expr, lanes: int) -> None:
        self.scalars, self.vectors = Module(), Module()
        self.tables: list[np.ndarray] = []
        self.workspace_size = 0
        self._lanes = lanes
        self._entries: list[int] = []
        self._calls: dict[tuple[Module, str], list[int]] = {}

        graph = value.graph
        sources, steps = schedule([value, gradient])
        numbers = [node for node in sources if node.op == "constant" and node.length == 1]
        self._slots = {node: slot for slot, node in enumerate(numbers)}
        self._allocate(len(numbers))
        self._slots[graph.input] = self._allocate(graph.input.length)
        if numbers:
            self._routine("copy", 0, self._table(np.array([node.data for node in numbers])), len(numbers))

        step_of = {node: step for step in steps for node in step.nodes}
        self._kept = {value, gradient}
        for step in steps:
            self._kept.update([arg for node in step.nodes for arg in node.args if step_of.get(arg) is not step])
        self._kept.update([node.args[0] for node in sources if node.op == "take"])
        for step in steps:
            if isinstance(step, FusedLoop):
                self._loop(step.nodes)
            elif isinstance(step, ScalarRun):
                self._run(step.nodes)
            else:
                self._transfer(step.nodes[0])
        result = self._allocate(graph.size)
        if gradient.op == "constant":
            self._routine("copy", result, self._place(gradient), graph.size)
        else:
            result = self._place(gradient)
        self.workspace_size += _WIDEST
        player = self._player(self._slots[graph.input], self._place(value), result, graph.size)
        entries = np.array(self._entries, dtype=np.int64)
        self.listing = Listing(
            self.scalars, self.vectors, player, entries, self._calls, self.tables, graph.size, self.workspace_size
        )

    def _player(self, point_slot: int, value_slot: int, gradient_slot: int, size: int) -> str:
        code = Function(self.vectors)
        point, gradient, workspace = (code.parameter("ptr") for _ in range(3))
        (workspace + point_slot).copy_from(point, code.literal(size, "i64"))
        cursor = [code.variable(TAPE).load(element="ptr")]
        with code.loop(0, code.literal(sum(map(len, self._calls.values())), "i64"), carried=cursor):
            kernel = cursor[0].load(element="ptr")
            cursor[0] = code.call(kernel.name, [workspace, cursor[0] + 1], "ptr")
        gradient.copy_from(workspace + gradient_slot, code.literal(size, "i64"))
        return code.finish((workspace + value_slot).load())

    def _allocate(self, length: int, alignment: int = _PADDING) -> int:
        start = math.ceil(self.workspace_size / alignment) * alignment
        self.workspace_size = start + math.ceil(length / alignment) * alignment
        return start

    def _table(self, entries: np.ndarray) -> int:
        self.tables.append(aligned_zeros(entries.nbytes // 8 + _WIDEST).view(entries.dtype))
        self.tables[-1][: entries.size] = entries.ravel()
        return ~(len(self.tables) - 1)

    def _in_blocks(self, columns: Sequence[Expr], rows: int, lanes: int) -> int:
        """A table of constant columns in the order that a loop reads them, which makes a single stream from memory."""
        whole = rows // lanes
        self.tables.append(aligned_zeros((whole + 1) * lanes * len(columns)))
        blocks = self.tables[-1].reshape(whole + 1, len(columns), lanes)
        for start in range(0, whole, _CACHED_BLOCKS):
            stop = min(start + _CACHED_BLOCKS, whole)
            for place, column in enumerate(columns):
                blocks[start:stop, place] = column.data[start * lanes : stop * lanes].reshape(-1, lanes)
        for place, column in enumerate(columns):
            blocks[whole, place] = column.data[np.minimum(np.arange(lanes) + whole * lanes, rows - 1)]
        return ~(len(self.tables) - 1)

    def _place(self, node: Expr) -> int:
        """The operand that stands for a node: its slot, or a constant vector's table."""
        slot = self._slots.get(node)
        if slot is None:
            if node.op == "constant":
                slot = self._table(node.data)
            else:  # an element or a slice of a vector is read where it lies
                slot = self._slots[node.args[0]] + int(node.data if node.length == 1 else node.data[0])
            self._slots[node] = slot
        return slot

    def _call(self, module: Module, write: Callable[..., None], form: tuple[Any, ...], operands: Sequence[int]) -> None:
        name = module.shared.get((write, form))
        if name is None:
            code = Kernel(module)
            write(code, *form)
            name = module.shared[write, form] = code.close()
        self._calls.setdefault((module, name), []).append(len(self._entries))
        self._entries += [0, *operands]

    def _routine(self, name: str, *operands: int) -> None:
        self._call(self.vectors, BODIES[name], (), operands)

    def _pattern(self, nodes: Sequence[Expr]) -> tuple[Pattern, list[Expr]]:
        """The form of a computation, and its inputs in order of first use."""
        numbers = {node: number for number, node in enumerate(nodes)}
        inputs = list(dict.fromkeys([arg for node in nodes for arg in node.args if arg not in numbers]))
        numbers |= {node: ~place for place, node in enumerate(inputs)}
        steps = [Instruction(node.op, tuple([numbers[arg] for arg in node.args]), node in self._kept) for node in nodes]
        return tuple(steps), inputs

    def _run(self, nodes: Sequence[Expr]) -> None:
        pattern, inputs = self._pattern(nodes)
        results = [node for node in nodes if node in self._kept]
        start = self._allocate(len(results), alignment=1)
        self._slots.update({node: slot for slot, node in enumerate(results, start)})
        self._call(self.scalars, scalar_kernel, (pattern,), [start, *map(self._place, inputs)])

    def _loop(self, nodes: Sequence[Expr]) -> None:
        pattern, inputs = self._pattern(nodes)
        kinds = tuple("scalar" if arg.length == 1 else "column" if arg.op == "constant" else "vector" for arg in inputs)
        columns = [node for node, kind in zip(inputs, kinds, strict=True) if kind == "column"]
        others = [node for node, kind in zip(inputs, kinds, strict=True) if kind != "column"]
        results = [node for node in nodes if node in self._kept]
        for node in results:
            self._slots[node] = self._allocate(node.length, alignment=1 if node.length == 1 else _PADDING)
        rows = max(node.length for node in [nodes[0], *nodes[0].args])
        lanes = self._lanes
        if rows >= 256 and len(nodes) <= 100 and sum(node.op in REDUCTIONS for node in nodes) <= 8:
            lanes *= 2  # two registers at once hide the latency of exp and log
        table = self._in_blocks(columns, rows, lanes) if columns else 0
        streams = rows * len(columns) > 100_000
        operands = [rows, table, *map(self._place, [*others, *results])]
        self._call(self.vectors, loop_kernel, (pattern, kinds, lanes, streams), operands)

    def _transfer(self, node: Expr) -> None:
        out = self._slots[node] = self._allocate(node.length)
        args = [self._place(arg) for arg in node.args]
        if node.op in ("matmul", "solve_lower"):
            columns = node.data[-1]
            lanes = 1 if columns < WIDE else 16 if columns <= 16 else _WIDEST
            self._allocate(lanes)  # for what the last row spills
            self._call(self.vectors, BODIES[node.op], (lanes,), [out, *args, *node.data])
        elif node.op in ROUTINES:
            self._routine(node.op, out, *args, *node.data)
        elif node.op == "take":
            self._routine("gather", out, args[0], self._table(node.data), node.length)
        else:
            self._scatter(out, node.length, list(zip(args, node.data, strict=True)))

    def _scatter(self, out: int, length: int, parts: list[tuple[int, Any]]) -> None:
        singles = [(slot, place) for slot, place in parts if isinstance(place, int)]
        if [place for _, place in singles] == list(range(length)) and len(parts) == length:
            self._routine("gather", out, 0, self._table(np.array(singles, np.int32)[:, 0]), length)
            return
        self._routine("zero", out, length)
        if singles:
            self._routine("scatter", out, 0, self._table(np.array(singles, np.int32)), len(singles))
        for source, places in parts:
            if isinstance(places, int):
                continue
            if is_run(places):
                self._routine("add_run", out + int(places[0]), source, len(places))
            else:
                self._routine("scatter", out, source, self._table(_interleaved(places)), len(places))


def _interleaved(places: np.ndarray) -> np.ndarray:
    """Pairs (source, place), ordered so that an addition seldom waits for the one before it."""
    block = np.arange(len(places)) // _SCATTER_BLOCK
    keys = block * (int(places.max()) + 1) + places
    by_key = np.argsort(keys, kind="stable")
    turn = np.arange(len(places)) - np.searchsorted(keys[by_key], keys[by_key])
    order = by_key[np.lexsort((turn, block))]
    return np.stack([order, places[order]], axis=1).astype(np.int32)
