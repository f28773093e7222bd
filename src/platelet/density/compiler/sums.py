"""Sums over rows, rewritten so that their cost stops growing with the rows wherever algebra allows.

A summand is split into terms `scalar * constant weights * core`. Terms without a core are added up now.
Squared affine residuals shrink to a triangular factor. Rows that repeat are computed once.
"""

import heapq
from collections import defaultdict

import numpy as np

from platelet.density.compiler.graph import NOT_ELEMENTWISE, Node, ancestors, fold

# core (None stands for ones) -> varying scalar -> constant weight of each row
Terms = dict[Node | None, dict[Node, np.ndarray]]

_FEW_ROWS = 32  # below this, a plain sum costs next to nothing
_MANY_SCALARS = 4  # a node with more multipliers than this is left whole, which bounds the expansion


def plain_total(node: Node, rows: int) -> Node:
    if node.length == 1:
        return node * float(rows)
    if node.op == "constant":
        return node.graph.scalar(node.data.sum())
    scale, core = _unscaled(node)
    return scale * node.graph.node("sum", (core,), 1)


def total(node: Node, rows: int) -> Node:
    if node.length < _FEW_ROWS or node.op == "constant":
        return plain_total(node, rows)
    graph = node.graph
    parts = []
    left: dict[Node, list[Node]] = defaultdict(list)
    for core, multipliers in _terms(node).items():
        for scale, weights in multipliers.items():
            if core is None:
                parts.append(scale * float(weights.sum()))
            elif (shortcut := _shortcut(core, weights)) is not None:
                parts.append(scale * shortcut)
            else:
                left[scale].append(core * graph.constant(weights))
    parts += [scale * _total_of_distinct_rows(fold("add", cores), rows) for scale, cores in left.items()]
    return fold("add", parts)


def _unscaled(node: Node) -> tuple[Node, Node]:
    """Split a vector into a scalar factor and the rest."""
    scale = node.graph.one
    while True:
        if node.op == "neg":
            scale, node = -scale, node.args[0]
        elif node.op == "mul" and node.args[0].length != node.args[1].length:
            factor, node = sorted(node.args, key=lambda arg: arg.length)
            scale = scale * factor
        else:
            return scale, node


def _linear_parts(node: Node) -> list[tuple[Node, Node]] | None:
    """Pairs (multiplier, argument) that add up to the node, each multiplier a scalar or a constant."""
    graph = node.graph
    if node.op in ("add", "sub"):
        return [(graph.one, node.args[0]), (graph.one if node.op == "add" else graph.minus_one, node.args[1])]
    if node.op == "neg":
        return [(graph.minus_one, node.args[0])]
    if node.op == "mul":
        for factor, other in (node.args, node.args[::-1]):
            if np.isfinite(factor.data).all() if factor.op == "constant" else factor.length == 1:
                return [(factor, other)]
    return None


def _terms(root: Node) -> Terms:
    graph = root.graph
    terms: Terms = {root: {graph.one: np.ones(root.length)}}
    pending = [-root.number]  # users come before their arguments, so each node is split once

    def add(node: Node, scale: Node, weights: np.ndarray) -> None:
        core: Node | None = node
        if node.op == "constant":
            core, weights = None, weights * node.data
        elif node.length == 1:
            core, scale = None, scale * node
        elif node not in terms:
            heapq.heappush(pending, -node.number)
        multipliers = terms.setdefault(core, {})
        multipliers[scale] = multipliers[scale] + weights if scale in multipliers else weights

    while pending:
        node = graph.nodes[-heapq.heappop(pending)]
        parts = _linear_parts(node)
        if parts is None or len(terms[node]) > _MANY_SCALARS:
            continue
        for scale, weights in terms.pop(node).items():
            for factor, arg in parts:
                if factor.op == "constant":
                    add(arg, scale, weights if factor is graph.one else weights * factor.data)
                else:
                    add(arg, scale * factor, weights)
    return terms


