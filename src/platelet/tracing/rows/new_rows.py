"""The rows of a prediction, as a program of their own that shares its other sites with the training program."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from platelet.data import Table
from platelet.errors import (
    DataError,
    ModelError,
    NotApplicableError,
    PlateletError,
)
from platelet.ir.graph import Node, ancestors
from platelet.ir.sizes import grows
from platelet.tracing.axes.growth import longer
from platelet.tracing.axes.kernels import is_exchangeable
from platelet.tracing.axes.members import NewMembers, with_new_members
from platelet.tracing.axes.proofs import relations_in
from platelet.tracing.axes.rebinding import extended
from platelet.tracing.axes.selecting import selected
from platelet.tracing.axes.weights import merged, table_axes
from platelet.tracing.binding import Binding
from platelet.tracing.checks import sees_gaps
from platelet.tracing.gaps import with_gaps
from platelet.tracing.isolation import isolated
from platelet.tracing.program import Program
from platelet.tracing.rows.alone import alone
from platelet.tracing.rows.appending import binding_after, sequence_keys
from platelet.tracing.rows.branching import BRANCHES, may_branch, with_branches_for
from platelet.tracing.rows.given import Given
from platelet.tracing.rows.later_turns import may_change, require_same_next_turns
from platelet.tracing.rows.levels import indicated_levels, require_known_levels
from platelet.tracing.rows.request import NewRows, Request
from platelet.tracing.rows.rereading import require_model, require_same_meaning, reread
from platelet.tracing.rows.validation import validated
from platelet.tracing.site import Site
from platelet.tracing.trails import Trail, uses_of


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
        repeats = frozenset(table.axes[table.axis_of(table.rows.name)].repeats)
        yield _each_for_itself(NewRows(replace(table, sites=sites, weights=None), repeats))
        return
    with isolated():
        request = Request(_with_given_plates(program, table, target, new), table, target, new, unknown)
        request = _with_branches(request) if may_branch(request.training) else request
        for name in request.sizes if may_change(program) and not (request.must_run or request.is_by_turn) else ():
            require_same_next_turns(request.training, name, request.sizes[name])
        in_rows = target is None or any(site.name == target.name for site in request.inside)
        is_new = request.of_new_groups if in_rows else None
        parts = request.blocks if is_new is None or is_new.all() else [np.flatnonzero(~is_new), np.flatnonzero(is_new)]
        whole = None if parts else _answering(request)
    if whole is not None:
        yield _each_for_itself(whole)
        return
    for chosen in parts:
        for part in new_rows(program, table.take(chosen, sum(map(len, parts))), target, new, unknown):
            yield replace(part, rows=chosen if part.rows is None else chosen[part.rows])


def _with_branches(request: Request) -> Request:
    program = request.training
    for name, count in request.sizes.items():
        program = with_branches_for(program, name, _after(request, name), program.axes[name].size + count)
    return request if program is request.training else replace(request, training=program)


def _after(request: Request, name: str) -> Binding:
    """The training rows, and then the given ones."""
    program = request.program
    along = {key: column for key, column in request.columns.items() if key in program.axes[name].keys}
    binding = binding_after(program, name, request.sizes[name], along)
    return replace(binding, labels=request.binding.labels, unknown=request.unknown, is_training=False)


def _each_for_itself(rows: NewRows) -> NewRows:
    """The training rows of a subsample stand for others, and new rows do not. An unknown outcome has no weight."""
    changed, sites = {}, rows.program.sites
    for name, site in sites.items():
        if site.scale is None or rows.new.isdisjoint(site.repeats):
            continue
        is_last = not any(name in other.sources for other in sites.values() if other.kind != "deterministic")
        if site.holds_data and not site.is_evidence and is_last:
            changed[name] = site.but(scale=None, stands_for=1.0)
        elif site.stands_for != 1:
            scale = Node("div", site.scale.shape, torch.float64, function=torch.div, args=(site.scale, site.stands_for))
            changed[name] = site.but(scale=scale, stands_for=1.0)
    return replace(rows, program=replace(rows.program, sites=rows.program.sites | changed)) if changed else rows


def _with_given_plates(
    program: Program, table: Table, target: Site | None, new: str | Collection[str] | None
) -> Program:
    """Rows that have cells in several plates are in one."""
    if program.rows is None or len(names := table_axes(program)) == 1:
        return merged(program, [program.row_axis]) if program.rows and new is None and _can_merge(program) else program
    sizes = Given.of(program, table).sizes(program, names)
    # A plate with no argument of its own can have taken its size only from another's.
    is_borrowed = program.axes[names[0]].keys.keys().isdisjoint(program.binding.arrays)
    if not is_borrowed and names[0] not in sizes and target and program.rows in target.plates:
        is_borrowed = any(_sizes_the_rows(program, name) for name, size in sizes.items() if size > 1)
    if len(sizes) + is_borrowed < 2 or len(set(sizes.values())) > 1:
        return program
    names = [name for name in names if name in sizes or name == names[0]]
    for obstacle in filter(None, (program.axes[name].obstacle for name in names)):
        raise NotApplicableError(
            f"New rows cannot have cells in several plates, since {obstacle}. Give the columns of one plate only."
        )
    return merged(program, names)


def _sizes_the_rows(program: Program, name: str) -> bool:
    require_model(program, f"the number of new rows may be that of {name!r}")
    other = longer(program, program.axes[name], 1)
    return other is None or program.rows not in other.plates.values()


def _can_merge(program: Program) -> bool:
    plates = [plate for name, plate in program.plates.items() if name in program.axes[program.row_axis].repeats]
    return len({(plate.size, plate.dim) for plate in plates}) == 1


def in_given_order(parts: Sequence[tuple[NewRows, np.ndarray]]) -> np.ndarray:
    """Join the answers for the readings of `new_rows`."""
    joined = np.concatenate([values for _, values in parts])
    places = [rows.rows for rows, _ in parts if rows.rows is not None]
    return joined[np.concatenate(places).argsort()] if places else joined


def _require_new_values(request: Request) -> None:
    """That the answer is about the new rows, and is not the training rows' over again."""
    program, target = request.training, request.target
    if (
        target is None
        or target.kind != "deterministic"
        or request.must_run
        or any(site.name == target.name for site in request.inside)
    ):
        return
    related = relations_in(program)
    steps = ancestors(target.nodes, lambda node: not program.is_data(node))
    if any(related[node].holds(name) for node in steps for name in request.sizes):
        raise NotApplicableError(
            f"{target} is computed from all the rows at once, so new rows have no value of it. Compute it from their "
            "predictions, or ask for .mean() or .draws()."
        )


