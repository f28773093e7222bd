"""Covariances held as factors: a matrix F for F @ F.T, or a vector of sds for a diagonal.

A factor has the square root of its covariance's condition number, so correlations near one survive rounding.
"""

import numpy as np


def spread(factor: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Rows of standard normal noise, turned into offsets from the mean."""
    return noise * factor if factor.ndim == 1 else noise @ factor.T


def sds(factor: np.ndarray) -> np.ndarray:
    return factor if factor.ndim == 1 else np.linalg.norm(factor, axis=1)


def triangular(factor: np.ndarray) -> np.ndarray:
    """The Cholesky factor of the same covariance."""
    upper = np.asarray(np.linalg.qr(factor.T, mode="r"))
    return upper.T * np.sign(np.diag(upper))


def log_normaliser(factor: np.ndarray) -> float:
    """What to take from -|noise|^2 / 2 to get a Gaussian's log density. A matrix must be triangular."""
    return np.log(np.sqrt(2 * np.pi) * (factor if factor.ndim == 1 else np.diag(factor))).sum()
