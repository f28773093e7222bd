"""Measure a density's curvature by differences of its gradient, whatever the scales of its coordinates."""

from typing import NamedTuple

import numpy as np

from platelet.density.target import Target
from platelet.solvers.covariance import sds, spread

DIFFERENCE = 1e-4  # in standard deviations
ROUNDING = 1e-13  # relative noise of a value that sums many terms
MISFIT = 20.0  # the most by which a curvature may differ from a factor's, either way, and still confirm it
MOST_PRODUCTS = 60
UNSEEN = 1e-4  # the chance that a direction is overlooked


class Probe(NamedTuple):
    point: np.ndarray
    value: float
    gradient: np.ndarray

    @property
    def usable(self) -> bool:
        return bool(np.isfinite(self.value) and np.isfinite(self.gradient).all())

    @property
    def noise(self) -> float:
        return ROUNDING * (1 + abs(self.value))


class Peak(NamedTuple):
    """A covariance's factor, and the most by which the true curvature differs from it in any direction."""

    factor: np.ndarray
    misfit: float

    @property
    def own_widths(self) -> np.ndarray:
        """Roughly each coordinate's sd with the others held."""
        return self.factor if self.factor.ndim == 1 else 1 / np.linalg.norm(np.linalg.inv(self.factor), axis=0)

    @property
    def least_curvature(self) -> float:
        """A lower bound over all directions, in units where each coordinate's own curvature is one."""
        inflation = 1.0 if self.factor.ndim == 1 else np.linalg.norm(self.factor / self.own_widths[:, None], 2)
        return float(self.misfit * inflation) ** -2


def probe(target: Target, point: np.ndarray) -> Probe:
    value, gradient = target.value_and_gradient(point)
    return Probe(point, float(value), np.array(gradient))


@np.errstate(all="ignore")
def curvature(target: Target, point: np.ndarray) -> np.ndarray:
    """The negative Hessian, by central differences of the gradient."""
    return _curvature_along(target, probe(target, np.array(point, dtype=np.float64)), np.eye(target.size))


@np.errstate(all="ignore")
def covariance_factor(target: Target, point: np.ndarray) -> np.ndarray:
    """A matrix F with F @ F.T the inverse of the curvature, made positive definite if it is not."""
    return whitening(target, probe(target, point), None)[0]


def _curvature_along(target: Target, here: Probe, basis: np.ndarray, first_step: float = np.inf) -> np.ndarray:
    """basis' (-Hessian) basis, with each difference a small share of the sd along its column."""
    rows = np.zeros_like(basis)
    for index, direction in enumerate(basis.T):
        longest = DIFFERENCE / np.max(np.abs(direction) / np.maximum(np.abs(here.point), 1))
        relative = np.abs(direction) / np.maximum(np.abs(here.point), 1e-100)
        finest, shortest = relative.argmax(), 1e-13 / relative.max()  # the coordinate that rounding spoils least
        step = min(longest, max(first_step, shortest))
        for _ in range(8):
            ahead, behind = (probe(target, here.point + side * step * direction) for side in (1, -1))
            if not (ahead.usable and behind.usable):
                longest = step = step / 100
                continue
            taken = (ahead.point[finest] - behind.point[finest]) / direction[finest]
            rows[index] = (behind.gradient - ahead.gradient) @ basis / (taken or np.inf)
            wanted = max(DIFFERENCE / np.sqrt(np.abs(rows[index, index])), shortest)
            if step > 10 * wanted:
                longest = step = max(wanted, step * 1e-4)
            elif step < min(wanted, longest) / 10:
                step = min(wanted, longest)
            else:
                break
    return (rows + rows.T) / 2


def whitening(target: Target, here: Probe, factor: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    """A factor of the inverse of |curvature|, and a direction in which the density curves up, if any.

    Measuring along the previous factor resolves condition numbers that one measurement cannot.
    """
    basis = np.eye(target.size) if factor is None else factor if factor.ndim == 2 else np.diag(factor)
    measured = _curvature_along(target, here, basis, np.inf if factor is None else DIFFERENCE)
    measured = np.nan_to_num(measured, posinf=0, neginf=0)
    # Along a straight slope, a step may be many times the size of the point.
    reach = 1e3 / np.max(np.abs(basis) / (1 + np.abs(here.point[:, None])), axis=0)
    diagonal = np.abs(np.diag(measured))
    scale = np.where(diagonal > 1e-200, diagonal**-0.5, reach)
    values, vectors = np.linalg.eigh(measured * scale * scale[:, None])
    values = np.where(np.abs(values) > 0, values, 1.0)
    factor = (basis * scale) @ vectors / np.sqrt(np.maximum(np.abs(values), 1e-14 * np.abs(values).max()))
    return factor, factor[:, 0] if values[0] < 0 else None


def confirm(target: Target, here: Probe, factor: np.ndarray) -> Peak | None:
    """Show that the curvature is within `MISFIT` of the factor's in every direction, by trying only a few.

    Conjugate gradients solve for a random vector. They cannot shrink its part along a flat or rising direction, so
    a small residual rules those out; and their Lanczos matrix has the curvature's extremes for its own.
    """
    if (DIFFERENCE * sds(factor) < 1e-12 * np.abs(here.point)).any():  # the steps would be lost to rounding
        return None
    direction = residual = np.random.default_rng(0).standard_normal(target.size)
    lanczos, carried = np.zeros((MOST_PRODUCTS + 1,) * 2), 0.0
    for turn in range(min(target.size + 1, MOST_PRODUCTS)):
        step = DIFFERENCE / np.linalg.norm(direction)
        drop = here.gradient - probe(target, here.point + step * spread(factor, direction)).gradient
        bend = spread(factor.T, drop) / step
        length = residual @ residual / (direction @ bend)
        if not 0 < length < np.inf:
            return None
        lanczos[turn, turn] = 1 / length + carried
        values = np.linalg.eigvalsh(lanczos[: turn + 1, : turn + 1])
        if (misfit := max(1 / values[0], values[-1])) > MISFIT or values[0] <= 0:
            return None
        before, residual = residual @ residual, residual - length * bend
        if np.linalg.norm(residual) < UNSEEN:
            return Peak(factor, misfit)
        shrink = residual @ residual / before
        direction, carried = residual + shrink * direction, shrink / length
        lanczos[turn + 1, turn] = np.sqrt(shrink) / length
    return None


def equilibrate(target: Target, here: Probe, scale: np.ndarray) -> np.ndarray:
    """Scales under which each row of the curvature has about unit length, from a few random directions."""
    rng = np.random.default_rng(0)
    size = np.maximum(np.abs(here.point), 1)
    for _ in range(8):
        step = np.minimum(DIFFERENCE * scale, size / 10)
        signs = rng.choice([-1.0, 1.0], (4, target.size))
        changes = np.array([probe(target, here.point + step * row).gradient - here.gradient for row in signs])
        lengths = np.sqrt(np.square(changes).mean(axis=0)) * step / DIFFERENCE**2
        factors = np.where(np.isfinite(lengths) & (lengths > 0), lengths**-0.5, 1)
        scale = step / DIFFERENCE * factors
        if np.abs(np.log(factors)).max() < 1:
            break
    return scale
