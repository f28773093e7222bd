"""Read a model and its data into a Program, running the model as often as it takes to be sure of its structure."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from platelet.data import Column, SparseColumn, read_data
from platelet.errors import DataError, LimitError, ModelError, did_you_mean, listing
from platelet.program import checks
from platelet.program.binding import Binding, Model
from platelet.program.branches import merge_branches
from platelet.program.chains import in_their_plates
from platelet.program.graph import Node, ancestors, cast
from platelet.program.isolation import collector_paused, isolated
from platelet.program.program import Opacity, Program
from platelet.program.recorder import Interner, NeedsValuesError
from platelet.program.roles import assign_roles, find_groups, find_rows
from platelet.program.site import Site
from platelet.program.tracer import Memory, Tracer

LONG = 4096  # from this many rows on, tracing computes shapes and no values
MOST_BRANCHES = 1024
_MOST_OBSERVED_BRANCHES = 64


def read_program(
    model: Model, data: Any = None, *, weights: Any = None, n: int | None = None, targets: Collection[str] = ()
) -> Program:
    """`n` is the number of rows where the data has none. `targets` are sites that will be predicted."""
    table = read_data(_for_sole_argument(model, data))
    if isinstance(weights, str):
        column = table.find(weights)
        if column is None:
            raise DataError(
                f"There is no column {weights!r} to take weights from.{did_you_mean(weights, table.columns)}"
            )
        table, weights = (replace(table, columns={k: c for k, c in table.columns.items() if c is not column}), column)
    program = read_bound(Binding(model, table, n), targets)
    return program if weights is None else _weighted(program, Column.of("weights", weights))


def _for_sole_argument(model: Model, data: Any) -> Any:
    """A bare array has no names, so it goes to the model's argument if there is just one."""
    if isinstance(data, np.ndarray | Tensor):
        names = [name for name in Binding(model, read_data(None)).parameters if name != "n"]
        return {names[0]: data} if len(names) == 1 and not hasattr(model, "features") else data
    return data


def read_bound(binding: Binding, targets: Collection[str] = ()) -> Program:
    with isolated(), collector_paused():
        try:
            program = _Reading(binding, binding.n_rows if _is_long(binding) else None).program()
        except NeedsValuesError:
            program = _Reading(binding, None).program()
        claims = Counter(column.name for name in program.sites if (column := binding.column_for(name)))
        if contested := {name for name, count in claims.items() if count > 1} - binding.reserved:
            return read_bound(replace(binding, reserved=binding.reserved | contested), targets)
        rows = find_rows(program)
        is_empty = rows is not None and binding.n_rows == 0 and rows.size == 1
        program = replace(program, rows=rows, weights=torch.zeros(1) if is_empty else None)
        program = replace(program, sites=assign_roles(program, targets), groups=find_groups(program))
        checks.check_values(program)
        return program


def _is_long(binding: Binding) -> bool:
    """A sparse matrix is long sooner, since its rows are wide and it was never meant to be dense."""
    sparse = [math.prod(column.shape) for column in binding.table.columns.values() if isinstance(column, SparseColumn)]
    return binding.n_rows >= LONG or (binding.n_rows > 64 and sum(sparse) > 2**20)


def first_rows(program: Program, count: int, targets: Collection[str] = ()) -> Program:
    """The same model on its first rows alone. Its groups and states stay as they are."""
    binding, rows = program.binding, program.rows
    assert rows is not None
    table = binding.table.take(slice(count), rows.size)
    constants = {k: max(count, 1) if type(v) is int and v == rows.size else v for k, v in table.constants.items()}
    sizes = {name: plate.size for name, plate in program.plates.items()} | {rows.name: max(count, 1)}
    states = {site.name: site.states for site in program.sites.values() if site.states}
    part = read_bound(
        replace(binding, table=replace(table, constants=constants), rows=count, sizes=sizes, states=states), targets
    )
    return part if program.weights is None or not count else replace(part, weights=program.weights[:count])


