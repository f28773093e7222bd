"""Prove how each member of an axis is related to the others: by its own cells, by summaries, or by its place."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch

from platelet.errors import PlateletError
from platelet.ir.graph import Node, ancestors, unbroadcast
from platelet.ir.relations import Names, Relation, relations
from platelet.ir.sizes import grows
from platelet.tracing.axes.agreement import disagreement
from platelet.tracing.axes.columns import with_members
from platelet.tracing.axes.growth import EXTRA, longer, with_sizes
from platelet.tracing.axes.rebinding import bound
from platelet.tracing.implied import ROWS, in_plate
from platelet.tracing.program import Axis, Program
from platelet.tracing.site import Plate, Site
from platelet.tracing.trails import Trail, uses_of

_MOST_NODES = 300  # a graph with more, and more than it has rows, comes from a loop and is not worth comparing


def trail_along(program: Program, plate: Plate) -> Trail:
    trail = Trail(program)
    for site in program.sites.values():
        if plate in site.plates:
            uses = uses_of(site, {plate: ""})
            # Observations that the model closes over are simply absent from other rows.
            is_closed_over = site.observed is not None and not site.observed.arguments and not program.reads_rows
            trail.follow(uses[:-1] if is_closed_over else uses)
    return trail


def relations_in(program: Program) -> dict[Node, Relation]:
    """How each value, also one that is read in Python, is related to the program's axes."""
    of_plate = {plate: name for name, axis in program.axes.items() for plate in axis.repeats}
    of_key: dict[str, dict[int, str]] = {}
    for name, axis in program.axes.items():
        for key, dim in axis.keys.items():
            of_key.setdefault(key, {})[dim] = name

    def names_of(leaf: Node) -> Names:
        site = program.sites[leaf.name] if leaf.op == "site" else None
        if site is not None and site.plates:
            return {site.axis(plate): of_plate[plate.name] for plate in site.plates if plate.name in of_plate}
        return {dim - len(leaf.shape): name for dim, name in of_key.get(leaf.name, {}).items() if leaf.shape}

    return relations([*program.nodes, *program.escapes], names_of)


def sites_along(program: Program, axis: Axis) -> list[Site]:
    return [site for site in program.sites.values() if not set(axis.repeats).isdisjoint(site.repeats)]


def having(program: Program, name: str, **facts: Any) -> Program:
    return replace(program, axes=program.axes | {name: replace(program.axes[name], **facts)})


def proved(program: Program, name: str, trails: list[Trail], related: Mapping[Node, Relation]) -> Program:
    """With what the graph shows about one axis and, where that leaves a doubt, what a run on more members does."""
    program = having(program, name, derived=dict(_derived(program, name, related)))
    axis, is_rows = program.axes[name], name == program.row_axis
    inside = sites_along(program, axis)
    if not is_rows and not any(site.is_evidence for site in inside):
        return program
    is_group = not is_rows and any(name in axes for axes in program.groups.values())
    shared = [node for trail in trails for node in trail.whole if node in related and related[node].holds(name)]
    rigid = _rigidity(program, inside) if trails else "its rows are in no plate"
    stop = rigid or _stop(program, trails)
    obstacle, loose = stop or _sharing(program, shared), () if is_group else _loose(program, axis)
    program = having(program, name, obstacle=obstacle, loose=loose)
    if is_rows and axis.size == 1 and not obstacle:
        program = _of_one_row(program, name)

    has_vector = any(program.sites[site].is_normal_vector for site in loose)
    may_grow = obstacle and (has_vector or not rigid) and not program.opacity and not _is_unrolled(program, axis)
    factors = [site for site in program.sites.values() if site.kind == "factor" and not site.repeats]
    factors = [site for site in factors if is_rows and trails and site.name not in loose]
    if not (may_grow or factors):
        return program
    other = longer(program, axis, EXTRA[0])
    # A factor outside the rows may change with their number, as a normalising constant does.
    following = [site.name for site in factors if other is None or disagreement(program, other, [site.name])]
    program = having(program, name, loose=(*loose, *following))
    return _grown(program, name, other, [] if stop else shared) if may_grow else program


def _grown(program: Program, name: str, other: Program | None, shared: list[Node]) -> Program:
    """`shared` are the values of all rows that each row uses, if that is the only obstacle."""
    is_free = not any(axis.is_symbolic for axis in program.axes.values())  # sizes follow one axis at most
    sized = with_sizes(program, program.axes[name], other) if other and is_free else None
    if shared and _are_kept(program, name, shared, other, sized):
        return having(program, name, obstacle=None)
    return program if sized is None else having(_joined_by_size(_plated_by_size(sized), name), name, is_symbolic=True)


def _plated_by_size(program: Program) -> Program:
    """Independent latents, one for each row, are in the rows' plate, and so is whatever is computed for each row."""
    sites, rows = dict(program.sites), program.rows
    for site in program.sites.values():
        axes = [axis for axis, size in enumerate(site.shape, -len(site.shape)) if grows((size,))]
        if len(axes) != 1 or site.repeats or site.is_evidence or site.is_chain:
            continue
        size = site.shape[axes[0]]
        plate = rows if rows and (rows.size, rows.dim) == (size, -1) else Plate(f"{ROWS} of {site.name}", size, -1)
        if site.kind == "sample" or (site.kind == "deterministic" and plate is rows):
            sites[site.name] = in_plate(site, plate, axes[0]) or site
    return replace(program, sites=sites)


