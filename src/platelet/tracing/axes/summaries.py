"""What a model takes from its training rows as a whole, such as `x.mean()`."""

from collections.abc import Collection

from torch import Tensor

from platelet.ir import operations
from platelet.ir.fingerprints import fingerprints
from platelet.ir.graph import Node, ancestors
from platelet.tracing.axes.proofs import relations_in, trail_along
from platelet.tracing.program import Program

_MOST_PICKS = 8  # more single rows than this are the turns of a loop


def summary_nodes(program: Program, axes: Collection[str]) -> list[Node]:
    """The values in which these axes are summed up, inputs first."""
    related = relations_in(program)

    def holds(node: Node) -> bool:
        return any(map(related[node].holds, axes))

    nodes = [node for node in related if any(map(holds, node.inputs)) and not holds(node) and program.is_data(node)]
    return [node for node in nodes if node.op not in operations.RESHAPES]  # those only drop the axis of a single row


def is_pick(node: Node) -> bool:
    return node.op in operations.PICKS and node.op in operations.MOVES


def summaries(program: Program, axes: Collection[str]) -> dict[str, Tensor]:
    """Their values by fingerprint, for a model that is run on other members of these axes."""
    key = "summaries", frozenset(axes)
    if key not in program.memo:
        nodes = summary_nodes(program, axes)
        is_looped = sum(map(is_pick, nodes)) > _MOST_PICKS or any(site.loops for site in program.sites.values())
        is_looped |= bool(program.turns)
        is_looped |= any(program.axes[name].loose and not program.axes[name].repeats for name in axes)
        nodes = [node for node in nodes if not (is_looped and is_pick(node))]
        nodes += [node for name in axes for node, is_cut in used_whole(program, name).items() if is_cut]
        found = by_fingerprint(program, {node: program.fixed(node).clone() for node in nodes})
        program.memo[key] = {**program.binding.summaries, **found}
    return program.memo[key]


def used_whole(program: Program, name: str) -> dict[Node, bool]:
    """The data that each member uses beside its own cells, such as knots, and whether it is cut or rearranged."""
    axis, related, found = program.axes[name], relations_in(program), dict[Node, bool]()
    plates = [plate for plate in program.plates.values() if plate.name in axis.repeats and not axis.obstacle]
    whole = [node for plate in plates for node in trail_along(program, plate).whole]
    for node in ancestors(whole, lambda node: not program.is_data(node)):
        while node.op in operations.SAME_CELLS:
            node = node.inputs[0]
        if program.is_data(node) and node in related and related[node].holds(name):
            found[node] = name in related[node].mixed
    return found


def by_fingerprint(program: Program, values: dict[Node, Tensor]) -> dict[str, Tensor]:
    """Two that differ under one fingerprint are left out, and so are not kept."""
    prints = fingerprints(values, {site: argument for argument, site in program.aliases.items()}, program.fixed)
    found = {prints[node]: value for node, value in values.items()}
    clashing = {prints[node] for node, value in values.items() if not _is_same(value, found[prints[node]])}
    return {name: value for name, value in found.items() if name not in clashing}


def _is_same(one: Tensor, other: Tensor) -> bool:
    return one is other or one.equal(other)
