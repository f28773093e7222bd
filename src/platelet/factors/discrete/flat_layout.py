"""Turn an elimination plan into the arrays of numbers that the flat kernel reads."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from platelet.factors.discrete.elimination import Elimination, Scope
from platelet.factors.discrete.flat_kernel import FlatLayout
from platelet.factors.discrete.strides import Offsets, strides_of

_BLOCK = 100  # cells at least: enough to pay for starting a loop, and few enough for the fastest cache
_LARGE_CLIQUE = 1000  # cells, from which it pays to multiply the small inputs together first


class _Product(NamedTuple):
    inputs: list[int]
    clique: Scope
    output: Scope


def lay_out(
    plan: Elimination,
    given: Sequence[Scope],
    columns: Mapping[str, int],
    partial: Scope,
    keep: Scope,
    marginals: Scope,
) -> FlatLayout:
    """Memory holds the given tables (with their observed axes), an indicator strip for each partial
    variable, the products' outputs, of which the last is the joint, and then the marginals.
    """
    n_given = len(given) + len(partial)
    products, numbers = _products(plan, n_given, keep)
    scopes = [*given, *((variable,) for variable in partial), *(product.output for product in products)]
    joint = len(scopes) - 1
    scopes += [(variable,) for variable in marginals]
    lengths = [plan.cells(scope) for scope in scopes]
    lengths[len(given) : n_given] = [len(indicator_strip(plan.sizes[variable])) for variable in partial]
    bounds = [0, *itertools.accumulate(lengths)]
    strides = [strides_of(scope, plan.sizes) for scope in scopes]

    receivers = [[table for table in product.inputs if table >= n_given and marginals] for product in products]
    # An indicator or a marginal may go to any clique with its variable, so it goes to the smallest.
    by_size = sorted(range(len(products)), key=lambda step: -plan.cells(products[step].clique))
    home = {variable: step for step in by_size for variable in products[step].clique}
    for table, variable in enumerate(partial, len(given)):
        products[home[variable]].inputs.append(table)
    for table, variable in enumerate(marginals, joint + 1):
        receivers[home[variable]].append(table)

    offsets = Offsets(plan.sizes)
    steps: list[tuple[int, ...]] = []
    operands: list[tuple[int, ...]] = []
    for step, (inputs, clique, _) in enumerate(products):
        split = len(clique)
        while split and plan.cells(clique[split:]) < _BLOCK:
            split -= 1
        outer, inner, first = clique[:split], clique[split:], len(operands)
        for table in (*inputs, n_given + step, *receivers[step]):
            operands.append((table, offsets.find(outer, strides[table]), offsets.find(inner, strides[table])))
        steps.append((first, first + len(inputs), len(operands), plan.cells(outer), plan.cells(inner)))

    observed = columns.keys() - set(partial)
    slices = [
        (table, columns[variable], stride)
        for table in range(n_given)
        for variable, stride in strides[table].items()
        if variable in observed or table >= len(given)
    ]
    return FlatLayout(
        steps=np.array(steps, np.int64),
        operands=np.array(operands, np.int64),
        offsets=np.concatenate(offsets.parts),
        bounds=np.array(bounds, np.int64),
        numbers=np.array(numbers, np.int64),
        slices=np.array(slices, np.int64).reshape(-1, 3),
        widest_block=max(step[-1] for step in steps),
        n_given=n_given,
        answer_start=bounds[joint + bool(marginals)],
        answer_end=bounds[-1],
        backward=bool(marginals),
    )


def indicator_strip(size: int) -> np.ndarray:
    """A strip that holds every indicator of a variable, as `size` cells from the right shift."""
    strip = np.zeros(3 * size - 1)
    strip[size - 1] = strip[2 * size - 1 :] = 1.0
    return strip


def indicator_shifts(codes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Where in its strip each code's indicator starts. That of -1 allows every state."""
    return np.where(codes < 0, 2 * sizes - 1, sizes - 1 - codes)


def _products(plan: Elimination, n_given: int, keep: Scope) -> tuple[list[_Product], list[int]]:
    """The plan's steps and the joint. Small inputs are combined first, to spare passes over a clique."""
    numbers = list(range(len(plan.scopes) - len(plan.steps)))
    products: list[_Product] = []
    wanted = [(step.inputs, step.clique, step.output) for step in plan.steps]
    for tables, clique, output in [*wanted, (plan.remaining, keep, keep)]:
        inputs = [numbers[table] for table in tables]
        if plan.cells(clique) >= _LARGE_CLIQUE:
            inputs = []
            for scope, group in _groups(plan, tables, plan.cells(clique) // 6):
                members = [numbers[table] for table in group]
                if len(group) > 1:
                    axes = tuple(variable for variable in clique if variable in scope)
                    products.append(_Product(members, axes, axes))
                    members = [n_given + len(products) - 1]
                inputs += members
        numbers.append(n_given + len(products))
        products.append(_Product(inputs, clique, output))
    return products, numbers


def _groups(plan: Elimination, tables: Sequence[int], most_cells: int) -> list[tuple[set[str], list[int]]]:
    """Largest first, each table joins the group with which it spans the fewest cells, if those are few."""
    groups: list[tuple[set[str], list[int]]] = []
    for table in sorted(tables, key=lambda table: -plan.cells(plan.scopes[table])):
        spans = [math.prod(plan.sizes[v] for v in scope.union(plan.scopes[table])) for scope, _ in groups]
        if spans and min(spans) <= most_cells:
            scope, group = groups[spans.index(min(spans))]
            scope.update(plan.scopes[table])
            group.append(table)
        else:
            groups.append((set(plan.scopes[table]), [table]))
    return groups