def _shortcut(core: Node, weights: np.ndarray) -> Node | None:
    """The weighted sum of a core, if its form gives a cheaper way to it."""
    graph = core.graph
    if core.op == "where" and core.args[0].op == "constant":
        mask, if_true, if_false = core.args
        if "where" in (if_true.op, if_false.op):
            return None
        sides = [(if_true, np.flatnonzero(mask.data)), (if_false, np.flatnonzero(mask.data == 0))]
        return fold("add", [_total_at(side, rows, weights[rows]) for side, rows in sides if len(rows)])
    if core.op == "mul" and core.args[0].length == core.args[1].length:
        (left_scale, left), (right_scale, right) = map(_unscaled, core.args)
        sign = np.sign(weights.sum())
        if left is right and (sign * weights >= 0).all() and sign:
            squares = _sum_of_squares(left, sign * weights)
            return None if squares is None else left_scale * right_scale * squares * float(sign)
    if core.op == "take" and (weights >= 0).all() != (weights <= 0).all():
        used, group = np.unique(core.data, return_inverse=True)
        if len(used) < core.length:
            merged = graph.constant(np.bincount(group, weights))
            return plain_total(graph.take(core.args[0], used) * merged, len(used))
    return None


def _total_at(node: Node, rows: np.ndarray, weights: np.ndarray) -> Node:
    return total(_at_rows(node, rows) * node.graph.constant(weights), len(rows))


def _sum_of_squares(residual: Node, weights: np.ndarray) -> Node | None:
    """Weighted squares of a residual that is affine in some scalars and in values looked up by group.

    The spread between groups takes a row for each group. The spread within them is |M s|² for a constant
    matrix M and the scalars s, which equals |R s|² for M's QR factor R. Unlike the normal equations,
    this keeps the precision of the row-by-row sum.
    """
    graph = residual.graph
    terms = _terms(residual)
    columns = terms.pop(None, {})
    lookups = [core for core in terms if core is not None and core.op == "take"]
    if len(lookups) < len(terms) or not columns or 2 * len(columns) > residual.length:
        return None
    kept = np.flatnonzero(weights)
    matrix = np.array(list(columns.values())).T
    if not np.isfinite(matrix).all():
        return None
    matrix, weights = matrix[kept], weights[kept]
    between = graph.zero
    if lookups:
        keys = [key[kept] for core in lookups for key in (core.data, *terms[core].values())]
        grouping = _group_rows(keys)
        if grouping is None:
            return None
        first, group = grouping
        mass = np.bincount(group, weights)
        means = np.array([np.bincount(group, weights * column) / mass for column in matrix.T]).T
        matrix = matrix - means[group]
        centres = [scale * graph.constant(mean) for scale, mean in zip(columns, means.T, strict=True)]
        for core in lookups:
            values = graph.take(core, kept[first])
            centres += [values * graph.constant(by[kept[first]]) * scale for scale, by in terms[core].items()]
        centre = fold("add", centres)
        between = plain_total(centre * centre * graph.constant(mass), len(mass))
    triangle = np.linalg.qr(matrix * np.sqrt(weights)[:, None], mode="r")
    short = fold("add", [scale * graph.constant(by) for scale, by in zip(columns, triangle.T, strict=True)])
    return between + plain_total(short * short, len(triangle))


def _is_rowwise(node: Node) -> bool:
    return node.length > 1 and node.op not in NOT_ELEMENTWISE


def _at_rows(root: Node, rows: np.ndarray) -> Node:
    """The same expression, computed for some rows only."""
    graph = root.graph
    copies: dict[Node, Node] = {}
    for node in ancestors([root], _is_rowwise):
        if node.op == "spread":
            copies[node] = node.args[0]
        elif _is_rowwise(node):
            copies[node] = graph.call(node.op, *[copies[arg] for arg in node.args])
        else:
            copies[node] = graph.take(node, rows)
    return copies[root]


def _group_rows(keys: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray] | None:
    """A first row for each distinct combination of keys, and each row's group, if that halves the rows."""
    sample = slice(0, 4096)
    if len(keys[0]) > 4096 and any(len(np.unique(key[sample])) == 4096 for key in keys if key.dtype == float):
        return None  # a continuous covariate: no need to sort it all
    first = group = np.zeros(len(keys[0]), dtype=np.int64)
    for key in keys:
        values, codes = np.unique(key, return_inverse=True)
        _, first, group = np.unique(group * len(values) + codes, return_index=True, return_inverse=True)
        if 2 * len(first) > len(group):
            return None
    return first, group


def _total_of_distinct_rows(node: Node, rows: int) -> Node:
    leaves = [each for each in ancestors([node], _is_rowwise) if each.length > 1 and not _is_rowwise(each)]
    if leaves and all(leaf.op in ("constant", "take") for leaf in leaves):
        grouping = _group_rows([leaf.data for leaf in leaves])
        if grouping is not None:
            first, group = grouping
            return plain_total(_at_rows(node, first) * node.graph.constant(np.bincount(group)), len(first))
    return plain_total(node, rows)
