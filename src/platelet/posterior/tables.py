"""Results as labelled arrays and frames."""

from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from platelet.errors import PlateletError
from platelet.tracing import Program, Site

if TYPE_CHECKING:
    import pandas as pd


def members_of(program: Program, site: Site) -> list[Sequence[Any]]:
    """The labels along each axis of a site's value: declared ones, a plate's members, or positions."""
    members: list[Sequence[Any]] = [range(size) for size in site.shape]
    for plate in site.plates:
        members[site.axis(plate)] = [] if plate == program.rows and program.is_empty else program.members(plate)
    for axis, labels in enumerate(site.axis_labels or ()):
        members[axis] = members[axis] if labels is None else labels
    return members


def label_array(labels: Sequence[Any]) -> np.ndarray:
    return np.array(labels, dtype=None if all(isinstance(label, Real) for label in labels) else object)


def index_of(members: Sequence[Sequence[Any]]) -> "pd.Index":
    import pandas as pd

    members = [labels for labels in members if len(labels) != 1] or members[:1] or [range(1)]
    return pd.Index(members[0]) if len(members) == 1 else pd.MultiIndex.from_product(members)


def probability_table(probs: Tensor, site: Site, members: Sequence[Sequence[Any]]) -> "pd.DataFrame":
    import pandas as pd

    states = pd.Index(site.labels, name=site.name, tupleize_cols=False)
    return pd.DataFrame(probs.reshape(-1, len(states)).numpy(), index_of(members), states, copy=True)


def interval_ends(p: float) -> dict[str, float]:
    """The levels at the ends of a central interval, under their headings, such as "5%" and "95%"."""
    if not (isinstance(p, Real) and 0 < p < 1):
        raise PlateletError(f"An interval holds a probability between 0 and 1, such as 0.9, not {p!r}.")
    return {f"{100 * level:.12g}%": level for level in ((1 - p) / 2, (1 + p) / 2)}
