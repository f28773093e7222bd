"""A predictive distribution as a weighted mixture, cell by cell."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

from platelet.density.grid import pad
from platelet.program.law import constructor_arguments

_QUANTILE_DRAWS = 20_000
_MOST_BISECTED = 2**21  # components times cells


@dataclass(frozen=True, eq=False)
class Mixture:
    """Each part's batch shape is (components, *cell_shape); `weights` joins all their components."""

    parts: Sequence[Distribution]
    weights: Tensor  # (components, *cell_shape), summing to one along the first axis

    @property
    def _event_dim(self) -> int:
        return len(self.parts[0].event_shape)

    def _average(self, values: Sequence[Tensor]) -> Tensor:
        weights = self.weights.reshape(*self.weights.shape, *[1] * self._event_dim)
        return torch.where(weights == 0, 0.0, weights * torch.cat(list(values))).sum(0)

    @cached_property
    def moments(self) -> tuple[Tensor, Tensor]:
        try:
            means = [part.mean.expand(part.batch_shape + part.event_shape) for part in self.parts]
            mean = self._average(means)
            return mean, self._average(
                [part.variance + (own - mean) ** 2 for part, own in zip(self.parts, means, strict=True)]
            )
        except NotImplementedError:
            draws = self.sample(self._affordable_draws)
            return draws.mean(0), draws.var(0)

    @property
    def _affordable_draws(self) -> int:
        return max(1000, min(_QUANTILE_DRAWS, 2**25 // self.weights[0].numel()))

    def sample(self, count: int) -> Tensor:
        # One uniform serves all cells of a draw, so that they share their parameters where their weights agree.
        cumulative = self.weights.nan_to_num(1.0).cumsum(0).movedim(0, -1).contiguous()
        levels = (torch.rand(count) * cumulative[..., -1:]).contiguous()
        picks = torch.searchsorted(cumulative, levels).movedim(-1, 0)
        draws = None
        for part in self.parts:
            size = part.batch_shape[0]
            inside = ((picks >= 0) & (picks < size)).reshape(*picks.shape, *[1] * self._event_dim)
            if draws is None or inside.any():
                own = _components(part, picks.clamp(0, size - 1)).sample().double()
                draws = own if draws is None else torch.where(inside, own, draws)
            picks = picks - size
        assert draws is not None
        return draws

    def quantiles(self, levels: Sequence[float]) -> Tensor:
        """By bisection where the parts have a distribution function, and from draws elsewhere."""
        wanted, (mean, _) = torch.tensor(levels), self.moments
        draws = self.sample(self._affordable_draws).sort(0).values
        rough = draws[(wanted * len(draws)).long().clamp(max=len(draws) - 1)]
        if self.weights.numel() > _MOST_BISECTED or isinstance(self.parts[0], dist.Delta):
            return rough
        span = draws[-1] - draws[0] + 1e-9
        low, high, goal = rough - 2 * span, rough + 2 * span, pad(wanted, mean.dim())
        try:
            for _ in range(45):
                middle = (low + high) / 2
                mass = torch.stack([self._average([_cdf(part, value) for part in self.parts]) for value in middle])
                low, high = torch.where(mass < goal, middle, low), torch.where(mass < goal, high, middle)
        except NotImplementedError:
            return rough
        return high


def _cdf(part: Any, value: Tensor) -> Tensor:
    """Of each entry's own margin."""
    if isinstance(part, dist.MultivariateNormal):
        return dist.Normal(part.loc, part.variance.sqrt()).cdf(value)
    if isinstance(part, dist.StudentT | dist.MultivariateStudentT):
        from scipy.special import stdtr

        is_vector = bool(part.event_shape)
        scale = part.scale_tril.square().sum(-1).sqrt() if is_vector else part.scale
        freedom = part.df[..., None] if is_vector else part.df
        return torch.from_numpy(stdtr(freedom.numpy(), ((value - part.loc) / scale).numpy()))
    if part.event_shape or part.support.is_discrete:
        raise NotImplementedError
    lower, upper = (
        getattr(part.support, "lower_bound", -math.inf),
        getattr(part.support, "upper_bound", math.inf),
    )
    return torch.where(value <= lower, 0.0, torch.where(value >= upper, 1.0, part.cdf(value)))


def _components(part: Any, picks: Tensor) -> Distribution:
    """The distribution of the component picked for each draw and cell."""

    def pick(argument: Tensor, event_dim: int) -> Tensor:
        event = argument.shape[argument.dim() - event_dim :]
        index = picks.reshape(*picks.shape, *[1] * event_dim).expand(*picks.shape, *event)
        return argument.expand(*part.batch_shape, *event).gather(0, index)

    if isinstance(part, dist.Delta):
        return dist.Delta(pick(part.v, part.event_dim), event_dim=part.event_dim)
    names = constructor_arguments(part, type(part))
    assert names is not None
    options = {"total_count": part.total_count} if isinstance(part, dist.Multinomial) else {}
    return type(part)(
        **{name: pick(getattr(part, name), part.arg_constraints[name].event_dim) for name in names}, **options
    )
