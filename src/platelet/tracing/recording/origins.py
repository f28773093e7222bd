"""Remember how constants such as `torch.arange(n)` and `torch.ones(n)` were made, so that they can be made longer."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from platelet.ir import operations
from platelet.ir.functions import OnCopy
from platelet.ir.graph import Node, swap
from platelet.torch_hooks import version_of
from platelet.tracing.recording.interner import Interner


class Origins:
    def __init__(self, interner: Interner) -> None:
        self._interner = interner
        self._known: dict[int, tuple[Tensor, object, Node]] = {}

    def of(self, tensor: Tensor) -> Node | None:
        _, version, origin = self._known.get(id(tensor), (None, None, None))
        return origin if origin is not None and version == version_of(tensor) else None

    def perform(self, op: str, function: Callable[..., Any], args: Any, kwargs: Any, tensors: list[Tensor]) -> Any:
        """Do an operation on constants."""
        inputs = None
        if op in operations.REGISTRY and any(map(self.of, tensors)):
            inputs = swap(Tensor, lambda tensor: self.of(tensor) or self._interner.constant(tensor), (args, kwargs))
        elif op in ("numpy", "array"):  # a write through the array would go unseen
            self._known.clear()
        result = function(*args, **kwargs)
        made = args[0] if op.endswith("_") else result
        if isinstance(made, Tensor) and (made.dim() or inputs) and made.numel():
            if inputs is None:
                origin = self._start(op, function, args, made)
            else:
                maker = OnCopy(function) if op.endswith("_") else function
                origin = self._interner.node(op, tuple(made.shape), made.dtype, "", maker, *inputs)
            if origin is not None:
                self._known[id(made)] = made, version_of(made), origin
        return result

    def _start(self, op: str, function: Callable[..., Any], args: Any, result: Tensor) -> Node | None:
        node, shape = self._interner.node, tuple(result.shape)
        if op in operations.FILLS:
            return self._interner.constant(result.as_strided(shape, [0] * len(shape)))
        if op == "eye":
            return node(op, shape, result.dtype, "", function, args, {"dtype": result.dtype})
        if op not in ("arange", "linspace"):
            return None
        # Positions go on in the same steps, though `linspace` chose those by the number of rows.
        start, step = result[0].item(), (result[-1] - result[0]).item() / (len(result) - 1) if len(result) > 1 else 1
        origin = node("arange", shape, result.dtype, "", torch.arange, shape, {"dtype": result.dtype})
        if step != 1:
            origin = node("mul", shape, result.dtype, "", torch.mul, (origin, type(start)(step)))
        return node("add", shape, result.dtype, "", torch.add, (origin, start)) if start else origin
