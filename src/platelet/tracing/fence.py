"""Check values against constraints, cell by cell, with no branch that batching or the compiler would trip on."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.distributions import MixtureSameFamily, TransformedDistribution, constraints
from torch.distributions.constraints import Constraint

from platelet.factors.logspace import log_sum
from platelet.tracing.supports import base_support, bounds_of


class _Weights(Constraint):
    """Probabilities, which distributions divide by their sum, so that it need not be one."""

    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) > 0)


WEIGHTS = _Weights()


class Fence:
    """Collects the checks of one evaluation of one site. `fits` is by cell, and None if nothing was checked."""

    def __init__(self) -> None:
        self.fits: Tensor | None = None
        self._checked: list[tuple[Constraint, Tensor, int]] = []

    def confine(self, constraint: Constraint, value: Tensor, axes: int = 0) -> Tensor:
        """The value with something valid in place of what is not, so that no NaN reaches the other cells' gradient.

        Its last `axes` axes are not cells.
        """
        fits, inner = _satisfies(constraint, value), max(axes - constraint.event_dim, 0)
        self._checked.append((constraint, value, max(axes, constraint.event_dim)))
        by_cell = _last_axes(fits, inner).all(-1) if inner else fits
        self.fits = by_cell if self.fits is None else self.fits & by_cell
        stand_in = _stand_in(constraint, value)
        return value if stand_in is None else torch.where(fits[(..., *[None] * constraint.event_dim)], value, stand_in)

    def applied(self, density: Tensor) -> Tensor:
        """It is a sum, so that the compiler can still shorten a sum over rows whose check they all share."""
        return density if self.fits is None else density + torch.where(self.fits, 0.0, -math.inf)

    def margins(self) -> Iterator[Tensor]:
        """How far inside each continuous bound the values were, as (*cells, bounds). Outside, it is negative."""
        for constraint, value, axes in self._checked:
            low, high = (None, None) if constraint.is_discrete else bounds_of(constraint)
            if low is not None:
                yield _last_axes(value - low, axes)
            if high is not None:
                yield _last_axes(high - value, axes)
            if constraint in (WEIGHTS, constraints.simplex):
                yield _last_axes(value / value.sum(-1, keepdim=True), axes)
            elif constraint is constraints.lower_cholesky:
                yield _last_axes(value.diagonal(dim1=-2, dim2=-1), axes - 1)
            elif constraint is constraints.positive_definite:
                yield _last_axes(torch.linalg.eigvalsh(value.nan_to_num()), axes - 1)

    def log_prob(self, distribution: Any, value: Tensor, is_supported: bool, axes: int) -> Tensor:
        """Before `applied`. `is_supported` says that the value is known to be in the support that it declares."""
        own = getattr(type(distribution), "log_prob", None)
        if own is TransformedDistribution.log_prob and _hides_bounds(distribution):
            return self._transformed(distribution, value, is_supported, axes)
        if is_supported:
            return distribution.log_prob(value)
        if own is MixtureSameFamily.log_prob:  # it allows what any component does
            inner, events = Fence(), len(distribution.event_shape)
            each = inner.log_prob(distribution.component_distribution, value.unsqueeze(-1 - events), False, events)
            return log_sum((inner.applied(each) + distribution.mixture_distribution.logits).movedim(-1, 0))
        try:
            support = base_support(distribution.support or constraints.dependent)
        except NotImplementedError:
            support = constraints.dependent
        return distribution.log_prob(value if constraints.is_dependent(support) else self.confine(support, value, axes))

    def _transformed(self, distribution: Any, value: Tensor, is_supported: bool, axes: int) -> Tensor:
        """Its support is that of its last step, and says nothing of the others or of its base."""
        density, events = torch.zeros(()), len(distribution.event_shape)
        for step in reversed(distribution.transforms):
            after = value if is_supported else self.confine(base_support(step.codomain), value, axes)
            value, is_supported = step.inv(after), False
            grown = step.domain.event_dim - step.codomain.event_dim
            axes, events = axes + grown, events + grown
            volume = step.log_abs_det_jacobian(value, after)
            density = density - _last_axes(volume, events - step.domain.event_dim).sum(-1)
        base = distribution.base_dist
        return density + _last_axes(self.log_prob(base, value, False, axes), events - len(base.event_shape)).sum(-1)


def _hides_bounds(distribution: Any) -> bool:
    """Named families, such as the LogNormal, declare their whole support."""
    if type(distribution).support is not TransformedDistribution.support:
        return False
    base, steps = distribution.base_dist, distribution.transforms
    inner = [base.support, *(step.codomain for step in steps[:-1])]
    is_nested = isinstance(base, TransformedDistribution) and _hides_bounds(base)
    return is_nested or any(base_support(each) is not constraints.real for each in inner)


def _last_axes(values: Tensor, count: int) -> Tensor:
    """With that many axes at the end merged into one."""
    return values.reshape(*values.shape[: max(values.dim() - count, 0)], -1)


def _satisfies(constraint: Constraint, value: Tensor) -> Tensor:
    if constraint is constraints.positive_definite:  # PyTorch's own check branches
        factor = torch.linalg.cholesky_ex(value.detach()).L
        is_symmetric = (value - value.mT).abs() <= 1e-6 + 1e-5 * value.abs()
        return is_symmetric.flatten(-2).all(-1) & (factor.diagonal(dim1=-2, dim2=-1) > 0).all(-1)
    if constraint is constraints.lower_cholesky:
        return (value == value.tril()).flatten(-2).all(-1) & (value.diagonal(dim1=-2, dim2=-1) > 0).all(-1)
    return constraint.check(value)


def _stand_in(constraint: Constraint, value: Tensor) -> Any:
    if constraint in (constraints.positive_definite, constraints.lower_cholesky):
        return torch.eye(value.shape[-1])
    if constraint in (WEIGHTS, constraints.simplex):
        return 1 / value.shape[-1]
    if constraint in (constraints.real, constraints.boolean):
        return 1
    low, high = bounds_of(constraint)
    if low is None:
        return None if high is None else high - 1
    return low if constraint.is_discrete else low + 1 if high is None else (low + high) / 2
