"""Every private PyTorch hook that Platelet relies on. Without them, densities run eagerly."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

# Called in place of each ATen operation, with the operation, its arguments and its keywords.
Handler = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]


class Signature(NamedTuple):
    name: str  # without namespace or overload, such as "add_"
    is_view: bool
    writes: tuple[int, ...]  # positions of the arguments that it changes


def intercept_operations(handler: Handler) -> AbstractContextManager[Any] | None:
    """A context that hands this thread's ATen operations to `handler`; None if PyTorch lacks the hook."""
    try:
        from torch._C import FunctionSchema  # noqa: F401 (`signature` reads these)
        from torch.utils._python_dispatch import TorchDispatchMode
    except ImportError:
        return None

    class Interceptor(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # otherwise the first operation imports torch._dynamo, which takes over a second

        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return handler(func, args, kwargs or {})

    return Interceptor()


def signature(operation: Any) -> Signature:
    """Describe an operation that was handed to a handler."""
    schema = operation._schema
    aliases = [argument.alias_info for argument in schema.arguments]
    writes = tuple(place for place, alias in enumerate(aliases) if alias is not None and alias.is_write)
    return Signature(schema.name.removeprefix("aten::"), not writes and any(aliases), writes)
