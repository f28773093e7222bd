"""New rows for a model that must be run again: one that is opaque, or has loops that are not alike."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from platelet.data import Column
from platelet.errors import (
    ModelError,
    NotApplicableError,
)
from platelet.tracing.axes.columns import resized_constants
from platelet.tracing.axes.independence import stands_alone
from platelet.tracing.axes.proofs import sites_along
from platelet.tracing.axes.summaries import is_pick, summaries
from platelet.tracing.binding import Binding
from platelet.tracing.rows.appending import binding_after
from platelet.tracing.rows.request import NewRows, Request
from platelet.tracing.rows.rereading import require_same_meaning, reread
from platelet.tracing.site import Site


def alone(request: Request) -> NewRows:
    """The model run on the new rows alone, where that is shown to mean the same."""
    program = request.training
    name = next(iter(request.sizes), next(reversed(program.axes)))
    axis, size = program.axes[name], request.sizes.get(name, program.axes[name].size)
    has_plates = not program.plates.keys().isdisjoint(axis.repeats)
    turns = sites_along(program, axis) or [program.sites[site] for site in axis.loose]
    is_loop = sum(site.fed_by == turns[0].fed_by for site in turns) > 1 or any(site.loops for site in turns)
    is_loop |= axis.size == 1 and size > 1 and any(site.observed and is_pick(site.observed) for site in turns)
    is_chain = any(loop.is_chain for site in turns for loop in site.loops)
    if request.target is None and request.sizes and is_loop and not (has_plates or is_chain):
        return _further_turns(request, name, size)
    if request.sizes and has_plates and not (program.is_empty or request.is_by_turn or stands_alone(program, name)):
        hint = (
            " Fit all the rows in memory, and save with rows=True." if program.withheld and not program.opacity else ""
        )
        raise NotApplicableError(
            f"New rows cannot be predicted, since {axis.obstacle}, and a row's distribution depends on which other "
            f"rows there are. Compute that part before the fit, and pass it as a column or a constant.{hint}"
        )
    for site in map(program.sites.__getitem__, axis.loose):
        covariates = {key for node in site.nodes for key in node.arguments} & request.columns.keys() & axis.keys.keys()
        if site.spec and site.spec.event_dim and covariates - site.fed_by:
            raise NotApplicableError(f"{site} is one vector for all the rows, and it cannot be made longer")
    binding, members, sizes = _with_groups_recoded(request)
    constants = resized_constants(program, axis, size) | request.given.scalars
    new = {repeat for own in (*request.sizes, *members) for repeat in program.axes[own].repeats}
    new |= {loop.name for site in ([request.target] if request.target else []) for loop in site.loops[-1:]}
    forget = {site.name for site in program.sites.values() if new & set(site.repeats) or site is request.target}
    forget |= {turn for turn, (whole, _) in program.turns.items() if whole in forget}
    binding = replace(
        binding,
        table=replace(binding.table, constants={k: v for k, v in constants.items() if k not in binding.table.columns}),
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
        for key in request.picking
        for n in program.groups[key]
        if n in members
        for p in program.axes[n].repeats
        if key in found.arguments
    }
    changed = (site for site in found.sites.values() if request.given.scalars and site.name in program.sites)
    given = frozenset(site.name for site in changed if _has_other_data(site, program.sites[site.name]))
    return NewRows(found, frozenset(new), given, members, pickers=pickers)


def _further_turns(request: Request, name: str, count: int) -> NewRows:
    """The turns of a loop that come after those of training."""
    program = request.training
    if count > 1:
        raise NotApplicableError(
            "The turns of the model's loop are not alike, so score new rows one at a time, or write it as a plate."
        )
    if program.withheld:
        raise NotApplicableError("New turns of this model's loop need the training rows. Save with rows=True.")
    along = {key: column for key, column in request.columns.items() if key in program.axes[name].keys}
    whole = reread(program, name, binding_after(program, name, count, along), program.axes[name].size + count)
    require_same_meaning(program, whole, name)
    return NewRows(whole, frozenset(), is_coupled=True)


def _with_groups_recoded(request: Request) -> tuple[Binding, dict[str, list[Any]], dict[str, int]]:
    """Where every row's group is new, those groups take the old ones' places."""
    program, binding = request.training, request.binding
    members: dict[str, list[Any]] = {}
    columns, labels = dict(binding.table.columns), dict(binding.labels)
    for key in request.picking:
        codes, axes = binding.array(key), program.groups[key]
        is_new = (codes >= program.axes[axes[0]].size) | (axes[0] in request.renewed)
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
