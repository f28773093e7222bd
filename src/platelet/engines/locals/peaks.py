"""Fit a Gaussian to each of many independent densities at once, by Newton's method, and draw near their peaks.

Curvature is measured by differences of the gradient along the last fit's axes. That costs two evaluations for each
coordinate of one block, however many blocks there are, and does not depend on the locals' units.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

Density = Callable[[Tensor], tuple[Tensor, Tensor]]  # from points (..., width) to log densities (...) and gradients

_HALVINGS = 30
_STALLS = 5  # rounds in which no block climbs
_LONGEST_STEP = 1e3  # in standard deviations, where the density is not known to be Gaussian


@dataclass(frozen=True)
class Peaks:
    centre: Tensor  # (..., width)
    factor: Tensor  # (..., width, width): the covariance's lower Cholesky factor
    value: Tensor  # the log density at the centre
    settled: bool = False

    @staticmethod
    def start(centre: Tensor) -> "Peaks":
        return Peaks(centre, torch.ones_like(centre).diag_embed(), centre[..., 0])

    @property
    def log_volume(self) -> Tensor:
        return self.factor.diagonal(dim1=-2, dim2=-1).log().sum(-1)

    @property
    def log_mass(self) -> Tensor:
        """Laplace's approximation to each log integral, which is exact for a Gaussian."""
        return self.value + self.log_volume + self.centre.shape[-1] * math.log(2 * math.pi) / 2

    def whiten(self, gradient: Tensor) -> Tensor:
        return (gradient[..., None, :] @ self.factor)[..., 0, :]

    def spread(self, white: Tensor) -> Tensor:
        return torch.einsum("...ij,...j->...i", self.factor, white)


@dataclass(frozen=True)
class Effort:
    difference: float  # in standard deviations
    distance: float  # from the peak that is near enough, likewise
    rounds: int


GAUSSIAN = Effort(1.0, math.inf, 12)
PRECISE = Effort(1e-4, 1e-7, 60)
ROUGH = Effort(0.3, 0.1, 25)  # enough for a proposal; the wide difference also gives a kink its true width


def find_peaks(density: Density, start: Peaks, effort: Effort) -> Peaks:
    """A block whose density is not finite at the start stays there, with a log density of minus infinity."""

    def finite(points: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = density(points)
        is_usable = (value + gradient.sum(-1)).isfinite()
        return torch.where(is_usable, value, -math.inf), torch.where(is_usable[..., None], gradient, 0.0)

    (value, gradient), centre, factor = finite(start.centre), start.centre, start.factor
    stalls = 0
    for _ in range(effort.rounds):
        factor, is_fitted = _refit(density, centre, factor, effort.difference, value > -math.inf)
        here = Peaks(centre, factor, value)
        if effort is GAUSSIAN:
            centre = centre + here.spread(here.whiten(gradient))
            value, gradient = finite(centre)
            is_near = float(here.whiten(gradient).abs().max()) < 1e-4
        else:
            is_near = float(here.whiten(gradient).abs().max()) < effort.distance
            for _ in range(1 if is_near else 3):
                centre, value, gradient = _climb(finite, Peaks(centre, factor, value), gradient)
        if is_near and is_fitted:
            return Peaks(centre, factor, value, True)
        stalls = 0 if (value - here.value > 1e-6).any() else stalls + 1
        if stalls > _STALLS:
            break
    return Peaks(centre, factor, value)


def _refit(density: Density, centre: Tensor, factor: Tensor, step: float, live: Tensor) -> tuple[Tensor, bool]:
    """A factor from the curvature here, and whether the old one was near enough for the measurement to be sound."""
    width = centre.shape[-1]
    changes = [density(centre - step * axis)[1] - density(centre + step * axis)[1] for axis in factor.unbind(-1)]
    curvature = torch.stack(changes, -2) @ factor / (2 * step)
    curvature = torch.where(live[..., None, None], (curvature + curvature.mT) / 2, torch.eye(width))
    is_finite = curvature.isfinite().all(-1).all(-1)
    curvature = torch.where(is_finite[..., None, None], curvature, 1e4 * torch.eye(width))
    # Factoring the reversed matrix gives an upper triangle, which keeps the new factor lower.
    reverse, failed = torch.linalg.cholesky_ex(curvature.flip(-1, -2))
    if (bad := failed > 0).any():
        values, vectors = torch.linalg.eigh(curvature[bad])
        values = values.abs().clamp(min=1e-10 * values.abs().amax(-1, keepdim=True) + 1e-6)
        reverse[bad] = torch.linalg.cholesky((vectors * values[..., None, :] @ vectors.mT).flip(-1, -2))
    pivots = reverse.diagonal(dim1=-2, dim2=-1)
    is_fitted = not bad.any() and bool(is_finite.all()) and float(pivots.log().abs().max()) < 2
    return torch.linalg.solve_triangular(reverse.flip(-1, -2).mT, factor, upper=False, left=False), is_fitted


def _climb(density: Density, here: Peaks, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A Newton step in each block, halved until it does not go down."""
    white = here.whiten(gradient)
    step = here.spread(white / (white.abs().amax(-1, keepdim=True) / _LONGEST_STEP).clamp(min=1))
    for _ in range(_HALVINGS):
        value, slope = density(here.centre + step)
        falls = value < here.value - 1e-10 * (1 + here.value.abs())
        if not falls.any():
            break
        step = torch.where(falls[..., None], step / 2, step)
    else:
        step = torch.where(falls[..., None], 0.0, step)
        value, slope = density(here.centre + step)
    return here.centre + step, value, slope


def draw_near(peaks: Peaks, log_shares: Tensor, count: int, heavy_tails: bool) -> tuple[Tensor, Tensor]:
    """Draws from a mixture in each block, and their log densities.

    The peaks are (samples, components, blocks, ...), and the draws (count, samples, blocks, width). They come in
    mirrored pairs, which removes the Monte Carlo error from anything linear in a Gaussian.
    """
    samples, components, blocks, width = peaks.centre.shape
    freedom = 3.0 + 2 * width
    noise = torch.randn((count + 1) // 2, samples, blocks, width)
    if heavy_tails:
        noise = noise * (freedom / torch.distributions.Chi2(freedom).sample((*noise.shape[:-1], 1))).sqrt()
    noise = torch.stack([noise, -noise], 1).flatten(0, 1)[:count]
    log_shares = log_shares.log_softmax(1).nan_to_num(-math.log(components), math.inf, -math.inf)
    ends, levels = log_shares.exp().cumsum(1), torch.rand(count, samples, blocks, 1)
    parts = [Peaks(peaks.centre[:, c], peaks.factor[:, c], peaks.value[:, c]) for c in range(components)]
    draws = parts[0].centre + parts[0].spread(noise)
    for place, part in enumerate(parts[1:]):
        draws = torch.where(levels >= ends[:, place, :, None], part.centre + part.spread(noise), draws)

    def log_density(part: Peaks) -> Tensor:
        white = torch.linalg.solve_triangular(part.factor, (draws - part.centre).movedim(0, -1), upper=False)
        distance = white.square().sum(-2).movedim(-1, 0)
        if not heavy_tails:
            return -(distance + width * math.log(2 * math.pi)) / 2 - part.log_volume
        power = (freedom + width) / 2
        constant = math.lgamma(power) - math.lgamma(freedom / 2) - width * math.log(freedom * math.pi) / 2
        return constant - power * (distance / freedom).log1p() - part.log_volume

    return draws, (torch.stack([log_density(part) for part in parts], 2) + log_shares).logsumexp(2)
