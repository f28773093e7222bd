"""The rows of a prediction, as a program of their own that shares its other sites with the training program."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from platelet.data import Column, Table
from platelet.errors import (
    DataError,
    ModelError,
    NotApplicableError,
    PlateletError,
    did_you_mean,
    listing,
    needing_rows,
)
from platelet.ir.graph import ancestors
from platelet.ir.sizes import grows
from platelet.tracing.axes.columns import carried_over, columns_of, n_rows_at, resized_constants
from platelet.tracing.axes.independence import stands_alone
from platelet.tracing.axes.members import NewMembers, codes_of, index_maps, with_new_members
from platelet.tracing.axes.rebinding import bound, extended
from platelet.tracing.axes.selecting import selected
from platelet.tracing.axes.summaries import is_pick, summaries, summary_nodes
from platelet.tracing.axes.survey import is_normal_vector, sites_along
from platelet.tracing.axes.weights import merged, table_axes
from platelet.tracing.binding import Binding
from platelet.tracing.gaps import with_gaps
from platelet.tracing.isolation import isolated
from platelet.tracing.loops.names import turn_called
from platelet.tracing.placement import Device, placed
from platelet.tracing.program import Program
from platelet.tracing.rows.appending import binding_after, data_axes, sequence_keys
from platelet.tracing.rows.given import Given, is_same_column, keys_of_target, like_at
from platelet.tracing.rows.rereading import require_same_meaning, reread, varied
from platelet.tracing.rows.validation import validated
from platelet.tracing.site import Site
from platelet.tracing.trails import Trail, uses_of


@dataclass(frozen=True)
class NewRows:
    program: Program
    new: frozenset[str]  # plates and loops
    given: frozenset[str] = frozenset()  # the sites that the user gave values for
    members: dict[str, list[Any]] = field(default_factory=dict)  # the labels of new groups, by plate
    rows: np.ndarray | None = None  # which of the given rows these are, if not all
    twins: dict[str, str] = field(default_factory=dict)  # the names of sites and plates whose old members are used too
    pickers: dict[str, Tensor] = field(default_factory=dict)  # by plate of new groups, each row's member
    lacking: dict[str, str] = field(default_factory=dict)  # sites, each with a covariate that it lacks
    has_cells: bool = False  # something was given about them, if only columns that the model does not know
    is_row_wise: bool = False  # its graph holds for any other rows
    is_coupled: bool = False  # a row may use the latents of the new rows before it

    def on(self, device: Device | None) -> "NewRows":
        return replace(self, program=placed(self.program, device))

    def site(self, name: str) -> Site:
        """The new rows' version of a site."""
        name = self.program.site(name).name
        return self.program.sites[self.twins.get(name, name)]


def default_new(program: Program, target: Site | None) -> list[str]:
    """The plates and loops that have new members, unless the user says."""
    if target is None:
        loops = [site.loops[0].name for site in program.sites.values() if site.holds_data and site.loops]
        return [program.rows.name] if program.rows else loops[:1]
    if not target.plates:
        own = [name for name, axis in program.axes.items() if target.name in axis.derived]
        own += [
            name
            for name, axis in program.axes.items()
            if axis.is_symbolic and is_normal_vector(target) and grows(target.shape)
        ]
        return [target.loops[-1].name] if target.loops else own[-1:]
    if len(target.plates) == 1:
        return [target.plates[0].name]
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
    program: Program, table: Table | Program, target: Site | None, new: str | Collection[str] | None, unknown: str
) -> Iterator[NewRows]:
    """Rows of new groups come apart from the others, which then need no draws of those groups.

    In place of a table there may be rows that are bound to the graph already, such as held-out ones.
    """
    if unknown not in ("error", "missing"):
        raise PlateletError(f"unknown= must be 'error' or 'missing', not {unknown!r}.")
    if isinstance(table, Program):
        assert table.rows is not None
        sites = table.sites | ({target.name: table.sites[target.name].but(data=None)} if target else {})
        yield NewRows(
            replace(table, sites=sites, weights=None), frozenset(table.axes[table.axis_of(table.rows.name)].repeats)
        )
        return
    with isolated():
        request = _Request(_with_given_plates(program, table, new), table, target, new, unknown)
        in_rows = target is None or any(site.name == target.name for site in request.inside)
        is_new = request.of_new_groups if in_rows else None
        whole = request.rows() if is_new is None or is_new.all() else None
    if whole is not None:
        yield whole
        return
    assert is_new is not None
    for chosen in (np.flatnonzero(~is_new), np.flatnonzero(is_new)):
        (part,) = new_rows(program, table.take(chosen, len(is_new)), target, new, unknown)
        yield replace(part, rows=chosen)


