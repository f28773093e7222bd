"""Read the model again on the rows of a prediction, and say which of its sites start afresh."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from platelet.data import Column, Table
from platelet.errors import DataError, ModelError, PlateletError, did_you_mean, listing
from platelet.posterior.consistency import require_same_meaning
from platelet.posterior.layouts import Layout, layouts
from platelet.tracing import Binding, Plate, Program, Site, read_bound
from platelet.tracing.placement import Device, placed


@dataclass(frozen=True)
class NewRows:
    program: Program
    new: frozenset[str]  # plates and loops
    given: frozenset[str]  # the sites that the user gave values for
    members: dict[str, list[Any]]  # the labels of new groups, by plate
    rows: np.ndarray | None = None  # which of the given rows these are, if not all

    def on(self, device: Device | None) -> "NewRows":
        return replace(self, program=placed(self.program, device))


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
    if unknown not in ("error", "missing"):
        raise PlateletError(f"unknown= must be 'error' or 'missing', not {unknown!r}.")
    names = default_new(program, target) if new is None else [new] if isinstance(new, str) else list(new)
    known = [*program.plates, *(loop.name for site in program.sites.values() for loop in site.loops)]
    for name in names:
        if name not in known:
            raise PlateletError(f"The model has no plate {name!r}.{did_you_mean(name, dict.fromkeys(known))}")
    rows = program.rows
    if rows is not None and new is None and not (target and target.plates):
        is_by_row = any(_given(given, key) for key in layouts(program, {rows.name}))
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


def in_given_order(parts: Sequence[tuple[NewRows, np.ndarray]]) -> np.ndarray:
    """Join the answers for the readings of `new_rows`."""
    joined = np.concatenate([values for _, values in parts])
    places = [rows.rows for rows, _ in parts if rows.rows is not None]
    return joined[np.concatenate(places).argsort()] if places else joined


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
        return layouts(self.program, self.new)

    def read(self, given: Table, target: Site | None, unknown: str) -> NewRows:
        program, training = self.program, self.program.binding
        columns, constants = self._select(given)
        members = self._recode_new_groups(columns)
        sizes = {plate: len(labels) for plate, labels in members.items()} | self._sizes(columns)
        if program.rows and program.rows.name in self.new and given.is_frame and given.n_rows is not None:
            sizes.setdefault(program.rows.name, given.n_rows)
        if 0 in sizes.values():
            raise DataError("There are no rows in `given`. Give at least one, or leave it out.")
        overrides = any(name not in self.layouts and name in training.arrays for name in columns)
        sizes |= {plate.name: 1 for plate in self.plates if plate.name not in sizes and not overrides}
        lengths = [column.length for key, column in columns.items() if key in self.layouts and column.length]
        rows = program.rows
        n_rows = sizes.get(rows.name, rows.size) if rows else max(lengths, default=training.traced_rows)
        shapes = {key: layout.resized(sizes, n_rows) for key, layout in self.layouts.items()}

        # Some columns of a vector may be given to predict the rest. Given all, they are the truth, and are withheld.
        parts = set(target.columns or ()) if target else set()
        is_partial = set() < parts & columns.keys() < parts and all(
            len(columns[key].shape) < 2 for key in parts & columns.keys()
        )
        withheld = set() if is_partial else self._keys_of(target)
        columns = {
            key: _repeated(column, shapes[key]) if len(column.shape) < len(shapes.get(key, ())) else column
            for key, column in columns.items()
            if key not in withheld
        }
        found = self._trace(self._binding(columns, shapes, n_rows, target, members, unknown), sizes, constants)
        require_same_meaning(program, found)
        if len(self.plates) == 1:  # whichever plate is new holds this reading's rows
            found = replace(found, rows=found.plates.get(self.plates[0].name, found.rows))
        if target is not None and target.name in found.sites and not is_partial:  # so that its data is not echoed
            found = replace(found, sites=found.sites | {target.name: replace(found.sites[target.name], data=None)})
        keys = {name: {name, *site.fed_by, *(site.columns or ())} for name, site in found.sites.items()}
        given_sites = {name for name in keys if keys[name] & {*columns, *constants}}
        for name, site in found.sites.items() if constants else ():  # a scalar may reach obs= inside a new tensor
            old = program.sites.get(name)
            if site.data and old and old.data and not torch.equal(site.observed_values(), old.observed_values()):
                given_sites.add(name)
        return NewRows(found, self.new, frozenset(given_sites), members)

    def _keys_of(self, target: Site | None) -> set[str]:
        """The keys that hold the target's data and nothing else."""
        if target is None:
            return set()
        others = {key for site in self.program.sites.values() if site is not target for key in site.fed_by}
        return {target.name, *(target.columns or ()), *target.fed_by} - others - self.program.arguments.keys()

    def _binding(
        self,
        columns: dict[str, Column],
        shapes: dict[str, tuple[int, ...]],
        n_rows: int,
        target: Site | None,
        new_groups: Collection[str],
        unknown: str,
    ) -> Binding:
        """The given columns, with all that does not vary by new row kept from training."""
        program, training, sites = self.program, self.program.binding, self.program.sites.values()
        old_keys = {*training.arrays, *(key for site in sites if not self.is_new(site) for key in site.fed_by)}
        old_keys -= shapes.keys() | self._keys_of(target) | training.constants.keys()
        kept = {key: old for key in sorted(old_keys) if (old := _given(training.table, key)) is not None}
        # Sequence numbers only tell rows apart, so new ones are welcome, and without any there is one sequence.
        sequences = {a for site in sites if site.spec and site.is_chain for a in site.spec.nodes[2].arguments}
        sequences -= {a for site in sites if not site.is_chain for node in site.nodes for a in node.arguments}
        optional = {name for name in sequences if training.parameters[name].default is None}
        labelled = [a for a in training.arrays if program.groups.get(a) not in new_groups and a not in sequences]
        return Binding(
            training.model,
            Table({name: Column.of(name, column) for name, column in (kept | columns).items()}),
            n_rows,
            labels={argument: labels for argument in labelled if (labels := training.labels_of(argument))},
            states={site.name: site.states for site in sites if site.states},
            summaries=program.summaries,
            like={
                key: (shapes[key], training.array(key).dtype) for key in (shapes.keys() & training.arrays) - optional
            },
            unplated=frozenset(site.name for site in sites if site.plates and site.innermost is None),
            forget=frozenset(site.name for site in sites if self.is_new(site) or site is target),
            unknown=unknown,
            is_proven=program.opacity is None,
        )

    def _select(self, given: Table) -> tuple[dict[str, Column], dict[str, Any]]:
        """The given data under the model's own names: its arrays, and its constants."""
        program, training = self.program, self.program.binding
        samples = [site for site in program.sites.values() if site.kind == "sample"]
        names = [*training.parameters, *(name for site in samples for name in (site.name, *(site.columns or ())))]
        constants = {k: v for k, v in given.constants.items() if k in training.parameters and k not in training.arrays}
        constants = {k: v for k, v in constants.items() if k not in self.layouts}
        found = {
            name: column for name in names if name not in constants and (column := _given(given, name)) is not None
        }
        found = {name: column for name, column in found.items() if column.name == name or column.name not in names}
        used = {column.name for column in found.values()} | {name for name in names if name in given.constants}
        unobserved = [s.name for s in samples if s.holds_data and s.name not in found]
        Binding(training.model, given).check_names(names, unobserved, used)
        return found, constants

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
            shape, axes = self.layouts.get(key, Layout((), {}))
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
            attempts.append((sizes | {name: max(sizes[name], program.plates[name].size) for name in groups}, {}))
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
                failure = failure or ModelError(
                    f"The model cannot be run on the new rows. Whatever varies by row must come in through its "
                    f"arguments, not from outside the function. {error}"
                )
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
