"""Average answers over a posterior's members, such as sets of tables or graphs."""

import numpy as np


def shares_given(log_evidence: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """From (members, rows) to weights (members, rows, 1), which are NaN in a row that no member allows.

    The joint is averaged and then normalised, so each member counts by how well it predicts the row's evidence.
    """
    with np.errstate(invalid="ignore"):
        weights = np.exp(log_evidence - log_evidence.max(0)) * prior[:, None]
        return (weights / weights.sum(0))[..., None]


def mean_and_sd(shares: np.ndarray, means: np.ndarray, sds: np.ndarray | float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """Of a mixture along the first axis."""
    mean = (shares * means).sum(0)
    return mean, np.sqrt((shares * (np.square(sds) + (means - mean) ** 2)).sum(0))
