"""Draw the unknown cells of many small blocks exactly, and count them, in the part of Python that Numba compiles.

A block is eliminated forwards and drawn backwards. One that occurs many times is eliminated once, and its copies
are shared out among the states by binomial draws.
"""

from typing import NamedTuple

import numpy as np

_RESCALE_EVERY = 8  # operands, so that a node with many children does not underflow


class Tape(NamedTuple):
    """Blocks with the same unknown variables share a pattern: a plan, whose tables start where each block says."""

    patterns: np.ndarray  # first step, end of steps, first block, end of blocks, place in `starts`, number of tables
    steps: np.ndarray  # first operand, end of operands, states, cells of the output, place of product, place of output
    operands: np.ndarray  # which of the block's tables, or ~step for a step's output; place in `offsets`
    offsets: np.ndarray  # of each cell of a product, in which the step's own variable runs fastest
    starts: np.ndarray
    copies: np.ndarray  # of each block


def draw_counts(tape: Tape, memory: np.ndarray, counts: np.ndarray, random: np.random.Generator) -> bool:
    """`memory` is the tables' cells followed by room to work. Returns False if some block is impossible."""
    patterns, steps, operands, offsets, starts, copies = tape
    setting = np.zeros(len(steps), np.int64)  # the cell of each step's output that later steps chose
    left, untried = np.zeros(len(steps), np.int64), np.zeros(len(steps), np.int64)
    for pattern in range(len(patterns)):
        first, end = patterns[pattern, 0], patterns[pattern, 1]
        for block in range(patterns[pattern, 2], patterns[pattern, 3]):
            own = patterns[pattern, 4] + (block - patterns[pattern, 2]) * patterns[pattern, 5]
            for step in range(first, end):
                size, width, product, output = steps[step, 2], steps[step, 3], steps[step, 4], steps[step, 5]
                for cell in range(size * width):
                    memory[product + cell] = 1.0
                for operand in range(steps[step, 0], steps[step, 1]):
                    table, within = operands[operand, 0], operands[operand, 1]
                    start = starts[own + table] if table >= 0 else steps[~table, 5]
                    for cell in range(size * width):
                        memory[product + cell] *= memory[start + offsets[within + cell]]
                    if (operand + 1 - steps[step, 0]) % _RESCALE_EVERY == 0:
                        peak = 1e-300
                        for cell in range(size * width):
                            peak = max(peak, memory[product + cell])
                        for cell in range(size * width):
                            memory[product + cell] /= peak
                peak = 0.0
                for cell in range(width):
                    total = 0.0
                    for state in range(size):
                        total += memory[product + cell * size + state]
                    memory[output + cell], peak = total, max(peak, total)
                if peak == 0.0:
                    return False
                for cell in range(width if width > 1 else 0):
                    memory[output + cell] /= peak

            step = end - 1
            left[step], untried[step] = copies[block], 0
            while step < end:
                if left[step] == 0:
                    step += 1
                    continue
                size, state = steps[step, 2], untried[step]
                row, mass, share = steps[step, 4] + setting[step] * size, 0.0, 1
                for later in range(state, size):
                    mass += memory[row + later]
                if left[step] == 1:
                    point, passed = random.random() * mass, 0.0
                    for earlier in range(state, size - 1):
                        passed += memory[row + earlier]
                        state += passed <= point
                else:
                    untried[step] += 1
                    share = random.binomial(left[step], min(memory[row + state] / mass, 1.0))
                    if share == 0:
                        continue
                left[step] -= share
                for operand in range(steps[step, 0], steps[step, 1]):
                    table, offset = operands[operand, 0], offsets[operands[operand, 1] + setting[step] * size + state]
                    if table >= 0:
                        counts[starts[own + table] + offset] += share
                    else:
                        setting[~table] = offset
                if step > first:
                    step -= 1
                    left[step], untried[step] = share, 0
    return True
