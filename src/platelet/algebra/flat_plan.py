"""Run an elimination plan on NumPy tables, for many rows of evidence and many sets of tables at once."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from platelet.algebra.elimination import Scope, plan_elimination
from platelet.algebra.flat_kernel import LOG_MAX, SUM, Layout, runner

_BLOCK = 100  # cells at least: enough to pay for starting a loop, and few enough for the fastest cache
_STEP_WORK = 30  # what starting an operand costs, counted in cells


class FlatPlan:
    """The product of tables whose cells lie between zero and one, given a row of codes.

    An `observed` variable has a code in every row, and is sliced out of the tables. A `partial` one may have
    the code -1, for unknown, and stays in the plan. Columns of codes follow `observed`, then `partial`.
    The answer is the joint of `keep`, or else the marginal of each of `marginals`, side by side.
    """

    def __init__(
        self,
        scopes: Sequence[Scope],
        sizes: Mapping[str, int],
        observed: Scope = (),
        partial: Scope = (),
        keep: Scope = (),
        marginals: Scope = (),
    ) -> None:
        self._scopes, self._sizes = scopes, sizes
        self._observed, self._partial, self.keep, self.marginals = observed, partial, keep, marginals
        self._columns = {variable: column for column, variable in enumerate((*observed, *partial))}
        sliced = set(observed)
        free = [tuple(variable for variable in scope if variable not in sliced) for scope in scopes]
        # A table with every variable observed is only a factor of the total, and stays out of the plan.
        self._looked_up = [table for table, scope in enumerate(free) if not scope]
        self._planned = [table for table, scope in enumerate(free) if scope]
        self.elimination = plan_elimination([free[table] for table in self._planned], sizes, keep)

    @cached_property
    def cost(self) -> int:
        """Cells of all the products, for one row."""
        return self.elimination.cost + self.elimination.cells(self.keep)

    @cached_property
    def held(self) -> int:
        """Cells of the tables that are made on the way."""
        outputs = [self.keep, *(step.output for step in self.elimination.steps)]
        return sum(map(self.elimination.cells, outputs))

    def pack(self, tables: Sequence[np.ndarray]) -> np.ndarray:
        """Lay out tables, each with a leading axis of draws or of length one, as `run` takes them."""
        parts = [tables[table].reshape(len(tables[table]), -1) for table in self._planned]
        parts += [_indicators(self._sizes[variable])[None] for variable in self._partial]
        parts += [tables[table].reshape(len(tables[table]), -1) for table in self._looked_up]
        bounds = [0, *itertools.accumulate(part.shape[1] for part in parts)]
        packed = np.empty((max(map(len, tables), default=1), bounds[-1]))
        for part, start, end in zip(parts, bounds, bounds[1:], strict=False):
            packed[:, start:end] = part
        return packed

    def run(self, packed: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log of the product's total (draws x rows), and the answer (draws x rows x cells).

        The answer is normalised. Where the total is zero, it is NaN.
        """
        log_totals, answers = self._run(self._layout, packed, codes, SUM)
        if not self.marginals:
            totals = answers.sum(-1)
            answers /= totals[..., None]
            log_totals += np.log(np.where(totals > 0, totals, 1.0))
        return log_totals, answers

    def maximise(self, packed: np.ndarray, codes: np.ndarray) -> tuple[float, dict[str, int]]:
        """The log of the largest cell for one row of codes, and its states. Nothing may be partial or kept."""
        layout = self._layout._replace(answer_start=0, answer_end=int(self._layout.bounds[-1]))
        log_totals, memory = self._run(layout, packed, codes, LOG_MAX)
        best = {variable: int(codes[0, column]) for variable, column in self._columns.items()}
        for step in reversed(self.elimination.steps):
            scores = np.zeros(self._sizes[step.variable])
            for table in step.inputs:
                strides = self._strides(self._stored_scopes[table])
                stride = strides.pop(step.variable)
                start = layout.bounds[self._number(table)] + sum(
                    best[other] * strides[other] for other in strides
                )
                scores += memory[0, 0, start : start + stride * len(scores) : stride]
            best[step.variable] = int(scores.argmax())
        return float(log_totals[0, 0]), best

    def _run(
        self, layout: Layout, packed: np.ndarray, codes: np.ndarray, mode: int
    ) -> tuple[np.ndarray, np.ndarray]:
        shape = (len(packed), len(codes))
        log_totals = np.zeros(shape)
        answers = np.full((*shape, layout.answer_end - layout.answer_start), np.nan)
        start = int(layout.bounds[layout.n_given])
        if self._planned:
            shifts = np.array(codes, np.int64, order="C")
            partial = shifts[:, len(self._observed) :]
            partial[...] = np.where(
                partial < 0, 2 * self._partial_sizes - 1, self._partial_sizes - 1 - partial
            )
            given = np.ascontiguousarray(packed[:, :start])
            runner(math.prod(shape) * self._work)(layout, given, shifts, mode, log_totals, answers)
        else:
            answers[...] = 1.0
        with np.errstate(divide="ignore"):
            for table in self._looked_up:
                strides = self._strides(self._scopes[table]).items()
                cells = sum(
                    codes[:, self._columns[variable]] * np.int64(stride) for variable, stride in strides
                )
                end = start + self.elimination.cells(self._scopes[table])
                log_totals += np.log(packed[:, start:end]).take(cells, axis=1)
                start = end
        if self._looked_up:
            answers[log_totals == -np.inf] = np.nan
        return log_totals, answers

    @cached_property
    def _partial_sizes(self) -> np.ndarray:
        return np.array([self._sizes[variable] for variable in self._partial], np.int64)

    @cached_property
    def _work(self) -> int:
        first, _, end, blocks, width = self._layout.steps.T
        return int(((end - first) * (blocks * width + _STEP_WORK)).sum()) * (1 + self._layout.backward)

    @cached_property
    def _stored_scopes(self) -> list[Scope]:
        """The axes of each of the elimination's tables, observed ones included."""
        given = [self._scopes[table] for table in self._planned]
        return [*given, *self.elimination.scopes[len(given) :]]

    def _number(self, table: int) -> int:
        """Memory holds the given tables, the indicators, the steps' outputs, the joint and the marginals."""
        return table if table < len(self._planned) else table + len(self._partial)

    def _strides(self, scope: Scope) -> dict[str, int]:
        strides, stride = {}, 1
        for variable in reversed(scope):
            strides[variable] = stride
            stride *= self._sizes[variable]
        return strides

    @cached_property
    def _layout(self) -> Layout:
        plan, n_planned = self.elimination, len(self._planned)
        n_given = n_planned + len(self._partial)
        scopes = [*self._stored_scopes, self.keep, *((variable,) for variable in self.marginals)]
        scopes[n_planned:n_planned] = [(variable,) for variable in self._partial]
        lengths = [plan.cells(scope) for scope in scopes]
        lengths[n_planned:n_given] = [3 * size - 1 for size in lengths[n_planned:n_given]]
        bounds = [0, *itertools.accumulate(lengths)]
        strides = [self._strides(scope) for scope in scopes]
        joint = n_given + len(plan.steps)

        cliques = [*(step.clique for step in plan.steps), self.keep]
        inputs = [list(map(self._number, step.inputs)) for step in plan.steps]
        inputs.append(list(map(self._number, plan.remaining)))
        receivers = [[table for table in tables if table >= n_given and self.marginals] for tables in inputs]
        # An indicator or a marginal may go to any clique with its variable, so it goes to the smallest.
        by_size = sorted(range(len(cliques)), key=lambda step: -plan.cells(cliques[step]))
        home = {variable: step for step in by_size for variable in cliques[step]}
        for table, variable in enumerate(self._partial, n_planned):
            inputs[home[variable]].append(table)
        for table, variable in enumerate(self.marginals, joint + 1):
            receivers[home[variable]].append(table)

        offsets = _Offsets()
        steps: list[tuple[int, ...]] = []
        operands: list[tuple[int, ...]] = []
        for step, clique in enumerate(cliques):
            outer, inner = _split((variable, self._sizes[variable]) for variable in clique)
            first = len(operands)
            for table in (*inputs[step], n_given + step, *receivers[step]):
                operands.append(
                    (table, offsets.find(outer, strides[table]), offsets.find(inner, strides[table]))
                )
            blocks, width = (math.prod(size for _, size in axes) for axes in (outer, inner))
            steps.append((first, first + len(inputs[step]), len(operands), blocks, width))

        observed = set(self._observed)
        slices = [
            (table, self._columns[variable], stride)
            for table in range(n_given)
            for variable, stride in strides[table].items()
            if variable in observed or table >= n_planned
        ]
        return Layout(
            np.array(steps, np.int64),
            np.array(operands, np.int64),
            np.concatenate(offsets.parts),
            np.array(bounds, np.int64),
            np.array(slices, np.int64).reshape(-1, 3),
            max(step[-1] for step in steps),
            n_given,
            bounds[joint + bool(self.marginals)],
            bounds[-1],
            bool(self.marginals),
        )