def _require_unseen(request: Request) -> None:
    program = request.training
    for key in request.picking if request.new is None else ():
        for name in set(program.groups[key]) & set(request.renewed):
            if (known := request.binding.array(key) < program.axes[name].size).any() and request.binding.labels_of(key):
                label = request.columns[key].cell(int(known.argmax()))
                raise PlateletError(
                    f"{label!r} is a member of {name!r} already, so ask for .mean() or .draws(). To treat it as a new "
                    f"one, pass new={name!r}."
                )


def _answering(request: Request) -> NewRows:
    _require_new_values(request)
    _require_unseen(request)
    require_known_levels(request)
    try:
        found = (
            alone(request) if request.must_run else _on_graph(request) if request.is_row_wise else _continued(request)
        )
    except NotApplicableError as why:
        if str(why).endswith("."):
            raise
        raise NotApplicableError(
            f"The model says nothing of new members, since {why}. Pass whatever differs from member to member as an "
            "argument, and use it inside their plate."
        ) from None
    sites, target = found.program.sites, request.target
    if target is not None and not request.is_partial and (name := found.twins.get(target.name, target.name)) in sites:
        found = replace(found, program=replace(found.program, sites=sites | {name: sites[name].but(data=None)}))
    given = found.given | {
        found.twins.get(name, name) for name in request.informed & sites.keys() if found.new or not found.is_coupled
    }
    return replace(found, given=given, has_cells=bool(request.table.columns or request.table.constants))


def _finished(request: Request, program: Program, members: NewMembers) -> NewRows:
    own = {repeat for name in request.sizes for repeat in program.axes[name].repeats}
    plates = [plate for name, plate in program.plates.items() if name in own]
    if len(request.sizes) == 1 and plates and program.rows not in plates:  # whichever plate is new holds the rows
        program = replace(program, rows=plates[0], weights=None)
    new = own | {twin for name, twin in members.twins.items() if name in request.program.plates}
    return NewRows(
        program,
        frozenset(new),
        members=members.labels,
        twins=members.twins,
        pickers=members.pickers,
        lacking=members.lacking,
    )


