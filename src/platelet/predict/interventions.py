"""`do=`: set sites of the new rows from outside, which cuts them off from their own distributions and parents."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from platelet.data import Column, Table, read_every_row
from platelet.engines.result import Belief
from platelet.errors import DataError, NotApplicableError, NotIdentifiedError, PlateletError, did_you_mean, listing
from platelet.ir.graph import ancestors, constant
from platelet.posterior.hidden_causes import row_sites, why_not_identified
from platelet.tracing import Program, Site
from platelet.tracing.rows.request import NewRows
from platelet.tracing.supports import contains, has_moving_bounds


@dataclass(frozen=True)
class Intervention:
    cells: dict[str, Any]  # by key of the data; they are read with the given rows
    observed: frozenset[str]  # the sites that those keys feed
    others: dict[str, Column]  # by site

    @staticmethod
    def of(program: Program, do: Any, target: Site) -> "Intervention":
        if not isinstance(do, Mapping):
            raise PlateletError(f"do= maps sites to values, as in do={{'dose': 2.0}}, but it is a {type(do).__name__}.")
        cells, observed, others = {}, set(), {}
        for key, value in do.items():
            site = _site_for(program, key)
            if site is not None and site.name == target.name:
                raise PlateletError(
                    f"{key!r} is the target, so do= cannot set it. Predict something that depends on it."
                )
            if site is None or site.holds_data:
                cells[key] = value
                observed |= {site.name} if site else set()
            else:
                _require_used(program, site, target)
                others[site.name] = Column.of(key, value)
        return Intervention(cells, frozenset(observed), others)

    def require_identified(self, program: Program, target: Site, given: Table) -> None:
        """Refuse an effect that rests on what the fit made of a hidden confounder."""
        known: list[str] = []
        vague: list[str] = []
        for name, site in row_sites(program).items():
            columns = [given.find(key) for key in (name, *site.fed_by, *(site.columns or ()))]
            gaps = [column.missing() for column in columns if column is not None]
            if name != target.name and any(own is None or not own.all() for own in gaps):
                (known if all(own is None for own in gaps) else vague).append(name)
        if why := why_not_identified(program, {*self.observed, *self.others}, target.name, known, vague):
            raise NotIdentifiedError(
                f"{why}, so the answer would rest on the model's form and priors, and not on the data. For bounds, use "
                "causal_effect() or `platelet effect`. If the model's form is known to settle it, as linearity does "
                "with an instrument, pass assume_identified=True."
            )

    def written_into(self, program: Program, given: Table) -> Table:
        """The given rows, with these cells in place of any of their own."""
        sites = [program.sites[name] for name in (*self.observed, *self.others)]
        keys = {*self.cells, *(key for site in sites for key in (site.name, *site.fed_by, *(site.columns or ())))}
        replaced, own = [given.find(key) for key in keys], read_every_row(self.cells or None)
        columns = {name: column for name, column in given.columns.items() if not any(column is c for c in replaced)}
        constants = {name: value for name, value in given.constants.items() if name not in keys}
        return replace(given, columns=columns | own.columns, constants=constants | own.constants)

    def applied(self, rows: NewRows, belief: Belief) -> tuple[NewRows, Belief]:
        program, values = rows.program, {}
        for name in self.observed:
            site = rows.site(name)
            if site.data is None or site.missing is not None:
                raise DataError(f"do= must set {name!r} in every row, but some of its values are missing.")
            values[site.name] = site.observed_values()
        for name, column in self.others.items():
            for own in {name, rows.twins.get(name, name)} & program.sites.keys():
                is_new = not rows.new.isdisjoint(program.sites[own].repeats)
                is_of_new_groups = is_new and rows.members and program.rows not in program.sites[own].plates
                if is_of_new_groups and math.prod(column.shape) > 1:
                    raise DataError(f"do= sets {name!r} for each group, but some are new. Give one value for all.")
                values[own] = value_for(program.sites[own], column, rows.rows if is_new else None)
        if program.opacity:
            return _pinned(rows, belief, values)
        require_followed(program.named_in_python & values.keys())
        return replace(rows, program=with_sites_set(program, values), given=rows.given - values.keys()), belief


def _require_used(program: Program, site: Site, target: Site) -> None:
    """Setting a mere report of the parameters, such as a slope in the data's units, would seem to have no effect."""
    sources = [program.sites[name] for name in sorted(program.sources(site))]
    if site.kind != "deterministic" or program.opacity or site.name in program.named_in_python:
        return
    if not sources or any(source.role != "parameter" or source.is_discrete for source in sources):
        return
    users = [other for other in program.sites.values() if other.kind != "deterministic" or other.name == target.name]
    used = ancestors([node for other in users for node in other.nodes])
    if not any(node.op == "deterministic" and node.name == site.name for node in used):
        names = listing(source.name for source in sources)
        raise NotApplicableError(
            f"{site.name!r} only reports a function of {names}. The model does not use it, so do= would change "
            "nothing. Set those instead."
        )


