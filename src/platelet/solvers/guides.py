"""Gaussian guides, each with one natural-gradient step, and a place for them to start."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from platelet.density.target import Target
from platelet.solvers.covariance import sds, spread, triangular
from platelet.solvers.differences import covariance_factor, equilibrate, probe
from platelet.solvers.quasi_newton import maximize
from platelet.solvers.secant import InverseHessian

Evaluate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

RATE = 0.7
SMALLEST_SHRINK = 0.3  # of a precision, in one step
TRUSTED_STEP = 3.0  # in sds, per coordinate
FIXED_PAIRS = 3
CHECKING_PAIRS = 8
ROUGH_TOLERANCE = 1e-3


class Pairs(NamedTuple):
    """Draws at mean + offset and mean - offset, a row for each offset. NaN outside the domain."""

    noise: np.ndarray
    offsets: np.ndarray
    values: np.ndarray  # estimates of E[log density]
    slopes: np.ndarray  # of E[gradient]
    bends: np.ndarray  # of E[-Hessian] times the offset


def mirrored(evaluate: Evaluate, mean: np.ndarray, factor: np.ndarray, noise: np.ndarray) -> Pairs:
    offsets = spread(factor, noise)
    values, gradients = evaluate(np.concatenate([mean + offsets, mean - offsets]))
    values[~(np.isfinite(values) & np.isfinite(np.square(gradients).sum(axis=1)))] = np.nan
    ahead, behind = np.split(gradients, 2)
    return Pairs(noise, offsets, values.reshape(2, -1).mean(axis=0), (ahead + behind) / 2, (behind - ahead) / 2)


class FullRank:
    """The factor is kept triangular. That makes it unique, so that successive ones can be averaged."""

    def __init__(self, mean: np.ndarray, factor: np.ndarray) -> None:
        self.mean, self.factor = mean, triangular(factor)

    @property
    def posterior_sd(self) -> np.ndarray:
        return sds(self.factor)

    def step(self, evaluate: Evaluate, pairs: Pairs) -> float:
        """Return the size of the move in sds, per coordinate."""
        count, size = pairs.noise.shape
        # Few draws see few directions, and a full step would overshoot in those.
        excess = RATE * pairs.noise.T @ (pairs.bends @ self.factor - pairs.noise) / (count + size / 2)
        values, vectors = np.linalg.eigh((excess + excess.T) / 2)
        precisions = np.maximum(1 + values, SMALLEST_SHRINK)
        factor = self.factor @ vectors / np.sqrt(precisions)
        whitened = RATE * pairs.slopes.mean(axis=0) @ factor
        move = factor @ whitened
        if whitened @ whitened > 1:
            move, _ = _shorten(evaluate, self, pairs, move)
        self.mean, self.factor = self.mean + move, triangular(factor)
        return max(_typical(whitened), _typical(np.log(precisions)))


class MeanField:
    """The guide ignores correlations, but its mean has to move along them, so the steps learn them."""

    def __init__(self, mean: np.ndarray, factor: np.ndarray) -> None:
        self.mean, self.factor = mean, factor
        self._inverse = InverseHessian(factor)
        self._coupling = None  # the off-diagonal of a rough precision: a control variate
        self._widening = np.ones(len(mean))
        if factor.ndim == 2:
            whiten = np.linalg.inv(factor)
            precision = whiten.T @ whiten
            self.factor = np.diag(precision) ** -0.5
            self._coupling = precision * self.factor * self.factor[:, None] - np.eye(len(mean))
            self._widening = sds(factor) / self.factor
            self._shape = factor / self.factor[:, None]

    @property
    def posterior_sd(self) -> np.ndarray:
        """Roughly; correlations make it larger than the guide's own."""
        return np.maximum(self.factor * self._widening, np.sqrt(self._inverse.least_variances()))

    def step(self, evaluate: Evaluate, pairs: Pairs) -> float:
        """Return the size of the move in sds, per coordinate."""
        residuals = pairs.bends * self.factor - pairs.noise
        if self._coupling is None:
            self._inverse.diagonal = self.factor**2
        else:
            self._inverse.factor = self._shape * self.factor[:, None]
            residuals -= pairs.noise @ self._coupling
        slope = pairs.slopes.mean(axis=0)
        move, drop = _shorten(evaluate, self, pairs, RATE * self._inverse.times(slope))
        self._inverse.remember(move, drop)
        precisions = np.maximum(1 + RATE * (pairs.noise * residuals).mean(axis=0), SMALLEST_SHRINK)
        self.mean, self.factor = self.mean + move, self.factor / np.sqrt(precisions)
        return max(np.sqrt(abs(move @ slope) / len(move)), _typical(np.log(precisions)))


def _shorten(
    evaluate: Evaluate, guide: FullRank | MeanField, pairs: Pairs, move: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Cut a move until it does not overshoot; return it with the fall in the gradient along it.

    The same draws at the new mean show the curvature along the move, free of sampling noise.
    """
    before = Pairs(*(part[:CHECKING_PAIRS] for part in pairs))
    slope = pairs.slopes.mean(axis=0)
    for _ in range(12):
        after = mirrored(evaluate, guide.mean + move, guide.factor, before.noise)
        shortfall = np.mean(before.slopes @ move + before.values - after.values)
        if abs(shortfall) <= min(move @ slope, TRUSTED_STEP**2 * len(move)) + 1e-6:
            return move, (before.slopes - after.slopes).mean(axis=0)
        move = move / 3
    return np.zeros_like(move), np.zeros_like(move)


def rough_fit(
    target: Target, evaluate: Evaluate, start: np.ndarray, dense: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A mean and a factor to start from, found by quasi-Newton so that scales do not matter.

    Laplace's approximation serves where it is close. Elsewhere the mode may be the neck of a funnel, so the
    density is first smoothed over a few fixed draws.
    """
    size = target.size
    if dense and (mode := maximize(target, start, max_iter=200 + 2 * size, tol=ROUGH_TOLERANCE)).converged:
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

    def smoothed(log_sd: np.ndarray) -> Target:
        def value_and_gradient(mean: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = elbo(np.concatenate([mean, log_sd]))
            return value, gradient[:size]

        return Target(size, value_and_gradient)

    # The mean goes first: far from the mass, the gradients by the sds are wild.
    log_sd = np.log(equilibrate(target, probe(target, start), np.ones(size))) - 1
    for _ in range(10):
        if probe(smoothed(log_sd), start).usable:
            break
        log_sd -= 2
    mean = maximize(smoothed(log_sd), start, max_iter=500, tol=ROUGH_TOLERANCE).point
    best = maximize(Target(2 * size, elbo), np.concatenate([mean, log_sd]), max_iter=200, tol=ROUGH_TOLERANCE)
    if not best.unbounded:
        mean, log_sd = np.split(best.point, 2)
    if not dense:
        return mean, np.exp(log_sd)
    factor = covariance_factor(smoothed(log_sd), mean)
    # At a kink or on a straight slope the curvature says nothing of the width.
    misfit = np.log(np.linalg.norm(np.linalg.pinv(factor / np.exp(log_sd)[:, None]), axis=0))
    return mean, factor if np.abs(misfit).max() < 3 else np.diag(np.exp(log_sd))


def _typical(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values).mean()))
