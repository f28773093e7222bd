"""Put the graph in running order, with as much element-wise work as possible fused into each loop."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from platelet.density.compiler.graph import NOT_ELEMENTWISE, REDUCTIONS, Expr, ancestors, is_run

_LONGEST_LOOP = 600  # nodes; LLVM's time grows faster than the length of a function
_SHORTEST_RUN, _LONGEST_RUN = 24, 160


@dataclass(eq=False)
class Segment:
    """Unless it is a loop or a run: one node that works on arrays in memory."""

    nodes: list[Expr]


class FusedLoop(Segment):
    """Element-wise nodes and reductions over the same rows."""


class ScalarRun(Segment):
    """Scalar nodes."""


def schedule(outputs: Sequence[Expr]) -> tuple[list[Expr], list[Segment]]:
    """The nodes that are only read (constants, the input, slices), and the steps that compute the others.

    Steps run in rounds. Each round runs single nodes first, then the loops that they feed.
    """
    nodes = ancestors(outputs)
    family = _families(nodes)
    rounds = _rounds(nodes, family)
    count = max(rounds.values()) + 1
    sources = []
    singles: list[list[Expr]] = [[] for _ in range(count)]
    loops: list[dict[Expr, list[Expr]]] = [defaultdict(list) for _ in range(count)]
    for node in nodes:
        if node in family:
            loops[rounds[node]][family[node]].append(node)
        elif not node.args or (node.op == "take" and (node.length == 1 or is_run(node.data))):
            sources.append(node)
        else:
            singles[rounds[node]].append(node)
    steps: list[Segment] = []
    for first, then in zip(singles, loops, strict=True):
        for scalar, group in groupby(first, lambda node: node.length == 1):
            members = list(group)
            steps += _runs(members) if scalar else [Segment([node]) for node in members]
        for loop in then.values():
            steps += [FusedLoop(loop[at : at + _LONGEST_LOOP]) for at in range(0, len(loop), _LONGEST_LOOP)]
    return sources, steps


def _rounds(nodes: Sequence[Expr], family: dict[Expr, Expr]) -> dict[Expr, int]:
    def delay(arg: Expr, user: Expr) -> bool:
        """Whether the user must wait for the argument's loop to end."""
        return arg in family and (user not in family or arg.op in REDUCTIONS)

    rounds: dict[Expr, int] = {}
    for node in nodes:
        rounds[node] = max([rounds[arg] + delay(arg, node) for arg in node.args], default=0)
    found: dict[Expr, set[int]] = defaultdict(set)
    for node, head in family.items():
        found[head].add(rounds[node])
    loop_rounds = {head: sorted(numbers) for head, numbers in found.items()}

    # Now each node moves as late as it can without opening a new loop, which empties the early ones.
    last = max(rounds.values())
    deadlines: dict[Expr, int] = {}
    for node in reversed(nodes):
        latest = deadlines.get(node, last)
        if node in family:
            options = loop_rounds[family[node]]
            latest = options[bisect_right(options, latest) - 1]
        rounds[node] = latest
        for arg in node.args:
            deadlines[arg] = min(deadlines.get(arg, last), latest - delay(arg, node))
    return rounds


def _runs(nodes: list[Expr]) -> list[Segment]:
    """Cut scalar code so that an unrolled Python loop falls into equal pieces, which then share a kernel.

    Each cut goes where a hash of the last few operations is least, which is the same place in every step.
    """
    if len(nodes) <= _LONGEST_RUN:
        return [ScalarRun(nodes)]
    codes = {op: code for code, op in enumerate(dict.fromkeys(node.op for node in nodes))}
    hashes = np.convolve([codes[node.op] for node in nodes], np.arange(3, 27) ** 5) * 48271 % 2147483647
    runs: list[Segment] = []
    start = 0
    while len(nodes) - start > _LONGEST_RUN:
        stop = start + _SHORTEST_RUN + int(hashes[start + _SHORTEST_RUN : start + _LONGEST_RUN].argmin())
        runs.append(ScalarRun(nodes[start:stop]))
        start = stop
    return [*runs, ScalarRun(nodes[start:])]


def _families(nodes: Sequence[Expr]) -> dict[Expr, Expr]:
    """For each node that runs in a loop, a representative of all those joined to it row by row."""
    parents: dict[Expr, Expr] = {}

    def head(node: Expr) -> Expr:
        while parents[node] is not node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    for node in nodes:
        if node.op in REDUCTIONS or (node.length > 1 and node.op not in NOT_ELEMENTWISE):
            parents[node] = node
            for arg in node.args:
                if arg.length > 1 and arg in parents:
                    parents[head(node)] = head(arg)
    return {node: head(node) for node in parents}
