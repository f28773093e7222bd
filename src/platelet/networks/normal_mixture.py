"""The answer to a query about continuous nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from platelet.errors import PlateletError

if TYPE_CHECKING:
    import pandas as pd

STATISTICS = ("mean", "sd", "5%", "95%")
_MOST_STEPS = 200


@dataclass(frozen=True, eq=False)
class Components:
    """A mixture of normals for each row. The points of a group share its covariance."""

    weights: np.ndarray  # rows x groups x points
    means: np.ndarray  # rows x groups x nodes x points
    covariances: np.ndarray  # rows x groups x nodes x nodes

    @cached_property
    def mean(self) -> np.ndarray:
        first = self.means[:, 0, :, 0]  # so that a known value comes back with every digit
        return first + np.einsum("rgp,rgnp->rn", self.weights, self.means - first[:, None, :, None])

    @cached_property
    def covariance(self) -> np.ndarray:
        centred = self.means - self.mean[:, None, :, None]
        between = (centred * self.weights[:, :, None]) @ centred.mT
        return (between + self.weights.sum(-1)[..., None, None] * self.covariances).sum(1)

    @property
    def sd(self) -> np.ndarray:
        return np.sqrt(np.diagonal(self.covariance, 0, -2, -1))

    @cached_property
    def _sds(self) -> np.ndarray:
        return np.sqrt(np.diagonal(self.covariances, 0, -2, -1))[..., None]

    def of(self, place: int) -> Components:
        one = slice(place, place + 1)
        return Components(self.weights, self.means[:, :, one], self.covariances[:, :, one, one])

    def _average(self, values: np.ndarray) -> np.ndarray:
        return np.einsum("rgp,rgnp->rn", self.weights, values)

    def _scores(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            scores = (values[:, None, :, None] - self.means) / self._sds
        return np.where(np.isnan(scores), np.inf, scores)  # a point mass is at or below itself

    def cdf(self, values: np.ndarray) -> np.ndarray:
        """`values` are rows x nodes."""
        from scipy.special import ndtr

        return self._average(ndtr(self._scores(values)))

    def quantile(self, level: float) -> np.ndarray:
        """By Newton's method, inside a bracket that is halved whenever a step would leave it."""
        from scipy.special import ndtri

        if (self._sds <= 1e-6 * self.sd[:, None, :, None]).all():  # a cloud of points
            points = np.moveaxis(self.means, 2, 1).reshape(*self.mean.shape, -1)
            weights = np.broadcast_to(self.weights.reshape(len(points), 1, -1), points.shape)
            return np.quantile(points, level, -1, method="inverted_cdf", weights=weights)
        own = self.means + self._sds * ndtri(level)
        low, high = own.min((1, 3)), own.max((1, 3))
        point = np.clip(self.mean + self.sd * ndtri(level), low, high)
        for _ in range(_MOST_STEPS):
            excess = self.cdf(point) - level
            is_found = (abs(excess) < 1e-11 * min(level, 1 - level) + 1e-15) | ~(high - low > 1e-13 * self.sd)
            if (is_found | (np.nextafter(low, high) >= high)).all():
                break
            low, high = np.where(excess < 0, point, low), np.where(excess < 0, high, point)
            with np.errstate(all="ignore"):
                density = self._average(np.exp(-0.5 * self._scores(point) ** 2) / self._sds) / np.sqrt(2 * np.pi)
                step = point - excess / density
            point = np.where(is_found, point, np.where((low < step) & (step < high), step, (low + high) / 2))
        return point

    def statistics(self) -> np.ndarray:
        """Rows x nodes x STATISTICS."""
        return np.stack([self.mean, self.sd, self.quantile(0.05), self.quantile(0.95)], -1)


class NormalMixture:
    """The distribution of continuous nodes. Each result is a number for one node, or a Series for a list of nodes.

    `attrs["exact"]` says whether it is exact. If not, `attrs["standard_error"]` has that of each node's mean.
    """

    def __init__(self, nodes: Sequence[str], components: Components, attrs: dict[str, Any], is_single: bool) -> None:
        self.nodes, self.attrs = tuple(nodes), attrs
        self._components, self._is_single = components, is_single

    def _labelled(self, values: np.ndarray) -> Any:
        import pandas as pd

        return float(values[0, 0]) if self._is_single else pd.Series(values[0], list(self.nodes))

    def __getitem__(self, node: str) -> NormalMixture:
        """One node's own distribution."""
        if node not in self.nodes:
            raise KeyError(node)
        place = self.nodes.index(node)
        errors = {key: [own[place]] for key, own in self.attrs.items() if key == "standard_error"}
        return NormalMixture([node], self._components.of(place), self.attrs | errors, is_single=True)

    @property
    def mean(self) -> Any:
        return self._labelled(self._components.mean)

    @property
    def sd(self) -> Any:
        return self._labelled(self._components.sd)

    @property
    def covariance(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._components.covariance[0], list(self.nodes), list(self.nodes), copy=True)

    def cdf(self, value: float) -> Any:
        """The probability of this value or less."""
        if isinstance(value, bool) or not isinstance(value, Real) or value != value:
            raise PlateletError(f"cdf takes one number, not {value!r}.")
        return self._labelled(self._components.cdf(np.full((1, len(self.nodes)), float(value))))

    def quantile(self, level: float) -> Any:
        return self._labelled(self._components.quantile(probability("A quantile's level", level)))

    def interval(self, mass: float = 0.9) -> tuple[Any, Any]:
        """The ends of the central interval."""
        tail = (1 - probability("An interval's mass", mass)) / 2
        return self.quantile(tail), self.quantile(1 - tail)

    def summary(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._components.statistics()[0], list(self.nodes), list(STATISTICS))

    def __repr__(self) -> str:
        table = in_digits(self.summary(), "{:.5g}".format).to_string()
        if self.attrs["exact"]:
            return table
        return f"{table}\nAn estimate: the mean has a standard error of {max(self.attrs['standard_error']):.1g}."


def in_digits(summary: pd.DataFrame, usual: Callable[[float], str]) -> pd.DataFrame:
    """As text. Where the `usual` form would be off by over a tenth of the sd, a number gets the digits to mend that."""

    def text(number: float, sd: float) -> str:
        if not abs(float(usual(number)) - number) > sd / 10:
            return usual(number)
        return str(round(number, 1 - math.floor(math.log10(sd)))) if sd else f"{number:.15g}"

    return summary.apply(lambda row: row.map(lambda number: text(number, row["sd"])), axis=1)


def probability(what: str, value: Any) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise PlateletError(f"{what} must be a probability between 0 and 1, such as 0.9, not {value!r}.")
    return float(value)
