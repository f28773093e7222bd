"""Rewrite calls that would hide a dependence, invent one, or lose precision, as plainer calls in float64."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from platelet.program import operations
from platelet.program.graph import find, swap

Call = Callable[[str, Callable[..., Any], Any, dict[str, Any]], Any]
_NARROW = (torch.float32, torch.float16, torch.bfloat16)


def widen(tensor: Tensor) -> Tensor:
    return tensor.double() if tensor.dtype in _NARROW else tensor


def respell(call: Call, op: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Perform the operation through `call` in its plainer spelling, or return NotImplemented if it has none."""

    def convert(tensor: Tensor, dtype: torch.dtype | None = torch.float64) -> Tensor:
        return tensor if dtype in (None, tensor.dtype) else call("to", Tensor.to, (tensor, dtype), {})

    def expand(tensor: Tensor, shape: torch.Size) -> Tensor:
        return tensor if tensor.shape == shape else call("expand", Tensor.expand, (tensor, tuple(shape)), {})

    def assemble(items: Any) -> Tensor:
        if not isinstance(items, tuple | list):
            return items if isinstance(items, Tensor) else torch.tensor(items)
        parts = [assemble(item) for item in items]
        if all(part.numel() == 1 for part in parts):  # torch.tensor reads these as numbers
            parts = [
                call("reshape", Tensor.reshape, (part, ()), {}) if part is item and part.dim() else part
                for part, item in zip(parts, items, strict=True)
            ]
        return call("stack", torch.stack, (parts,), {})

    match op:
        case "detach" | "data":  # the value is the same, and an engine needs its true gradient
            return args[0]
        case "float" if function.__name__ == "float":
            return convert(args[0])
        case "broadcast_tensors":
            tensors = find(Tensor, args)
            shape = torch.broadcast_shapes(*(tensor.shape for tensor in tensors))
            return tuple(expand(tensor, shape) for tensor in tensors)
        case "expand_as":
            return expand(args[0], args[1].shape)
        case "view_as" | "reshape_as":
            return call("reshape", Tensor.reshape, (args[0], tuple(args[1].shape)), {})
        case "type_as" | "to" if len(args) == 2 and isinstance(args[1], Tensor):
            return convert(args[0], args[1].dtype)
        case "unbind":
            axis = next(iter([*args[1:], *kwargs.values()]), 0)
            return tuple(call("select", Tensor.select, (args[0], axis, i), {}) for i in range(args[0].shape[axis]))
        case "tensor" | "as_tensor" | "new_tensor" if find(Tensor, args[op == "new_tensor" :]):
            return convert(assemble(args[op == "new_tensor"]), kwargs.get("dtype"))
        case "reshape" if function is Tensor.view:  # a replayed tensor may be laid out differently
            return call(op, Tensor.reshape, args, kwargs)

    if any(dtype in _NARROW for dtype in find(torch.dtype, (args, kwargs))):
        return call(op, function, *swap(torch.dtype, lambda d: torch.float64 if d in _NARROW else d, (args, kwargs)))

    def is_narrow(tensor: Tensor) -> bool:
        return tensor.dtype in _NARROW or (op in operations.NEEDS_FLOATS and not tensor.is_floating_point())

    if op != "to" and not op.endswith("_") and any(map(is_narrow, find(Tensor, (args, kwargs)))):
        return call(op, function, *swap(Tensor, lambda t: convert(t) if is_narrow(t) else t, (args, kwargs)))
    return NotImplemented
