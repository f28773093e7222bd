"""Compiled loops over many rows: log densities that add into one table, and weighted moments.

Rows are the last axis of every array, and go in blocks that stay in the fastest cache. An empty array of weights
stands for ones.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from platelet.factors.compiling import in_parts
from platelet.factors.gaussian.missing import student_log_constant
from platelet.factors.jit import compiled

# Adds its log densities to a (settings, rows) part of a table, given the number of the part's first row.
Term = Callable[[np.ndarray, int], None]

_BLOCK, _LONG_BLOCK = 256, 1024
_PART_CELLS = 2**17


def add_up(terms: Sequence[Term], n_settings: int, n_rows: int) -> Tensor:
    """The terms' sum, (settings, rows), without a table for each."""
    table = np.empty((n_settings, n_rows))

    def fill(start: int, stop: int) -> None:
        part = np.zeros((n_settings, stop - start))
        for term in terms:
            term(part, start)
        table[:, start:stop] = part

    in_parts(fill, n_rows, max(_PART_CELLS // n_settings, _BLOCK), is_heavy=len(terms) * table.size > 8 * _PART_CELLS)
    return torch.from_numpy(table)


def _array(values: Tensor | None, rank: int = 1) -> np.ndarray:
    return np.empty([0] * rank) if values is None else values.contiguous().numpy()


def looked_up(log_probs: Tensor, positions: Tensor, weights: Tensor | None) -> Term:
    """Each row picks one entry from each setting's `log_probs`."""
    kernel, arrays = compiled(_add_entries), [_array(part) for part in (log_probs, positions, weights)]
    return lambda part, start: kernel(part, start, *arrays)


def _add_entries(part: np.ndarray, start: int, table: np.ndarray, positions: np.ndarray, weights: np.ndarray) -> None:
    places, counts = positions[start:], weights[start:]
    for setting in range(len(part)):
        total, entries = part[setting], table[setting]
        if len(weights):
            for row in range(len(total)):
                total[row] += counts[row] * entries[np.uint64(places[row])] if counts[row] else 0.0
        else:
            for row in range(len(total)):
                total[row] += entries[np.uint64(places[row])]


def normal(values: Tensor, weights: Tensor | None, mean: Tensor, root: Tensor, freedom: Tensor | None) -> Term:
    """Vectors (width, rows) under each setting's mean and Cholesky factor: normal, or Student t with `freedom`."""
    width = len(values)
    kernel = compiled(_add_distances if width > 1 else _add_squares)
    log_scale = root.diagonal(dim1=-2, dim2=-1).log().sum(-1)
    arrays, counts = [_array(part) for part in (values, mean, root)], _array(weights)
    if freedom is None:
        constant, slope = _array(-log_scale - width / 2 * math.log(2 * math.pi)), np.full(len(mean), -0.5)
        return lambda part, start: kernel(part, start, *arrays, counts, constant, slope)

    constant = _array(student_log_constant(freedom, width) - log_scale)
    slope, exponent = _array(1 / freedom), _array(-(freedom + width) / 2)

    def student(part: np.ndarray, start: int) -> None:
        density = np.zeros_like(part)
        kernel(density, start, *arrays, counts[:0], np.zeros_like(slope), slope)
        np.log1p(density, out=density)  # NumPy's logarithm uses vector instructions, and Numba's does not
        density *= exponent[:, None]
        density += constant[:, None]
        part += density * counts[start : start + part.shape[1]] if len(counts) else density

    return student


def grouped_normal(
    values: Tensor, weights: Tensor | None, group: Tensor, mean: Tensor, scale: Tensor, freedom: Tensor | None
) -> Term:
    """Scalars under their own group's mean and scale, which are (settings, groups), as `freedom` is."""
    if freedom is None:
        constant, slope = -scale.log() - math.log(2 * math.pi) / 2, torch.full_like(scale, -0.5)
    else:
        constant, slope = student_log_constant(freedom, 1) - scale.log(), -(freedom + 1) / 2
        scale = scale * freedom.sqrt()
    kernel, arrays = compiled(_standardise), [_array(part) for part in (values, group, mean, scale)]
    finish, lines = compiled(_add_lines), [_array(part) for part in (group, weights, constant, slope)]

    def add(part: np.ndarray, start: int) -> None:
        kernel(squares := np.empty_like(part), start, *arrays)
        finish(part, start, squares if freedom is None else np.log1p(squares, out=squares), *lines)

    return add


def _standardise(
    squares: np.ndarray, start: int, values: np.ndarray, group: np.ndarray, mean: np.ndarray, scale: np.ndarray
) -> None:
    value, own = values[start:], group[start:]
    for setting in range(len(squares)):
        for row in range(squares.shape[1]):
            squares[setting, row] = ((value[row] - mean[setting, own[row]]) / scale[setting, own[row]]) ** 2


def _add_lines(
    part: np.ndarray,
    start: int,
    squares: np.ndarray,
    group: np.ndarray,
    weights: np.ndarray,
    constant: np.ndarray,
    slope: np.ndarray,
) -> None:
    own, counts = group[start:], weights[start:]
    for setting in range(len(part)):
        for row in range(part.shape[1]):
            density = constant[setting, own[row]] + slope[setting, own[row]] * squares[setting, row]
            part[setting, row] += (counts[row] * density if counts[row] else 0.0) if len(weights) else density


def _add_distances(
    part: np.ndarray,
    start: int,
    values: np.ndarray,
    mean: np.ndarray,
    root: np.ndarray,
    weights: np.ndarray,
    constant: np.ndarray,
    slope: np.ndarray,
) -> None:
    """Add each row's weight times (constant + slope * its squared Mahalanobis distance)."""
    white, distance, ones = np.empty((len(values), _BLOCK)), np.empty(_BLOCK), np.ones(_BLOCK)
    for first in range(0, part.shape[1], _BLOCK):
        size = min(_BLOCK, part.shape[1] - first)
        counts = weights[start + first :] if len(weights) else ones
        for setting in range(len(part)):
            total, base, rate = part[setting, first:], constant[setting], slope[setting]
            for row in range(size):
                distance[row] = 0.0
            for entry in range(len(values)):  # forward substitution
                value, centre, own = values[entry, start + first :], mean[setting, entry], white[entry]
                for row in range(size):
                    own[row] = value[row] - centre
                for earlier in range(entry):
                    pull, other = root[setting, entry, earlier], white[earlier]
                    for row in range(size):
                        own[row] -= pull * other[row]
                shrink = 1.0 / root[setting, entry, entry]
                for row in range(size):
                    own[row] *= shrink
                    distance[row] += own[row] * own[row]
            for row in range(size):
                total[row] += counts[row] * (base + rate * distance[row])


def _add_squares(
    part: np.ndarray,
    start: int,
    values: np.ndarray,
    mean: np.ndarray,
    root: np.ndarray,
    weights: np.ndarray,
    constant: np.ndarray,
    slope: np.ndarray,
) -> None:
    """The same for scalars, in one loop, which is about twice as fast."""
    value, counts = values[0, start:], weights[start:]
    for setting in range(len(part)):
        total, base, centre = part[setting], constant[setting], mean[setting, 0]
        rate = slope[setting] / root[setting, 0, 0] ** 2
        if len(weights):
            for row in range(len(total)):
                total[row] += counts[row] * (base + rate * (value[row] - centre) ** 2)
        else:
            for row in range(len(total)):
                total[row] += base + rate * (value[row] - centre) ** 2


def moments(values: Tensor, weights: Tensor | None, group: Tensor | None, n_groups: int) -> list[Tensor]:
    """The count, mean and scatter of vectors (width, rows) under weights (settings, rows), by setting and group."""
    width, n_rows = values.shape
    kernel = compiled(_accumulate, _dot) if width > 1 else compiled(_accumulate_scalars)
    items = (1 if weights is None else len(weights)) * n_groups
    arrays = _array(values), _array(weights, 2), np.empty(0, np.uint8) if group is None else _array(group)

    def of_part(start: int, stop: int) -> tuple[np.ndarray, ...]:
        found = np.zeros(items), np.zeros((items, width)), np.zeros((items, width, width))
        kernel(start, stop, *arrays, n_groups, *found)
        return found

    parts = in_parts(of_part, n_rows, max(8 * _PART_CELLS // (items * width), n_rows // 64 + _BLOCK))
    counts, means, scatters = (np.stack(column) for column in zip(*parts, strict=True))
    count = counts.sum(0)
    mean = (counts[..., None] * means).sum(0) / np.maximum(count, 1e-300)[:, None]
    scatter = scatters.sum(0) + np.einsum("pi,pij,pik->ijk", counts, means - mean, means - mean)
    return [torch.from_numpy(part) for part in (count, mean, scatter)]


def _accumulate(
    start: int,
    stop: int,
    values: np.ndarray,
    weights: np.ndarray,
    group: np.ndarray,
    n_groups: int,
    count: np.ndarray,
    mean: np.ndarray,
    scatter: np.ndarray,
) -> None:
    """Each block's scatter is taken about its own mean and then merged, so that a large offset costs no precision."""
    width = len(values)
    centred, pulled, shift = np.empty((width, _BLOCK)), np.empty(_BLOCK), np.empty(width)
    ones, chosen = np.ones(_BLOCK), np.empty(_BLOCK)
    for first in range(start, stop, _BLOCK):
        size = min(_BLOCK, stop - first)
        for item in range(len(count)):
            weight = weights[item // n_groups, first:] if len(weights) else ones
            if len(group):
                members, wanted = group[first:], item % n_groups
                for row in range(size):
                    chosen[row] = weight[row] * (members[row] == wanted)
                weight = chosen
            total = 0.0
            for row in range(size):
                total += weight[row]
            if total == 0.0:
                continue
            share = total / (count[item] + total)
            for entry in range(width):
                value, own = values[entry, first:], centred[entry]
                centre = _dot(weight, value, size) / total
                for row in range(size):
                    own[row] = value[row] - centre
                    pulled[row] = weight[row] * own[row]
                shift[entry] = centre - mean[item, entry]
                mean[item, entry] += share * shift[entry]
                for earlier in range(entry + 1):
                    between = count[item] * share * shift[entry] * shift[earlier]
                    scatter[item, entry, earlier] += between + _dot(pulled, centred[earlier], size)
                    scatter[item, earlier, entry] = scatter[item, entry, earlier]
            count[item] += total


def _dot(one: np.ndarray, other: np.ndarray, size: int) -> float:
    total = 0.0
    for row in range(size):
        total += one[row] * other[row]
    return total


def _accumulate_scalars(
    start: int,
    stop: int,
    values: np.ndarray,
    weights: np.ndarray,
    group: np.ndarray,
    n_groups: int,
    count: np.ndarray,
    mean: np.ndarray,
    scatter: np.ndarray,
) -> None:
    """The same for scalars, twice as fast: one pass about the mean so far. A block far from that is taken again."""
    ones, zeros = np.ones(_LONG_BLOCK), np.zeros(_LONG_BLOCK, group.dtype)
    for first in range(start, stop, _LONG_BLOCK):
        size, value = min(_LONG_BLOCK, stop - first), values[0, first:]
        members = group[first:] if len(group) else zeros
        for item in range(len(count)):
            weight = weights[item // n_groups, first:] if len(weights) else ones
            wanted, centre = item % n_groups, mean[item, 0]
            for _ in range(3):
                total, moved, squares = 0.0, 0.0, 0.0
                for row in range(size):
                    own, distance = weight[row] if members[row] == wanted else 0.0, value[row] - centre
                    total += own
                    moved += own * distance
                    squares += own * distance * distance
                shift = moved / total if total else 0.0
                centre, squares = centre + shift, squares - shift * moved
                if shift * moved <= squares:
                    break
            if total:
                share, shift = total / (count[item] + total), centre - mean[item, 0]
                scatter[item, 0, 0] += max(squares, 0.0) + count[item] * share * shift * shift
                mean[item, 0] += share * shift
                count[item] += total
