"""Maps from unconstrained vectors onto the support of a continuous site."""

import math
from typing import Any

import torch
from pyro.distributions import constraints
from torch import Tensor
from torch.distributions import AffineTransform, Transform, TransformedDistribution, biject_to


class LowerCholesky(Transform):
    """A lower triangle filled by rows, with the exponential on its diagonal."""

    domain = constraints.real_vector
    codomain = constraints.lower_cholesky
    bijective = True

    def forward_shape(self, shape: torch.Size) -> tuple[int, ...]:
        size = math.isqrt(2 * shape[-1])
        return (*shape[:-1], size, size)

    def inverse_shape(self, shape: torch.Size) -> tuple[int, ...]:
        return (*shape[:-2], shape[-1] * (shape[-1] + 1) // 2)

    def _log_diagonal(self, x: Tensor) -> Tensor:
        rows = torch.arange(self.forward_shape(x.shape)[-1])
        return x[..., rows * (rows + 3) // 2]

    def _call(self, x: Tensor) -> Tensor:
        rows = torch.arange(self.forward_shape(x.shape)[-1])
        below = rows < rows[:, None]
        places = below * (rows + (rows * (rows + 1) // 2)[:, None])
        return x[..., places] * below + self._log_diagonal(x).exp()[..., None] * torch.eye(len(rows))

    def _inverse(self, y: Tensor) -> Tensor:
        rows, columns = torch.tril_indices(y.shape[-1], y.shape[-1])
        return torch.where(rows == columns, y[..., rows, columns].log(), y[..., rows, columns])

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._log_diagonal(x).sum(-1)


class PositiveDefinite(LowerCholesky):
    """L times its transpose, for a lower Cholesky factor L."""

    codomain = constraints.positive_definite

    def _call(self, x: Tensor) -> Tensor:
        factor = super()._call(x)
        return factor @ factor.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return super()._inverse(torch.linalg.cholesky(y))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        size = y.shape[-1]
        return size * math.log(2) + (self._log_diagonal(x) * torch.arange(size + 1.0, 1, -1)).sum(-1)


_SINGLETONS = {
    type(support): support
    for support in (constraints.real, constraints.simplex, constraints.positive_definite, constraints.lower_cholesky)
}


def base_support(support: constraints.Constraint) -> constraints.Constraint:
    """The constraint on one element, vector or matrix, inside any `independent` wrappers."""
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    return _SINGLETONS.get(type(support), support)  # a pickled program holds copies of them


def bounds_of(constraint: constraints.Constraint) -> tuple[Any, Any]:
    """The lower and upper bound on a number, each None if there is none."""
    if constraint.event_dim:
        return None, None
    return getattr(constraint, "lower_bound", None), getattr(constraint, "upper_bound", None)


def support_of(distribution: Any) -> constraints.Constraint:
    """A transformed distribution declares the range of its last step alone, so a shifted Exponential's is `real`."""
    declared = distribution.support
    if getattr(type(distribution), "support", None) is not TransformedDistribution.support:
        return declared
    ends = bounds_of(base_support(support_of(distribution.base_dist)))
    for step in distribution.transforms:
        ends = _image(step, *ends)
    low, high = ends
    if base_support(declared) is not constraints.real or (low is None and high is None):
        return declared
    if low is None:  # PyTorch has no closed form of this constraint, and data may lie on the bound
        found = constraints.less_than(high if isinstance(high, Tensor) else math.nextafter(high, math.inf))
    else:
        found = constraints.greater_than_eq(low) if high is None else constraints.interval(low, high)
    return constraints.independent(found, declared.event_dim) if declared.event_dim else found


def _image(step: Transform, low: Any, high: Any) -> tuple[Any, Any]:
    """Bounds on what a transform makes of the numbers between two. They need not be tight."""
    if type(step) is not AffineTransform:
        return bounds_of(base_support(step.codomain))
    if isinstance(step.scale, Tensor):  # whose sign may change
        if low is None or high is None:
            return None, None
        ends = step.loc + step.scale * low, step.loc + step.scale * high
        return torch.minimum(*ends), torch.maximum(*ends)
    low, high = (None if end is None else step.loc + step.scale * end for end in (low, high))
    return (low, high) if step.scale > 0 else (high, low)


def contains(support: constraints.Constraint, value: Tensor) -> Tensor:
    """By cell. A mixture allows what any of its components does."""
    if isinstance(support, torch.distributions.constraints.MixtureSameFamilyConstraint):
        return contains(support.base_constraint, value.unsqueeze(-1 - support.event_dim)).any(-1)
    return support.check(value)


def has_moving_bounds(support: constraints.Constraint) -> bool:
    """Whether the bounds are tensors, as for a Uniform, and so may differ from one evaluation to the next."""
    return any(isinstance(bound, Tensor) for bound in vars(base_support(support)).values())


def onto(support: constraints.Constraint) -> Transform:
    """A bijection onto the support. Raises NotImplementedError where there is none."""
    support = base_support(support)
    if support is constraints.positive_definite or isinstance(support, type(constraints.positive_semidefinite)):
        return PositiveDefinite()
    if isinstance(support, type(constraints.lower_cholesky)):
        return LowerCholesky()
    return biject_to(support)
