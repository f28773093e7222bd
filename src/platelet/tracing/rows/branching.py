"""The graph holds only what Python did for the training rows. An `if` that none of them met may apply to others."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from platelet.data import Column
from platelet.errors import PlateletError
from platelet.ir.graph import Node, ancestors, flatten, is_filter
from platelet.tracing.axes.columns import with_members
from platelet.tracing.axes.proofs import having, relations_in
from platelet.tracing.axes.summaries import is_pick, summaries
from platelet.tracing.binding import Binding
from platelet.tracing.isolation import isolated
from platelet.tracing.program import Program
from platelet.tracing.rows.rereading import require_same_meaning, reread, reread_grown

BRANCHES = "the model's Python code does something for some rows that it did for no training row"
_FAR, _MOST_BOUNDS = 1000, 16


def may_branch(program: Program) -> bool:
    """Whether Python looks at the rows, and the model can be run to see what it makes of others."""
    if "may branch" not in program.memo:
        can_run = program.binding.model is not None and not program.withheld and not program.is_empty
        program.memo["may branch"] = can_run and bool(_questions(program))
    return program.memo["may branch"]


def _questions(program: Program) -> list[Node]:
    """A graph whose sizes are symbols takes the size of `x[x > 9]` for fixed, if repeating some rows left it so."""
    is_symbolic = any(axis.is_symbolic for axis in program.axes.values())
    selections = filter(is_filter, ancestors(program.nodes) if is_symbolic else ())
    return [*filter(_is_question, program.escapes), *(node for node in selections if node.sites or node.arguments)]


def _is_question(read: Node) -> bool:
    """A condition, a count of where one holds, or cells of the data. A number such as `x.mean()` is none."""
    steps = ancestors([read], lambda step: not step.shape)
    return any(step.dtype == torch.bool for step in steps) or bool(read.shape) or is_pick(read)


def with_branches_for(program: Program, name: str, binding: Binding, size: int) -> Program:
    """The program, marked as one to be run again if the further rows in `binding` lead Python to other steps.

    Steps that would change the training rows too are not taken: there the condition is a summary, and is kept.
    """
    if not may_branch(program):
        return program
    axis, related = program.axes[name], relations_in(program)
    asked = ancestors(filter(_is_question, program.escapes), lambda node: not related[node].holds(name))
    kept = [node for node in program.escapes if not _is_question(node)]
    asking = replace(program, escapes=(*kept, *(node for node in asked if related[node].holds(name))))
    fixed = summaries(asking, [name])
    if axis.obstacle and not axis.is_symbolic and fixed.keys() == summaries(program, [name]).keys():
        return program  # it is run again anyway
    try:
        if ("steps", name) not in program.memo:
            own = replace(with_members(program, axis, np.arange(axis.size)), summaries=fixed)
            program.memo["steps", name] = _steps(reread(program, name, own, axis.size))
        run = reread_grown(program, name, replace(binding, summaries=fixed, like={}), size)
        if _steps(run) == program.memo["steps", name]:
            return program
        require_same_meaning(program, run, name)
    except PlateletError:
        return program
    return having(asking, name, obstacle=BRANCHES, is_symbolic=False)


def with_any_branches(program: Program) -> Program:
    """The same for rows that are yet to come, for which some unusual ones stand in."""
    if not may_branch(program):
        return program
    name = program.row_axis
    size = program.axes[name].size + 1
    with isolated():
        tried = (with_branches_for(program, name, binding, size) for binding in _with_unusual_row(program, name))
        return next((found for found in tried if found is not program), program)


def _with_unusual_row(program: Program, name: str) -> Iterator[Binding]:
    axis, own = program.axes[name], program.binding
    questions = _questions(program)
    keys = {key for node in questions for key in node.arguments}
    keys |= {key for node in questions for site in node.sites for key in program.sites[site].fed_by}
    binding = with_members(program, axis, np.arange(axis.size + 1) % axis.size)
    for key in sorted(keys & axis.keys.keys() & own.arrays.keys() - program.groups.keys()):
        if own.labels_of(key):
            continue
        far = _FAR * (1 + np.abs(np.nan_to_num(binding.dense(key).astype(float))).max())
        for value in dict.fromkeys((0, 1, min(far, 2**62), -min(far, 2**62), *_near_bounds(questions, key))):
            cells = binding.dense(key)
            np.moveaxis(cells, axis.keys[key], 0)[-1] = value
            columns = binding.table.columns | {key: Column.of(key, cells)}
            yield replace(binding, table=replace(binding.table, columns=columns))


def _near_bounds(questions: list[Node], key: str) -> list[float]:
    """The numbers that the conditions compare a column with, and those halfway between them."""
    tests = (node for node in ancestors(questions) if node.dtype == torch.bool and key in node.arguments)
    bounds = sorted({term for node in tests for term in node.args if type(term) in (int, float) and abs(term) < 2**62})
    return [*bounds, *(sum(pair) / 2 for pair in pairwise(bounds))][:_MOST_BOUNDS]


def _steps(program: Program) -> list[Any]:
    """Its sites and operations, with the number of cells that each selection or index from Python holds."""

    def size(term: Any) -> Any:
        if isinstance(term, Node):
            return term.shape if term.op == "constant" and term.origin is None else ()
        return getattr(term, "shape", ())

    def step(node: Node) -> tuple[Any, ...]:
        terms = flatten([node.args[1]]) if node.op in ("getitem", "setitem_") else []
        return node.op, is_filter(node) and node.shape, *map(size, terms)

    return [*program.sites, *(step(node) for node in ancestors(program.nodes) if node.sites or node.arguments)]
