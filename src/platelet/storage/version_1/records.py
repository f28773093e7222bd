"""The records of a file of version 1."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from platelet.data import Column
from platelet.engines.conjugate.gaussian.statistics import Squares
from platelet.engines.likelihood_summary import LikelihoodSummary
from platelet.models.columns import Feature
from platelet.networks import Network
from platelet.posterior.stored_locals import StoredLocals
from platelet.posterior.updating.reweighting import Particles
from platelet.storage.codec import Decoder, Json
from platelet.storage.version_1.builders import Recipe, graph_of
from platelet.tracing.axes.columns import Cells


def scattered(count: int) -> np.ndarray:
    """Numbers in [0, 1) with no simple pattern, which are the same on every machine."""
    return (np.arange(1, count + 1) ** 2 % 1_000_003 * 618_034 % 1_000_003) / 1_000_003


@dataclass(frozen=True)
class Blank:
    """Stands in for an array whose cells are withheld. `fill` is "gaps", "zeros", "ones" or "fractions"."""

    shape: tuple[int, ...]
    dtype: str
    fill: str
    labels: tuple[Any, ...] | None

    def column(self, name: str) -> Column:
        if self.labels is not None:
            return Cells(np.full(self.shape, -(self.fill == "gaps"), np.int32), self.labels).column(name)
        if self.fill == "fractions":
            return Column.holding(name, 0.1 + 0.8 * scattered(math.prod(self.shape)).reshape(self.shape))
        if self.fill == "gaps":
            return Column.holding(name, np.full(self.shape, np.nan))
        return Column.holding(name, np.full(self.shape, self.fill == "ones", self.dtype))


@dataclass(frozen=True, eq=False)
class Inputs:
    """All that the model was read on."""

    arrays: dict[str, Cells | Blank]
    constants: dict[str, Any]
    n_rows: int
    is_frame: bool
    index: list[Any] | None
    weights: Tensor | None
    sizes: dict[str, int]
    states: dict[str, tuple[Any, ...]]
    roles: dict[str, str | None]
    summaries: dict[str, Tensor] | None  # those that are fixed, whatever the arrays hold
    unplated: tuple[str, ...]  # observed sites that the model puts in no plate
    unobserved: tuple[str, ...]  # sites whose `obs=` counts only if it comes from an argument


@dataclass(frozen=True, eq=False)
class RowlessInputs:
    """Of a fit without rows."""

    inputs: Inputs
    repeats: tuple[str, ...]  # the plates and loops whose members are rows
    withheld: tuple[str, ...]
    observed: tuple[str, ...]  # those among them that had data
    obstacle: str | None  # why a row depends on more than its own cells


def _likelihood(tallies: list[Any], **parts: Any) -> LikelihoodSummary:
    return LikelihoodSummary.restored({"systems": tallies, **parts})  # type: ignore[typeddict-item]


def _counts(counts: Tensor, **names: Any) -> dict[str, Any]:
    return {"family": "dirichlet", "arrays": {"totals": counts}, **names}


def _squares(latents: tuple[str, ...], priors: tuple[str, ...], **parts: Any) -> dict[str, Any]:
    arrays = Squares.about(**parts).serialised()
    return {"family": "normal-wishart", "arrays": arrays, "latents": latents, "priors": priors}


_MAKERS = {
    **{cls.__name__: cls for cls in (Blank, Cells, Feature, Inputs, Recipe, StoredLocals)},
    **dict.fromkeys(["Mark", "Memory", "Snapshot"], dict),
    "Counts": _counts,
    "Graph": graph_of,
    "Ledger": _likelihood,
    "Outline": RowlessInputs,
    "Particles": lambda worlds, **parts: Particles(worlds, **parts),
    "Squares": _squares,
    "network": lambda parts: Network(*parts),
}


def read_records(tree: Json, content: bytes) -> Any:
    unread = len(content)  # arrays do not overlap, so a small file cannot fill the memory

    def array(dtype: str, shape: list[int], start: int) -> np.ndarray:
        nonlocal unread
        kind = np.dtype(dtype)
        unread -= math.prod(shape) * kind.itemsize
        if unread < 0 or min(shape, default=0) < 0 or kind.kind not in "biuf":
            raise ValueError("an array is larger than the file")
        return np.frombuffer(content, kind.newbyteorder("<"), math.prod(shape), start).astype(kind).reshape(shape)

    return Decoder(_MAKERS | {"array": array, "tensor": lambda **place: torch.from_numpy(array(**place))})(tree)
