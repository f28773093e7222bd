"""Rewrite calls that would hide a dependence, invent one, or lose precision, as plainer calls in float64."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from platelet.ir import operations
from platelet.ir.graph import find, swap

Call = Callable[[str, Callable[..., Any], Any, dict[str, Any]], Any]
NARROW = frozenset((torch.float32, torch.float16, torch.bfloat16))


def widen(tensor: Tensor) -> Tensor:
    return tensor.double() if tensor.dtype in NARROW else tensor


def respell(
    call: Call,
    op: str,
    function: Callable[..., Any],
    args: Any,
    kwargs: dict[str, Any],
    leaves: list[Any],
    tensors: list[Tensor],
) -> Any:
    """Perform the operation through `call` in its plainer spelling, or return NotImplemented if it has none.

    `leaves` are the arguments, flattened, and `tensors` the tensors among them.
    """
    plainer = _with_plain_shapes(call, op, function, args, kwargs, tensors)
    if plainer is NotImplemented:
        plainer = _with_plain_types(call, op, function, args, kwargs, tensors)
    if plainer is not NotImplemented:
        return plainer
    for leaf in leaves:
        if type(leaf) is torch.dtype and leaf in NARROW:
            widened = swap(torch.dtype, lambda dtype: torch.float64 if dtype in NARROW else dtype, (args, kwargs))
            return call(op, function, *widened)
    for tensor in tensors:
        if tensor.dtype is not torch.float64 and _needs_promoting(tensor, op):
            promoted = swap(Tensor, lambda t: _convert(call, t) if _needs_promoting(t, op) else t, (args, kwargs))
            return call(op, function, *promoted)
    return NotImplemented


def _with_plain_shapes(
    call: Call, op: str, function: Callable[..., Any], args: Any, kwargs: Any, tensors: list[Tensor]
) -> Any:
    match op:
        case "broadcast_tensors":
            shapes = {tensor.shape for tensor in tensors}
            if len(shapes) <= 1:
                return tuple(tensors)
            shape = function(*tensors)[0].shape
            return tuple([_expand(call, tensor, shape) for tensor in tensors])
        case "expand_as":
            return _expand(call, args[0], args[1].shape)
        case "view_as" | "reshape_as":
            return call("reshape", Tensor.reshape, (args[0], tuple(args[1].shape)), {})
        case "unbind":
            axis = next(iter([*args[1:], *kwargs.values()]), 0)
            return tuple(call("select", Tensor.select, (args[0], axis, i), {}) for i in range(args[0].shape[axis]))
        case "reshape" if function is Tensor.view:  # a replayed tensor may be laid out differently
            return call(op, Tensor.reshape, args, kwargs)
    return NotImplemented


def _with_plain_types(
    call: Call, op: str, function: Callable[..., Any], args: Any, kwargs: Any, tensors: list[Tensor]
) -> Any:
    match op:
        case "detach" | "data":  # the value is the same, and an engine needs its true gradient
            return args[0]
        case "float" if function.__name__ == "float":
            return _convert(call, args[0])
        case "type_as" | "to" if len(args) == 2 and isinstance(args[1], Tensor):
            return _convert(call, args[0], args[1].dtype)
        case "tensor" | "as_tensor" | "new_tensor" if tensors and find(Tensor, args[op == "new_tensor" :]):
            source = args[op == "new_tensor"]
            result = _convert(call, _assemble(call, source), kwargs.get("dtype"))
            return call("clone", Tensor.clone, (source,), {}) if result is source and op != "as_tensor" else result
        case "deepcopy":
            return call("clone", Tensor.clone, args[:1], {})
    return NotImplemented


def _needs_promoting(tensor: Tensor, op: str) -> bool:
    is_narrow = tensor.dtype in NARROW or (op in operations.NEEDS_FLOATS and not tensor.is_floating_point())
    return is_narrow and op != "to" and not op.endswith("_")


def _convert(call: Call, tensor: Tensor, dtype: torch.dtype | None = torch.float64) -> Tensor:
    return tensor if dtype in (None, tensor.dtype) else call("to", Tensor.to, (tensor, dtype), {})


def _expand(call: Call, tensor: Tensor, shape: torch.Size) -> Tensor:
    return tensor if tensor.shape == shape else call("expand", Tensor.expand, (tensor, tuple(shape)), {})


def _assemble(call: Call, items: Any) -> Tensor:
    if not isinstance(items, tuple | list):
        return items if isinstance(items, Tensor) else call("tensor", torch.tensor, (items,), {})
    parts = [_assemble(call, item) for item in items]
    if all(part.numel() == 1 for part in parts):  # torch.tensor reads these as numbers
        parts = [
            call("reshape", Tensor.reshape, (part, ()), {}) if part is item and part.dim() else part
            for part, item in zip(parts, items, strict=True)
        ]
    return call("stack", torch.stack, (parts,), {})
