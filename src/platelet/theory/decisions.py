"""From probabilities to actions."""

from typing import Any

import numpy as np
import pandas as pd

from platelet.errors import DataError, listing


def decide(probs: Any, costs: Any) -> pd.DataFrame:
    """For each row, the `action` of least expected loss, that `loss`, and its `margin` over the next best action.

    `probs` is a prediction, or a table of rows by states. `costs` is {action: {state: cost}}, or a DataFrame of actions
    by states. A tie has margin zero and goes to the first action. A row with no probabilities has no action.
    """
    probs = getattr(probs, "probs", probs)
    table = pd.DataFrame([probs] if isinstance(probs, pd.Series | dict) else probs).astype(float)
    prices = costs if isinstance(costs, pd.DataFrame) else pd.DataFrame.from_dict(costs, orient="index")
    if set(prices.columns) != set(table.columns) or not (prices.astype(float) > -np.inf).all(axis=None):
        raise DataError(
            f"Every action needs a cost for each of the states {listing(table.columns)}, but the costs are for "
            f"{listing(prices.dropna(axis=1).columns) or 'none'}. Write them as {{action: {{state: cost}}}}. "
            "Name the columns of an array: pandas.DataFrame(probs, columns=classifier.classes_)."
        )
    chances = table.to_numpy()
    if (chances < 0).any() or (abs(chances.sum(1) - 1) > 1e-3).any():
        raise DataError("Each row of probs must be probabilities that sum to one.")

    amounts = prices[table.columns].to_numpy(float).T
    forbidden = np.isinf(amounts)  # an infinite cost counts only in a state that can happen
    losses = np.where((chances > 0) @ forbidden, np.inf, chances @ np.where(forbidden, 0, amounts))
    ranked = np.sort(np.column_stack([losses, np.full(len(losses), np.inf)]), axis=1)
    with np.errstate(invalid="ignore"):
        margin = np.where(ranked[:, 1] == ranked[:, 0], 0, ranked[:, 1] - ranked[:, 0])
    decisions = pd.DataFrame({"action": prices.index[losses.argmin(1)], "loss": ranked[:, 0], "margin": margin})
    return decisions.where(pd.Series(~np.isnan(chances).any(1)), axis=0).set_axis(table.index)