def _with_given_plates(program: Program, table: Table, new: str | Collection[str] | None) -> Program:
    """Rows that have cells in several plates are in one."""
    if program.rows is None or len(names := table_axes(program)) == 1:
        return merged(program, [program.row_axis]) if program.rows and new is None and _can_merge(program) else program
    sizes = Given.of(program, table).sizes(program, names)
    is_one_table = len(sizes) > 1 and len(set(sizes.values())) == 1
    return merged(program, [name for name in names if name in sizes or name == names[0]]) if is_one_table else program


def _can_merge(program: Program) -> bool:
    plates = [plate for name, plate in program.plates.items() if name in program.axes[program.row_axis].repeats]
    return len({(plate.size, plate.dim) for plate in plates}) == 1


def in_given_order(parts: Sequence[tuple[NewRows, np.ndarray]]) -> np.ndarray:
    """Join the answers for the readings of `new_rows`."""
    joined = np.concatenate([values for _, values in parts])
    places = [rows.rows for rows, _ in parts if rows.rows is not None]
    return joined[np.concatenate(places).argsort()] if places else joined


@dataclass(frozen=True, eq=False)
class _Request:
    training: Program
    table: Table
    target: Site | None
    new: str | Collection[str] | None
    unknown: str

    @cached_property
    def given(self) -> Given:
        return Given.of(self.training, self.table)

    @cached_property
    def named(self) -> list[str]:
        """The axes that the user asked to be new, or that the target runs along."""
        program, new, target = self.training, self.new, self.target
        names = default_new(program, target) if new is None else [new] if isinstance(new, str) else list(new)
        known = {repeat: name for name, axis in program.axes.items() for repeat in (*axis.repeats, name)}
        loops = {loop.name for site in program.sites.values() for loop in site.loops}
        for name in sorted(set(names) - known.keys() - loops):
            raise PlateletError(f"The model has no plate {name!r}.{did_you_mean(name, known)}")
        axes = [known[name] for name in names if name in known]
        rows = program.row_axis
        if (
            new is None
            and not (target and target.plates)
            and program.axes[rows].keys.keys() & self.given.columns.keys()
        ):
            axes.append(rows)
        taken = {key for name in axes for key in program.axes[name].keys}
        for name in data_axes(program):  # what is given about other plates is about new members of those
            keys = (program.axes[name].keys.keys() & self.given.columns.keys()) - taken
            is_crossed = not taken.isdisjoint(program.axes[name].keys)
            axes += [name] if keys and not is_crossed and keys - self._as_before else []
        return list(dict.fromkeys(axes))

    @cached_property
    def _as_before(self) -> set[str]:
        """The arrays that are given just as training had them."""
        old, columns = columns_of(self.training), self.given.columns
        others = {
            key for name, axis in self.training.axes.items() if name != self.training.row_axis for key in axis.keys
        }
        return {
            key for key in others & old.keys() & columns.keys() if is_same_column(self.training, columns[key], old[key])
        }

    @cached_property
    def renewed(self) -> list[str]:
        """Those of them whose members are picked by a given column."""
        program = self.training
        rows = program.row_axis
        picked = {axis for key, axes in program.groups.items() if key in self.given.columns for axis in axes}
        return [name for name in self.named if name in picked and name != rows]

    @cached_property
    def sizes(self) -> dict[str, int]:
        """Of the axes that are bound to the given columns."""
        program = self.training
        pickers = {key for key, axes in program.groups.items() if not set(axes).isdisjoint(self.renewed)}
        axes = [name for name in self.named if name not in self.renewed]
        axes += [name for name, axis in program.axes.items() if pickers & axis.keys.keys()]
        sizes = self.given.sizes(program, axes)
        if program.rows and self.table.is_frame and self.table.n_rows is not None:
            sizes = {
                name: self.table.n_rows for name in axes if program.rows.name in program.axes[name].repeats
            } | sizes
        if 0 in sizes.values():
            raise DataError("There are no rows in `given`. Give at least one, or leave it out.")
        return {name: sizes.get(name, 1 if program.axes[name].repeats else program.axes[name].size) for name in axes}

    @cached_property
    def program(self) -> Program:
        """The graph that the rows are bound to."""
        changes = self.given.changes(self.training, self.sizes)
        return varied(self.training, self.sizes, changes) if changes and not self._must_run else self.training

    @cached_property
    def _must_run(self) -> bool:
        """Whether nothing but running the model on the new rows alone will do."""
        program = self.training
        axes = [program.axes[name] for name in self.sizes]
        inside = [site for axis in axes for site in sites_along(program, axis)]
        is_rigid = program.opacity or any(site.spec and not site.spec.is_portable for site in inside)
        has_no_plate = any(program.plates.keys().isdisjoint(axis.repeats) and not axis.is_symbolic for axis in axes)
        is_stuck = any(a.obstacle and (program.is_empty or (program.withheld and not a.is_symbolic)) for a in axes)
        is_in_python = program.read_in_python or any(site.loops for site in program.sites.values())
        is_unplated = not axes and (is_in_python or self.given.changes(program, {}))
        starts_again = self._is_by_turn and (self._may_branch or any(axis.obstacle for axis in axes))
        return bool(is_rigid or has_no_plate or is_stuck or is_unplated or starts_again)

    @property
    def _may_branch(self) -> bool:
        """A turn that training did not reach may differ. Running the model would show it, but lose an origin, x[0]."""
        program = self.training
        is_later = self.target is not None and self.target.name not in program.turns
        may_have_origin = program.withheld or any(map(is_pick, summary_nodes(program, self.sizes)))
        return is_later and program.binding.model is not None and not may_have_origin

    @property
    def _is_by_turn(self) -> bool:
        """Whether the target is one turn of a rolled loop, whose name counts from the first given row."""
        return bool(self.training.turns and self.target and self.target.loops)

    @cached_property
    def inside(self) -> list[Site]:
        program = self.training
        derived = [program.sites[site] for name in self.sizes for site in program.axes[name].derived]
        return derived + [site for name in self.sizes for site in sites_along(program, program.axes[name])]

    @cached_property
    def is_partial(self) -> bool:
        """Some columns of a vector may be given to predict the rest. Given all, they are the truth, and are withheld."""
        parts, columns = set(self.target.columns or ()) if self.target else set(), self.given.columns
        return set() < parts & columns.keys() < parts and all(
            len(columns[key].shape) < 2 for key in parts & columns.keys()
        )

    @cached_property
    def columns(self) -> dict[str, Column]:
        """What is given, less the target's own data and what describes new groups."""
        program, given = self.program, self.given
        own = keys_of_target(program, self.target) if self.target and not self.is_partial else set()
        of_groups = {
            key for axes in program.groups.values() for n in axes if n not in self.sizes for key in program.axes[n].keys
        }
        along = given.spread(program, self.sizes)
        columns = {
            key: column for key, column in given.columns.items() if key not in of_groups | self._as_before
        } | along
        return {key: column for key, column in columns.items() if key not in own}

    @cached_property
    def binding(self) -> Binding:
        program, sizes = self.program, self.sizes
        along = {key for name in sizes for key in program.axes[name].keys}
        own = keys_of_target(program, self.target) if self.target else set()
        kept = {key: column for key, column in columns_of(program).items() if key not in along | own}
        rows = [n_rows_at(program, program.axes[name], size) for name, size in sizes.items()]
        binding = carried_over(
            program,
            kept | self.columns,
            rows=next((count for count in rows if count != program.binding.n_rows), program.binding.n_rows),
            like=like_at(program, sizes),
            unknown=self.unknown,
            is_training=False,
        )
        labels = {key: own for key, own in binding.labels.items() if key not in sequence_keys(program)}
        return replace(binding, labels=labels | self.given.labels(program))

    @cached_property
    def _informed(self) -> frozenset[str]:
        keys = self.columns.keys() | self.given.scalars.keys()
        sites = list(self.program.sites.values())
        if not self._is_by_turn:  # a loop's first turn, if it differs, belongs to the training rows
            sites = [site for site in sites if not turn_called(self.program, site.name)]
        return frozenset(s.name for s in sites if not keys.isdisjoint({s.name, *s.fed_by, *(s.columns or ())}))

    @cached_property
    def is_row_wise(self) -> bool:
        return not self._must_run and not any(self.program.axes[name].obstacle for name in self.sizes)

    @cached_property
    def _bound(self) -> Program:
        program = self.program
        inside = {site.name for site in self.inside}
        latents = {name for name in inside if program.sites[name].is_latent}
        loose = {site for name in self.sizes for site in program.axes[name].loose}
        stubbed = loose | {
            name for name, site in program.sites.items() if name not in inside and site.sources & latents
        }
        stubbed |= program.withheld - inside
        if self.target is not None and self.target.plates and self.target.name in program.withheld - inside:
            raise needing_rows(f"This prediction uses {self.target.name!r}, so it")
        if self.target is not None and self.target.name in stubbed:
            raise NotApplicableError(
                f"{self.target} depends on all the training rows at once, so new rows have no value of it. Put it in "
                "their plate, or ask for .mean() or .draws()."
            )
        of_groups = {
            s.name for axes in program.groups.values() for n in axes for s in sites_along(program, program.axes[n])
        }
        return bound(program, self.sizes, self.binding, self._informed - stubbed - of_groups, stubbed)

    @cached_property
    def of_new_groups(self) -> np.ndarray | None:
        """Which rows pick a new member, if any does."""
        program = self.training
        if len(self.sizes) != 1 or not program.groups or self.renewed:
            return None
        ((name, count),) = self.sizes.items()
        marks = np.zeros(count, bool)
        if self.is_row_wise:
            for axis, maps in index_maps(self._bound).items():
                for lookup in maps if axis != name else ():
                    beyond = (codes_of(self._bound, lookup) >= program.axes[axis].size).numpy()
                    marks |= beyond.ravel() if beyond.size == count else beyond.any()
        elif self._must_run:
            for key in self._picking:
                marks |= self.binding.array(key).ravel() >= program.axes[program.groups[key][0]].size
        return marks if marks.any() and 0 in program.axes[name].keys.values() else None

    @property
    def _picking(self) -> list[str]:
        program = self.training
        rows = program.row_axis
        return [key for key, axes in program.groups.items() if key in self.columns and rows not in axes]

    def rows(self) -> NewRows:
        try:
            found = self._alone() if self._must_run else self._on_graph() if self.is_row_wise else self._continued()
        except NotApplicableError as why:
            if str(why).endswith("."):
                raise
            raise NotApplicableError(
                f"The model says nothing of new members, since {why}. Pass whatever differs from member to member as an "
                "argument, and use it inside their plate."
            ) from None
        sites, target = found.program.sites, self.target
        if target is not None and not self.is_partial and (name := found.twins.get(target.name, target.name)) in sites:
            found = replace(found, program=replace(found.program, sites=sites | {name: sites[name].but(data=None)}))
        given = found.given | {
            found.twins.get(name, name) for name in self._informed & sites.keys() if found.new or not found.is_coupled
        }
        return replace(found, given=given, has_cells=bool(self.table.columns or self.table.constants))

    def _finished(self, program: Program, members: NewMembers, **facts: Any) -> NewRows:
        new = {repeat for name in self.sizes for repeat in program.axes[name].repeats}
        new |= {members.twins[plate] for plate in members.twins if plate in self.program.plates}
        plates = [plate for name, plate in program.plates.items() if name in new]
        if len(self.sizes) == 1 and program.rows not in plates and plates:  # whichever plate is new holds the rows
            program = replace(
                program, rows=next(p for p in plates if p.name not in members.twins.values()), weights=None
            )
        facts = {"members": members.labels, "twins": members.twins, "pickers": members.pickers} | facts
        return NewRows(program, frozenset(new), lacking=members.lacking | facts.pop("lacking", {}), **facts)

    def _on_graph(self) -> NewRows:
        members = with_new_members(self._bound, self.given.columns, self.renewed)
        program = validated(members.program, self.program)
        is_plain = not members.twins and self.program is self.training
        return self._finished(program, members, is_row_wise=is_plain)

    def _continued(self) -> NewRows:
        """The model on the training rows and then the new ones, of which only the new ones are kept."""
        program = self.program
        if len(self.sizes) > 1:
            raise NotApplicableError(next(filter(None, (program.axes[name].obstacle for name in self.sizes))))
        ((name, count),) = self.sizes.items()
        axis = program.axes[name]
        along = {key: column for key, column in self.columns.items() if key in axis.keys}
        binding = binding_after(program, name, count, along)
        binding = replace(binding, labels=self.binding.labels, unknown=self.unknown, is_training=False)
        if axis.is_symbolic:
            whole = extended(program, name, count, binding)
        else:
            outcomes = {key for site in program.sites.values() for key in site.fed_by}
            for key in sorted((axis.keys.keys() & program.binding.arrays) - along.keys() - outcomes):
                raise DataError(
                    f"The model may read {key!r} outside PyTorch, so each new row needs it. Add it to `given`."
                )
            whole = reread(program, name, binding, axis.size + count)
            if not whole.plates.keys() >= set(axis.repeats):
                raise NotApplicableError("the further turns of its loop are not like those of training")
            plates = program.plates.keys() & axis.repeats
            if not all(whole.plates[plate].size == program.plates[plate].size + count for plate in plates):
                raise NotApplicableError(f"the data's values decide the size of plate {axis.repeats[0]!r}")
        members = with_new_members(whole, self.given.columns, self.renewed)
        whole = validated(members.program, program, checks_gaps=False)
        if not program.withheld:
            require_same_meaning(program, whole, name)
        rows, twins = selected(whole, name, torch.arange(-count, 0), self.binding, program)
        inside = [site for site in whole.sites.values() if twins.get(site.name, site.name) in rows.sites]
        lacking = {twins.get(site.name, site.name): key for site in inside if (key := _lacked(whole, site, count))}
        is_coupled = any(node.op == "cat" and node.sites for node in ancestors(rows.nodes))
        facts = {"twins": members.twins | twins, "pickers": {}, "lacking": lacking, "is_coupled": is_coupled}
        return self._finished(replace(rows, weights=None), members, **facts)

    def _alone(self) -> NewRows:
        """The model run on the new rows alone, where that is shown to mean the same."""
        program = self.training
        name = next(iter(self.sizes), next(reversed(program.axes)))
        axis, size = program.axes[name], self.sizes.get(name, program.axes[name].size)
        has_plates = not program.plates.keys().isdisjoint(axis.repeats)
        turns = sites_along(program, axis) or [program.sites[site] for site in axis.loose]
        is_loop = sum(site.fed_by == turns[0].fed_by for site in turns) > 1 or any(site.loops for site in turns)
        is_chain = any(loop.is_chain for site in turns for loop in site.loops)
        if self.target is None and self.sizes and is_loop and not (has_plates or is_chain):
            return self._further_turns(name, size)
        if self.sizes and has_plates and not (program.is_empty or self._is_by_turn or stands_alone(program, name)):
            hint = (
                " Fit all the rows in memory, and save with rows=True."
                if program.withheld and not program.opacity
                else ""
            )
            raise NotApplicableError(
                f"New rows cannot be predicted, since {axis.obstacle}, and a row's distribution depends on which other "
                f"rows there are. Compute that part before the fit, and pass it as a column or a constant.{hint}"
            )
        for site in map(program.sites.__getitem__, axis.loose):
            covariates = {key for node in site.nodes for key in node.arguments} & self.columns.keys() & axis.keys.keys()
            if site.spec and site.spec.event_dim and covariates - site.fed_by:
                raise NotApplicableError(f"{site} is one vector for all the rows, and it cannot be made longer")
        binding, members, sizes = self._with_groups_recoded()
        constants = resized_constants(program, axis, size) | self.given.scalars
        new = {repeat for own in (*self.sizes, *members) for repeat in program.axes[own].repeats}
        new |= {loop.name for site in ([self.target] if self.target else []) for loop in site.loops[-1:]}
        forget = {site.name for site in program.sites.values() if new & set(site.repeats) or site is self.target}
        forget |= {turn for turn, (whole, _) in program.turns.items() if whole in forget}
        binding = replace(
            binding,
            table=replace(
                binding.table, constants={k: v for k, v in constants.items() if k not in binding.table.columns}
            ),
            sizes={plate.name: plate.size for plate in program.plates.values()} | sizes,
            summaries=summaries(program, [name]) if has_plates or axis.repeats or len(axis.loose) > 1 else {},
            forget=frozenset(forget),
            is_proven=program.opacity is None,
        )
        found = reread(program, name, binding, size)
        for site in found.sites.values():
            old = program.sites.get(site.name)
            is_kept = old is not None and site.kind != "deterministic" and new.isdisjoint(site.repeats)
            if old and is_kept and site.shape != old.shape and not old.holds_data and old.kind != "factor":
                raise ModelError(
                    f"Site {site} changes its shape with the given data, but is in no new plate. Put it in one."
                )
        pickers = {
            p: found.arguments[key]
            for key in self._picking
            for n in program.groups[key]
            if n in members
            for p in program.axes[n].repeats
            if key in found.arguments
        }
        changed = (site for site in found.sites.values() if self.given.scalars and site.name in program.sites)
        given = frozenset(site.name for site in changed if _has_other_data(site, program.sites[site.name]))
        return NewRows(found, frozenset(new), given, members, pickers=pickers)

    def _further_turns(self, name: str, count: int) -> NewRows:
        """The turns of a loop that come after those of training."""
        program = self.training
        if count > 1:
            raise NotApplicableError(
                f"The turns of the loop around {program.sites[program.axes[name].loose[0]] if program.axes[name].loose else repr(name)} "
                "are not alike, so score new rows one at a time, or write the loop as a plate."
            )
        if program.withheld:
            raise NotApplicableError("New turns of this model's loop need the training rows. Save with rows=True.")
        along = {key: column for key, column in self.columns.items() if key in program.axes[name].keys}
        whole = reread(program, name, binding_after(program, name, count, along), program.axes[name].size + count)
        require_same_meaning(program, whole, name)
        return NewRows(whole, frozenset(), is_coupled=True)

    def _with_groups_recoded(self) -> tuple[Binding, dict[str, list[Any]], dict[str, int]]:
        """Where every row's group is new, those groups take the old ones' places."""
        program, binding = self.training, self.binding
        members: dict[str, list[Any]] = {}
        columns, labels = dict(binding.table.columns), dict(binding.labels)
        for key in self._picking:
            codes, axes = binding.array(key), program.groups[key]
            is_new = (codes >= program.axes[axes[0]].size) | (axes[0] in self.renewed)
            if is_new.any():
                if not is_new.all() or sum(axes[0] in others for others in program.groups.values()) > 1:
                    raise NotApplicableError(f"the model must be run again, and {key!r} mixes old groups with new ones")
                present, recoded = np.unique(codes, return_inverse=True)
                own = labels.pop(key, None)
                members |= {axis: [own[code] if own else code for code in present.tolist()] for axis in axes}
                columns[key] = Column.of(key, recoded.reshape(codes.shape))
        sizes = {plate: len(own) for axis, own in members.items() for plate in program.axes[axis].repeats}
        return replace(binding, table=replace(binding.table, columns=columns), labels=labels), members, sizes


