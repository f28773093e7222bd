"""Maximise a log density by L-BFGS, restarted from the measured curvature.

SciPy's optimisers take longer to import than a small fit takes in all, and they stop on the gradient's raw
size, which depends on the data's units. Here convergence means that little is left to gain in log density.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from platelet.density.target import Target
from platelet.solvers.secant import InverseHessian

LARGEST_DENSE = 400  # above this size the curvature is never measured whole
DIFFERENCE = 1e-4  # in standard deviations
ROUNDING = 1e-13  # relative noise of a value that sums many terms
FAR = 1e50
SATURATED = 30.0  # beyond this, transforms onto intervals and simplices clamp their results
MOST_TRIALS = 80


@dataclass(frozen=True)
class Optimum:
    point: np.ndarray
    value: float
    converged: bool
    iterations: int
    reason: str  # why the search ended, as a clause
    runaway: tuple[int, ...] = ()  # the coordinates along which the value rises without bound

    @property
    def unbounded(self) -> bool:
        return bool(self.runaway)


class _Probe(NamedTuple):
    point: np.ndarray
    value: float
    gradient: np.ndarray

    @property
    def usable(self) -> bool:
        return bool(np.isfinite(self.value) and np.isfinite(self.gradient).all())

    @property
    def noise(self) -> float:
        return ROUNDING * (1 + abs(self.value))


def _probe(target: Target, point: np.ndarray) -> _Probe:
    value, gradient = target.value_and_gradient(point)
    return _Probe(point, float(value), np.array(gradient))


@np.errstate(all="ignore")
def maximize(target: Target, start: np.ndarray, *, max_iter: int = 1000, tol: float = 1e-9) -> Optimum:
    """Climb to a local maximum. `tol` bounds what a quadratic model says is left to gain."""
    here = _probe(target, np.array(start, dtype=np.float64))
    if not here.usable:
        reason = "the objective or its gradient is not finite at the start"
        return Optimum(here.point, here.value, False, 0, reason)
    if not target.size:
        return Optimum(here.point, here.value, True, 0, "there is nothing to optimise")
    inverse, iterations, converged, stalls = InverseHessian(target.size), 0, False, 0
    reason = f"it reached the limit of {max_iter} iterations"
    dense = target.size <= LARGEST_DENSE
    while iterations < max_iter and np.abs(here.point).max() < FAR:
        before = here
        steps = min(max_iter - iterations, 30 + 2 * target.size if dense else max_iter)
        here, taken = _climb(target, here, inverse, steps, tol if dense else tol * 1e-4)
        iterations += max(taken, 1)
        stalls = stalls + 1 if here.value - before.value <= max(tol, here.noise) else 0
        if dense:
            factor, upward = _whitening(target, here, inverse.factor)
            inverse = InverseHessian(target.size, factor)
            if upward is not None and taken < steps and (higher := _leave_saddle(target, here, upward, tol)):
                here, stalls = higher, 0
                continue
        left = here.gradient @ inverse.times(here.gradient) / 2
        # Without the whole curvature, only a fresh start that gains nothing shows that nothing is left.
        if (left <= tol and (dense or stalls)) or (stalls >= 3 and left <= np.sqrt(tol)):
            here, converged, reason = _polish(target, here, inverse), True, "nothing was left to gain"
            break
        if stalls >= 3:
            reason = "no step improves the objective, though its gradient is not zero (an edge or a kink)"
            break
        if not dense and taken < steps:
            inverse = InverseHessian(target.size)
    if runaway := _runaway(target, here, converged):
        return Optimum(here.point, here.value, False, iterations, "the objective is unbounded", runaway)
    return Optimum(here.point, here.value, converged, iterations, reason)


def _climb(
    target: Target, here: _Probe, inverse: InverseHessian, steps: int, tol: float
) -> tuple[_Probe, int]:
    """Take up to `steps` steps; fewer if there seems to be nothing left to gain, or no way up."""
    for taken in range(steps):
        direction = inverse.times(here.gradient)
        if not inverse.informed and direction.any():
            direction /= np.abs(direction).max()
        elif not here.gradient @ direction / 2 > tol:
            return here, taken
        there = _search_line(target, here, direction)
        if there is here or np.abs(there.point).max() >= FAR:
            return there, taken
        inverse.remember(there.point - here.point, here.gradient - there.gradient)
        here = there
    return here, steps


def _search_line(target: Target, start: _Probe, direction: np.ndarray) -> _Probe:
    """A point that meets the Wolfe conditions, or else the best that was seen, which may be `start`."""
    slope = start.gradient @ direction
    best, low, low_slope, high = start, 0.0, slope, np.inf
    # A long leap can land on a plateau where a transform has saturated, and never find the way back.
    length = min(1.0, 1 / np.max(np.abs(direction) / (5 + 2 * np.abs(start.point))))
    for _ in range(MOST_TRIALS):
        point = start.point + length * direction
        if np.array_equal(point, best.point) and high < np.inf:
            break
        trial = _probe(target, point)
        trial_slope, gain = trial.gradient @ direction, trial.value - start.value
        # Where rounding hides the gain, the slope still shows it (Hager and Zhang 2005).
        rose = gain >= 1e-4 * length * slope or (gain >= -start.noise and trial_slope >= -0.8 * slope)
        if trial.usable and rose and trial.value >= best.value - start.noise:
            if trial_slope <= 0.9 * slope or np.abs(point).max() >= FAR:
                return trial
            best, low, low_slope = trial, length, trial_slope
            length = 3 * length if high == np.inf else (low + high) / 2
        else:
            high, width = length, length - low
            parabola = low_slope * width / (2 * (low_slope * width - (trial.value - best.value)))
            length = low + width * (np.clip(parabola, 0.05, 0.5) if np.isfinite(parabola) else 0.25)
    return best


def _polish(target: Target, here: _Probe, inverse: InverseHessian) -> _Probe:
    """A gain of `tol` is still sqrt(2 tol) standard deviations; Newton steps square that away."""
    for _ in range(3):
        step = inverse.times(here.gradient)
        there = _probe(target, here.point + step)
        closer = there.gradient @ inverse.times(there.gradient) < here.gradient @ step / 2
        if not (there.usable and closer and there.value >= here.value - 1e3 * here.noise):
            break
        here = there
    return here


def _leave_saddle(target: Target, here: _Probe, upward: np.ndarray, tol: float) -> _Probe | None:
    upward = upward / max(1, np.max(np.abs(upward) / (1 + np.abs(here.point))))
    for length in (1, -1, 0.1, -0.1, 0.01, -0.01):
        there = _probe(target, here.point + length * upward)
        if there.usable and there.value > here.value + 1e3 * max(tol, here.noise):
            return there
    return None


def _runaway(target: Target, here: _Probe, converged: bool) -> tuple[int, ...]:
    """The coordinates along which only floating point stopped the climb."""
    distance = np.abs(here.point)
    if not converged and distance.max() >= FAR:
        return tuple(np.flatnonzero(distance >= np.sqrt(FAR)).tolist())

    def along(index: int, distance: float) -> _Probe:
        point = here.point.copy()
        point[index] = np.copysign(distance, point[index])
        return _probe(target, point)

    found = []
    for index in np.argsort(-distance)[: min((distance > SATURATED).sum(), 50)].tolist():
        # A density with a pole is linear in the logarithm, or the logit, of the distance to it.
        near, middle, far = (along(index, share * SATURATED).value for share in (0.4, 0.6, 0.8))
        if middle - near > 1e-3 and abs(far - 2 * middle + near) < 0.01 * (middle - near):
            outward = np.sign(here.point[index]) * here.gradient[index]
            still_rising = not converged and outward > 0.5 * (middle - near) / (0.2 * SATURATED)
            beyond = along(index, distance[index] + 5)
            if still_rising or not beyond.usable or beyond.value >= here.value - 1e-6:
                found.append(index)
    return tuple(sorted(found))


@np.errstate(all="ignore")
def curvature(target: Target, point: np.ndarray) -> np.ndarray:
    """The negative Hessian, by central differences of the gradient."""
    return _curvature_along(target, _probe(target, np.array(point, dtype=np.float64)), np.eye(target.size))


@np.errstate(all="ignore")
def covariance_factor(target: Target, point: np.ndarray) -> np.ndarray:
    """A matrix F with F @ F.T the inverse of the curvature, made positive definite if it is not."""
    return _whitening(target, _probe(target, point), None)[0]


def _curvature_along(target: Target, here: _Probe, basis: np.ndarray) -> np.ndarray:
    """basis' (-Hessian) basis, with each difference a small share of the sd along its column."""
    rows = np.zeros_like(basis)
    for index, direction in enumerate(basis.T):
        step = DIFFERENCE / np.max(np.abs(direction) / np.maximum(np.abs(here.point), 1))
        shortest = 1e-13 / np.max(np.abs(direction) / np.maximum(np.abs(here.point), 1e-100))
        for _ in range(8):
            ahead, behind = (_probe(target, here.point + side * step * direction) for side in (1, -1))
            if not (ahead.usable and behind.usable):
                step /= 100
                continue
            taken = (ahead.point - behind.point) @ direction / (direction @ direction)
            rows[index] = (behind.gradient - ahead.gradient) @ basis / (taken or np.inf)
            wanted = max(DIFFERENCE / np.sqrt(np.abs(rows[index, index])), shortest)
            if not step > 100 * wanted:
                break
            step = max(wanted, step * 1e-4)
    return (rows + rows.T) / 2


def _whitening(
    target: Target, here: _Probe, factor: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """A factor of the inverse of |curvature|, and a direction in which the density curves up, if any.

    Measuring along the previous factor resolves condition numbers that one measurement cannot.
    """
    basis = np.eye(target.size) if factor is None else factor
    measured = np.nan_to_num(_curvature_along(target, here, basis), posinf=0, neginf=0)
    # Along a straight slope, a step may be many times the size of the point.
    reach = 1e3 / np.max(np.abs(basis) / (1 + np.abs(here.point[:, None])), axis=0)
    diagonal = np.abs(np.diag(measured))
    scale = np.where(diagonal > 1e-200, diagonal**-0.5, reach)
    values, vectors = np.linalg.eigh(measured * scale * scale[:, None])
    values = np.where(np.abs(values) > 0, values, 1.0)
    factor = (basis * scale) @ vectors / np.sqrt(np.maximum(np.abs(values), 1e-14 * np.abs(values).max()))
    return factor, factor[:, 0] if values[0] < 0 else None
