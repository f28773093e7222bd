"""A program as plain values, and back."""

from dataclasses import dataclass, fields, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch.distributions import constraints

from platelet.data import Column, Table
from platelet.errors import ModelError, NotApplicableError, PlateletError
from platelet.tracing import Binding, Observations, Program, Site, isolated, read_bound
from platelet.tracing.axes.columns import Cells, cells_of, columns_of
from platelet.tracing.axes.growth import longer
from platelet.tracing.axes.rebinding import with_supports
from platelet.tracing.axes.weights import as_one_plate
from platelet.tracing.binding import Model
from platelet.tracing.rows import forgetting
from platelet.tracing.rows.rereading import with_roles_of
from platelet.tracing.signature import Mark, Signature, difference, signature_of
from platelet.tracing.site import EARLIER_ROWS

# Of fits that were loaded without their model, in case they are saved again.
_SIGNATURES: WeakKeyDictionary[Binding, Signature | None] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class StoredProgram:
    """`binding` and `fields` are the fields of its Binding and its own, less those that are code or columns."""

    columns: dict[str, Cells]  # under the model's own names
    constants: dict[str, Any]
    is_frame: bool
    index: list[Any] | None
    binding: dict[str, Any]
    fields: dict[str, Any]
    lacks: str | None = None  # why its sites have no graph, so that the model must be read again
    signature: Signature | None = None  # where the graph does not tell what the model was

    @staticmethod
    def of(program: Program) -> "StoredProgram":
        """Columns that the model does not use are left out."""
        binding, table = program.binding, program.binding.table
        columns = {key: cells_of(program, key, column) for key, column in columns_of(program).items()}
        is_counting = table.index is None or np.array_equal(table.index, np.arange(len(table.index)))
        labels = {key: own for key in binding.arrays if (own := binding.labels_of(key))}
        states = {site.name: site.states for site in program.sites.values() if site.states}
        meanings = {"rows": binding.n_rows, "labels": {**binding.labels, **labels}, "states": states}
        sites = {name: _without_values(site) for name, site in program.sites.items() if name != EARLIER_ROWS}
        stored = StoredProgram(
            columns,
            dict(table.constants),
            table.is_frame,
            None if is_counting else list(table.index),
            _fields(binding, "model", "table", "joins") | meanings,
            _fields(program, "binding", "rerun") | {"sites": sites},
        )
        if program.opacity:
            return stored.without_graph(program.opacity.reason)
        for site in (site for site in sites.values() if site.spec and not site.spec.is_portable):
            return stored.without_graph(f"only its code can make the distribution of {site}")
        return stored

    def signed(self, program: Program) -> "StoredProgram":
        """With a signature, if its graph does not tell what the model was. Only then is the model run."""
        if not (self.lacks or any(site.is_stub for site in program.sites.values())):
            return self
        if program.binding.model is None:
            return replace(self, signature=_SIGNATURES.get(program.binding))
        try:
            return replace(self, signature=signature_of(read_again(program), program.withheld))
        except ModelError as error:
            if not program.withheld:
                raise
            raise NotApplicableError(
                "This fit can be saved only with rows=True, since the model cannot be read without its rows."
            ) from error

    def without_graph(self, why: str) -> "StoredProgram":
        sites = {name: _without_graph(site) for name, site in self.fields["sites"].items()}
        return replace(self, fields=self.fields | {"sites": sites, "arguments": {}, "escapes": ()}, lacks=why)

    def program(self, model: Model | None = None, is_checked: bool = True) -> Program:
        """The model must be given if the graph is lacking."""
        columns = {name: cells.column(name) for name, cells in self.columns.items()}
        table = Table(columns, self.constants, self.is_frame, as_index(self.index))
        program = Program(Binding(None, table, **self.binding), **self.fields)
        if model is None:
            _SIGNATURES[program.binding] = self.signature
            return program
        own = Binding(model, table)
        program = replace(program, binding=replace(program.binding, model=model, parameters=own.parameters))
        if not (is_checked or self.lacks):
            return program
        found = read_again(program)
        if is_checked:
            saved = self.signature and {name: Mark(*mark) for name, mark in self.signature.items()}
            _require_same(saved or signature_of(program, program.withheld), found, program, is_exact=bool(saved))
        return _in_place_of(program, found) if self.lacks else program


