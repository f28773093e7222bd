"""What a fit predicts for one site."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from platelet.errors import PlateletError, whole_number
from platelet.ir.graph import unbroadcast
from platelet.posterior.averaging.mixture import Bells, PredictiveMixture
from platelet.posterior.averaging.weighted import Average
from platelet.posterior.tables import index_of, interval_ends, label_array, probability_table
from platelet.predict.moments import infinite_moments
from platelet.tracing import Site, isolated

if TYPE_CHECKING:
    import pandas as pd

_MOST_PRINTED_COUNTS = 20  # beyond which pandas would show only the first and last few probabilities


@dataclass(frozen=True)
class Part:
    """The answer for some of the rows."""

    average: Average
    undefined: Tensor  # by cell
    rows: np.ndarray | None = None  # None for all of them, or for as many as there are
    is_pooled: bool = False  # they inform one another


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """P(target | given, training data). Arrays have the target's shape, and NaN where there is no answer.

    `exact` says that no sampling or approximation went into it. `error` is the largest Monte Carlo standard
    error of a probability or a mean. `notes` reports undefined rows, new groups and infinite moments.
    """

    site: Site
    parts: Sequence[Part]
    axis: int | None  # of the new rows, among the target's cells
    members: Sequence[Sequence[Any]]  # the labels along each axis of the cells
    exact: bool
    notes: tuple[str, ...]
    seed: int
    first: int = 0  # the rows before this one are only history

    def __post_init__(self) -> None:
        if added := [note for note in infinite_moments(self._mixtures) if note not in self.notes]:
            object.__setattr__(self, "notes", (*self.notes, *added))

    @property
    def error(self) -> float:
        return max(part.average.error for part in self.parts)

    @property
    def states(self) -> tuple[Any, ...] | None:
        return self.site.labels if self.site.n_states else None

    @cached_property
    def _is_defined(self) -> bool:
        return not any(unbroadcast(part.undefined).any() for part in self.parts)

    @cached_property
    def n_undefined(self) -> int:
        if self._is_defined:
            return 0
        return int(self._gather([torch.zeros(part.undefined.shape) for part in self.parts]).isnan().sum())

    def _gather(self, arrays: Sequence[Tensor], lead: int = 0) -> Tensor:
        """Join the parts' arrays, (*lead, *cells, ...), in the order of the rows."""
        blanked = list(arrays)
        for place, part in enumerate(() if self._is_defined else self.parts):
            undefined = part.undefined[(..., *[None] * (arrays[place].dim() - lead - part.undefined.dim()))]
            blanked[place] = torch.where(undefined, torch.nan, arrays[place])
        if self.axis is None:
            return blanked[0]
        if self.parts[0].rows is None:
            return blanked[0].narrow(lead + self.axis, self.first, len(self.members[self.axis]))
        order = np.concatenate([part.rows for part in self.parts]).argsort()
        return torch.cat(blanked, lead + self.axis).index_select(lead + self.axis, torch.from_numpy(order))

    @cached_property
    def _probs(self) -> Tensor:
        if self.states is None:
            raise PlateletError(f"Site {self.site.name!r} has no states. Use .mean, .sd, .interval() or .sample().")
        return self._gather([part.average.probs for part in self.parts if part.average.probs is not None])

    @property
    def _mixtures(self) -> list[PredictiveMixture]:
        return [part.average.mixture for part in self.parts if part.average.mixture is not None]

    @property
    def _bells(self) -> Bells | None:
        """The whole answer, if its moments need no PyTorch."""
        mixture = self.parts[0].average.mixture
        return mixture if isinstance(mixture, Bells) and len(self.parts) == 1 and self._is_defined else None

    def probs_array(self) -> np.ndarray:
        """The probabilities as a new array, with the states along its last axis."""
        return self._probs.numpy().copy()

    @cached_property
    def probs(self) -> "pd.DataFrame":
        """A row for each new row, and a column for each state."""
        return probability_table(self._probs, self.site, self.members)

    @cached_property
    def _values(self) -> Tensor:
        """What each state counts as in a mean: its label if all are numbers, and otherwise its code."""
        labels = self.site.labels
        values = labels if all(isinstance(label, Real) for label in labels) else range(len(labels))
        return torch.tensor([float(value) for value in values], dtype=torch.float64)

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        if self.states is not None:
            mean = self._probs @ self._values
            return mean, (self._probs * (self._values - mean[..., None]) ** 2).sum(-1)
        with isolated(self.seed):
            means, variances = zip(*(mixture.moments for mixture in self._mixtures), strict=True)
        return self._gather(means), self._gather(variances)

    @property
    def mean(self) -> np.ndarray:
        """States count as their labels if those are numbers, and otherwise as their codes."""
        if self.states is not None:
            return (self._probs @ self._values).numpy()
        if bells := self._bells:
            return bells.loc()
        with isolated(self.seed):
            return self._gather([mixture.mean for mixture in self._mixtures]).numpy().copy()

    @property
    def sd(self) -> np.ndarray:
        """Of the target itself, noise included. `error` is that of the computation."""
        return bells.sd() if (bells := self._bells) else self._moments[1].sqrt().numpy()

    def interval(self, p: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of the central interval that holds this much probability."""
        levels = list(interval_ends(p).values())
        with isolated(self.seed):
            if self.states is None:
                ends = self._gather([mixture.quantiles(levels) for mixture in self._mixtures], 1)
            else:
                values, order = self._values.sort()
                below = self._probs[..., order].cumsum(-1)
                ends = torch.stack([values[(below[..., :-1] < level).sum(-1)] + 0 * below[..., 0] for level in levels])
        return ends[0].numpy(), ends[1].numpy()

    def sample(self, k: int = 1, seed: int | None = None) -> np.ndarray:
        """`k` draws for each row, first axis first. States come as their labels, and None where undefined."""
        whole_number("k", k, 1)
        with isolated(self.seed if seed is None else whole_number("seed", seed, 0)):
            if self.states is None:
                return self._gather([mixture.sample(k) for mixture in self._mixtures], 1).numpy()
            below = self._probs.cumsum(-1)
            codes = (below[..., :-1] <= torch.rand(k, *below.shape[:-1], 1) * below[..., -1:]).sum(-1).numpy()
        labels = label_array(self.states)[codes]
        return np.where(below[..., 0].isnan().numpy(), np.array(None), labels) if self.n_undefined else labels

    def table(self, interval: float = 0.9) -> "pd.DataFrame":
        """The probabilities of the states or, for any other site, the mean, sd and central interval."""
        return self._moments_table(interval) if self.states is None else self.probs

    def _moments_table(self, interval: float = 0.9) -> "pd.DataFrame":
        import pandas as pd

        headings = "mean", "sd", *interval_ends(interval)
        columns = dict(zip(headings, (self.mean, self.sd, *self.interval(interval)), strict=True))
        inner = self.mean.shape[len(self.members) :]
        names = [self.site.columns if self.site.columns and len(inner) == 1 else range(size) for size in inner]
        return pd.DataFrame(
            {name: values.ravel() for name, values in columns.items()}, index_of([*self.members, *names])
        )

    def __repr__(self) -> str:
        kind = "exact" if self.exact else f"an estimate, Monte Carlo error up to {self.error:.2g}"
        is_wide_count = self.site.states is None and (self.site.n_states or 0) > _MOST_PRINTED_COUNTS
        table = self._moments_table() if is_wide_count else self.table()
        return "\n".join([f"Prediction of {self.site.name} ({kind})", repr(table), *self.notes])
