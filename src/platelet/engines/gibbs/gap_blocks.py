"""Split the unknown cells of a network's rows into the small blocks that its observed cells cut apart.

With a fifth of the cells missing, most blocks are one or two cells, so drawing them costs a small part of
eliminating the whole network in every row. A missing cell that nothing observed depends on is left out: drawing it
would only tie each set of tables to the last.

No other executor draws a plan for each block. A sweep by `Contraction` takes many tens of times as long.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from platelet.errors import LimitError, listing
from platelet.factors.discrete.elimination import Scope, plan_elimination
from platelet.factors.discrete.strides import Offsets, strides_of
from platelet.factors.grouping import components, distinct_rows, members

MOST_CELLS = 2**24  # in the products of one block


@dataclass(frozen=True)
class NodePlace:
    """Where a node's probability lies among all the tables' cells."""

    own: str | None  # the node's variable, if it has one
    strides: Mapping[str, int]  # of its variables
    start: np.ndarray  # in each row, with every variable in its first state
    is_seen: np.ndarray  # in each row


class GapBlocks:
    """`codes` has -1 for unknown cells, `lookups` come parents first, and the tables hold `n_cells` in all."""

    def __init__(
        self,
        lookups: Sequence[NodePlace],
        codes: Mapping[str, np.ndarray],
        sizes: Mapping[str, int],
        copies: np.ndarray,
        n_cells: int,
    ) -> None:
        unknown, counted = _relevant(lookups, codes, copies > 0)
        # A node that does not count in a row is looked up among ones, which follow the tables.
        starts = np.stack([np.where(used, _start(t, codes), n_cells) for t, used in zip(lookups, counted, strict=True)])
        n_ones = max(1 + sum((sizes[name] - 1) * stride for name, stride in t.strides.items()) for t in lookups)
        self.n_given = n_cells + n_ones
        self.known_counts = np.zeros(self.n_given)
        touching: dict[str, list[int]] = {name: [] for name in codes}
        for number, lookup in enumerate(lookups):
            is_known = ~np.any([unknown[name] for name in lookup.strides], 0)
            np.add.at(self.known_counts, starts[number, is_known], copies[is_known])
            for name in lookup.strides:
                touching[name].append(number)

        writer = _Writer(lookups, sizes, Offsets(sizes), self.n_given)
        for variables, rows in _patterns(lookups, counted, unknown):
            tables = np.array(sorted({number for name in variables for number in touching[name]}))
            places = starts[tables[:, None], rows]
            is_used = (places != n_cells).any(1)
            writer.add(variables, tables[is_used].tolist(), places[is_used].T, copies[rows])
        self.tape, self.n_memory, self.work = writer.tape(), writer.end, writer.work


def _start(lookup: NodePlace, codes: Mapping[str, np.ndarray]) -> np.ndarray:
    return sum((stride * np.maximum(codes[name], 0) for name, stride in lookup.strides.items()), lookup.start)


def _relevant(
    lookups: Sequence[NodePlace], codes: Mapping[str, np.ndarray], occurs: np.ndarray
) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
    """By row, the unknown cells that something observed depends on, and the nodes whose probabilities count."""
    unknown = {name: np.zeros(len(occurs), bool) for name in codes}
    counted = []
    for lookup in reversed(lookups):
        counted.append(occurs & (lookup.is_seen | unknown[lookup.own] if lookup.own else lookup.is_seen))
        for name in lookup.strides:
            unknown[name] |= counted[-1] & (codes[name] < 0)
    return unknown, counted[::-1]


def _patterns(
    lookups: Sequence[NodePlace], counted: list[np.ndarray], unknown: Mapping[str, np.ndarray]
) -> list[tuple[Scope, np.ndarray]]:
    """Each set of variables that is a block in some rows, and those rows."""
    names, is_unknown = list(unknown), np.stack(list(unknown.values()))
    variable, row = is_unknown.nonzero()
    cell = np.full(is_unknown.shape, -1)
    cell[variable, row] = np.arange(len(row))
    edges = []
    for lookup, used in zip(lookups, counted, strict=True):
        cells = cell[[names.index(name) for name in lookup.strides]][:, used]
        edges.append(np.stack([cells, np.broadcast_to(cells.max(0), cells.shape)])[:, cells >= 0])
    block = components(len(row), *np.concatenate(edges, 1))
    first = np.unique(block, return_index=True)[1]
    holds = np.zeros((len(first), len(names)), bool)
    holds[block, variable] = True
    distinct, which = distinct_rows(holds)
    found = sorted(zip(distinct, members(which), strict=False), key=lambda pair: variable[first[pair[0]]])
    return [(tuple(compress(names, holds[one])), row[first[alike]]) for one, alike in found]


@dataclass
class _Writer:
    lookups: Sequence[NodePlace]
    sizes: Mapping[str, int]
    offsets: Offsets
    first_free: int  # of the memory
    end: int = 0
    work: int = 0  # cells multiplied in a sweep, and something for each operand

    _patterns: list[tuple[int, ...]] = field(default_factory=list)
    _steps: list[tuple[int, ...]] = field(default_factory=list)
    _operands: list[tuple[int, int]] = field(default_factory=list)
    _starts: list[int] = field(default_factory=list)
    _copies: list[int] = field(default_factory=list)

    def add(self, variables: Scope, tables: list[int], starts: np.ndarray, copies: np.ndarray) -> None:
        if len(starts) > 1:
            first, which = distinct_rows(starts)
            starts, copies = starts[first], np.bincount(which, copies).astype(np.int64)
        strides = [self.lookups[table].strides for table in tables]
        plan = plan_elimination([tuple(name for name in scope if name in variables) for scope in strides], self.sizes)
        if plan.cost > MOST_CELLS:
            raise LimitError(
                f"In some row the unknown cells need tables of {plan.cost:.3g} cells, and the limit is "
                f"{MOST_CELLS:.3g}. The largest joins {listing(plan.widest, 6)}. Remove edges among them."
            )
        first_step, first_block, free = len(self._steps), len(self._copies), self.first_free
        for step in plan.steps:
            size, width, first_operand = self.sizes[step.variable], plan.cells(step.output), len(self._operands)
            for table in step.inputs:
                source = table if table < len(tables) else ~(first_step + table - len(tables))
                self._operands.append((source, self.offsets.find((*step.output, step.variable), strides[table])))
            self._steps.append((first_operand, len(self._operands), size, width, free, free + size * width))
            strides.append(strides_of(step.output, self.sizes))
            free += (size + 1) * width
            self.work += len(starts) * (len(step.inputs) + 2) * (size * width + 4)
        self._copies += copies.tolist()
        place = len(self._starts)
        self._patterns.append((first_step, len(self._steps), first_block, len(self._copies), place, len(tables)))
        self._starts += starts.ravel().tolist()
        self.end = max(self.end, free)

    def tape(self) -> dict[str, np.ndarray]:
        """The fields of `gap_kernel.SweepState` that describe the blocks."""
        self.end = max(self.end, self.first_free)
        plans = {"patterns": self._patterns, "steps": self._steps, "operands": self._operands}
        places = {"offsets": np.concatenate(self.offsets.parts), "starts": self._starts, "copies": self._copies}
        return {name: np.array(numbers, np.int64) for name, numbers in {**plans, **places}.items()}
