"""Results as small tables for people, and their numbers as text."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from platelet.report.wording import NAMES, counted

if TYPE_CHECKING:
    from platelet.api.comparison import Comparison

UNLIKELY = 0.001


def fixed(number: float) -> str:
    """Four decimals, without passing a small number off as zero."""
    if math.isnan(number):
        return "undefined"
    return f"{number:.4f}" if number == 0 or 5e-5 <= abs(number) < 1e9 else f"{number:.1e}"


def significant(number: float) -> str:
    if math.isnan(number):
        return "-"
    return f"{number:.0f}" if 1e3 <= abs(number) < 1e12 else f"{number:#.4g}"


def features_of(model: Any) -> Mapping[str, Any]:
    return getattr(model, "features", {})


def column_table(features: Mapping[str, Any]) -> pd.DataFrame | None:
    """How a builder typed each column."""
    rows = {
        name: {"type": feature.kind, "missing": feature.n_missing, "because": _reason(feature)}
        for name, feature in features.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("column") if rows else None


def _reason(feature: Any) -> str:
    """A declared column shows how many labels it has too, where a stray one would otherwise go unseen."""
    labels = f", with {counted(len(feature.states), 'label')}" if feature.states else ""
    return feature.reason.replace("set by types=", f"declared{labels}")


def without_unlikely_states(summary: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """A summary that a site of many states does not swamp, and a sentence on what it leaves out."""
    is_state = summary.index.astype(str).str.fullmatch(r"P\(.* = .*\)")
    is_unlikely = is_state & (summary["mean"] < UNLIKELY).to_numpy()
    if is_unlikely.sum() <= 10:
        return summary, ""
    return summary[~is_unlikely], f"Not shown: {is_unlikely.sum():,} states, each with probability below {UNLIKELY}."


def side_by_side(comparison: "Comparison") -> pd.DataFrame:
    """A column for each estimate, and a row for each score or each part of the prediction."""
    table = comparison.table
    if table.index.nlevels > 1:
        table = pd.DataFrame({name: table.loc[name].stack(future_stack=True) for name in comparison.fits}).T
    table = table.T.rename(columns=NAMES).rename_axis(index=[None] * table.columns.nlevels, columns=None)
    if comparison.truth is None:
        is_discrete = comparison.predictions["bayes"].states is not None
        return table.rename(index=lambda state: f"P({state})", level=-1) if is_discrete else table
    table = table.astype(object)
    for count in ("rows", "undefined"):
        table.loc[count] = [int(n) if n == n else n for n in table.loc[count]]
    return table