def _joined_by_size(program: Program, name: str) -> Program:
    """Any other plate that grows with an axis runs over it too, as a random walk's steps do over its rows."""
    groups = {axis for axes in program.groups.values() for axis in axes}
    plates = [plate.name for plate in program.plates.values() if grows((plate.size,))]
    surveyed = {plate for axis in program.axes.values() for plate in axis.repeats}
    growing = {program.axis_of(plate) for plate in plates if plate in surveyed}
    others = [program.axes[other] for other in program.axes if other in growing - groups - {name}]
    axis = program.axes[name]
    implied = [plate for plate in plates if plate not in surveyed]
    repeats = (*axis.repeats, *(plate for other in others for plate in other.repeats), *implied)
    derived = {site: dim for other in (axis, *others) for site, dim in other.derived.items()}
    axes = {key: other for key, other in program.axes.items() if other not in others}
    counters = {key: own if own in axes else name for key, own in program.counters.items()}
    return having(replace(program, axes=axes, counters=counters), name, repeats=repeats, derived=derived)


def _is_unrolled(program: Program, axis: Axis) -> bool:
    return len(ancestors(program.nodes)) > max(axis.size, _MOST_NODES)


def _derived(program: Program, name: str, related: Mapping[Node, Relation]) -> Iterator[tuple[str, int]]:
    for site in program.sites.values():
        if site.kind == "deterministic" and not site.repeats and site.expression in related:
            assert site.expression is not None
            yield from ((site.name, axis) for axis, own in related[site.expression].names.items() if own == name)


def _rigidity(program: Program, inside: list[Site]) -> str | None:
    """Why the graph alone cannot give the distribution of any other member."""
    if program.opacity:
        return program.opacity.reason
    copied = (site for site in inside if site.spec is not None and not site.spec.is_portable)
    return next((f"only the model's code can make the distribution of {site}" for site in copied), None)


def _user_of(program: Program, node: Node) -> Site:
    sites = list(program.sites.values())
    return next((site for site in sites if node in _with_origins(site)), sites[-1])


def _with_origins(site: Site) -> list[Node]:
    nodes = ancestors(site.every_node)
    found = list(nodes)
    while nodes := ancestors(node.origin for node in nodes if node.origin is not None):
        found += nodes
    return found


def _stop(program: Program, trails: list[Trail]) -> str | None:
    for trail in trails:
        for name in trail.unplated:
            return f"each row has its own cell of {program.sites[name]}, which is in no plate"
        for node in trail.stops:
            site = _user_of(program, node)
            if node.op == "constant":
                return (
                    f"{site} uses an array with a value for each row that is no argument, or was made outside PyTorch"
                )
            return f"a row of {site} depends on other rows, or on its place among them, through {node.op}()"
    return None


def _sharing(program: Program, shared: list[Node]) -> str | None:
    return f"each row of {_user_of(program, shared[0])} uses all the rows" if shared else None


def _are_kept(program: Program, name: str, shared: list[Node], other: Program | None, sized: Program | None) -> bool:
    """Whether what each row uses of the others is fixed by the training rows, as knots are."""
    if not all(map(program.is_data, shared)):
        return False
    if other is None:  # some size in the model is tied to the training rows
        return True
    parameters = [site for site in program.sites.values() if site.is_latent and not site.plates]
    if any(site.name in other.sites and other.sites[site.name].shape != site.shape for site in parameters):
        return True
    if sized is None:
        return False
    trails = [trail_along(sized, sized.plates[plate]) for plate in program.axes[name].repeats]
    return not any(grows(node.shape) for trail in trails for node in trail.whole)


def _loose(program: Program, axis: Axis) -> tuple[str, ...]:
    inside = {site.name for site in sites_along(program, axis)}

    def is_loose(site: Site) -> bool:
        keys = site.fed_by.union(*(node.arguments for node in site.nodes if site.kind == "factor" or not site.plates))
        if not keys.isdisjoint(axis.keys) or any(program.sites[name].is_latent for name in site.sources & inside):
            return True
        if site.kind == "sample":
            return not site.repeats and not site.fed_by and axis.size in site.shape and axis.size > 1
        return not site.repeats and (bool(site.sources & inside) or _closes_over_rows(site, axis))

    outside = (site for site in program.sites.values() if site.is_evidence and site.name not in inside)
    return tuple(site.name for site in outside if is_loose(site))


def _closes_over_rows(site: Site, axis: Axis) -> bool:
    """With no table to say how many rows there are, any array in a factor may be the data."""
    arrays = [unbroadcast(node.constant).shape for node in ancestors(site.nodes) if node.constant is not None]
    is_counted = bool(axis.keys or axis.repeats)
    return any(math.prod(shape) > 1 and (axis.size in shape or not is_counted) for shape in arrays)


def _of_one_row(program: Program, name: str) -> Program:
    """Every axis of size one looks like the rows, so the graph is checked against a run on more of them."""
    axis = program.axes[name]
    doubted = having(program, name, obstacle="one row does not show how the model treats several")
    if (other := longer(program, axis, 2)) is None:
        return doubted
    for plate in program.plates.keys() & other.plates.keys() & set(axis.repeats):
        one, many = (trail_along(each, each.plates[plate]) for each in (program, other))
        if many.stops or many.keys != one.keys:  # what NumPy or `squeeze()` makes of one row passes for a summary
            return having(doubted, name, keys={**axis.keys, **many.keys})
    try:
        copies = bound(program, {name: 3}, with_members(program, axis, torch.zeros(3, dtype=torch.long).numpy()))
        inside = [site.name for site in sites_along(program, axis)]
        is_alike = all(copies.sites[site].shape == other.sites[site].shape for site in inside)
        return program if is_alike and not any(disagreement(copies, other, [site]) for site in inside) else doubted
    except (PlateletError, RuntimeError, KeyError):
        return doubted
