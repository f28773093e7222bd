"""Sufficient statistics: all that some rows say about a conjugate system's latents."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

from torch import Tensor

Arrays = dict[str, Tensor]


class Statistics(ABC):
    @abstractmethod
    def __add__(self, other: Self) -> Self:
        """For the rows of both."""

    @abstractmethod
    def scaled(self, factor: float) -> Self:
        """With each row counted this often."""

    @abstractmethod
    def serialised(self) -> Arrays:
        """Saved fits hold these arrays, so their names and meanings are fixed."""

    @classmethod
    @abstractmethod
    def restored(cls, arrays: Mapping[str, Tensor]) -> Self: ...

    grows_with_rows: ClassVar[bool] = False  # until its system compresses it


@dataclass(frozen=True, eq=False)
class Sums(Statistics):
    """Plain sums over the rows, such as counts."""

    totals: Tensor

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.totals + other.totals)

    def scaled(self, factor: float) -> "Sums":
        return Sums(factor * self.totals)

    def serialised(self) -> Arrays:
        return {"totals": self.totals}

    @classmethod
    def restored(cls, arrays: Mapping[str, Tensor]) -> "Sums":
        return Sums(arrays["totals"])
