"""A program without its rows: what is withheld, and the blank arrays that let the model be read all the same."""

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from platelet.data import Column, SparseColumn
from platelet.density.variables import row_axes
from platelet.errors import NotApplicableError, PlateletError, listing
from platelet.ir.axes import one_row
from platelet.ir.graph import Node, ancestors
from platelet.posterior.inputs import Blank, Inputs, columns_of, inputs_of
from platelet.posterior.layouts import Layout
from platelet.posterior.layouts import layouts as layouts_of
from platelet.posterior.new_rows import default_new
from platelet.posterior.signature import difference, signature_of
from platelet.tracing import Observations, Plate, Program, Site
from platelet.tracing.binding import Model


@dataclass(frozen=True, eq=False)
class Outline:
    inputs: Inputs
    repeats: tuple[str, ...]  # the plates and loops whose members are rows
    withheld: tuple[str, ...]  # the sites that hold rows or per-row results, or cannot be computed without them
    observed: tuple[str, ...]  # those among them that had data
    obstacle: str | None  # why new rows cannot be weighed apart from the old ones

    def read(self, model: Model) -> Program:
        return self.silenced(self.inputs.read(model))

    def silenced(self, program: Program) -> Program:
        """The withheld sites stay evidence, which marks their ancestors as learned, but have no density."""

        def silence(site: Site) -> Site:
            if site.name not in self.observed or site.expression is not None:
                return replace(site, is_flat=True) if site.is_evidence else site
            values = site.encode(site.example) if site.n_states else site.example.double()
            return replace(site, data=Observations(values), holds_data=True, is_flat=True)

        return replace(program, sites=program.sites | {n: silence(program.sites[n]) for n in self.withheld})


def row_repeats(program: Program) -> frozenset[str]:
    """The plates and loops of the data, less those of groups that its rows belong to."""
    repeats = {program.rows.name} if program.rows and not any(s.holds_data for s in program.sites.values()) else set()
    data = [site for site in program.sites.values() if site.holds_data and site.repeats]
    parents = {name for site in data for name in site.sources}
    for site in sorted(data, key=lambda site: site.name in parents):
        is_group = site.name in parents and program.rows not in site.plates
        if repeats.isdisjoint(site.repeats) and not (is_group and repeats):
            repeats.add(_own_repeat(program, site))
    return frozenset(repeats)


def _own_repeat(program: Program, site: Site) -> str:
    rows = program.rows if program.rows in site.plates else None
    if rows and not any(other.plates == (rows,) and not other.holds_data for other in program.sites.values()):
        return rows.name
    try:
        return default_new(program, site)[0]
    except PlateletError:  # crossed plates
        return (rows or site.plates[0]).name


def row_layouts(program: Program) -> dict[str, Layout]:
    """The keys that vary by row, with their shapes and axes."""
    return layouts_of(program, row_repeats(program))


def counter_guesses(program: Program, count: int) -> list[list[str]]:
    """The integer arguments that may count the rows. One may equal their number by chance, so each is also left out."""
    constants = program.binding.table.constants
    equal = [name for name, value in constants.items() if type(value) is int and value == count]
    return [equal, *([name] for name in equal if len(equal) > 1), *([[]] if equal else [])]


def outline_of(program: Program, learned: Collection[str]) -> tuple[Outline, Program]:
    """With the program that it reads into. `learned` are the sites whose values the fit holds."""
    repeats, layouts = row_repeats(program), row_layouts(program)
    rows = _row_sites(program, repeats)
    inputs = _blank_inputs(program, rows, layouts)
    model, plate = program.binding.model, program.rows
    obstacle: str | None = "the model cannot be read on another number of rows"
    found = None
    for small, other in _shrunk(program, inputs, layouts) if plate and repeats == {plate.name} else ():
        try:
            one, two = small.read(model), other.read(model)
        except PlateletError:
            continue
        if not one.sites.keys() == two.sites.keys() == program.sites.keys():
            continue
        dependent = _dependent(one, rows, small, ())
        shared = [name for name in program.sites if name not in dependent]
        grown = [name for name in program.sites.keys() - rows if one.sites[name].shape != program.sites[name].shape]
        if grown := [name for name in grown if program.sites[name].kind != "deterministic"]:
            if small.constants == inputs.constants:  # they have a value for each row, though in no plate
                rows |= set(grown)
        elif difference(signature_of(one, shared), signature_of(two, shared)):
            obstacle = "the model changes with the number of rows"
        else:
            inputs, found, obstacle = small, one, _obstacle(one, two, rows, dependent)
            break
    try:
        found = found or inputs.read(model)
    except PlateletError as error:
        raise NotApplicableError(f"the model cannot be read without its rows ({error})") from error
    withheld = _dependent(found, rows, inputs, learned)
    names = tuple(name for name in program.sites if name in withheld)
    outline = Outline(inputs, tuple(sorted(repeats)), names, tuple(n for n in names if program.sites[n].data), obstacle)
    return outline, outline.silenced(found)


def _row_sites(program: Program, repeats: frozenset[str]) -> set[str]:
    parents = {name for site in program.sites.values() if site.kind != "deterministic" for name in site.sources}
    return {
        name
        for name, site in program.sites.items()
        if not repeats.isdisjoint(site.repeats)
        or (site.holds_data and not site.repeats and math.prod(site.shape) > 1 and name not in parents)
    }


