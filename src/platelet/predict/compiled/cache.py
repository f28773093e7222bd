"""A fit's kernels: one for each target and set of given keys."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import TypeVar

import numpy as np

from platelet.data import Table
from platelet.density.counts import ranged_counts
from platelet.engines.result import Draws, Result
from platelet.errors import PlateletError
from platelet.predict.compiled.compiling import MOST_CELLS, PROBE_ROWS, compile_kernel
from platelet.predict.compiled.kernel import PredictionKernel
from platelet.predict.prediction import Prediction
from platelet.tracing import Program, isolated
from platelet.tracing.loops.names import turn_called
from platelet.tracing.rows.branching import may_branch
from platelet.tracing.rows.later_turns import may_change, require_same_next_turns

Answer = TypeVar("Answer")

_MOST_KERNELS = 64
_TRIES = 3  # the rows of one request may have gaps or new labels, and those of the next have none
# A recorded operation may fail on these rows, as an index out of range does. The general path says why.
_DECLINED = (PlateletError, IndexError, RuntimeError, ValueError)


class KernelCache:
    """Its answers are None wherever the general path must give them."""

    def __init__(self, program: Program, result: Result) -> None:
        self._program, self._result = program, result
        self._kernels: dict[Hashable, PredictionKernel] = {}
        self._failures: Counter[Hashable] = Counter()
        is_single = isinstance(result.belief, Draws) or len(result.belief.weights) == 1  # no ties, no hypotheses
        has_chain = any(site.is_chain for site in program.sites.values())
        self._may_apply = is_single and program.rows is not None and not program.opacity and not has_chain
        self._may_apply &= not ranged_counts(program)  # whose ranges follow the rows
        self._may_apply &= not may_branch(program)

    def predict(self, target: str, given: Table, seed: int) -> Prediction | None:
        program = self._program
        site = program.sites.get(program.aliases.get(target, target))
        if site is not None and site.mask is not None and target != site.name:
            return None  # other sites may have the column's other rows
        if site is None or site.kind != "sample" or site.plates != (program.rows,) or turn_called(program, target):
            return None
        return self._answer(site.name, given, lambda kernel: kernel.predict(given, seed))

    def log_prob(self, rows: Table) -> np.ndarray | None:
        return self._answer(None, rows, lambda kernel: kernel.log_prob(rows))

    def _is_regression(self, target: str | None) -> bool:
        """Whether the target is a number, or else the rows' only site and has two states."""
        if target is None or not (states := self._program.sites[target].n_states):
            return target is not None
        return states == 2 and sum(self._program.rows in site.plates for site in self._program.sites.values()) == 1

    def _answer(self, target: str | None, table: Table, ask: Callable[[PredictionKernel], Answer]) -> Answer | None:
        if not self._may_apply or table.constants or not table.n_rows:
            return None
        if may_change(self._program):
            with isolated():
                require_same_next_turns(self._program, self._program.row_axis, table.n_rows)
        if table.n_rows > MOST_CELLS and not self._is_regression(target):
            return None  # only a regression's kernel takes so many rows
        key = target, table.is_frame, *table.columns
        try:
            if (kernel := self._kernels.get(key)) is None:
                if self._failures[key] == _TRIES:
                    return None
                if len(self._failures) >= _MOST_KERNELS:
                    self._kernels, self._failures = {}, Counter()
                self._failures[key] += 1
                with isolated():
                    probe = table.take(np.arange(PROBE_ROWS) % table.n_rows)
                    self._kernels[key] = kernel = compile_kernel(self._program, self._result, target, probe)
            return ask(kernel)
        except _DECLINED:
            return None
