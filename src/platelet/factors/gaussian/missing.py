"""Normal vectors with missing entries."""

import math

import torch
from torch import Tensor


def _factor_of_present(covariance: Tensor, present: Tensor) -> Tensor:
    """The Cholesky factor with the missing entries made independent and standard."""
    both = present[..., None] & present[..., None, :]
    return torch.linalg.cholesky(torch.where(both, covariance, torch.eye(present.shape[-1])))


def _by_pattern(matrices: Tensor, pattern: Tensor, vectors: Tensor) -> Tensor:
    """Each row's vector times its pattern's matrix, in parts that stay in the cache."""
    step = max(2**16 // matrices[0].numel(), 1)
    parts = zip(pattern.split(step), vectors.split(step), strict=True)
    return torch.cat([torch.bmm(matrices.index_select(0, own), rows[..., None])[..., 0] for own, rows in parts])


def regression_on_present(covariance: Tensor, missing: Tensor, residual: Tensor) -> Tensor:
    """How far the mean of each entry moves, given the residuals of the entries that are present."""
    factor = _factor_of_present(covariance, ~missing)
    return (covariance @ torch.cholesky_solve((residual * ~missing)[..., None], factor))[..., 0]


def conditioned(
    residual: Tensor, root: Tensor, missing: Tensor, freedom: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Given the entries that are present: the shift in the mean, the Cholesky factor, and a Student t's freedom.

    The factor leaves the present entries independent and standard.
    """
    shift, precision = regression_on_present(root @ root.mT, missing, residual), torch.cholesky_inverse(root)
    root = torch.linalg.cholesky(torch.cholesky_inverse(_factor_of_present(precision, missing)))
    if freedom is None:
        return shift, root, None
    distance, more = (shift[..., None] * precision * shift[..., None, :]).sum((-2, -1)), freedom + (~missing).sum(-1)
    return shift, root * ((freedom + distance) / more).sqrt()[..., None, None], more


def completed(residual: Tensor, precision: Tensor, patterns: Tensor, pattern: Tensor) -> tuple[Tensor, Tensor]:
    """Residuals (rows, width) with the missing entries at their expectations, and those entries' covariances.

    `patterns` marks the missing entries, `pattern` gives each row's, and the covariances are by pattern.
    """
    both = patterns[:, :, None] & patterns[:, None, :]
    covariance = torch.cholesky_inverse(_factor_of_present(precision, patterns)) * both
    known = residual * ~patterns[pattern]
    return known - _by_pattern(covariance, pattern, known @ precision), covariance


def moments_about(mean: Tensor, residual: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The weighted count, mean and scatter of rows, from their residuals (rows, width) about a nearby mean."""
    shift = weights @ residual / weights.sum().clamp(min=1e-300)
    return weights.sum(), mean + shift, (residual - shift).T * weights @ (residual - shift)


def marginal_log_density(
    residual: Tensor, covariance: Tensor, missing: Tensor, freedom: Tensor | None = None, pattern: Tensor | None = None
) -> Tensor:
    """The log density of the entries that are present: a normal's or, given its `freedom`, a Student t's.

    With each row's `pattern`, `missing` lists the distinct patterns, and one covariance is factored once for each.
    """
    present = ~missing
    factor = _factor_of_present(covariance, present)
    log_scale, size = factor.diagonal(dim1=-2, dim2=-1).log().sum(-1), present.sum(-1)
    if pattern is None:
        white = torch.linalg.solve_triangular(factor, (residual * present)[..., None], upper=False)[..., 0]
    else:
        whitening = torch.linalg.solve_triangular(factor, present.double().diag_embed(), upper=False)
        white, log_scale, size = _by_pattern(whitening, pattern, residual), log_scale[pattern], size[pattern]
    distance = white.square().sum(-1)
    if freedom is None:
        return -0.5 * (distance + size * math.log(2 * math.pi)) - log_scale
    return student_log_constant(freedom, size) - log_scale - (freedom + size) / 2 * (distance / freedom).log1p()


def student_log_constant(freedom: Tensor, size: Tensor | int) -> Tensor:
    """The log density of a standard Student t at its centre."""
    return ((freedom + size) / 2).lgamma() - (freedom / 2).lgamma() - size / 2 * (freedom * math.pi).log()
