"""A program on some of its own rows: the first few, or those that are not held out."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from platelet.data import Column
from platelet.errors import NotApplicableError
from platelet.ir.graph import Node, ancestors, constant, postorder, substitute
from platelet.ir.operations import RESHAPES
from platelet.tracing.axes.columns import with_members
from platelet.tracing.axes.independence import generic, stands_alone, uses_count
from platelet.tracing.axes.proofs import relations_in, sites_along, trail_along
from platelet.tracing.axes.rebinding import bound, extended, with_supports
from platelet.tracing.axes.selecting import selected
from platelet.tracing.axes.summaries import by_fingerprint, summaries, summary_nodes
from platelet.tracing.axes.weights import as_one_plate, weighted
from platelet.tracing.intake import Intake
from platelet.tracing.isolation import isolated
from platelet.tracing.program import Program
from platelet.tracing.reader import read_bound
from platelet.tracing.rows.rereading import reread
from platelet.tracing.rows.validation import validated


def on_rows(program: Program, rows: np.ndarray) -> Program:
    """What reading the model on these rows alone would give, with the same groups and states. It has no weights."""
    name = program.row_axis
    axis = program.axes[name]
    binding = with_members(program, axis, rows)
    if "generic" not in program.memo:
        program.memo["generic"] = generic(program, name)
    graph, size = program.memo["generic"], max(len(rows), 1)
    is_long_enough = all(
        plate.size + len(rows) - axis.size > 0 for plate in program.plates.values() if plate.name in axis.repeats
    )
    is_ambiguous = size == 1 and any(node.op in RESHAPES - {"unsqueeze"} for node in ancestors(program.nodes))
    if graph is not None and not is_ambiguous and not (axis.obstacle and not is_long_enough):
        with suppress(RuntimeError, IndexError):  # the model needs more rows than these, and will say so itself
            part = extended(graph, name, size - axis.size, binding, keeps_summaries=False)
            part = replace(
                part,
                weights=None if len(rows) else torch.zeros(1),
                axes={**part.axes, name: replace(part.axes[name], recorded=size)},
            )
            return validated(part, program)
    sizes = {plate.name: plate.size for plate in program.plates.values()}
    part = reread(program, name, replace(binding, sizes=sizes), size)
    return as_one_plate(part)


def first_rows(program: Program, count: int, weights: np.ndarray | None = None) -> Program:
    with isolated():
        part = on_rows(program, np.arange(count))
        return (
            part if weights is None or not count else weighted(part, Column.of("weights", weights[:count]), read_bound)
        )


def is_ordered(program: Program, name: str) -> bool:
    """Whether rows depend on the outcomes of others, so that rows taken at random would leave false neighbours."""
    axis = program.axes[name]
    if any(site.is_chain or any(loop.is_chain for loop in site.loops) for site in program.sites.values()):
        return True
    if not axis.obstacle or program.opacity:
        return False
    outcomes = {key for site in program.sites.values() for key in site.fed_by}
    trails = [trail_along(program, plate) for plate in program.plates.values() if plate.name in axis.repeats]
    related = relations_in(program)
    reached = [node for trail in trails for node in trail.stops]
    reached += [node for trail in trails for node in trail.whole if node in related and related[node].holds(name)]
    is_unplated = not trails or any(trail.unplated for trail in trails)
    return is_unplated or any(node.sites or node.arguments & outcomes for node in reached)


def masked(program: Program, name: str, kept: np.ndarray) -> Program:
    """The program whose summaries of outcomes see only the `kept` rows. Those of covariates see all."""
    outcomes = {key for site in program.sites.values() for key in site.fed_by}

    def is_of_outcomes(node: Node) -> bool:
        return bool(node.sites or node.arguments & outcomes)

    nodes = [node for node in summary_nodes(program, [name]) if is_of_outcomes(node)]
    if not nodes and not any(map(is_of_outcomes, program.escapes)):
        return program
    axis = program.axes[name]
    sizes = {plate.name: plate.size for plate in program.plates.values()}
    binding = replace(with_members(program, axis, kept), sizes=sizes)
    if not program.opacity and not any(map(is_of_outcomes, program.escapes)):
        return _grafted(program, as_one_plate(reread(program, name, binding, len(kept))), name, is_of_outcomes)
    own = by_fingerprint(program, {node: program.fixed(node) for node in nodes})
    fixed = {key: value for key, value in summaries(program, [name]).items() if key not in own}
    is_read = any(is_of_outcomes(node) and math.prod(node.shape) > 1 for node in program.escapes)
    if (is_read and axis.obstacle) or (fixed and uses_count(program, name)):
        raise NotApplicableError(
            "Rows cannot be held out, since the model reads its outcomes outside PyTorch, and would see theirs. "
            "Pass the test rows apart, as test=rows."
        )
    part = reread(program, name, replace(binding, summaries=fixed), len(kept))
    whole = replace(program.binding, summaries=summaries(part, [name]))
    return as_one_plate(read_bound(whole)) if axis.obstacle else bound(as_one_plate(part), {name: axis.size}, whole)


def _grafted(program: Program, part: Program, name: str, is_of_outcomes: Callable[[Node], bool]) -> Program:
    """The program with its summaries of outcomes, and what follows from those alone, taken from a part of it."""
    related, pairs = relations_in(program), list(zip(program.nodes, part.nodes, strict=True))
    values: dict[Node, Node] = {}
    for node, other in postorder(pairs, lambda pair: zip(pair[0].inputs, pair[1].inputs, strict=False)):
        if node.op != other.op and is_of_outcomes(node):
            raise NotApplicableError("Rows cannot be held out, since the model changes with them. Pass test= as rows.")
        if (
            is_of_outcomes(node)
            and program.is_data(node)
            and not related[node].holds(name)
            and node.shape == other.shape
        ):
            values[node] = constant(part.fixed(other))
    nodes = iter(substitute(program.nodes, values))
    sites = {site.name: site.with_nodes(nodes) for site in program.sites.values()}
    intake = Intake(program.binding, program.fixed)
    computed = [site for site in sites.values() if site.observed is not program.sites[site.name].observed]
    return replace(program, sites=sites | {site.name: intake.attach(site) for site in computed})


def split(program: Program, kept: np.ndarray, held: np.ndarray) -> tuple[Program, Program | None]:
    """The training program, and that of the held rows unless their cells say all. Ordered rows keep their first."""
    name = program.row_axis
    axis, is_sequence = program.axes[name], is_ordered(program, name)
    if not axis.is_symbolic and (axis.loose or (is_sequence and axis.obstacle)):
        return on_rows(program, kept), None
    program = masked(program, name, kept)
    if is_sequence and axis.obstacle:
        binding = replace(with_members(program, axis, kept), summaries=summaries(program, [name]))
        return validated(extended(program, name, len(kept) - axis.size, binding), program), None
    return subset(program, name, kept), subset(program, name, held) if axis.obstacle else None


def subset(program: Program, name: str, rows: np.ndarray) -> Program:
    """These rows, which keep their positions, their groups and the summaries of the whole."""
    axis = program.axes[name]
    binding = replace(with_members(program, axis, rows), summaries=summaries(program, [name]))
    if not axis.obstacle:
        return validated(bound(program, {name: len(rows)}, binding), program)
    if program.opacity or any(site.spec and not site.spec.is_portable for site in sites_along(program, axis)):
        if not stands_alone(program, name):
            raise NotApplicableError(f"Rows cannot be held out, since {axis.obstacle}. Pass test= as rows that follow.")
        sizes = {plate.name: plate.size for plate in program.plates.values()}
        return reread(program, name, replace(binding, sizes=sizes), len(rows))
    part = selected(program, name, torch.from_numpy(rows) - axis.size, binding)[0]
    return with_supports(part, part.sites)