def _on_graph(request: Request) -> NewRows:
    members = with_new_members(request.on_graph, request.given.columns, request.renewed)
    program = validated(members.program, request.program)
    is_plain = not members.twins and request.program is request.training and not indicated_levels(request.training)
    return replace(_finished(request, program, members), is_row_wise=is_plain)


def _continued(request: Request) -> NewRows:
    """The model on the training rows and then the new ones, of which only the new ones are kept."""
    program = request.program
    if len(request.sizes) > 1:
        raise NotApplicableError(next(filter(None, (program.axes[name].obstacle for name in request.sizes))))
    ((name, count),) = request.sizes.items()
    axis, binding = program.axes[name], _after(request, name)
    if axis.is_symbolic:
        whole = extended(program, name, count, binding)
    else:
        outcomes = {key for site in program.sites.values() for key in site.fed_by}
        for key in sorted((axis.keys.keys() & program.binding.arrays) - request.columns.keys() - outcomes):
            raise DataError(f"The model may read {key!r} outside PyTorch, so each new row needs it. Add it to `given`.")
        whole = _reread(request, name, binding, axis.size + count)
        if not whole.plates.keys() >= set(axis.repeats):
            raise NotApplicableError("the further turns of its loop are not like those of training")
        for site in whole.sites.values() if axis.obstacle == BRANCHES else ():
            if site.kind != "deterministic" and not site.repeats and site.name not in program.sites:
                raise NotApplicableError(
                    f"These rows make the model add {site}, which the fit does not have. Put it in the plate of rows "
                    "in every run, and mask it where it does not apply."
                )
        plates = program.plates.keys() & axis.repeats
        if not all(whole.plates[plate].size == program.plates[plate].size + count for plate in plates):
            raise NotApplicableError(f"the data's values decide the size of plate {axis.repeats[0]!r}")
    members = with_new_members(whole, request.given.columns, request.renewed)
    whole = validated(members.program, program, checks_gaps=False)
    if not (program.withheld or (axis.is_symbolic and is_exchangeable(program))):
        require_same_meaning(program, whole, name)
    _require_given_order(whole, count)
    rows, twins = selected(whole, name, torch.arange(-count, 0), request.binding, program)
    inside = [site for site in whole.sites.values() if twins.get(site.name, site.name) in rows.sites]
    lacked = {twins.get(site.name, site.name): _lacked(whole, site, count) for site in inside}
    lacking = {site: key for site, key in lacked.items() if key}
    is_coupled = any(node.op == "cat" and node.sites for node in ancestors(rows.nodes))
    found = _finished(request, replace(rows, weights=None), members)
    return replace(found, twins=found.twins | twins, pickers={}, lacking=found.lacking | lacking, is_coupled=is_coupled)


def _require_given_order(whole: Program, count: int) -> None:
    """Answers go by the plate's places, which are not those of the rows if the model observes `y[x.argsort()]`."""
    for site in whole.sites.values():
        for node in ancestors(filter(None, [site.observed])):
            index = node.inputs[-1] if node.op in ("getitem", "index_select", "gather") and node.inputs[1:] else None
            if index and index.dtype == torch.long and index.shape == node.shape[:1] == node.inputs[0].shape[:1]:
                if whole.is_data(index) and (whole.fixed(index)[-count:].diff() < 0).any():
                    raise NotApplicableError(
                        f"The model puts the rows of {site} in another order. Give the new rows in that order."
                    )


def _reread(request: Request, name: str, binding: Binding, size: int) -> Program:
    program = request.program
    groups = {plate for axes in program.groups.values() for own in axes for plate in program.axes[own].repeats}
    sizes = {plate: program.plates[plate].size for plate in groups}  # the rows may not show every group
    try:
        return reread(program, name, replace(binding, sizes={**binding.sizes, **sizes}), size)
    except ModelError:
        for key in request.picking:
            if request.binding.array(key).max() >= program.axes[program.groups[key][0]].size:
                raise NotApplicableError(
                    f"The new group in {key!r} cannot be predicted, since {program.axes[name].obstacle}. Compute that "
                    "before the fit, and pass it as a column."
                ) from None
        raise


def _lacked(whole: Program, site: Site, count: int) -> str | None:
    """An argument that has a gap where the last rows of a site need a value."""
    binding = whole.binding
    keys = (site.arguments - sequence_keys(whole)) & {*binding.arrays, *binding.absent}
    keys -= {key for key in keys if key in binding.arrays and sees_gaps(site.nodes, key)}
    gaps = {key: torch.tensor(own) for key in sorted(keys) if (own := binding.gaps(key)) is not None}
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
