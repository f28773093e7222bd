"""Give a model that runs on other rows the summaries of its training rows, such as `x.mean()`."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from platelet.ir.fingerprints import fingerprint, of_constant
from platelet.ir.graph import find


class FrozenSummaries:
    """`values` are by fingerprint. With none, it does nothing."""

    def __init__(self, values: Mapping[str, Tensor]) -> None:
        self.values = values
        self._names: dict[int, tuple[Tensor, str]] = {}

    def name(self, tensor: Tensor, name: str) -> None:
        if self.values:
            self._names[id(tensor)] = tensor, name

    def _describe(self, item: Any) -> str | None:
        if not isinstance(item, Tensor):
            return None
        return self._names[id(item)][1] if id(item) in self._names else of_constant(item)

    def recall(self, op: str, arguments: Any, perform: Callable[[], Any], made: Callable[[Tensor], Tensor]) -> Any:
        """The training value of an operation if it has one, and otherwise what `perform` gives."""
        if self._names.keys().isdisjoint(map(id, find(Tensor, arguments))):
            return perform()

        def named(result: Any, name: str) -> Any:
            result = made(self.values[name].clone()) if name in self.values and result is None else result
            if isinstance(result, Tensor):
                self.name(result, name)
            return result

        whole = fingerprint(op, None, arguments, self._describe)
        if whole in self.values and whole.startswith(f"{op} "):
            return named(None, whole)
        with warnings.catch_warnings(action="ignore"):  # one new row has no spread, but its own is not used
            result = perform()
        if isinstance(result, tuple | list) and result and isinstance(result[0], Tensor):
            names = [fingerprint(op, part, arguments, self._describe) for part in range(len(result))]
            parts = zip(result, names, strict=True)
            return type(result)([named(None if name in self.values else part, name) for part, name in parts])
        named(arguments[0][0] if op.endswith("_") else result, whole)
        return result