def require_followed(read_in_python: Collection[str]) -> None:
    """The record holds what Python made of these sites as it was, and would not follow a change to them."""
    if read_in_python:
        raise NotApplicableError(
            f"do= changes {listing(sorted(read_in_python))}, which the model reads in Python, as with `if`, `or` or "
            "`.item()`. Use torch.where and other operations on tensors."
        )


def with_sites_set(program: Program, values: Mapping[str, Tensor]) -> Program:
    """With constants wherever these sites are used."""
    leaves = [node for node in ancestors(program.nodes) if node.op in ("site", "deterministic")]
    fixed = {n: constant(values[n.name].to(n.dtype).reshape(n.shape)) for n in leaves if n.name in values}
    sites = {name: site.substituted(fixed) for name, site in program.sites.items()}
    return replace(program, sites=sites | {name: sites[name].but(data=None) for name in values})


def _site_for(program: Program, key: str) -> Site | None:
    """None for an argument that the model gives no distribution, which has no causes to be cut off from."""
    if key in program.turns:
        raise NotApplicableError(f"{key!r} is one turn of a loop, and do= sets all of {program.turns[key][0]!r}.")
    if key in program.sites or key in program.aliases:
        site = program.site(key)
        if site.kind == "factor" or (site.kind == "sample" and site.expression is not None):
            raise PlateletError(f"{site} is a factor or a computed observation, so do= cannot set it.")
        return site
    for site in program.sites.values():
        if key in site.fed_by or key in (site.columns or ()):
            raise NotApplicableError(f"{key!r} is only part of the data of {site}. Set do={{{site.name!r}: ...}}.")
    if key not in program.binding.parameters:
        known = [*program.sites, *program.binding.parameters]
        raise PlateletError(f"do= names {key!r}, which is no site or argument.{did_you_mean(str(key), known)}")
    return None


def value_for(site: Site, column: Column, rows: np.ndarray | None, role: str = "do=") -> Tensor:
    """A single value serves for every cell."""
    if column.missing() is not None:
        raise DataError(f"{role} must set {site.name!r} in every cell, but some of its values are missing.")
    cells = torch.tensor(column.codes(site.labels) if site.n_states else column.array().astype(float))
    cells = site.decode(cells) if site.n_states else cells
    try:
        value = (cells[rows] if rows is not None and cells.dim() == len(site.shape) else cells).expand(site.shape)
    except (RuntimeError, IndexError):
        raise DataError(
            f"{role} gives {site.name!r} shape {tuple(cells.shape)}, but it has shape {site.shape} here. Give one "
            "value for all its cells, or one for each."
        ) from None
    if site.is_discrete and not (has_moving_bounds(site.support) or contains(site.support, value).all()):
        raise DataError(f"{role} puts {site.name!r} outside its support, {site.support}.")
    return value.to(site.dtype).contiguous()


def _pinned(rows: NewRows, belief: Belief, values: dict[str, Tensor]) -> tuple[NewRows, Belief]:
    """A model that is run for each evaluation is given the values, and their own densities are left out."""
    program = rows.program
    for site in (program.sites[name] for name in values if program.sites[name].kind == "deterministic"):
        raise NotApplicableError(
            f"do= cannot set the deterministic site {site}, since the model is run for each evaluation. Set the sample "
            "sites that it is computed from."
        )
    learned = {name: values[name].expand_as(own) for name, own in belief.samples.items() if name in values}
    program = program.pinning({name: value for name, value in values.items() if name not in learned})
    sites = program.sites | {name: program.sites[name].but(is_flat=True) for name in values.keys() - learned.keys()}
    rows = replace(rows, program=replace(program, sites=sites), given=rows.given | (values.keys() - learned.keys()))
    return rows, replace(belief, samples=belief.samples | learned)
