"""Measure a density's curvature by differences of its gradient, whatever the scales of its coordinates."""

from typing import NamedTuple

import numpy as np

from platelet.density.target import Target

DIFFERENCE = 1e-4  # in standard deviations
ROUNDING = 1e-13  # relative noise of a value that sums many terms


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


def _curvature_along(target: Target, here: Probe, basis: np.ndarray) -> np.ndarray:
    """basis' (-Hessian) basis, with each difference a small share of the sd along its column."""
    rows = np.zeros_like(basis)
    for index, direction in enumerate(basis.T):
        step = DIFFERENCE / np.max(np.abs(direction) / np.maximum(np.abs(here.point), 1))
        relative = np.abs(direction) / np.maximum(np.abs(here.point), 1e-100)
        finest, shortest = (
            relative.argmax(),
            1e-13 / relative.max(),
        )  # the coordinate that rounding spoils least
        for _ in range(8):
            ahead, behind = (probe(target, here.point + side * step * direction) for side in (1, -1))
            if not (ahead.usable and behind.usable):
                step /= 100
                continue
            taken = (ahead.point[finest] - behind.point[finest]) / direction[finest]
            rows[index] = (behind.gradient - ahead.gradient) @ basis / (taken or np.inf)
            wanted = max(DIFFERENCE / np.sqrt(np.abs(rows[index, index])), shortest)
            if not step > 10 * wanted:
                break
            step = max(wanted, step * 1e-4)
    return (rows + rows.T) / 2


def whitening(target: Target, here: Probe, factor: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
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