def _weighted(program: Program, column: Column) -> Program:
    if program.rows is None or column.shape != (program.n_rows,):
        rows = (
            f"plate {program.rows.name!r} has {program.n_rows} rows"
            if program.rows
            else "the model has no plate of rows"
        )
        raise DataError(f"There must be one weight for each row, but they have shape {column.shape} and {rows}.")
    weights = column.numbers().astype(np.float64)
    for place in np.flatnonzero(~(weights >= 0))[:1]:
        raise DataError(f"A weight is a frequency, zero or more, but {column.where(place)} is {weights[place]}.")
    return replace(program, weights=torch.from_numpy(weights)) if program.n_rows else program


class _Reading:
    def __init__(self, binding: Binding, long: int | None) -> None:
        self.binding, self.long = binding, long
        self.memory, self.interner = Memory(), Interner()
        # Until it is known which arguments are observations, the gaps in all of them are papered over.
        self.filled = {name for name in (*binding.arrays, *binding.absent) if binding.gaps(name) is not None}

    def run(self, values: Mapping[str, Tensor]) -> Tracer:
        return Tracer(self.binding, self.memory, self.interner, values, self.filled, self.long).run()

    def _first_run(self) -> Tracer:
        """A model that looks for the gaps in an argument itself is shown them."""
        binding, failure = self.binding, None
        tracer = Tracer(binding, self.memory, self.interner, {}, self.filled, self.long)
        try:
            tracer.run()
        except (ModelError, DataError) as error:
            failure = error
        if inspected := self.filled & tracer.recorder.inspected - set(binding.absent):
            self.filled = self.filled - inspected
            return self._first_run()
        if isinstance(failure, ModelError) and binding.absent:
            raise checks.absent_argument(binding, binding.absent[0], str(failure)) from failure
        if failure is not None:
            raise failure
        return tracer

    def program(self) -> Program:
        binding = self.binding
        first = self._first_run()
        if self.memory.sizes or self.filled - {*first.intake.aliases, *binding.absent}:
            checks.check_covariates(binding, _resolve_aliases(first.sites, first.intake.aliases), first)
            self.filled &= {*first.intake.aliases, *binding.absent}
            first = self.run({})

        runs, deciders = self._explore(first)
        sites = (
            merge_branches(deciders, {choice: run.sites for choice, run in runs.items()}) if deciders else first.sites
        )
        aliases = {argument: site for run in runs.values() for argument, site in run.intake.aliases.items()}
        sites = in_their_plates(_resolve_aliases(sites, aliases))
        samples = [name for name, site in sites.items() if site.kind == "sample"]
        unobserved = [name for name in samples if not sites[name].holds_data] + binding.absent
        binding.check_names(samples, unobserved, set().union(*(run.intake.used for run in runs.values())))
        checks.check_covariates(binding, sites, first)

        needed = frozenset().union(*(node.arguments for site in sites.values() for node in site.nodes))
        arguments = {name: torch.from_numpy(binding.dense(name)) for name in sorted(needed)}
        opacity = self._opacity(runs, deciders, sites)
        escaped = {name for run in runs.values() for name in _escaped(run)} - {site.name for site in deciders}
        return Program(
            binding, sites, arguments, aliases, summaries=first.recorder.summaries, opacity=opacity,
            read_in_python=frozenset(name for name in escaped if not sites[name].is_latent),
            rerun=partial(self._rerun, sites) if opacity or escaped else None,
        )  # fmt: skip

    def _explore(self, first: Tracer) -> tuple[dict[tuple[int, ...], Tracer], list[Site]]:
        """Run the model for every state of the single discrete values that it branches on."""
        runs: dict[tuple[int, ...], Tracer] = {(): first}
        deciders: list[Site] = []
        while True:
            escaped = {name: run.sites[name] for run in runs.values() for name in _escaped(run)}
            found = [site for site in escaped.values() if site.n_states and math.prod(site.shape) == 1]
            latent = [site for site in found if site.is_latent]
            # Observed ones are explored too, while that is cheap, so that their edges are known.
            found = found if _count(found) <= _MOST_OBSERVED_BRANCHES else latent
            if {site.name for site in found} <= {site.name for site in deciders}:
                return runs, deciders
            deciders = list({site.name: site for site in deciders + found}.values())
            if _count(deciders) > MOST_BRANCHES:
                raise LimitError(
                    f"The model branches in Python on {listing((site.name for site in deciders), 5)}, which makes "
                    f"more than {MOST_BRANCHES} paths. Write `torch.where(a == 1, x, y)` or `table[a]` in place of "
                    "`if a`, `int(a)` or `a.item()`."
                )
            choices = itertools.product(*(range(site.n_states or 0) for site in deciders))
            runs = {choice: self.run(_chosen(deciders, choice)) for choice in choices}

    def _opacity(
        self, runs: dict[tuple[int, ...], Tracer], deciders: list[Site], sites: dict[str, Site]
    ) -> Opacity | None:
        """None if the record is complete, which a run at other values confirms by recording the same."""
        decided = {site.name for site in deciders}
        escapes = [
            (how, node, name)
            for run in runs.values()
            for how, node in run.recorder.escapes
            for name in sorted(node.sites - decided)
            if sites[name].is_latent
        ]
        choice, run = next(iter(runs.items()))
        if escapes:
            how, _, name = escapes[0]
            reason = f"the value of {name!r} leaves PyTorch through {how}()"
        elif any(run.recorder.stale for run in runs.values()):
            reason = "the model writes into a view of a tensor"
        elif not self.binding.is_proven and not _same_record(run.sites, self.run(_chosen(deciders, choice)).sites):
            if not _same_record(
                run.sites,
                self.run({name: site.example for name, site in sites.items()} | _chosen(deciders, choice)).sites,
            ):
                raise ModelError(
                    "The model gives different distributions each time that it is run. Draw every random number "
                    "with pyro.sample, and keep no state between runs."
                )
            reason = "the model passes values between sites outside PyTorch's operations"
        else:
            return None
        hidden = (
            {name for *_, name in escapes} | decided
            if escapes
            else {n for n, s in sites.items() if s.kind in ("sample", "param")}
        )
        loses_gradient = any(
            how not in ("bool", "int", "index") and node.dtype.is_floating_point and not sites[name].is_discrete
            for how, node, name in escapes
        )
        return Opacity(reason, frozenset(hidden), bool(escapes), loses_gradient)

    def _rerun(self, sites: dict[str, Site], values: Mapping[str, Tensor]) -> dict[str, Site]:
        latents = {name: site.example for name, site in sites.items() if site.is_latent and site.data is None}
        found = Tracer(self.binding, self.memory, None, latents | dict(values), self.filled).run().sites
        if found.keys() != sites.keys():
            raise ModelError(
                f"Site {min(found.keys() ^ sites.keys())!r} exists only for some values of the continuous latents. "
                "Sample it in every run, and choose with torch.where whether to use it."
            )
        return found


