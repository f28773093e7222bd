"""Version 1 names a summary such as `x.mean()` by the operations that lead to it, and by how many alike came before."""

from collections import defaultdict
from collections.abc import Mapping

from torch import Tensor

from platelet.ir.axes import carried_axes
from platelet.ir.graph import Node, ancestors
from platelet.storage.version_1.marks import is_idle
from platelet.tracing import Program
from platelet.tracing.axes.summaries import by_fingerprint

_SUMMARIES = frozenset(
    ("sum", "mean", "prod", "logsumexp", "amax", "amin", "all", "any", "std", "var", "nansum", "nanmean", "argmax",
     "argmin", "max", "min", "median", "quantile", "nanquantile", "nanmedian", "norm", "vector_norm", "unique", "cov")
)  # fmt: skip


def renamed(saved: Mapping[str, Tensor], program: Program) -> dict[str, Tensor]:
    """By fingerprint. One that cannot be matched for certain with a node of the program is left out."""
    values: dict[str, list[Tensor]] = defaultdict(list)
    for key in sorted(saved, key=lambda key: int(key.rpartition(" ")[2])):
        values[key.rpartition(" ")[0]].append(saved[key])
    matched: dict[Node, Tensor] = {}
    for path, nodes in _by_path(program).items():
        own = values[path]
        if len(own) != len(nodes):  # each use of a summary was counted, and not only the first
            own = [value for place, value in enumerate(own) if not any(map(value.equal, own[:place]))]
        is_in_order = len(nodes) == 1 or not any(node.sites for node in nodes)
        if len(own) == len(nodes) and is_in_order:
            matched |= zip(nodes, own, strict=True)
    return by_fingerprint(program, matched)


def _by_path(program: Program) -> dict[str, list[Node]]:
    arguments = {site: argument for argument, site in program.aliases.items()}
    found: dict[str, list[Node]] = defaultdict(list)
    earlier: set[Node] = set()
    for node in ancestors([*program.nodes, *program.escapes]):
        is_of_arguments = node.op in _SUMMARIES and node.sites <= arguments.keys()
        if is_of_arguments and -len(node.inputs[0].shape) not in carried_axes(node)[0]:
            if path := _path(node, earlier, arguments):
                found[path].append(node)
                earlier.add(node)
    return found


def _path(node: Node, earlier: set[Node], arguments: Mapping[str, str]) -> str:
    """The operations between the data and a summary, less earlier summaries."""
    live: set[Node] = set()
    for step in ancestors([node], lambda step: step not in earlier):
        if step.op in ("argument", "site") or (step not in earlier and not live.isdisjoint(step.inputs)):
            live.add(step)
    names = [arguments[s.name] if s.op == "site" else s.name or s.op for s in live if not is_idle(s)]
    return " ".join(sorted(names))