def _has_other_data(site: Site, old: Site) -> bool:
    """A scalar may reach `obs=` inside a new tensor."""
    return bool(site.data and old.data) and not torch.equal(site.observed_values(), old.observed_values())


def _lacked(whole: Program, site: Site, count: int) -> str | None:
    """An argument that has a gap where the last rows of a site need a value."""
    binding = whole.binding
    keys = (site.arguments - sequence_keys(whole)) & {*binding.arrays, *binding.absent}
    gaps = {key: torch.tensor(mask) for key in sorted(keys) if (mask := binding.gaps(key)) is not None}
    plates = {
        plate: "" for plate in site.plates if plate.name in whole.axes[whole.row_axis].repeats or grows((plate.size,))
    }
    trail = Trail(whole).follow(uses_of(site, plates)[: len(site.nodes)])
    for key, mask in gaps.items():
        if key in trail.keys and mask.narrow(trail.keys[key], -count, count).any():
            return key
        cells = {key: whole.arguments[key].double().masked_fill(mask, torch.nan)}
        for node in (node for node in (*trail.stops, *trail.whole) if key in node.arguments):
            try:
                values = with_gaps(node, whole.fixed, cells)
            except DataError:
                return key
            if (
                (values.narrow(trail.stop_axes[node], -count, count) if node in trail.stop_axes else values)
                .isnan()
                .any()
            ):
                return key
    return None
