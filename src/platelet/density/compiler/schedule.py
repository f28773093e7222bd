"""Put the graph in running order, with as much element-wise work as possible fused into each loop."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

from platelet.density.compiler.graph import NOT_ELEMENTWISE, REDUCTIONS, Node, ancestors

Loop = list[Node]

_LONGEST_LOOP = 600  # nodes; LLVM's time grows faster than the length of a loop's body


def schedule(outputs: Sequence[Node]) -> list[Node | Loop]:
    """Steps run in rounds. Each round runs single nodes first, then the loops that they feed."""
    nodes = ancestors(outputs)
    family = _families(nodes)

    def delay(arg: Node, user: Node) -> bool:
        """Whether the user must wait for the argument's loop to end."""
        return arg in family and (user not in family or arg.op in REDUCTIONS)

    rounds: dict[Node, int] = {}
    for node in nodes:
        rounds[node] = max([rounds[arg] + delay(arg, node) for arg in node.args], default=0)
    found: dict[Node, set[int]] = defaultdict(set)
    for node, head in family.items():
        found[head].add(rounds[node])
    loop_rounds = {head: sorted(numbers) for head, numbers in found.items()}

    # Now each node moves as late as it can without opening a new loop, which empties the early ones.
    last = max(rounds.values())
    deadlines: dict[Node, int] = {}
    for node in reversed(nodes):
        latest = deadlines.get(node, last)
        if node in family:
            options = loop_rounds[family[node]]
            latest = options[bisect_right(options, latest) - 1]
        rounds[node] = latest
        for arg in node.args:
            deadlines[arg] = min(deadlines.get(arg, last), latest - delay(arg, node))

    singles: list[list[Node]] = [[] for _ in range(last + 1)]
    loops: list[dict[Node, Loop]] = [defaultdict(list) for _ in range(last + 1)]
    for node in nodes:
        (loops[rounds[node]][family[node]] if node in family else singles[rounds[node]]).append(node)
    steps: list[Node | Loop] = []
    for first, then in zip(singles, loops, strict=True):
        steps += first
        for loop in then.values():
            steps += [loop[start : start + _LONGEST_LOOP] for start in range(0, len(loop), _LONGEST_LOOP)]
    return steps


def _families(nodes: Sequence[Node]) -> dict[Node, Node]:
    """For each node that runs in a loop, a representative of all those joined to it row by row."""
    parents: dict[Node, Node] = {}

    def head(node: Node) -> Node:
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
