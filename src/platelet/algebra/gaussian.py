"""Normal vectors with missing entries."""

import math

import torch
from torch import Tensor


def _factor_of_present(covariance: Tensor, present: Tensor) -> Tensor:
    both = present[..., None] & present[..., None, :]
    return torch.linalg.cholesky(torch.where(both, covariance, torch.eye(present.shape[-1])))


def regression_on_present(covariance: Tensor, missing: Tensor, residual: Tensor) -> Tensor:
    """How far the mean of each entry moves, given the residuals of the entries that are present."""
    factor = _factor_of_present(covariance, ~missing)
    return (covariance @ torch.cholesky_solve((residual * ~missing)[..., None], factor))[..., 0]


def marginal_log_density(residual: Tensor, covariance: Tensor, missing: Tensor) -> Tensor:
    """The log density of the entries that are present. The others are replaced by independent standard zeros."""
    present = ~missing
    factor = _factor_of_present(covariance, present)
    white = torch.linalg.solve_triangular(factor, (residual * present)[..., None], upper=False)[..., 0]
    log_scale = factor.diagonal(dim1=-2, dim2=-1).log().sum(-1)
    return -0.5 * (white.square().sum(-1) + present.sum(-1) * math.log(2 * math.pi)) - log_scale
