"""The G² statistic in compiled loops, for a search that tests one large table thousands of times."""

import math

import numpy as np

from platelet.structure.kernels import allocating, helper, kernel

_GOLDEN = np.uint32(0x9E3779B1)  # spreads keys over a hash table


@allocating
def _renumber(groups: np.ndarray) -> int:
    """In place, with one number for each that occurs; and how many do."""
    bits = int(math.log2(len(groups))) + 3
    numbers, keys = np.full(1 << bits, -1, np.int32), np.empty_like(groups)
    count = 0
    for row, key in enumerate(groups):
        slot = np.int64(np.uint32(key * _GOLDEN)) >> (32 - bits)
        while numbers[slot] >= 0 and keys[numbers[slot]] != key:
            slot = (slot + 1) & (len(numbers) - 1)
        if numbers[slot] < 0:
            numbers[slot], keys[count] = count, key
            count += 1
        groups[row] = numbers[slot]
    return count


@allocating
def _pool_lone_rows(groups: np.ndarray, count: int) -> int:
    """A row that is alone in its group says nothing. All such go to group 0, and the others are numbered from 1."""
    numbers, kept = np.zeros(count, np.uint32), 0
    for group in groups:
        numbers[group] += 1
    for group in range(count):
        is_shared = numbers[group] > 1
        kept += is_shared
        numbers[group] = kept * is_shared
    for row, group in enumerate(groups):
        groups[row] = numbers[group]
    return kept + 1


@helper
def _split(groups: np.ndarray, codes: np.ndarray, states: int) -> None:
    for row in range(len(groups)):
        groups[row] = groups[row] * np.uint32(states) + codes[row]


@helper
def _occurring(counts: np.ndarray) -> int:
    found = 0
    for count in counts:
        found += count > 0
    return found


@allocating
def _statistic(cells: np.ndarray, height: int, width: int) -> tuple[float, int]:
    """Each group's table has degrees of freedom only for the states that occur in it."""
    tables = cells.reshape(-1, height, width)
    downs, acrosses, value, df = np.empty(height), np.empty(width), 0.0, 0
    for group in range(len(tables)):
        total = 0
        for cell in cells[group * height * width : (group + 1) * height * width]:
            total += cell
        if total < 2:
            continue
        downs[:] = 0
        acrosses[:] = 0
        for down in range(height):
            for across in range(width):
                downs[down] += tables[group, down, across]
                acrosses[across] += tables[group, down, across]
        df += (_occurring(downs) - 1) * (_occurring(acrosses) - 1)
        for down in range(height):
            for across in range(width):
                cell = tables[group, down, across]
                if cell:
                    value += 2 * cell * math.log(cell * total / (downs[down] * acrosses[across]))
    return value, df


def _g_squared(codes: np.ndarray, states: np.ndarray, nodes: np.ndarray) -> tuple[float, int]:
    """The statistic and its df, for the last two `nodes` given the others. `codes` are variables x rows of bytes."""
    groups, count = np.zeros(codes.shape[1], np.uint32), 1
    for node in nodes[:-2]:
        if count * states[node] >= 1 << 32:
            count = _renumber(groups)
        _split(groups, codes[node], states[node])
        count *= states[node]
    is_sparse = count > len(groups)
    if is_sparse:
        count = _pool_lone_rows(groups, _renumber(groups))
    for node in nodes[-2:]:
        _split(groups, codes[node], states[node])
    cells = np.zeros(count * states[nodes[-2]] * states[nodes[-1]], np.int32)
    for cell in groups:
        cells[cell] += 1
    if is_sparse:
        cells[: states[nodes[-2]] * states[nodes[-1]]] = 0
    return _statistic(cells, states[nodes[-2]], states[nodes[-1]])


g_squared = kernel(_g_squared, allocates=True)