def _fields(record: Any, *left_out: str) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record) if field.name not in left_out}


def as_index(labels: list[Any] | None) -> Any:
    if labels is None:
        return None
    import pandas as pd

    return pd.Index(labels)


def _without_values(site: Site) -> Site:
    """The example of a deterministic site was computed from the rows."""
    is_computed = site.kind == "deterministic"
    return site.but(example=torch.zeros((), dtype=site.dtype).expand(site.example.shape)) if is_computed else site


def _without_graph(site: Site) -> Site:
    nothing = torch.zeros(())
    nodes = dict.fromkeys(["spec", "expression", "observed", "mask", "scale"])
    return site.but(**nodes, support=constraints.real, example=nothing, data=site.data and Observations(nothing))


def read_again(program: Program) -> Program:
    """What the model records on the program's own data, or placeholders."""
    binding = program.binding
    if program.withheld or binding.summaries:  # the data no longer says how many groups there are
        rows = program.axes[program.row_axis] if program.rows else None
        subsets = rows.repeats if rows and rows.obstacle else ()  # the model sizes these itself
        sizes = {name: plate.size for name, plate in program.plates.items() if name not in subsets}
        binding = replace(binding, sizes=sizes)
    if program.withheld and program.reads_rows:  # it cannot be run with its columns absent
        columns = {key: Column.of(key, _made_up(program, key)) for key in binding.absent}
        binding = replace(binding, table=replace(binding.table, columns=binding.table.columns | columns))
    try:
        return read_bound(binding)
    except PlateletError as error:
        raise mismatch(f"it cannot be read as it was then. {error}".rstrip(".")) from error


def require_readable(program: Program, unwritable: str) -> None:
    """That reading the model again gives this graph, which is about to be left out."""
    found = read_again(program)
    stubs = {name: found.sites[name] for name, site in program.sites.items() if site.is_stub}
    own = replace(program, sites=program.sites | stubs, arguments={**found.arguments, **program.arguments})
    if difference(signature_of(own, program.withheld), signature_of(found, program.withheld)):
        raise NotApplicableError(
            f"A saved fit cannot hold {unwritable}, and the model takes numbers from rows that the fit has let go. "
            "Fit all the rows at once and save with rows=True, or spell that step another way."
        )


def _made_up(program: Program, key: str) -> np.ndarray | Column:
    blank = program.binding.array(key)
    if key in program.aliases and (site := program.site(key)).example.numel() == blank.size:
        return site.example.numpy().reshape(blank.shape)
    if labels := program.binding.labels_of(key):
        return Cells(np.arange(blank.size).reshape(blank.shape) % len(labels), labels).column(key)
    return np.linspace(0.1, 0.9, blank.size).reshape(blank.shape) if blank.dtype.kind == "f" else blank


def _require_same(expected: Signature, found: Program, program: Program, is_exact: bool) -> None:
    """The graph keeps numbers that the model took from its training rows in Python, which placeholders do not give."""
    signature = signature_of(found, program.withheld)
    change = difference(expected, signature)
    if change and not is_exact and (program.withheld or program.binding.summaries):
        change = difference(expected, signature, _following_the_rows(found, signature, program))
    if change:
        raise mismatch(change)


def _following_the_rows(found: Program, signature: Signature, program: Program) -> list[str]:
    if program.reads_rows:
        return list(signature)
    with isolated():
        other = longer(found, program.axes[program.row_axis], 1)
    later = signature_of(other, program.withheld) if other else signature
    return [name for name, mark in signature.items() if later.get(name) != mark]


def _in_place_of(program: Program, found: Program) -> Program:
    found = with_roles_of(program, found)
    if not program.withheld:
        return found if program.weights is None else replace(as_one_plate(found), weights=program.weights)
    observed = [name for name in program.withheld if program.sites[name].data is not None]
    with isolated():
        blank = with_supports(forgetting.with_axes_of(program, found), program.withheld)
    return forgetting.silenced(blank, program.withheld, observed)


def mismatch(change: str) -> ModelError:
    return ModelError(f"This is not the model that was fitted: {change}. Pass the model as it was, or fit again.")
