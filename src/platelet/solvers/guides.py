"""Gaussian guides, each with one natural-gradient step, and a place for them to start."""

from collections.abc import Callable

import numpy as np

from platelet.density.target import Target
from platelet.solvers.quasi_newton import covariance_factor, maximize
from platelet.solvers.secant import InverseHessian

Evaluate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

RATE = 0.7
SMALLEST_SHRINK = 0.3  # of a precision, in one step
TRUSTED_STEP = 3.0  # in sds, per coordinate
FIXED_PAIRS = 3


def spread(factor: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Rows of standard normal noise, turned into offsets from the mean."""
    return noise * factor if factor.ndim == 1 else noise @ factor.T


def mirrored(evaluate: Evaluate, mean: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each offset, estimates of E[gradient] and of E[-Hessian] times it. NaN outside the domain."""
    values, gradients = evaluate(np.concatenate([mean + offsets, mean - offsets]))
    gradients[~(np.isfinite(values) & np.isfinite(gradients).all(axis=1))] = np.nan
    ahead, behind = np.split(gradients, 2)
    return (ahead + behind) / 2, (behind - ahead) / 2


class FullRank:
    def __init__(self, mean: np.ndarray, factor: np.ndarray) -> None:
        self.mean, self.factor = mean, _triangular(factor)

    def step(self, evaluate: Evaluate, noise: np.ndarray, slopes: np.ndarray, bends: np.ndarray) -> float:
        """Return the size of the move in sds, per coordinate."""
        pairs, size = noise.shape
        # Few draws see few directions, and a full step would overshoot in those.
        excess = RATE * noise.T @ (bends @ self.factor - noise) / (pairs + size / 2)
        values, vectors = np.linalg.eigh((excess + excess.T) / 2)
        precisions = np.maximum(1 + values, SMALLEST_SHRINK)
        factor = self.factor @ vectors / np.sqrt(precisions)
        move = RATE * slopes.mean(axis=0) @ factor
        self.mean = self.mean + factor @ move / max(1, _typical(move) / TRUSTED_STEP)
        self.factor = _triangular(factor)
        return max(_typical(move), _typical(np.log(precisions)))


class MeanField:
    """The guide ignores correlations, but its mean has to move along them, so the steps learn them."""

    def __init__(self, mean: np.ndarray, factor: np.ndarray) -> None:
        self.mean, self.factor = mean, factor
        self._coupling = None  # the off-diagonal of a rough precision: a control variate
        self._inverse = InverseHessian(len(mean), factor if factor.ndim == 2 else None)
        if factor.ndim == 2:
            whiten = np.linalg.inv(factor)
            self._coupling = whiten.T @ whiten
            self.factor = np.diag(self._coupling) ** -0.5
            np.fill_diagonal(self._coupling, 0)

    def step(self, evaluate: Evaluate, noise: np.ndarray, slopes: np.ndarray, bends: np.ndarray) -> float:
        """Return the size of the move in sds, per coordinate."""
        offsets, slope = noise * self.factor, slopes.mean(axis=0)
        self._inverse.diagonal = self.factor**2
        move = RATE * self._inverse.times(slope)
        # The same draws at the new mean show the curvature along the move, free of sampling noise.
        for _ in range(10):
            moved, _ = mirrored(evaluate, self.mean + move, offsets[:FIXED_PAIRS])
            drop = (slopes[:FIXED_PAIRS] - moved).mean(axis=0)
            if move @ drop <= 2 * move @ slope:
                self._inverse.remember(move, drop)
                self.mean = self.mean + move
                break
            move = move / 4
        if self._coupling is not None:
            bends = bends - offsets @ self._coupling
        excess = RATE * (noise * (bends * self.factor - noise)).mean(axis=0)
        precisions = np.maximum(1 + excess, SMALLEST_SHRINK)
        self.factor = self.factor / np.sqrt(precisions)
        return max(np.sqrt(abs(move @ slope) / len(move)), _typical(np.log(precisions)))


def rough_fit(
    target: Target, evaluate: Evaluate, start: np.ndarray, dense: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A mean and a factor to start from, found by quasi-Newton so that scales do not matter.

    Laplace's approximation serves where it is close. Elsewhere the mode may be the neck of a funnel, so the
    density is first smoothed over a few fixed draws.
    """
    size = target.size
    if dense and (mode := maximize(target, start, max_iter=200 + 2 * size, tol=1e-4)).converged:
        factor, noise = covariance_factor(target, mode.point), rng.standard_normal((8, size))
        values, _ = evaluate(mode.point + spread(factor, noise))
        if np.std(values + np.square(noise).sum(axis=1) / 2) < 1:
            return mode.point, factor

    signs = rng.choice([-1.0, 1.0], (FIXED_PAIRS, size))
    signs = np.concatenate([signs, -signs])

    def elbo(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        mean, log_sd = np.split(parameters, 2)
        offsets = signs * np.exp(log_sd)
        values, gradients = evaluate(mean + offsets)
        by_log_sd = (gradients * offsets).mean(axis=0) + 1
        return values.mean() + log_sd.sum(), np.concatenate([gradients.mean(axis=0), by_log_sd])

    narrow = -2 - np.log1p(np.abs(target.value_and_gradient(start)[1])) / 2
    best = maximize(Target(2 * size, elbo), np.concatenate([start, narrow]), max_iter=500, tol=1e-2)
    mean, log_sd = (start, narrow) if best.unbounded else np.split(best.point, 2)
    if not dense:
        return mean, np.exp(log_sd)

    def smoothed(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = elbo(np.concatenate([point, log_sd]))
        return value, gradient[:size]

    factor = covariance_factor(Target(size, smoothed), mean)
    # At a kink or on a straight slope the curvature says nothing of the width.
    misfit = np.log(np.linalg.norm(np.linalg.pinv(factor / np.exp(log_sd)[:, None]), axis=0))
    return mean, factor if np.abs(misfit).max() < 3 else np.diag(np.exp(log_sd))


def _triangular(factor: np.ndarray) -> np.ndarray:
    """The Cholesky factor of the same covariance. It is unique, so successive ones can be averaged."""
    upper = np.linalg.qr(factor.T, mode="r")
    return upper.T * np.sign(np.diag(upper))


def _typical(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values).mean()))