def _blank_inputs(program: Program, rows: set[str], layouts: dict[str, Layout]) -> Inputs:
    binding, sites = program.binding, program.sites.values()
    keys = layouts.keys() | {key for name in rows for key in program.sites[name].fed_by}
    # An array as long as the data holds rows however it is used, unless a parameter's size explains its length.
    if not any(binding.n_rows in site.shape for site in sites if site.name not in rows and site.is_latent):
        keys |= {name for name, column in binding.arrays.items() if column.length == binding.n_rows}
    if any(program.sites[name].data and not program.sites[name].fed_by for name in rows):
        if nested := [k for k, v in binding.table.constants.items() if isinstance(v, list | tuple | dict)]:
            raise NotApplicableError(f"the rows may be inside {listing(nested)}, which is not an array")
    inputs = inputs_of(program, {k: _blank(program, k, c) for k, c in columns_of(program).items() if k in keys})
    return replace(
        inputs,
        constants={name: value for name, value in inputs.constants.items() if name not in keys},
        index=None,
        weights=None,
        sizes={name: plate.size for name, plate in program.plates.items()},
        summaries=dict(program.summaries),
        unobserved=tuple(sorted(rows)),
    )


def _blank(program: Program, key: str, column: Column) -> Blank:
    binding = program.binding
    if key not in binding.arrays:
        return Blank(column.shape, "float64", "gaps")
    array, labels = binding.array(key), binding.labels_of(key)
    if key in program.aliases and key not in program.arguments:
        return Blank(array.shape, array.dtype.name, "gaps", labels and (program.site(key).states or labels))
    if labels is not None:
        users = [s for s in program.sites.values() if key in s.fed_by or any(key in n.arguments for n in s.nodes)]
        are_needed = program.opacity or any(not site.is_chain for site in users)
        return Blank(array.shape, array.dtype.name, "zeros", labels if are_needed else ("",))
    values = np.nan_to_num(column.matrix.data if isinstance(column, SparseColumn) else array)
    return Blank(
        array.shape, array.dtype.name, "fractions" if (values % 1).any() else "ones" if values.any() else "zeros"
    )


def _shrunk(program: Program, inputs: Inputs, layouts: dict[str, Layout]) -> Iterator[tuple[Inputs, Inputs]]:
    """The inputs at two small numbers of rows, which no other size in the model could be mistaken for."""
    rows = program.rows
    assert rows is not None
    shapes = [item.shape for item in (*program.sites.values(), *inputs.arrays.values())]
    taken = {*itertools.chain(*shapes), *(value for value in inputs.constants.values() if type(value) is int)}
    first, second = itertools.islice((size for size in itertools.count(7) if size not in taken), 2)

    def resized(size: int, counters: list[str]) -> Inputs:
        def blank(key: str, old: Blank) -> Blank:
            axis = layouts[key].axes.get(rows.name, 0) if key in layouts else 0
            is_along = old.shape[axis : axis + 1] == (rows.size,)
            return replace(old, shape=(*old.shape[:axis], size, *old.shape[axis + 1 :])) if is_along else old

        arrays = {key: blank(key, old) if isinstance(old, Blank) else old for key, old in inputs.arrays.items()}
        constants = inputs.constants | dict.fromkeys(counters, size)
        return replace(inputs, arrays=arrays, constants=constants, n_rows=size, sizes=inputs.sizes | {rows.name: size})

    return ((resized(first, counters), resized(second, counters)) for counters in counter_guesses(program, rows.size))


def _dependent(program: Program, rows: Collection[str], inputs: Inputs, learned: Collection[str]) -> set[str]:
    """The rows' sites, and those that are computed from them or from blank arrays and are not `learned`."""
    blanks = {key for key, array in inputs.arrays.items() if isinstance(array, Blank)}
    found = set(rows)
    for name, site in program.sites.items():
        if name not in learned and (site.sources & found or any(node.arguments & blanks for node in site.nodes)):
            found.add(name)
    return found


def _obstacle(program: Program, longer: Program, rows: set[str], dependent: set[str]) -> str | None:
    """None if each row has the same distribution given the other sites, wherever it stands among however many."""
    if program.opacity:
        return program.opacity.reason
    plate = program.rows
    names = [name for name in program.sites if name in dependent and program.sites[name].kind != "deterministic"]
    marks, longer_marks = (signature_of(each, names, with_data=False) for each in (program, longer))
    for name in names:
        site = program.sites[name]
        if plate is None or plate not in site.plates:
            return f"{name!r} depends on all the rows at once"
        if site.is_chain or not _is_row_wise(program, site, plate, rows):
            return f"a row of {name!r} depends on other rows, or on its place among them"
        if not marks[name].has_numbers_of(longer_marks[name]):
            return f"{name!r} depends on the number of rows"
    return None


def _is_row_wise(program: Program, site: Site, plate: Plate, rows: set[str]) -> bool:
    def is_whole(node: Node) -> bool:
        is_argument = node.op == "argument" and plate.size in node.shape
        return is_argument or (node.op == "site" and node.name in rows)

    for node in ancestors(one_row(row_axes(site, plate)), lambda node: node.op != "row"):
        if node.op != "row":
            if is_whole(node):
                return False
        elif not is_whole(node.args[0]):
            source, axis = node.args
            if source.constant is None or not (source.constant == source.constant.narrow(axis, 0, 1)).all():
                return False
    return True
