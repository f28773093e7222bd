"""Learning is inference over parameters: one driver for plain Pyro models."""

from importlib import import_module
from typing import Any

# Names load on first use, so that `import platelet` does not import torch.
_HOMES = {
    "PlateletError": "platelet.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'platelet' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