def _count(sites: list[Site]) -> int:
    return math.prod(site.n_states or 1 for site in sites)


def _chosen(deciders: list[Site], choice: tuple[int, ...]) -> dict[str, Tensor]:
    return {site.name: site.decode(torch.tensor(code)) for site, code in zip(deciders, choice, strict=True)}


def _escaped(run: Tracer) -> list[str]:
    names = set().union(*(node.sites for _, node in run.recorder.escapes))
    return [name for name in run.sites if name in names]


def _same_record(one: dict[str, Site], other: dict[str, Site]) -> bool:
    def record(sites: dict[str, Site]) -> list[Any]:
        return [(site.name, site.shape, site.law and site.law.form, site.nodes) for site in sites.values()]

    return record(one) == record(other)


def _resolve_aliases(sites: dict[str, Site], aliases: Mapping[str, str]) -> dict[str, Site]:
    """After an argument has been observed at a site, using the argument is using the site."""
    resolved: dict[str, Site] = {}
    for name, site in sites.items():
        known = {a for node in site.nodes for a in node.arguments if aliases.get(a) in resolved}
        if known:
            replacements = {}
            for node in ancestors(site.nodes, lambda node, known=known: bool(node.arguments & known)):  # type: ignore[misc]
                if node.op == "argument" and node.name in known:
                    source = sites[aliases[node.name]]
                    leaf = cast(Node("site", source.shape, source.dtype, source.name), node.dtype)
                    if leaf.shape != node.shape:
                        leaf = Node("reshape", node.shape, leaf.dtype, function=Tensor.reshape, args=(leaf, node.shape))
                    replacements[node] = leaf
            site = site.substituted(replacements)
        resolved[name] = site
    return resolved
