"""Read the model again on the rows of a prediction, and say which of its sites start afresh."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from platelet.data import Column, Table
from platelet.density.variables import row_axes
from platelet.errors import DataError, ModelError, PlateletError, did_you_mean, listing
from platelet.program import Binding, Plate, Program, Site, read_bound
from platelet.program.axes import one_row
from platelet.program.graph import ancestors
from platelet.program.tracer import IMPLIED_PLATE

Layout = tuple[tuple[int, ...], dict[str, int]]  # a key's shape in training, and its axis for each new plate


@dataclass(frozen=True)
class NewRows:
    program: Program
    new: frozenset[str]  # plates and loops
    given: frozenset[str]  # the sites that the user gave values for
    members: dict[str, list[Any]]  # the labels of new groups, by plate
    rows: np.ndarray | None = None  # which of the given rows these are, if not all


def default_new(program: Program, target: Site | None) -> list[str]:
    if target is not None and target.loops and not target.plates:
        return [target.loops[-1].name]
    if target is None or (target.kind == "deterministic" and not target.plates):
        has_rows = program.rows is not None and (target is None or program.rows.size in target.shape)
        loops = [site.loops[0].name for site in program.sites.values() if site.holds_data and site.loops]
        return [program.rows.name] if has_rows and program.rows else loops[:1] if target is None else []
    if len(target.plates) < 2:
        return [plate.name for plate in target.plates]
    inner = program.plates[target.innermost or target.plates[0].name]
    if target.columns and program.rows in target.plates and program.rows:
        return [program.rows.name]
    if any(inner in site.plates and not set(target.plates) <= set(site.plates) for site in program.sites.values()):
        raise PlateletError(
            f"Site {target.name!r} is in the crossed plates {listing(p.name for p in target.plates)}. Say which has "
            f"new members, as in new={inner.name!r}."
        )
    return [inner.name]


def new_rows(
    program: Program, given: Table, target: Site | None, new: str | Collection[str] | None, unknown: str
) -> Iterator[NewRows]:
    """One reading for each pattern of unseen groups among the rows, which is usually just one."""
    names = default_new(program, target) if new is None else [new] if isinstance(new, str) else list(new)
    known = [*program.plates, *(loop.name for site in program.sites.values() for loop in site.loops)]
    for name in names:
        if name not in known:
            raise PlateletError(f"The model has no plate {name!r}.{did_you_mean(name, dict.fromkeys(known))}")
    rows = program.rows
    if rows is not None and new is None and not (target and target.plates):
        is_by_row = any(_given(given, key) for key in _Reader(program, frozenset([rows.name])).layouts)
        names += [rows.name] * is_by_row
    unseen = {
        argument: _unseen(program, argument, column, plate in names)
        for argument, plate in program.groups.items()
        if plate != (rows and rows.name) and (column := _given(given, argument)) is not None
    }
    unseen = {argument: marks for argument, marks in unseen.items() if marks.any()}
    patterns = np.stack([marks.reshape(-1) for marks in unseen.values()], 1) if unseen else np.zeros((1, 0), bool)
    for pattern in np.unique(patterns, axis=0) if unseen else patterns:
        chosen = np.flatnonzero((patterns == pattern).all(1))
        is_part = len(chosen) < len(patterns)
        fresh = [program.groups[argument] for argument, is_new in zip(unseen, pattern, strict=True) if is_new]
        reader = _Reader(program, _with_members(program, {*names, *fresh}))
        found = reader.read(given.take(chosen, len(patterns)) if is_part else given, target, unknown)
        yield replace(found, rows=chosen) if is_part else found


def _given(table: Table, key: str) -> Column | None:
    value = table.constants.get(key)
    return table.find(key) if value is None else Column.of(key, value)


def _unseen(program: Program, argument: str, column: Column, is_new: bool) -> np.ndarray:
    labels = program.binding.labels_of(argument) or range(program.plates[program.groups[argument]].size)
    marks = (column.codes(labels, "missing") < 0) | is_new
    return marks if (gaps := column.missing()) is None else marks & ~gaps


def _with_members(program: Program, names: set[str]) -> frozenset[str]:
    """The rows of a new group are new too."""
    for argument, plate in program.groups.items():
        if plate in names:
            users = [site for site in program.sites.values() if any(argument in n.arguments for n in site.nodes)]
            length = program.binding.array(argument).shape[0]
            names = names | {p.name for site in users for p in site.plates if p.size == length}
    return frozenset(names)


@dataclass(frozen=True)
class _Reader:
    program: Program
    new: frozenset[str]

    @cached_property
    def plates(self) -> list[Plate]:
        return [plate for name, plate in self.program.plates.items() if name in self.new]

    def is_new(self, site: Site) -> bool:
        return not self.new.isdisjoint(site.repeats)

    @cached_property
    def layouts(self) -> dict[str, Layout]:
        """The keys that vary along new plates or loops: those that the data had, and those that sites could take."""
        program, binding = self.program, self.program.binding
        arrays = [*binding.arrays, *binding.absent]
        shapes = {name: binding.array(name).shape for name in arrays}
        found: dict[str, Layout] = {}

        def note(key: str, shape: tuple[int, ...], plate: Plate | None, axis: int | None = None) -> None:
            axes = found.setdefault(key, (shape, {}))[1]
            if plate is not None and plate.size in shape:
                axes.setdefault(plate.name, shape.index(plate.size) if axis is None else axis % len(shape))

        for site in filter(self.is_new, program.sites.values()):
            for name in site.fed_by & shapes.keys():
                note(name, shapes[name], None)
            for plate in (plate for plate in site.plates if plate.name in self.new):
                for name in site.fed_by & shapes.keys():
                    note(name, shapes[name], plate, site.axis(plate) if shapes[name] == site.shape else None)
                if site.kind == "sample" and site.name not in (*shapes, *(site.columns or ())):
                    padding = len(site.shape) - site.event_dim
                    own = {len(site.shape) + site.axis(p) for p in site.plates}
                    kept = [a for a, size in enumerate(site.shape) if size > 1 or a in own or a >= padding]
                    note(
                        site.name,
                        tuple(site.shape[a] for a in kept),
                        plate,
                        kept.index(len(site.shape) + site.axis(plate)),
                    )
                for name in site.columns or ():
                    note(name, (plate.size,), plate)
                for node in ancestors(one_row(row_axes(site, plate)), lambda node: node.op != "row"):
                    source, axis = node.args if node.op == "row" else (node, None)
                    for name in source.arguments if node.op == "row" or plate.size == 1 else ():
                        if plate.size in shapes[name]:
                            note(name, shapes[name], plate, axis if source.op == "argument" else None)
            if not site.plates:
                for name in {name for node in site.nodes for name in node.arguments}:
                    if shapes[name][:1] == (binding.traced_rows,):
                        note(name, shapes[name], None)
        if program.rows is not None and program.rows.name in self.new:  # such as an argument used only for its length
            for name in arrays:
                is_like_rows = binding.table.is_frame or name not in program.arguments
                if is_like_rows and shapes[name][:1] == (program.rows.size,):
                    note(name, shapes[name], program.rows)
        return found

    def read(self, given: Table, target: Site | None, unknown: str) -> NewRows:
        program, training = self.program, self.program.binding
        columns, constants = self._select(given, target)
        members = self._recode_new_groups(columns)
        sizes = {plate: len(labels) for plate, labels in members.items()} | self._sizes(columns)
        if program.rows and program.rows.name in self.new and given.is_frame and given.n_rows is not None:
            sizes.setdefault(program.rows.name, given.n_rows)
        if 0 in sizes.values():
            raise DataError("There are no rows in `given`. Give at least one, or leave it out.")
        overrides = any(name not in self.layouts and name in training.arrays for name in columns)
        sizes |= {plate.name: 1 for plate in self.plates if plate.name not in sizes and not overrides}
        lengths = [column.length for key, column in columns.items() if key in self.layouts and column.length]
        n_rows = (
            sizes.get(program.rows.name, program.rows.size)
            if program.rows
            else max(lengths, default=training.traced_rows)
        )

        def new_shape(key: str) -> tuple[int, ...]:
            shape, axes = self.layouts[key]
            changed = {axis: sizes.get(plate, shape[axis]) for plate, axis in axes.items()} or {0: n_rows}
            return tuple(changed.get(axis, size) for axis, size in enumerate(shape))

        for key, column in columns.items():
            if key in self.layouts and len(column.shape) < len(new_shape(key)):  # one value for every row
                columns[key] = _repeated(column, new_shape(key))
        given_sites = {
            s.name for s in program.sites.values() if {s.name, *s.fed_by, *(s.columns or ())} & columns.keys()
        }
        old_keys = {
            *training.arrays,
            *(key for s in program.sites.values() if not self.is_new(s) for key in s.fed_by),
        }
        old_keys -= self.layouts.keys() | (target.fed_by - program.arguments.keys() if target else set())
        # Sequence numbers only tell rows apart, so new ones are welcome, and without any there is one sequence.
        sequences = {a for s in program.sites.values() if s.law and s.is_chain for a in s.law.nodes[2].arguments}
        sequences -= {a for s in program.sites.values() if not s.is_chain for n in s.nodes for a in n.arguments}
        optional = {name for name in sequences if training.parameters[name].default is None}
        kept = {key: old for key in sorted(old_keys) if (old := _given(training.table, key)) is not None}
        binding = Binding(
            training.model,
            Table({name: Column.of(name, column) for name, column in (kept | columns).items()}),
            n_rows,
            labels={
                a: labels
                for a in training.arrays
                if (labels := training.labels_of(a)) and program.groups.get(a) not in members and a not in sequences
            },
            states={site.name: site.states for site in program.sites.values() if site.states},
            summaries=program.summaries,
            like={
                key: (new_shape(key), training.array(key).dtype)
                for key in self.layouts.keys() & training.arrays.keys() - optional
            },
            unplated=frozenset(
                s.name
                for s in program.sites.values()
                if s.plates and s.innermost is None and s.plates[0].name == IMPLIED_PLATE
            ),
            forget=frozenset(s.name for s in program.sites.values() if self.is_new(s) or s is target),
            unknown=unknown,
        )
        found = self._trace(binding, sizes, constants)
        return NewRows(found, self.new, frozenset(given_sites & found.sites.keys()), members)

    def _select(self, given: Table, target: Site | None) -> tuple[dict[str, Column], dict[str, Any]]:
        """The given data under the model's own names, less the target's."""
        program, training = self.program, self.program.binding
        samples = [site for site in program.sites.values() if site.kind == "sample"]
        names = [
            *training.parameters,
            *(name for site in samples for name in (site.name, *(site.columns or ()))),
        ]
        withheld = {target.name, *(target.columns or ()), *target.fed_by} if target else set()
        withheld -= program.arguments.keys() | {key for s in samples if s is not target for key in s.fed_by}
        constants = {k: v for k, v in given.constants.items() if k in training.parameters and k not in training.arrays}
        constants = {k: v for k, v in constants.items() if k not in self.layouts}
        found = {
            name: column for name in names if name not in constants and (column := _given(given, name)) is not None
        }
        found = {name: column for name, column in found.items() if column.name == name or column.name not in names}
        used = {column.name for column in found.values()} | {name for name in names if name in given.constants}
        unobserved = [s.name for s in samples if s.holds_data and s.name not in found and s is not target]
        Binding(training.model, given).check_names(names, unobserved, used)
        return {name: column for name, column in found.items() if name not in withheld}, constants

    def _recode_new_groups(self, columns: dict[str, Column]) -> dict[str, list[Any]]:
        members = {}
        for argument, plate in self.program.groups.items():
            if plate in self.new and argument in columns and self.program.plates[plate] != self.program.rows:
                column = columns[argument]
                if column.missing() is None:
                    labels = column.labels()
                    present, codes = np.unique(column.codes(labels), return_inverse=True)
                    members[plate] = [labels[code] for code in present]
                    columns[argument] = Column.of(argument, codes.reshape(column.shape))
        return members

    def _sizes(self, columns: dict[str, Column]) -> dict[str, int]:
        found: dict[str, tuple[int, str]] = {}
        for key, column in columns.items():
            shape, axes = self.layouts.get(key, ((), {}))
            for plate, axis in axes.items() if len(column.shape) >= len(shape) else ():
                size, first = found.setdefault(plate, (column.shape[axis], key))
                if size != column.shape[axis]:
                    raise DataError(f"In `given`, {first!r} has {size} rows but {key!r} has {column.shape[axis]}.")
        return {plate: size for plate, (size, _) in found.items()}

    def _trace(self, binding: Binding, sizes: dict[str, int], given: dict[str, Any]) -> Program:
        """An integer argument that equals a new plate's old size may be that size, or a coincidence. Try both."""
        program, constants = self.program, self.program.binding.table.constants
        constants = {
            name: value
            for name, value in constants.items()
            if name in binding.parameters and name not in binding.table.columns
        }
        old = {name: plate.size for name, plate in program.plates.items() if name not in self.new}
        resized = {
            name: sizes[plate.name]
            for plate in self.plates
            for name, value in constants.items()
            if type(value) is int and value == plate.size and plate.name in sizes
        }
        attempts = [(sizes, change) for change in (resized, *({name: size} for name, size in resized.items()), {})]
        if groups := set(program.groups.values()) & sizes.keys() - {program.rows and program.rows.name}:
            # A model that fixes its number of groups lends the new ones the old ones' places.
            attempts.append(
                (
                    {
                        name: max(size, program.plates[name].size) if name in groups else size
                        for name, size in sizes.items()
                    },
                    {},
                )
            )
        failure: PlateletError | None = None
        for plate_sizes, change in attempts:
            values = {
                k: v
                for k, v in (constants | change | given).items()
                if k != "n" or program.rows is None or k in change or v != program.n_rows
            }
            try:
                found = read_bound(
                    replace(binding, table=replace(binding.table, constants=values), sizes=old | plate_sizes)
                )
            except ModelError as error:
                failure = failure or error
                continue
            changed = [
                name
                for name, site in found.sites.items()
                if name in program.sites
                and site.kind != "deterministic"
                and not self.is_new(site)
                and site.shape != program.sites[name].shape
            ]
            if not changed:
                return found
            failure = failure or ModelError(
                f"Site {changed[0]!r} changes its shape with the given data, but is in no new plate. Put it in one."
            )
        assert failure is not None
        raise failure


def _repeated(column: Column, shape: tuple[int, ...]) -> Column:
    try:
        return Column.of(column.name, np.broadcast_to(column.array(), shape))
    except ValueError:
        raise DataError(
            f"In `given`, {column.name!r} has shape {column.shape}, but rows like {shape[1:]} are needed."
        ) from None
