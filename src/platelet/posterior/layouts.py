"""Which keys of a model's data vary along some plates or loops, and along which of their axes."""

from collections.abc import Iterator, Mapping, Set
from typing import NamedTuple

from platelet.density.grid import once
from platelet.density.variables import row_axes
from platelet.ir.axes import one_row
from platelet.ir.graph import Shape, ancestors
from platelet.tracing import Plate, Program, Site

_Use = tuple[str, Shape, Plate | None, int | None]  # a key and its shape; a plate that it runs along, and on what axis


class Layout(NamedTuple):
    shape: Shape  # in training
    axes: dict[str, int]  # by plate. With none, its first axis runs over the turns of a loop

    def resized(self, sizes: Mapping[str, int], turns: int) -> Shape:
        changed = {axis: sizes.get(plate, self.shape[axis]) for plate, axis in self.axes.items()} or {0: turns}
        return tuple(changed.get(axis, size) for axis, size in enumerate(self.shape))


def layouts(program: Program, repeats: Set[str]) -> dict[str, Layout]:
    """For the keys that the data had, and for those that sites could take by name."""
    return once(program, ("layouts", frozenset(repeats)), lambda: _layouts(program, repeats))


def _layouts(program: Program, repeats: Set[str]) -> dict[str, Layout]:
    found: dict[str, Layout] = {}
    for key, shape, plate, axis in _uses(program, repeats):
        axes = found.setdefault(key, Layout(shape, {})).axes
        if plate is not None and plate.size in shape:
            axes.setdefault(plate.name, shape.index(plate.size) if axis is None else axis % len(shape))
    return found


def _uses(program: Program, repeats: Set[str]) -> Iterator[_Use]:
    binding, rows = program.binding, program.rows
    shapes = {name: binding.array(name).shape for name in (*binding.arrays, *binding.absent)}
    for site in program.sites.values():
        if repeats.isdisjoint(site.repeats):
            continue
        for plate in site.plates:
            if plate.name in repeats:
                yield from _observations(site, plate, shapes)
                yield from _covariates(site, plate, shapes)
        covariates = () if site.plates else {name for node in site.nodes for name in node.arguments}
        by_turn = {name for name in covariates if shapes[name][:1] == (binding.traced_rows,)}
        yield from ((name, shapes[name], None, None) for name in sorted(by_turn | (site.fed_by & shapes.keys())))
    if rows is not None and rows.name in repeats:  # such as an argument that is used only for its length
        for name, shape in shapes.items():
            if shape[:1] == (rows.size,) and (binding.table.is_frame or name not in program.arguments):
                yield name, shape, rows, None


def _observations(site: Site, plate: Plate, shapes: Mapping[str, Shape]) -> Iterator[_Use]:
    for name in sorted(site.fed_by & shapes.keys()):
        yield name, shapes[name], plate, site.axis(plate) if shapes[name] == site.shape else None
    for name in site.columns or ():
        yield name, (plate.size,), plate, 0
    if site.kind == "sample" and site.name not in (*shapes, *(site.columns or ())):
        # Data leaves out the axes of size one that only pad the plates.
        rank, own = len(site.shape), {len(site.shape) + site.axis(other) for other in site.plates}
        kept = [
            axis for axis, size in enumerate(site.shape) if size > 1 or axis in own or axis >= rank - site.event_dim
        ]
        yield site.name, tuple(site.shape[axis] for axis in kept), plate, kept.index(rank + site.axis(plate))


def _covariates(site: Site, plate: Plate, shapes: Mapping[str, Shape]) -> Iterator[_Use]:
    for node in ancestors(one_row(row_axes(site, plate)), lambda node: node.op != "row"):
        if node.op == "row" or plate.size == 1:  # with one row there is no axis to follow
            source, axis = node.args if node.op == "row" else (node, None)
            for name in sorted(source.arguments):
                if plate.size in shapes[name]:
                    yield name, shapes[name], plate, axis if source.op == "argument" else None
