"""Shattering and VC dimension. A class is a table with a row for each hypothesis and a column for each point."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from platelet.errors import DataError, LimitError

_MOST_SUBSETS = 200_000  # of one size
_MOST_LABELINGS = 5_000  # each costs a linear program


def shatters(labelings: Any, points: Sequence[int] | None = None) -> bool:
    """Whether the hypotheses label the points at these positions, or all of them, in every possible way."""
    table = _truth_table(labelings)
    return _is_complete(table if points is None else table[:, list(points)])


def vc_dimension(labelings: Any) -> int:
    """The size of the largest set of points that the hypotheses shatter."""
    table = np.unique(_truth_table(labelings), axis=0)
    shattered: list[tuple[int, ...]] = [()]
    while True:
        # Every part of a shattered set is shattered, so only those sets need to grow.
        grown = [(*points, new) for points in shattered for new in range(max(points, default=-1) + 1, table.shape[1])]
        if len(grown) > _MOST_SUBSETS:
            raise LimitError(
                f"The dimension is at least {len(shattered[0])}, and to go on would test {len(grown):,} sets of "
                "points. Use fewer points, or test chosen sets with shatters()."
            )
        if not (larger := [points for points in grown if _is_complete(table[:, points])]):
            return len(shattered[0])
        shattered = larger


def linear_labelings(points: Any) -> np.ndarray:
    """Every way in which a hyperplane can label these points, which are the rows of a matrix."""
    from scipy.optimize import linprog

    places = np.asarray(points, float)
    if places.ndim != 2 or not places.size or not np.isfinite(places).all():
        raise DataError(f"Points are the rows of a matrix of finite numbers, but this has shape {places.shape}.")
    places = (places - places.mean(0)) / np.where(np.ptp(places, 0) > 0, np.ptp(places, 0), 1)
    lifted = np.column_stack([places, np.ones(len(places))])

    def is_separable(signs: tuple[int, ...]) -> bool:
        margins = np.array(signs)[:, None] * lifted[: len(signs)]
        return linprog(np.zeros(lifted.shape[1]), -margins, -np.ones(len(signs)), bounds=(None, None)).success

    found: list[tuple[int, ...]] = [(1,)]  # the other half are their opposites
    for _ in places[1:]:
        if 2 * len(found) > _MOST_LABELINGS:
            raise LimitError(f"Hyperplanes label these points in over {_MOST_LABELINGS:,} ways. Use fewer points.")
        found = [(*signs, sign) for signs in found for sign in (1, -1) if is_separable((*signs, sign))]
    return np.vstack([np.array(found) > 0, np.array(found) < 0])


def _truth_table(labelings: Any) -> np.ndarray:
    table = np.asarray(labelings)
    if table.ndim != 2 or not len(table) or not np.isin(table, (0, 1)).all():
        raise DataError("A class is a table of true and false, or 1 and 0: a row a hypothesis, and a column a point.")
    return table.astype(bool)


def _is_complete(table: np.ndarray) -> bool:
    ways = 2 ** table.shape[1]
    return len(table) >= ways and len(np.unique(table @ 2 ** np.arange(table.shape[1]))) == ways
