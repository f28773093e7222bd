"""Score families of discrete variables by counting bits, 512 rows at a time.

Each state of each variable is a set of rows, one bit a row, and a cell of a contingency table is the size of an
intersection. Families that differ in one parent share all their other intersections, so they are scored together.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from platelet.structure.constraints import MOST_PARENTS
from platelet.structure.kernels import helper, kernel
from platelet.structure.scores import Scorer

LANES = 8  # 64-bit words in a block; LLVM splits a block to suit the processor
CELL_WORK = 16  # what a cell costs beyond its blocks, in blocks

LEVEL = np.dtype([("state", "i8"), ("rows", "i8")])

_intrinsic: Any = intrinsic  # its declared type keeps the first argument, which Numba supplies


class Bitsets(NamedTuple):
    sets: np.ndarray  # (all states, then one scratch set for each parent and the child) x words
    first: np.ndarray  # variable v owns sets[first[v]:first[v + 1]]; one more variable is a constant
    levels: np.ndarray  # the walk through the parents' states
    totals: np.ndarray  # by state of an extra parent: rows in the present combination of the others
    entropy: np.ndarray  # n log n, by count; empty for a Bayesian score
    concentration: float
    spread: bool
    penalty: float
    weight: float


NOTHING = Bitsets(
    np.zeros((0, 0), np.int64),
    np.zeros(0, np.int64),
    np.zeros(0, LEVEL),
    np.zeros(0, np.int64),
    np.zeros(0),
    0.0,
    False,
    0.0,
    1.0,
)


def pack(scorer: Scorer) -> Bitsets:
    variables, score = scorer.variables, scorer.score
    length = len(variables.values[0])
    first = np.cumsum([0, *variables.states, 1])
    words = -(-length // (64 * LANES)) * LANES
    sets = _aligned_zeros(first[-1] + MOST_PARENTS + 1, words)
    filled = sets.view(np.uint8)[:, : -(-length // 8)]
    for start, states, codes in zip(first, variables.states, variables.values, strict=False):
        each_state = np.arange(states, dtype=codes.dtype)[:, None]
        filled[start : start + states] = np.packbits(codes == each_state, axis=1)
    filled[first[-2]] = np.packbits(np.ones(length, bool))
    counts = np.arange(0 if score.concentration else length + 1) / variables.copies
    return Bitsets(
        sets,
        first,
        np.zeros(MOST_PARENTS + 2, LEVEL),
        np.zeros(first[-1], np.int64),
        scorer.discrete.cell_term(counts, 1.0),
        score.concentration,
        score.spread,
        scorer.penalty,
        1 / variables.copies,
    )


def _aligned_zeros(count: int, words: int) -> np.ndarray:
    """A block that straddles two cache lines takes twice as long to load."""
    memory = np.zeros(count * words + LANES, np.int64)
    start = -memory.ctypes.data // 8 % LANES
    return memory[start : start + count * words].reshape(count, words)


def _emit_intersection(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    # Written as vectors because LLVM's own unrolled loop leaves a few thousand rows to its scalar remainder.
    sets = context.make_array(signature.args[0])(context, builder, arguments[0])
    word = ir.IntType(64)
    block = ir.VectorType(word, LANES)
    blocks = builder.udiv(builder.extract_value(sets.shape, 1), word(LANES))
    memory = builder.bitcast(sets.data, block.as_pointer())
    starts = [builder.gep(memory, [builder.mul(index, blocks)]) for index in arguments[1:]]

    def call(name: str, result: Any, vector: Any) -> Any:
        kind = ir.FunctionType(result, [block])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"{name}.v{LANES}i64"), [vector])

    total = cgutils.alloca_once_value(builder, block(None))
    with cgutils.for_range(builder, blocks) as loop:
        left, right, *target = (builder.gep(start, [loop.index]) for start in starts)
        both = builder.and_(builder.load(left, align=8), builder.load(right, align=8))
        if target:
            builder.store(both, target[0], align=8)
        builder.store(builder.add(builder.load(total), call("llvm.ctpop", block, both)), total)
    return call("llvm.vector.reduce.add", word, builder.load(total))


@_intrinsic
def _overlap(_: Any, sets: Any, left: Any, right: Any) -> Any:
    """The number of rows in both sets."""
    return types.int64(sets, types.int64, types.int64), _emit_intersection


@_intrinsic
def _intersect(_: Any, sets: Any, left: Any, right: Any, target: Any) -> Any:
    """The same, and those rows are written to `target`."""
    return types.int64(sets, types.int64, types.int64, types.int64), _emit_intersection


@helper
def _term(entropy: np.ndarray, count: int, prior: float, weight: float) -> float:
    if prior == 0:
        return entropy[count]
    return math.lgamma(prior + weight * count) - math.lgamma(prior) if count else 0.0


@kernel
def score_additions(
    data: Bitsets,
    family: np.ndarray,
    size: int,
    extras: np.ndarray,
    count: int,
    floor: float,
    scores: np.ndarray,
) -> int:
    """Score the child `family[size]` given the parents `family[:size]` and each of `extras[:count]` in turn.

    A family whose penalty alone puts it below `floor` is not counted, and scores -inf. Returns the work done.
    """
    sets, first, levels, totals, entropy = data.sets, data.first, data.levels, data.totals, data.entropy
    child_states = first[family[size] + 1] - first[family[size]]
    combinations = 1.0
    for depth in range(size):
        combinations *= first[family[depth] + 1] - first[family[depth]]
    hopeful = False
    for k in range(count):
        states = first[extras[k] + 1] - first[extras[k]]
        scores[k] = -data.penalty * (child_states - 1) * combinations * states
        if scores[k] < floor:
            scores[k] = -np.inf
        else:
            hopeful = True

    # Depth first through the states of the parents, then the child; sets[scratch + d] holds the rows at depth d.
    scratch = first[len(first) - 1] - 1
    prior = data.concentration / (combinations * child_states) if data.spread else data.concentration
    depth, cells = 0 if hopeful else -1, 0
    levels[0].state, levels[0].rows = 0, -1
    counted = False
    while depth >= 0:
        state = first[family[depth]] + levels[depth].state
        levels[depth].state += 1
        if state == first[family[depth] + 1]:
            if counted:
                for k in range(count):
                    start, stop = first[extras[k]], first[extras[k] + 1]
                    share = child_states * (prior / (stop - start) if data.spread else prior)
                    for other in range(start, stop):
                        scores[k] -= _term(entropy, totals[other], share, data.weight)
                        totals[other] = 0
            counted = False
            depth -= 1
            continue
        rows = _intersect(sets, scratch + depth, state, scratch + depth + 1)
        cells += 2
        if rows == 0:
            continue
        if depth < size:
            depth += 1
            levels[depth].state, levels[depth].rows = 0, rows
        elif prior > 0 or rows != levels[depth].rows:  # a child that is certain here adds no likelihood
            counted = True
            for k in range(count):
                if scores[k] == -np.inf:
                    continue
                start, stop = first[extras[k]], first[extras[k] + 1]
                share = prior / (stop - start) if data.spread else prior
                left, gained = rows, 0.0
                for other in range(start, stop):
                    cell = left
                    if left and other < stop - 1:
                        cell = _overlap(sets, scratch + depth + 1, other)
                        cells += 1
                    left -= cell
                    totals[other] += cell
                    gained += _term(entropy, cell, share, data.weight)
                scores[k] += gained
    return cells * (sets.shape[1] // LANES + CELL_WORK)
