"""Each row of a summary as marks on a line, to stand in the table beside its numbers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from platelet.api.posterior import Posterior
from platelet.tracing import Site


class Marks(NamedTuple):
    """Places across the cell, in per cent. What is not finite has none."""

    spans: dict[str, tuple[float, float]]  # the "wide" interval of 90%, and the "narrow" one of 50%
    points: dict[str, float]  # by estimate
    zero: float | None
    is_first: bool  # of its site, and so of a new scale


def marks_of(posterior: Posterior, sites: Sequence[Site], columns: Mapping[str, np.ndarray]) -> Iterator[Marks]:
    """`columns` hold the "5%", the "95%" and some estimates of these sites' entries. A site's rows share a scale."""
    start = 0
    for site in sites:
        draws = posterior.draws(site.name).astype(float, copy=False)
        quartiles = np.quantile(draws.reshape(draws.shape[0] * draws.shape[1], -1), [0.25, 0.75], axis=0)
        rows = slice(start, start := start + quartiles.shape[1])
        own = {name: column[rows] for name, column in columns.items()} | {"25%": quartiles[0], "75%": quartiles[1]}
        yield from _on_one_scale(own)


def _on_one_scale(columns: Mapping[str, np.ndarray]) -> Iterator[Marks]:
    values = np.column_stack(list(columns.values()))
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)

    def place(value: float) -> float:
        return round(4 + 92 * float((value - low) / (high - low)), 1) if high > low else 50.0

    for number, row in enumerate(values):
        at = {name: place(value) for name, value in zip(columns, row, strict=True) if np.isfinite(value)}
        ends = {"wide": ("5%", "95%"), "narrow": ("25%", "75%")}
        spans = {kind: (at[left], at[right]) for kind, (left, right) in ends.items() if left in at and right in at}
        points = {name: spot for name, spot in at.items() if not name.endswith("%")}
        yield Marks(spans, points, place(0.0) if low < 0 < high else None, not number)
