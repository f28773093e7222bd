"""Score families of discrete variables by counting bits, 512 rows at a time.

Each state of each variable is a set of rows, one bit a row, and a cell of a contingency table is the size of an
intersection. Families that differ in one parent share all their other intersections, so they are scored together.
A score is a sum over the family's table less one over its parents' table. Neither depends on which variable is the
child, so sums are remembered by their set of variables, and a family met the other way round costs no counting.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from platelet.codegen.memory import aligned_zeros
from platelet.structure.kernels import helper, kernel
from platelet.structure.variables import MOST_PARENTS, Variables

LANES = 8  # 64-bit words in a block; LLVM splits a block to suit the processor
CELL_WORK = 16  # what a cell costs beyond its blocks, in blocks

SUMS_PER_PAIR, MOST_SUMS = 16, 1 << 21  # places in the memory of sums: for each pair of variables, and in all

SUM = np.dtype([("key", "i8"), ("value", "f8")])
# One extra variable's tables: the sums with and without the last variable of the walk. `place` is among the scores.
TASK = np.dtype([("place", "i8"), ("extra", "i8"), ("inner", "f8"), ("outer", "f8")])

_intrinsic: Any = intrinsic  # its declared type keeps the first argument, which Numba supplies


class Bitsets(NamedTuple):
    sets: np.ndarray  # (all states, then one scratch set for each parent and the child) x words
    first: np.ndarray  # variable v owns sets[first[v]:first[v + 1]]; one more variable is a constant
    keys: np.ndarray  # random numbers by variable; a set's key is their total
    sums: np.ndarray  # by key; one that is overwritten is only counted again
    tasks: np.ndarray  # 2 x variables: those that lack the family's sum, and those that lack only the parents'
    levels: np.ndarray  # the walk through the parents' states
    totals: np.ndarray  # by state of an extra parent: rows in the present combination of the others
    entropy: np.ndarray  # n log n, by count; empty for a Bayesian score
    concentration: float
    spread: bool
    penalty: float
    weight: float


_NO_NUMBERS = np.zeros(0, np.int64)
NOTHING = Bitsets(
    np.zeros((0, 0), np.int64), _NO_NUMBERS, _NO_NUMBERS, np.zeros(0, SUM), np.zeros((0, 0), TASK), _NO_NUMBERS,
    _NO_NUMBERS, np.zeros(0), 0.0, False, 0.0, 1.0,
)  # fmt: skip


def pack(variables: Variables, concentration: float, spread: bool, penalty: float) -> Bitsets:
    size, length = len(variables.names), len(variables.values[0])
    first = np.cumsum([0, *variables.states, 1])
    words = -(-length // (64 * LANES)) * LANES
    sets = aligned_zeros((first[-1] + MOST_PARENTS + 1) * words, np.int64).reshape(-1, words)
    filled = sets.view(np.uint8)[:, : -(-length // 8)]
    for start, states, codes in zip(first, variables.states, variables.values, strict=False):
        each_state = np.arange(states, dtype=codes.dtype)[:, None]
        filled[start : start + states] = np.packbits(codes == each_state, axis=1)
    filled[first[-2]] = np.packbits(np.ones(length, bool))
    counts = np.arange(0 if concentration else length + 1) / variables.copies
    return Bitsets(
        sets,
        first,
        _keys(size),
        np.zeros(min(1 << (SUMS_PER_PAIR * size**2).bit_length(), MOST_SUMS), SUM),
        np.empty((2, size), TASK),
        np.zeros(MOST_PARENTS + 2, np.int64),
        np.zeros(first[-1], np.int64),
        counts * np.log(np.maximum(counts, 1e-300)),
        concentration,
        spread,
        penalty,
        1 / variables.copies,
    )


@lru_cache(maxsize=8)
def _keys(size: int) -> np.ndarray:
    """The constant changes no table, so its key is 0."""
    return np.append(np.random.default_rng(0).integers(-(1 << 63), 1 << 63, size), 0)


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


@helper
def _remember(sums: np.ndarray, key: int, value: float) -> None:
    entry = sums[key & len(sums) - 1]
    entry.key, entry.value = key, value


@helper
def _count(data: Bitsets, family: np.ndarray, last: int, tasks: np.ndarray, prior: float) -> int:
    """Fill in the sums of `family[: last + 1]` with each task's extra variable. Returns the cells visited."""
    sets, first, levels, totals, entropy = data.sets, data.first, data.levels, data.totals, data.entropy
    pooled = first[family[last] + 1] - first[family[last]]
    # Depth first through the family's states; sets[scratch + d] holds the rows at depth d.
    scratch = first[len(first) - 1] - 1
    depth, cells, levels[0] = 0, 0, first[family[0]]
    while depth >= 0:
        state = levels[depth]
        levels[depth] += 1
        if state == first[family[depth] + 1]:
            for k in range(len(tasks) if depth == last else 0):
                start, stop = first[tasks[k].extra], first[tasks[k].extra + 1]
                share, gained = pooled * (prior / (stop - start) if data.spread else prior), 0.0
                for other in range(start, stop):
                    gained += _term(entropy, totals[other], share, data.weight)
                    totals[other] = 0
                tasks[k].outer += gained
            depth -= 1
            continue
        rows = _intersect(sets, scratch + depth, state, scratch + depth + 1)
        cells += 2
        if rows and depth < last:
            depth += 1
            levels[depth] = first[family[depth]]
        elif rows:
            for k in range(len(tasks)):
                start, stop = first[tasks[k].extra], first[tasks[k].extra + 1]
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
                tasks[k].inner += gained
    return cells


