"""New members of the axes that a column indexes, such as a group that training did not have."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from platelet.data import Column
from platelet.errors import DataError
from platelet.ir.axes import with_size
from platelet.ir.graph import Node, ancestors
from platelet.ir.relations import Lookup, lookups
from platelet.ir.resizing import Use
from platelet.tracing.axes.columns import carried_over, shape_of
from platelet.tracing.axes.rebinding import Resizer, without_own_data
from platelet.tracing.intake import Intake
from platelet.tracing.program import Program
from platelet.tracing.site import Site
from platelet.tracing.trails import trail_of


def twin_of(name: str) -> str:
    return f"{name} (new)"


def index_maps(program: Program) -> dict[str, list[Lookup]]:
    """By axis, the lookups of its members."""
    found: dict[str, list[Lookup]] = {}
    names = {plate: name for name, axis in program.axes.items() for plate in axis.repeats}
    for lookup in lookups(program.nodes) if program.groups else ():
        if not lookup.index.arguments.isdisjoint(program.binding.absent):
            continue
        plates = trail_of(program, lookup.table, lookup.axis).plates
        for name in {names[plate] for plate in plates if plate in names}:
            found.setdefault(name, []).append(lookup)
    return found


def codes_of(program: Program, lookup: Lookup) -> Tensor:
    codes = program.fixed(lookup.index)
    if codes.is_floating_point() or (lookup.column and codes.min() < 0):
        raise DataError(f"{min(lookup.index.arguments)!r} picks groups, so it needs labels, or ids that count from 0.")
    return torch.where(codes < 0, codes + lookup.table.shape[lookup.axis], codes)


@dataclass(frozen=True)
class NewMembers:
    """The old members keep their sites. The new ones get twins of those, in twins of their plates."""

    program: Program
    twins: dict[str, str] = field(default_factory=dict)  # of sites and plates
    labels: dict[str, list[Any]] = field(default_factory=dict)  # by plate
    pickers: dict[str, Tensor] = field(default_factory=dict)  # by twin plate: each row's member, if it has just one
    lacking: dict[str, str] = field(default_factory=dict)  # twin sites, each with a covariate that was not given


def with_new_members(program: Program, columns: Mapping[str, Column], renewed: Collection[str] = ()) -> NewMembers:
    """`columns` may describe the new members. Every member that is picked from a `renewed` axis counts as new."""
    found = NewMembers(program)
    done: set[str] = set()
    while True:
        for name, maps in index_maps(found.program).items():
            codes = torch.cat([codes_of(found.program, lookup).flatten() for lookup in maps])
            new = codes[codes >= (0 if name in renewed else program.axes[name].size)].unique()
            if len(new) and name not in done:
                found = _added(found, name, maps, new, columns)
                done.add(name)
                break
        else:
            return found


class _Twinner(Resizer):
    """What is used whole, as in `a - a.mean()`, is of the old members."""

    def whole(self, node: Node) -> Node | None:
        return node

    def leaf(self, use: Use) -> Node:
        leaf = super().leaf(use)
        return Node(leaf.op, leaf.shape, leaf.dtype, twin_of(leaf.name)) if not leaf.inputs else leaf


def _added(found: NewMembers, name: str, maps: list[Lookup], new: Tensor, columns: Mapping[str, Column]) -> NewMembers:
    program, axis = found.program, found.program.axes[name]
    own = {key: _of_new_members(program, key, columns[key], name, len(new)) for key in axis.keys if key in columns}
    arrays = [key for key in axis.keys if key in program.binding.arrays or key in program.binding.absent]
    shapes = {key: shape_of(program, key) for key in arrays}
    like = {
        k: (with_size(s, axis.keys[k] - len(s), len(new)), program.binding.array(k).dtype) for k, s in shapes.items()
    }
    binding = carried_over(program, own, like=like, is_training=False)
    twinner = _Twinner(program, {name: len(new)}, binding)
    tables = {lookup: Use(lookup.table, frozenset([(lookup.axis, name)])) for lookup in maps}
    resized, done = twinner.resized([without_own_data(site) for site in twinner.sites.values()], tables.values())
    arguments = {**program.arguments, **{twin_of(key): binding.filled(key) for key in arrays}}
    replay = program.fixed.given({}, arguments)

    twins, lacking = {}, dict(found.lacking)
    for site in resized.values():
        plates = tuple(replace(p, name=twin_of(p.name)) if p.name in axis.repeats else p for p in site.plates)
        twin = _observed(site, program.sites[site.name], Intake(binding, replay))
        twins[site.name] = twin.but(name=twin_of(site.name), plates=plates, observed=None)
    uses_old = any(not torch.isin(codes_of(program, lookup), new).all() for lookup in maps)
    replacements: dict[Node, list[tuple[Lookup, Node, Node]]] = {}
    for place, lookup in enumerate(maps):
        codes, key = codes_of(program, lookup), twin_of(f"{name} {place}")
        arguments[key] = torch.where(
            torch.isin(codes, new), torch.searchsorted(new, codes) + uses_old * axis.size, codes
        )
        table = _joined(lookup, done[tables[lookup]]) if uses_old else done[tables[lookup]]
        index = Node("argument", lookup.index.shape, torch.long, key)
        replacements.setdefault(lookup.node, []).append((lookup, table, index))

    sites = {}
    for site in program.sites.values():
        sites[site.name] = site
        sites |= {twins[site.name].name: twins[site.name]} if site.name in twins else {}
    sites = _looking_up(sites, replacements)
    absent = {twin_of(key): key for key in binding.absent if key in axis.keys}
    for site in sites.values():
        for key in absent.keys() & {key for node in site.nodes for key in node.arguments}:
            lacking[site.name] = absent[key]
    is_single = len({lookup.index for lookup in maps}) == 1 and not uses_old
    plates = {plate: twin_of(plate) for plate in axis.repeats}
    return NewMembers(
        replace(program, sites=sites, arguments=arguments),
        found.twins | {site: twin.name for site, twin in twins.items()} | plates,
        found.labels | {name: _labels(program, maps, new)},
        found.pickers | (dict.fromkeys(plates.values(), arguments[twin_of(f"{name} 0")]) if is_single else {}),
        lacking,
    )


def _of_new_members(program: Program, key: str, column: Column, name: str, count: int) -> Column:
    """A column about the groups may list the old ones too."""
    old, dim = program.axes[name].size, program.axes[name].keys[key]
    if not dim and column.shape[:1] == (old + count,):
        return column.take(slice(old, None), column.origin.take(slice(old, None), old + count))
    return column


def _observed(site: Site, old: Site, intake: Intake) -> Site:
    if site.kind != "sample" or site.expression is not None:
        return site
    if site.observed is not None and not old.fed_by <= intake.binding.arrays.keys():
        return site
    is_copy = old.observed is not None and intake.unchanged_argument(old.observed)
    return intake.attach(site.but(observed=old.observed) if is_copy else site.but(observed=None))


def _joined(lookup: Lookup, new: Node) -> Node:
    old, axis = lookup.table, lookup.axis
    shape = with_size(old.shape, axis, old.shape[axis] + new.shape[axis])
    return Node("cat", shape, old.dtype, function=torch.cat, args=([old, new], axis))


def _looking_up(sites: dict[str, Site], changes: Mapping[Node, list[tuple[Lookup, Node, Node]]]) -> dict[str, Site]:
    """The sites with each of these lookups made in another table, by another index."""
    done: dict[Node, Node] = {}
    for node in ancestors(node for site in sites.values() for node in site.every_node):
        swapped: dict[Node, Node] = {}
        for lookup, table, index in changes.get(node, ()):
            if lookup.table in swapped:
                raise DataError("A table that is indexed twice by one kind of group cannot take new groups.")
            swapped |= {lookup.table: table, lookup.index: index}
        inputs = [swapped.get(source) or done[source] for source in node.inputs]
        done[node] = node if inputs == list(node.inputs) else node.with_inputs(inputs)
    return {name: site.with_nodes(done[node] for node in site.every_node) for name, site in sites.items()}


def _labels(program: Program, maps: list[Lookup], new: Tensor) -> list[Any]:
    """What the user called each new member."""
    found: dict[int, Any] = {}
    for lookup in maps:
        codes, key = codes_of(program, lookup).flatten(), min(lookup.index.arguments)
        if labels := program.binding.labels_of(key):
            found |= {code: labels[code] for code in codes.unique().tolist() if lookup.column}
        elif key in program.binding.arrays and (cells := program.binding.array(key)).size == len(codes):
            found |= dict(zip(codes.tolist(), cells.ravel().tolist(), strict=True))
    return [found.get(code, code) for code in new.tolist()]
