"""The loops that run a flat plan, in the part of Python that Numba compiles.

Small problems run them as they stand. Numba is loaded once the work done that way would have paid for it.

Every table lies in one flat array. A step walks its clique in blocks: an operand's cell is at its table's
start, plus an offset for the block, plus an offset for the place within the block.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from platelet.factors.jit import cached_kernel

SUM, LOG_SUM, LOG_MAX = 0, 1, 2  # how a variable is removed, and whether cells hold logarithms

_SMALLEST_PRODUCT = 1e-280
_PLAIN_WORK = 200_000  # cell operations, which take plain Python about as long as loading Numba would


class Layout(NamedTuple):
    """A step's operands are its inputs, then its output, then the tables that receive its belief."""

    steps: np.ndarray  # first operand, output operand, end of operands, blocks, cells of a block
    operands: np.ndarray  # table, start of its offsets by block, start of its offsets within a block
    offsets: np.ndarray
    bounds: np.ndarray  # where each table starts, and where the last ends
    numbers: np.ndarray  # the number here of each of the elimination plan's tables
    slices: np.ndarray  # table, column of codes, stride: a row's codes move the table's start
    widest_block: int
    n_given: int  # tables that no step makes; they come first
    answer_start: int  # the cells to hand back: beliefs if `backward`, and otherwise values
    answer_end: int
    backward: bool


def run_rows(
    layout: Layout,
    given: np.ndarray,
    codes: np.ndarray,
    mode: int,
    log_totals: np.ndarray,
    answers: np.ndarray,
) -> None:
    """Run the plan for every set of given tables (draws x cells) and every row of codes.

    A row whose products might underflow is run again on logarithms.
    """
    bounds, slices = layout.bounds, layout.slices
    # The allocator reuses one large array from call to call, where it would map three afresh.
    size = bounds[-1]
    space = np.empty((3 if layout.backward else 2) * size)
    values, logs, beliefs = space[:size], space[size : 2 * size], space[2 * size :]
    floors = np.empty(len(bounds))  # each table's smallest cell above zero
    scales = np.empty(len(layout.steps))
    starts = np.empty(len(bounds), np.int64)
    block = np.empty(layout.widest_block)
    for draw in range(len(given)):
        for table in range(layout.n_given):
            floors[table] = 1.0
            for cell in range(bounds[table], bounds[table + 1]):
                values[cell] = given[draw, cell]
                if 0.0 < values[cell] < floors[table]:
                    floors[table] = values[cell]
        have_logs = False
        for row in range(len(codes)):
            for table in range(len(bounds)):
                starts[table] = bounds[table]
            for place in range(len(slices)):
                starts[slices[place, 0]] += codes[row, slices[place, 1]] * slices[place, 2]
            used, memory = mode, values
            while True:
                if used != SUM:
                    memory = logs
                    for cell in range(0 if have_logs else given.shape[1]):
                        logs[cell] = _log(given[draw, cell])
                    have_logs = True
                log_total = _forward(layout, memory, starts, floors, scales, block, used)
                if not math.isnan(log_total):
                    break
                used = max(LOG_SUM, mode)
            log_totals[draw, row] = log_total
            if log_total == -math.inf:
                continue
            if layout.backward:
                _backward(layout, memory, beliefs, starts, scales, block, used)
            for place in range(answers.shape[2]):
                cell = layout.answer_start + place
                answer = beliefs[cell] if layout.backward else memory[cell]
                answers[draw, row, place] = math.exp(answer) if used == LOG_SUM and not layout.backward else answer


def _forward(
    layout: Layout,
    memory: np.ndarray,
    starts: np.ndarray,
    floors: np.ndarray,
    scales: np.ndarray,
    block: np.ndarray,
    mode: int,
) -> float:
    """Make each step's output, scaled to a largest cell of one. Returns the log of the scales' product.

    Returns NaN, without finishing, if a product of cells above zero could underflow.
    """
    steps, operands, offsets, bounds = layout.steps, layout.operands, layout.offsets, layout.bounds
    log_total = 0.0
    for step in range(len(steps)):
        first, output, width = steps[step, 0], steps[step, 1], steps[step, 4]
        table = operands[output, 0]
        if mode == SUM:
            floor = 1.0
            for operand in range(first, output):
                floor *= floors[operands[operand, 0]]
            if floor < _SMALLEST_PRODUCT:
                return math.nan
        made = memory[bounds[table] : bounds[table + 1]]
        made[:] = 0.0 if mode == SUM else -math.inf
        within = offsets[operands[output, 2] :]
        for number in range(steps[step, 3]):
            _multiply(operands, offsets, memory, starts, first, output, number, block, width, mode)
            _add(made[offsets[operands[output, 1] + number] :], within, block, width, mode)
        largest = -math.inf
        for cell in range(len(made)):
            largest = max(largest, made[cell])
        scales[step] = largest
        if mode != SUM:
            if largest == -math.inf:
                return -math.inf
            for cell in range(len(made)):
                made[cell] -= largest
            log_total += largest
        elif largest == 0.0:
            return -math.inf
        else:
            floor = 1.0
            for cell in range(len(made)):
                made[cell] /= largest
                floor = min(floor, made[cell] if made[cell] > 0.0 else 1.0)
            floors[table] = floor
            log_total += math.log(largest)
    return log_total