def _indicators(size: int) -> np.ndarray:
    """A strip in which `size` cells from `size - 1 - code` pick that state, and the last `size` allow all."""
    strip = np.zeros(3 * size - 1)
    strip[size - 1] = strip[2 * size - 1 :] = 1.0
    return strip


_Axes = list[tuple[str, int]]


def _split(axes: Iterable[tuple[str, int]]) -> tuple[_Axes, _Axes]:
    """The axes that number the blocks, and those within a block."""
    outer, width = list(axes), 1
    inner: _Axes = []
    while outer and width < _BLOCK:
        inner.insert(0, outer.pop())
        width *= inner[0][1]
    return outer, inner


class _Offsets:
    """Lists of offsets, laid end to end. Operands that walk alike share one."""

    def __init__(self) -> None:
        self.parts: list[np.ndarray] = []
        self._starts: dict[tuple[tuple[int, int], ...], int] = {}
        self._length = 0

    def find(self, axes: _Axes, strides: Mapping[str, int]) -> int:
        walk = tuple([(size, strides.get(variable, 0)) for variable, size in axes])
        if walk not in self._starts:
            self._starts[walk] = self._length
            self.parts.append(_walk_offsets(walk))
            self._length += len(self.parts[-1])
        return self._starts[walk]


def _walk_offsets(walk: tuple[tuple[int, int], ...]) -> np.ndarray:
    offsets = np.zeros(1, np.uint32)
    for size, stride in walk:
        offsets = np.add.outer(offsets, np.arange(size, dtype=np.uint32) * stride).ravel()
    return offsets
