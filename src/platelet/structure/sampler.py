"""A Gibbs sampler over graphs that redraws the parents of a few nodes at once (Goudie and Mukherjee, 2016).

With the block's own parents taken away, a set of parents matters to acyclicity only through the block members that it
descends from. So each member's sets fall into a few classes, and the joint draw is a choice among the small graphs
on the block. That reverses edges in one step, where moves of a single edge would have to cross a valley.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from platelet.structure.kernels import kernel

NEGLIGIBLE = -18.0  # log weight, against the best of its class


class Menu(NamedTuple):
    """The sets of parents on offer. Node v has the rows first[v]:first[v + 1], best first."""

    parents: np.ndarray  # padded with the number of nodes
    scores: np.ndarray
    first: np.ndarray


@partial(kernel, allocates=True)
def run_chain(
    menu: Menu, blocks: np.ndarray, patterns: np.ndarray, draws: np.ndarray, heat: float, random: np.random.Generator
) -> None:
    """Start from the menu rows `draws[0]` and fill the other draws, each after its share of `blocks`.

    A row of `patterns` is a graph on a block: for each member, the set of members that are its parents.
    """
    size, members = draws.shape[1], blocks.shape[2]
    sources, inside = np.zeros(size + 1, np.int64), np.zeros(size, np.int64)
    top, total = np.zeros((members, 1 << members)), np.zeros((members, 1 << members))
    picked, weights = np.zeros((members, 1 << members), np.int64), np.zeros(len(patterns))
    for draw in range(1, len(draws)):
        for node in range(size):
            draws[draw, node] = draws[draw - 1, node]
        for step in range(blocks.shape[1]):
            block = blocks[draw - 1, step]
            for node in range(size):
                sources[node] = inside[node] = 0
            for member in range(members):
                sources[block[member]] = inside[block[member]] = 1 << member
            spreading = True
            while spreading:
                spreading = False
                for node in range(size):
                    found = inside[node]
                    for k in range(0 if found else menu.parents.shape[1]):
                        found |= sources[menu.parents[draws[draw, node], k]]
                    spreading |= found != sources[node]
                    sources[node] = found

            for member in range(members):
                for kind in range(1 << members):
                    top[member, kind], total[member, kind] = -np.inf, 0.0
                for row in range(menu.first[block[member]], menu.first[block[member] + 1]):
                    score = menu.scores[row] / heat
                    if score - top[member, 0] < NEGLIGIBLE:  # class 0 can stand in for any other
                        break
                    kind = 0
                    for k in range(menu.parents.shape[1]):
                        kind |= sources[menu.parents[row, k]]
                    top[member, kind] = max(top[member, kind], score)
                    if kind >> member & 1 == 0 and score - top[member, kind] > NEGLIGIBLE:
                        weight = math.exp(score - top[member, kind])
                        total[member, kind] += weight
                        if random.random() * total[member, kind] <= weight:
                            picked[member, kind] = row
                for kind in range(1 << members):
                    top[member, kind] += math.log(max(total[member, kind], 1.0))

            largest = -np.inf
            for pattern in range(len(patterns)):
                weights[pattern] = 0.0
                for member in range(members):
                    weights[pattern] += top[member, patterns[pattern, member]]
                largest = max(largest, weights[pattern])
            chosen, mass = 0, 0.0
            for pattern in range(len(patterns)):
                if weights[pattern] - largest > NEGLIGIBLE:
                    weight = math.exp(weights[pattern] - largest)
                    mass += weight
                    if random.random() * mass <= weight:
                        chosen = pattern
            for member in range(members):
                draws[draw, block[member]] = picked[member, patterns[chosen, member]]