def _backward(
    layout: Layout,
    memory: np.ndarray,
    beliefs: np.ndarray,
    starts: np.ndarray,
    scales: np.ndarray,
    block: np.ndarray,
    mode: int,
) -> None:
    """Hand the posterior back through the steps: a clique's is its product times belief / output."""
    steps, operands, offsets, bounds = layout.steps, layout.operands, layout.offsets, layout.bounds
    beliefs[bounds[layout.n_given] :] = 0.0
    beliefs[bounds[operands[steps[-1, 1], 0]]] = 1.0
    for step in range(len(steps) - 1, -1, -1):
        first, output, width = steps[step, 0], steps[step, 1], steps[step, 4]
        table = operands[output, 0]
        made, belief = memory[bounds[table] : bounds[table + 1]], beliefs[bounds[table] : bounds[table + 1]]
        for cell in range(len(made)):
            if mode == SUM:
                made[cell] = belief[cell] / (made[cell] * scales[step]) if belief[cell] > 0.0 else 0.0
            else:
                made[cell] = _log(belief[cell]) - made[cell] - scales[step] if belief[cell] > 0.0 else -math.inf
        for number in range(steps[step, 3]):
            _multiply(operands, offsets, memory, starts, first, output + 1, number, block, width, mode)
            if mode != SUM:
                for place in range(width):
                    block[place] = math.exp(block[place])
            for operand in range(output + 1, steps[step, 2]):
                start = starts[operands[operand, 0]] + offsets[operands[operand, 1] + number]
                _add(beliefs[start:], offsets[operands[operand, 2] :], block, width, SUM)


def _multiply(
    operands: np.ndarray,
    offsets: np.ndarray,
    memory: np.ndarray,
    starts: np.ndarray,
    first: int,
    end: int,
    number: int,
    block: np.ndarray,
    width: int,
    mode: int,
) -> None:
    """Fill the block with the product of the operands from `first` to `end`."""
    for place in range(width):
        block[place] = 1.0 if mode == SUM else 0.0
    operand = first
    while operand < end:
        cells = memory[starts[operands[operand, 0]] + offsets[operands[operand, 1] + number] :]
        within = offsets[operands[operand, 2] :]
        operand += 1
        if mode != SUM:
            for place in range(width):
                block[place] += cells[within[place]]
        elif operand == end:
            for place in range(width):
                block[place] *= cells[within[place]]
        else:  # two at a time, to halve the passes over the block
            others = memory[starts[operands[operand, 0]] + offsets[operands[operand, 1] + number] :]
            others_within = offsets[operands[operand, 2] :]
            operand += 1
            for place in range(width):
                block[place] = block[place] * cells[within[place]] * others[others_within[place]]


def _add(cells: np.ndarray, within: np.ndarray, block: np.ndarray, width: int, mode: int) -> None:
    if mode == SUM:
        for place in range(width):
            cells[within[place]] += block[place]
        return
    for place in range(width):
        high, low = max(cells[within[place]], block[place]), min(cells[within[place]], block[place])
        if mode == LOG_SUM and low > -math.inf:
            high += math.log1p(math.exp(low - high))
        cells[within[place]] = high


def _log(value: float) -> float:
    return math.log(value) if value > 0.0 else -math.inf


class Runner:
    """Chooses between the plain loops and the compiled ones, which give the same numbers."""

    def __init__(self) -> None:
        self.plain_work_left: float = _PLAIN_WORK

    def __call__(self, work: int) -> Callable[..., None]:
        self.plain_work_left -= work
        return run_rows if self.plain_work_left > 0 else _compiled()


runner = Runner()


@cache
def _compiled() -> Callable[..., None]:
    from numba.extending import register_jitable

    # These allocate nothing, so they can skip the counting of references to their slices.
    for function in (_log, _add, _multiply, _forward, _backward):
        register_jitable(_nrt=False, error_model="numpy")(function)
    return cached_kernel(run_rows, nogil=True)
