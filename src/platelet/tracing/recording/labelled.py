"""Codes that know their labels, so that a model may write `group == "drug"`. To a plain tensor that is just False."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn import Parameter

from platelet.errors import ModelError, did_you_mean
from platelet.ir import operations

_KEEP_CODES = operations.SAME_CELLS | {"getitem", "select", "index_select", "unbind", "float"}


@dataclass
class Codebook:
    """The labels of an argument or a site, in the order of their codes."""

    name: str
    labels: tuple[Any, ...]
    is_consulted: bool = False

    def code(self, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if value not in self.labels:
            raise ModelError(
                f"The model compares {self.name!r} with {value!r}, which is not one of its labels."
                f"{did_you_mean(value, self.labels)} A pandas Categorical can declare a label that no row has."
            )
        self.is_consulted = True
        return self.labels.index(value)


class Labelled(Tensor):
    codebook: Codebook
    __torch_function__: Any = Parameter.__torch_function__  # as with a parameter, results are plain tensors
    __hash__ = Tensor.__hash__

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return Tensor.__eq__(self, self.codebook.code(other))

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return Tensor.__ne__(self, self.codebook.code(other))


def labelled(codes: Any, codebook: Codebook) -> Tensor:
    """The same object, since the recorder knows a tensor by its identity."""
    codes.__class__, codes.codebook = Labelled, codebook
    return codes


def pass_labels_on(op: str, source: Labelled, result: Any) -> None:
    if op in _KEEP_CODES:
        for part in result if isinstance(result, tuple) else (result,):
            if type(part) is Tensor:
                labelled(part, source.codebook)
