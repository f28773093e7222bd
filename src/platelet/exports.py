"""A package's names that load on first use, so that importing the package does not import PyTorch."""

from collections.abc import Callable, Mapping
from importlib import import_module

from platelet.collector import collector_paused


def on_first_use(package: str, homes: Mapping[str, str]) -> Callable[[str], object]:
    """The package's `__getattr__`. `homes` gives each name's module, relative to the package; a subpackage is its own.

    A type checker cannot follow this, so the package also imports the same names under `TYPE_CHECKING`.
    """

    def find(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with collector_paused():  # it would search PyTorch's heap again and again, and find nothing
            home = import_module(f"{package}.{homes[name]}")
        return home if homes[name] == name else getattr(home, name)

    return find
