"""Keep a gradient finite where the data puts an operation on its singularity, as a dose of zero does `dose ** h`.

Such a cell does not move with the sites, so its slope is zero. Automatic differentiation finds 0 * inf instead.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from platelet.ir.graph import Node, find, swap
from platelet.ir.ranges import Ranges, operands

_ROOTS_AND_LOGS = frozenset({"sqrt", "rsqrt", "log", "log2", "log10"})
_QUOTIENTS = frozenset({"div", "rdiv", "reciprocal"})
_ARITHMETIC = _ROOTS_AND_LOGS | _QUOTIENTS | {"pow", "mul"}


class Singularities:
    """Gives the function to replay a node with: its own, wherever the ranges rule a singularity out."""

    def __init__(self, ranges: Ranges) -> None:
        self._ranges = ranges

    def __call__(self, node: Node) -> Callable[..., Any] | None:
        if node.op not in _ARITHMETIC or not node.sites or node.kwargs or not torch.is_grad_enabled():
            return node.function
        pole = self._pole(node)
        is_tame = pole is None and all(self._ranges(source).is_finite for source in node.inputs)
        if is_tame or node.dtype != torch.float64:
            return node.function
        return partial(_holding_singular_cells, node, pole)

    def _pole(self, node: Node) -> int | None:
        """The place of the argument whose zeros are singular, if it may have any."""
        if node.op == "mul" or (node.op == "pow" and self._ranges.of(operands(node)[1]).low >= 1):
            return None
        operand = operands(node)[-1 if node.op in _QUOTIENTS else 0]
        if not isinstance(operand, Node):
            return None
        found = self._ranges(operand)
        return (
            None
            if (found.is_positive if node.op in _ROOTS_AND_LOGS else found.is_nonzero)
            else node.args.index(operand)
        )


def _holding_singular_cells(node: Node, pole: int | None, *args: Any) -> Tensor:
    is_regular = torch.ones((), dtype=torch.bool)
    if pole is not None:
        is_regular = args[pole] > 0 if node.op in _ROOTS_AND_LOGS else args[pole] != 0
    for tensor in find(Tensor, args):
        is_regular = is_regular & (tensor.abs() < torch.inf)
    is_singular = ~is_regular
    assert node.function is not None
    return node.function(*swap(Tensor, lambda tensor: torch.where(is_singular, tensor.detach(), tensor), args))
