"""A Gibbs sampler over graphs that redraws the parents of a few nodes at once (Goudie and Mukherjee, 2016).

With the block's own parents taken away, a set of parents matters to acyclicity only through the block members that it
descends from. So each member's sets fall into a few classes, and the joint draw is a choice among the small graphs
on the block. That reverses edges in one step, where moves of a single edge would have to cross a valley.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from platelet.structure.kernels import inlined, kernel

NEGLIGIBLE = -18.0  # log weight, against the best of its class


class Menu(NamedTuple):
    """The sets of parents on offer. Node v has the rows first[v]:first[v + 1], best first."""

    parents: np.ndarray  # padded with the number of nodes
    scores: np.ndarray
    first: np.ndarray


class Classes(NamedTuple):
    """Of the block's sets of parents. A class is the set of members that its sets descend from."""

    log_weights: np.ndarray  # members x classes
    totals: np.ndarray  # scratch, for one member
    picked: np.ndarray  # members x classes: a row of the menu, drawn within the class


@inlined
def _mark_descendants(menu: Menu, rows: np.ndarray, block: np.ndarray, sources: np.ndarray, inside: np.ndarray) -> None:
    """Fill `sources` with the set of block members that each node descends from, once the block's parents are gone."""
    for node in range(len(rows)):
        sources[node] = inside[node] = 0
    for member in range(len(block)):
        sources[block[member]] = inside[block[member]] = 1 << member
    spreading = True
    while spreading:
        spreading = False
        for node in range(len(rows)):
            found = inside[node]
            for k in range(0 if found else menu.parents.shape[1]):
                found |= sources[menu.parents[rows[node], k]]
            spreading |= found != sources[node]
            sources[node] = found


@inlined
def _draw_in_each_class(
    menu: Menu, node: int, member: int, sources: np.ndarray, heat: float, random: np.random.Generator, classes: Classes
) -> None:
    log_weights, totals, picked = classes
    for kind in range(len(totals)):
        log_weights[member, kind], totals[kind] = -np.inf, 0.0  # at first the best score, which `totals` multiplies
    for row in range(menu.first[node], menu.first[node + 1]):
        score = menu.scores[row] / heat
        if score - log_weights[member, 0] < NEGLIGIBLE:  # class 0 can stand in for any other
            break
        kind = 0
        for k in range(menu.parents.shape[1]):
            kind |= sources[menu.parents[row, k]]
        log_weights[member, kind] = max(log_weights[member, kind], score)
        if kind >> member & 1 == 0 and score - log_weights[member, kind] > NEGLIGIBLE:
            weight = math.exp(score - log_weights[member, kind])
            totals[kind] += weight
            if random.random() * totals[kind] <= weight:
                picked[member, kind] = row
    for kind in range(len(totals)):
        log_weights[member, kind] += math.log(max(totals[kind], 1.0))


@inlined
def _draw_pattern(patterns: np.ndarray, by_class: np.ndarray, weights: np.ndarray, random: np.random.Generator) -> int:
    largest = -np.inf
    for pattern in range(len(patterns)):
        weights[pattern] = 0.0
        for member in range(patterns.shape[1]):
            weights[pattern] += by_class[member, patterns[pattern, member]]
        largest = max(largest, weights[pattern])
    chosen, mass = 0, 0.0
    for pattern in range(len(patterns)):
        if weights[pattern] - largest > NEGLIGIBLE:
            weight = math.exp(weights[pattern] - largest)
            mass += weight
            if random.random() * mass <= weight:
                chosen = pattern
    return chosen


@partial(kernel, allocates=True)
def run_chain(
    menu: Menu, blocks: np.ndarray, patterns: np.ndarray, draws: np.ndarray, heat: float, random: np.random.Generator
) -> None:
    """Start from the menu rows `draws[0]` and fill the other draws, each after its share of `blocks`.

    A row of `patterns` is a graph on a block: for each member, the set of members that are its parents.
    """
    size, members = draws.shape[1], blocks.shape[2]
    sources, inside = np.zeros(size + 1, np.int64), np.zeros(size, np.int64)
    shape, weights = (members, 1 << members), np.zeros(len(patterns))
    classes = Classes(np.zeros(shape), np.zeros(1 << members), np.zeros(shape, np.int64))
    for draw in range(1, len(draws)):
        rows = draws[draw]
        for node in range(size):
            rows[node] = draws[draw - 1, node]
        for block in blocks[draw - 1]:
            _mark_descendants(menu, rows, block, sources, inside)
            for member in range(members):
                _draw_in_each_class(menu, block[member], member, sources, heat, random, classes)
            chosen = _draw_pattern(patterns, classes.log_weights, weights, random)
            for member in range(members):
                rows[block[member]] = classes.picked[member, patterns[chosen, member]]
