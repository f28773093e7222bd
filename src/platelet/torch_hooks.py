"""Every private part of PyTorch that Platelet uses. Each is checked, and has a slower stand-in."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

# Called in place of each ATen operation, with the operation, its arguments and its keywords.
Handler = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
INVERSE_FIELD = "_inv"  # where a transform and its inverse hold each other


class Signature(NamedTuple):
    name: str  # without namespace or overload, such as "add_"
    is_view: bool
    writes: tuple[int, ...]  # positions of the arguments that it changes


def intercept_operations(handler: Handler) -> AbstractContextManager[Any] | None:
    """A context that hands this thread's ATen operations to `handler`; None if PyTorch does not do that as expected."""
    return _interceptor(handler) if _intercepts() else None


def signature(operation: Any) -> Signature:
    """Describe an operation that was handed to a handler."""
    schema = operation._schema
    aliases = [argument.alias_info for argument in schema.arguments]
    writes = tuple(place for place, alias in enumerate(aliases) if alias is not None and alias.is_write)
    return Signature(schema.name.removeprefix("aten::"), not writes and any(aliases), writes)


def version_of(tensor: Tensor) -> object:
    """Equal at two times only if the tensor was not written to between them. If PyTorch cannot tell, never equal."""
    if not _counts_writes():
        return object()
    try:
        return tensor._version
    except RuntimeError:  # it was made in inference mode, outside which it cannot be written to
        return 0


def validates_arguments() -> bool:
    """Whether distributions do by default. There is a public setter, but no getter."""
    if isinstance(default := getattr(torch.distributions.Distribution, "_validate_args", None), bool):
        return default
    try:
        torch.distributions.Exponential(torch.tensor(-1.0))
    except ValueError:
        return True
    return False


def scale_factor(distribution: Any) -> Tensor:
    """A multivariate distribution's `scale_tril`, if possible without a copy for each member of its batch."""
    factor, size = getattr(distribution, "_unbroadcasted_scale_tril", None), distribution.event_shape[-1]
    return factor if isinstance(factor, Tensor) and factor.shape[-2:] == (size, size) else distribution.scale_tril


def _interceptor(handler: Handler) -> AbstractContextManager[Any]:
    from torch.utils._python_dispatch import TorchDispatchMode

    class Interceptor(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # otherwise the first operation imports torch._dynamo, which takes over a second

        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return handler(func, args, kwargs or {})

    return Interceptor()


def _trial(holds: Callable[[], bool]) -> Any:
    """Run once. A hook that has changed may fail in any way."""

    @cache
    def passes() -> bool:
        try:
            return holds()
        except Exception:
            return False

    return passes


@_trial
def _intercepts() -> bool:
    seen, ones = [], torch.ones(2, 2)

    def note(operation: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        seen.append(signature(operation))
        return operation(*args, **kwargs)

    with _interceptor(note):
        result = ones.neg().t().add_(ones, alpha=3)
    return seen == [("neg", False, ()), ("t", True, ()), ("add_", False, (0,))] and bool((result == 2).all())


@_trial
def _counts_writes() -> bool:
    with torch.inference_mode(False):
        tensor = torch.zeros(2)
        before = tensor._version
        is_steady = tensor._version == before
        tensor[1:].add_(1)
        return is_steady and tensor._version != before


_counts_writes()  # now, since later it could be taken for a part of the model that is being recorded
