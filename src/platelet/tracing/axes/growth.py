"""Find what follows a size, by running the model with that size changed and nothing else."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from platelet.errors import PlateletError
from platelet.ir.sizes import Recordings, UnlikeError, grows
from platelet.tracing.axes.columns import with_members
from platelet.tracing.binding import Binding
from platelet.tracing.program import Axis, Program
from platelet.tracing.recorded import recorded
from platelet.tracing.site import Site

EXTRA = (7, 12)  # they share no factor, so that a size such as `n // 2` cannot seem to grow in step


def find_counters(program: Program) -> dict[str, str]:
    """The arguments that are the sizes of axes. A whole number may equal a size by chance, so each is varied."""
    binding, found = program.binding, {}
    for key, value in binding.table.constants.items():
        if key in binding.parameters and type(value) is int:
            names = [name for name, axis in program.axes.items() if value in _sizes(program, axis)]
            if names and (name := _counted_by(program, key, names)):
                found[key] = name
    return found


def _sizes(program: Program, axis: Axis) -> set[int]:
    return {axis.size, *(plate.size for name, plate in program.plates.items() if name in axis.repeats)}


def _counted_by(program: Program, key: str, names: list[str]) -> str | None:
    binding = program.binding
    table = replace(binding.table, constants=binding.table.constants | {key: binding.table.constants[key] + 1})
    try:
        other = recorded(replace(binding, table=table, is_proven=not program.opacity))
    except PlateletError:  # it cannot change alone, so the arrays of each axis in turn change with it
        trials = ((name, replace(program, counters={key: name})) for name in names if len(names) > 1)
        return next((name for name, trial in trials if _runs_longer(trial, trial.axes[name])), names[0])
    moved = [name for name, plate in program.plates.items() if other.plates.get(name) != plate]
    return program.axis_of(moved[0]) if moved else names[-1] if other.sites.keys() != program.sites.keys() else None


def _runs_longer(program: Program, axis: Axis) -> bool:
    try:
        recorded(
            replace(with_members(program, axis, np.arange(axis.size + 1) % axis.size), is_proven=not program.opacity)
        )
    except PlateletError:
        return False
    return True


def ways_to_read(program: Program, axis: Axis, binding: Binding, size: int) -> Iterator[Binding]:
    """With an axis at this size. A plate whose size is written into the model must be told."""
    plates = [plate for name, plate in program.plates.items() if name in axis.repeats]
    free = {name: size for name, size in binding.sizes.items() if name not in axis.repeats}
    yield replace(binding, sizes=free)
    if plates:
        yield replace(binding, sizes=free | {plate.name: max(plate.size + size - axis.size, 1) for plate in plates})


def on_members(program: Program, axis: Axis, members: np.ndarray, **changes: object) -> Program | None:
    """The model run on these members of an axis; None if it cannot be."""
    binding = replace(with_members(program, axis, members), is_proven=not program.opacity, **changes)  # type: ignore[arg-type]
    plates = [plate for name, plate in program.plates.items() if name in axis.repeats]
    for attempt in ways_to_read(program, axis, binding, len(members)):
        try:
            other = recorded(attempt)
        except PlateletError:
            continue
        if len(members) == axis.size or not any(other.plates.get(plate.name) == plate for plate in plates):
            return other
    return None


def longer(program: Program, axis: Axis, extra: int) -> Program | None:
    return on_members(program, axis, np.arange(axis.size + extra) % axis.size)


def with_sizes(program: Program, axis: Axis, first: Program, is_strict: bool = False) -> Program | None:
    """The program with symbols for the sizes that follow an axis; None if more than sizes do.

    `first` is the model run with `EXTRA[0]` further members.
    """
    if first.sites.keys() != program.sites.keys() or (second := longer(program, axis, EXTRA[1])) is None:
        return None
    recordings = Recordings(EXTRA, program.is_data, is_strict)
    try:
        versions = [(site, first.sites[name], second.sites[name]) for name, site in program.sites.items()]
        sites = {each[0].name: _sized(recordings, each) for each in versions}
        for is_prior in (False, True):  # the range of a change point's prior follows the rows
            own = [each for each in versions if _is_prior(sites[each[0].name]) == is_prior]
            roots = [nodes for each in own for nodes in zip(*(site.every_node for site in each), strict=True)]
            nodes = iter(replace(recordings, is_prior=is_prior).symbolic(roots))
            sites |= {site.name: sites[site.name].with_nodes(nodes) for site, *_ in own}
    except (UnlikeError, KeyError):
        return None
    plates = {plate.name: plate for site in sites.values() for plate in site.plates}
    return replace(program, sites=sites, rows=program.rows and plates[program.rows.name])


def _is_prior(site: Site) -> bool:
    return site.is_latent and not grows(site.shape)


def _sized(recordings: Recordings, versions: tuple[Site, ...]) -> Site:
    site = versions[0]
    if len({(len(each.every_node), len(each.plates), each.spec and each.spec.form) for each in versions}) > 1:
        raise UnlikeError
    sizes = recordings.shape([tuple(plate.size for plate in each.plates) for each in versions])
    plates = tuple(replace(plate, size=size) for plate, size in zip(site.plates, sizes, strict=True))
    shape = recordings.shape([each.shape for each in versions])
    is_rigid = site.spec is not None and not site.spec.is_portable
    if grows(shape) and is_rigid:
        raise UnlikeError
    return site.but(shape=shape, plates=plates)
