"""Make equal computations one node, so that two runs of a model are compared by identity."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from platelet.ir.graph import Node, Shape, constant, unbroadcast
from platelet.torch_hooks import version_of
from platelet.tracing.recording.spelling import widen


class Interner:
    def __init__(self) -> None:
        self.by_row: set[Node] = set()  # shown to treat the rows of a long axis one by one
        self._nodes: dict[Any, Node] = {}
        self._constants: dict[int, tuple[Tensor, object, Node]] = {}

    def node(
        self,
        op: str,
        shape: Shape,
        dtype: torch.dtype,
        name: str = "",
        function: Callable[..., Any] | None = None,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Node:
        key = op, name, shape, dtype, function, hashable(args), hashable(kwargs) if kwargs else None
        if (node := self._nodes.get(key)) is None:
            node = self._nodes[key] = Node(op, shape, dtype, name, None, function, args, kwargs or {})
        return node

    def constant(self, tensor: Tensor, origin: Node | None = None) -> Node:
        known, version = self._constants.get(id(tensor)), version_of(tensor)
        if known is not None and known[1] == version:
            return known[2]
        value = widen(unbroadcast(tensor))
        array = value.numpy(force=True)
        key = tensor.shape, array.shape, array.dtype, hash(array.tobytes()), origin
        if (node := self._nodes.get(key)) is None:
            node = self._nodes[key] = constant(value.detach().clone().expand(tensor.shape), origin)
        self._constants[id(tensor)] = tensor, version, node
        return node


def hashable(tree: Any) -> Any:
    """Numbers become text, since 1, 1.0 and True are equal as keys, and NaN is not equal to itself."""
    if isinstance(tree, _SEQUENCES):
        return tuple([item if type(item) is Node else hashable(item) for item in tree])
    if isinstance(tree, _SPELLED):
        return repr(tree)
    if isinstance(tree, dict):
        return hashable(list(tree.items()))
    return (tree.shape, tree.tobytes()) if isinstance(tree, np.ndarray) else tree


_SEQUENCES = (tuple, list)
_SPELLED = (int, float, slice)