@kernel
def score_additions(
    data: Bitsets, family: np.ndarray, size: int, extras: np.ndarray, count: int, floor: float, scores: np.ndarray
) -> int:
    """Score the child `family[size]` given the parents `family[:size]` and each of `extras[:count]` in turn.

    A family whose penalty alone puts it below `floor` is not counted, and scores -inf. Returns the work done.
    """
    first, keys, sums, mask = data.first, data.keys, data.sums, len(data.sums) - 1
    child_states = first[family[size] + 1] - first[family[size]]
    combinations, outer_key = 1.0, 1  # never 0, which marks an empty place
    for depth in range(size):
        combinations *= first[family[depth] + 1] - first[family[depth]]
        outer_key += keys[family[depth]]
    inner_key = outer_key + keys[family[size]]
    if data.concentration and not data.spread:  # only then does the parents' sum depend on the child
        outer_key += child_states - 1

    whole, partial = 0, 0
    for k in range(count):
        extra = extras[k]
        scores[k] = -data.penalty * (child_states - 1) * combinations * (first[extra + 1] - first[extra])
        if scores[k] < floor:
            scores[k] = -np.inf
            continue
        inner, outer = sums[inner_key + keys[extra] & mask], sums[outer_key + keys[extra] & mask]
        has_inner, has_outer = inner.key == inner_key + keys[extra], outer.key == outer_key + keys[extra]
        if has_inner and has_outer:
            scores[k] += inner.value - outer.value
            continue
        if has_inner and size:
            scores[k] += inner.value
            task = data.tasks[1, partial]
            partial += 1
        else:
            task = data.tasks[0, whole]
            whole += 1
        task.place, task.extra, task.inner, task.outer = k, extra, 0.0, 0.0

    prior = data.concentration / (combinations * child_states) if data.spread else data.concentration
    cells = _count(data, family, size, data.tasks[0, :whole], prior) if whole else 0
    cells += _count(data, family, size - 1, data.tasks[1, :partial], prior * child_states) if partial else 0
    for task in data.tasks[0, :whole]:
        scores[task.place] += task.inner - task.outer
        _remember(sums, inner_key + keys[task.extra], task.inner)
        _remember(sums, outer_key + keys[task.extra], task.outer)
    for task in data.tasks[1, :partial]:
        scores[task.place] -= task.inner
        _remember(sums, outer_key + keys[task.extra], task.inner)
    return cells * (data.sets.shape[1] // LANES + CELL_WORK) + count * CELL_WORK
