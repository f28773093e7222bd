"""Questions about rows that only running the model again can answer."""

import numpy as np

from platelet.ir.graph import Node, ancestors, is_filter
from platelet.ir.operations import REGISTRY
from platelet.tracing.axes.agreement import disagreement
from platelet.tracing.axes.growth import EXTRA, longer, on_members, with_sizes
from platelet.tracing.axes.proofs import sites_along, trail_along
from platelet.tracing.axes.summaries import summaries
from platelet.tracing.program import Axis, Program
from platelet.tracing.site import Site

_MOST_TRIED = 200_000


def stands_alone(program: Program, name: str) -> bool:
    """For rows that the graph cannot follow: whether the model, run on some of them alone, says the same of those.

    The rows that hold each column's extremes are tried singly, since there a summary in NumPy shows most.
    """
    axis = program.axes[name]
    if axis.stands_alone is not None or axis.is_symbolic or program.binding.model is None:
        return bool(axis.stands_alone)
    stops = [
        node
        for plate in axis.repeats
        if plate in program.plates
        for node in trail_along(program, program.plates[plate]).stops
    ]
    from_numpy = ("constant", "array_wrap") if program.reads_rows else ()  # the second is what `np.log(x)` leaves
    if not program.opacity and any(node.op not in from_numpy for node in stops):
        return False  # a lag, or an array that no column went into, which only positions can explain
    if ("alone", name) not in program.memo:
        inside = [site.name for site in sites_along(program, axis)]
        singles = {0, axis.size - 1} | _extreme_rows(program, axis)
        parts = [np.arange(axis.size // 2, axis.size), *(np.array([row]) for row in sorted(singles))]
        sizes = {plate.name: plate.size for plate in program.plates.values()}

        def agrees(members: np.ndarray) -> bool:
            few = on_members(program, axis, members, summaries=summaries(program, [name]), sizes=sizes)
            return (
                few is not None
                and set(inside) <= few.sites.keys()
                and not disagreement(few, program, inside, members[0])
            )

        program.memo["alone", name] = axis.size > 1 and bool(inside) and all(map(agrees, parts))
    return program.memo["alone", name]


def moved_by_others(program: Program, name: str) -> Site | None:
    """A site whose rows change if one of them is repeated many times, as under `x > np.median(x)`.

    A few new rows may leave the training rows as they were, and yet be measured against another median.
    """
    axis = program.axes[name]
    if ("moved", name) not in program.memo:
        inside = [site.name for site in sites_along(program, axis) if site.kind != "deterministic"]
        repeats = (np.r_[: axis.size, [row] * axis.size] for row in sorted(_extreme_rows(program, axis)))
        runs = (on_members(program, axis, members, summaries=summaries(program, [name])) for members in repeats)
        moved = (disagreement(program, run, inside) for run in runs if run is not None)
        program.memo["moved", name] = next(filter(None, moved), None)
    return program.memo["moved", name]


def _extreme_rows(program: Program, axis: Axis) -> set[int]:
    found = set()
    for key, dim in axis.keys.items():
        if key in program.binding.arrays and isinstance(cells := program.binding.array(key), np.ndarray):
            by_row = np.nan_to_num(np.moveaxis(cells, dim, 0).reshape(axis.size, -1)[:, 0])
            found |= {int(by_row.argmin()), int(by_row.argmax())}
    return found


def uses_count(program: Program, name: str, size: int = 0) -> bool:
    """Whether the model uses the number of members as a number, as in `x.sum() / len(x)`, up to this many of them."""
    axis, kept = program.axes[name], summaries(program, [name])
    for count in {axis.size + 1, min(size, _MOST_TRIED) or axis.size + 1} - {axis.size}:
        other = on_members(program, axis, np.arange(count) % axis.size, summaries=kept)
        if other is None:
            return True
        few, many = (program, other) if count > axis.size else (other, program)
        if few.sites.keys() != many.sites.keys() or disagreement(few, many, few.sites):
            return True
    return False


def generic(program: Program, name: str) -> Program | None:
    """The program with symbols for its sizes, if its graph is what the model would record on any other rows."""
    axis = program.axes[name]
    if program.escapes or program.opacity or program.binding.summaries or program.binding.model is None:
        return None
    if any(map(_is_sized_by_values, ancestors(program.nodes))):
        return None
    other = longer(program, axis, EXTRA[0])
    return other and with_sizes(program, axis, other, is_strict=True)


def _is_sized_by_values(node: Node) -> bool:
    """As `x[k == 0]` is, and as any operation may be that the registry does not know."""
    is_counted = node.op in ("bincount", "repeat_interleave")
    return bool(node.inputs) and (is_filter(node) or is_counted or node.op not in REGISTRY)
