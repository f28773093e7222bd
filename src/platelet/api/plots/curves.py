"""The prior, likelihood and posterior of one entry of a site, as numbers on a grid."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor, distributions

from platelet.api.refitting import has_likelihood
from platelet.density.forward import draw_missing
from platelet.density.joint import Joint
from platelet.engines.result import PointEstimate
from platelet.errors import NotApplicableError, PlateletError, UndefinedError
from platelet.posterior.printing import written
from platelet.tracing import Program, Site, isolated
from platelet.tracing.supports import base_support, has_moving_bounds

if TYPE_CHECKING:
    from platelet.api.posterior import Posterior

GRID = 240
_DRAWS = 4000
_KERNELS = 500  # evenly spaced quantiles, which stand for all the draws
_MOST_CELLS = 100_000  # of a program whose likelihood is followed along each parameter
_NEGLIGIBLE = 7.0  # a fall in the log-likelihood


@dataclass(frozen=True, eq=False)
class Entry:
    """One number among a continuous site's values, under Bayes."""

    posterior: Posterior
    site: Site
    place: int

    @cached_property
    def _exact_prior(self) -> Any:
        return _marginal(own_prior(self.posterior.program, self.site), self.site, self.place)

    @cached_property
    def _exact(self) -> Any:
        with contextlib.suppress(NotApplicableError):
            return _marginal(self.posterior.distribution(self.site.name), self.site, self.place)
        return None

    @cached_property
    def _draws(self) -> np.ndarray:
        if self._exact is not None:
            return _sampled(self._exact)
        return self.posterior.draws(self.site.name).reshape(-1, math.prod(self.site.shape))[:, self.place].astype(float)

    @cached_property
    def _prior_draws(self) -> np.ndarray | None:
        program, ancestry = self.posterior.program, self.posterior.program.ancestry([self.site.name])
        if self.site.holds_data or any(other.kind == "param" for other in ancestry):
            return None
        if self._exact_prior is not None:
            return _sampled(self._exact_prior)
        try:
            with isolated(0), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Singular sample")  # of a Wishart, which PyTorch then draws again
                draws = draw_missing(program, ancestry, {}, _DRAWS)[self.site.name]
        except PlateletError:  # it is improper
            return None
        values = draws.reshape(len(draws), -1)[:, self.place].double().numpy()
        return values[np.isfinite(values)]

    def window(self, marks: Iterable[float] = ()) -> tuple[float, float]:
        """The posterior's bulk, with the prior's and the marks unless they would dwarf it."""
        tails, bulk = np.quantile(self._draws, [[0.002, 0.998], [0.05, 0.95]])
        reach = 1.5 * np.ptp(bulk)  # a heavy tail is not followed to its end
        left, right = max(tails[0], bulk[0] - reach), min(tails[1], bulk[1] + reach)
        shown = [mark for mark in marks if left - 10 * (right - left) <= mark <= right + 10 * (right - left)]
        if self._prior_draws is not None:
            prior = np.quantile(self._prior_draws, [0.02, 0.98])
            shown += [*prior] if np.ptp([*prior, left, right]) < 3 * (right - left) else []
        left, right = min([left, *shown]), max([right, *shown])
        margin, (low, high) = 0.15 * ((right - left) or abs(left) or 1), bounds_of(self.site)
        return max(low, left - margin), min(high, right + margin)

    def curves(self, grid: np.ndarray) -> dict[str, np.ndarray]:
        """The "posterior", and the "prior" and "likelihood" where those are curves."""
        prior, posterior = _log_density(self._exact_prior, grid), _log_density(self._exact, grid)
        curves, is_single = {}, math.prod(self.site.shape) == 1
        if self._prior_draws is not None:
            curves["prior"] = self._smoothed(self._prior_draws, grid) if prior is None else np.exp(prior)
        if is_single and (at := log_likelihood_of(self.posterior, self.site)) is not None:
            # Bayes' rule gives each of the three from the other two, faster or smoother than it is found otherwise.
            is_closed = prior is not None and posterior is not None
            logs = posterior - prior if is_closed else at(torch.from_numpy(grid))
            curves["likelihood"] = scaled(logs, grid)
            if not is_closed and prior is not None and self.posterior.method == "mcmc" and self.posterior.converged:
                return curves | {"posterior": scaled(prior + logs, grid)}
        return curves | {"posterior": self._smoothed(self._draws, grid) if posterior is None else np.exp(posterior)}

    def _smoothed(self, draws: np.ndarray, grid: np.ndarray) -> np.ndarray:
        return smoothed(draws, grid, *bounds_of(self.site))


def grid_over(left: float, right: float, points: int = GRID) -> np.ndarray:
    sliver = 1e-6 * (right - left)  # the very end of a support may have no density
    return np.linspace(left + sliver, right - sliver, points)


def scaled(logs: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """A curve of area 1, from its logarithm."""
    heights = np.exp(logs - logs.max())
    return heights / np.trapezoid(heights, grid)


def smoothed(draws: np.ndarray, grid: np.ndarray, low: float, high: float) -> np.ndarray:
    """A kernel density estimate. Draws are mirrored in the support's ends, where it would otherwise sag."""
    spread = min(draws.std(), np.subtract(*np.quantile(draws, [0.75, 0.25])) / 1.34 or np.inf)
    width = max(1.06 * spread * len(draws) ** -0.2, grid[1] - grid[0])
    every = max(len(draws) // _KERNELS, 1)
    draws = np.sort(draws)[every // 2 :: every]
    centres = np.concatenate([draws, *(2 * end - draws for end in (low, high) if np.isfinite(end))])
    return np.exp(-0.5 * ((grid[:, None] - centres) / width) ** 2).sum(1) / (len(draws) * width * np.sqrt(2 * np.pi))


def bounds_of(site: Site) -> tuple[float, float]:
    """The range of any one entry."""
    if has_moving_bounds(site.support):
        return -math.inf, math.inf
    support = base_support(site.support)
    if support is dist.constraints.simplex:
        return 0.0, 1.0
    low, high = (getattr(support, *end) for end in (("lower_bound", -math.inf), ("upper_bound", math.inf)))
    return float(np.asarray(low).min()), float(np.asarray(high).max())


def own_prior(program: Program, site: Site) -> Any:
    """Its prior, if that is proper and depends on no other site."""
    if site.spec is None or site.is_flat or program.sources(site):
        return None
    with isolated():
        return program.at({}).distribution(site)


def state_probabilities(posterior: Posterior, site: Site) -> dict[str, np.ndarray]:
    """The "prior" and the scaled "likelihood" of a single discrete site's states, where it has them."""
    if (prior := own_prior(posterior.program, site)) is None:
        return {}
    with isolated():
        states = site.decode(torch.arange(len(site.labels)))
        heights = {"prior": prior.log_prob(states).exp().numpy()}
    if (at := log_likelihood_of(posterior, site)) is not None:
        likelihood = np.exp((logs := at(states)) - logs.max())
        heights["likelihood"] = likelihood / likelihood.sum()
    return heights


def log_likelihood_of(posterior: Posterior, site: Site) -> Callable[[Tensor], np.ndarray] | None:
    """log P(data | value), up to a constant. It is a function of the site only if no other latent needs a value."""
    if not has_likelihood(posterior) or site.role != "parameter":
        return None
    joint = Joint(posterior.program, include=[site.name], given=[site.name], omit=[site.name])
    if [other.name for other in joint.valued] != [site.name]:
        return None
    return lambda values: _evaluated(joint, ({site.name: value.reshape(site.shape).to(site.dtype)} for value in values))


def likelihood_slice(point: Posterior, site: Site, place: int) -> tuple[np.ndarray, np.ndarray] | None:
    """A grid, and the likelihood on it along one entry, with the other parameters at their estimates."""
    program, belief = point.program, point.result.belief
    is_free = base_support(site.support).event_dim == 0 and not has_moving_bounds(site.support)
    if not (is_free and has_likelihood(point) and site.role == "parameter" and program.cells <= _MOST_CELLS):
        return None
    if not isinstance(belief, PointEstimate) or belief.locals is not None or site.name not in belief.samples:
        return None
    best = {name: values[0] for name, values in belief.samples.items() if program.sites[name].role == "parameter"}
    joint = Joint(program, include=best, given=best, omit=best)
    try:
        centre = float(point.mean(site.name).ravel()[place])
    except UndefinedError:
        return None
    if not math.isfinite(centre) or any(other.name not in best for other in joint.valued):
        return None

    def along(values: Iterable[float]) -> np.ndarray:
        flat, index = best[site.name].flatten(), torch.tensor([place])
        moved = (flat.index_fill(0, index, value).reshape(site.shape) for value in values)
        return _evaluated(joint, (best | {site.name: value} for value in moved))

    floor = along([centre])[0] - _NEGLIGIBLE
    left, right = (_reach(along, centre, end, floor) for end in bounds_of(site))
    grid = grid_over(left, right, GRID // 2)
    return grid, scaled(along(grid), grid)


def _reach(along: Callable[[list[float]], np.ndarray], centre: float, end: float, floor: float) -> float:
    """How far towards an end of the support the log-likelihood stays above a floor."""
    for step in (abs(centre) or 1) * np.geomspace(1e-5, 1e3, 60):
        if step >= abs(end - centre):
            return end
        if along([value := centre + math.copysign(step, end - centre)])[0] < floor:
            break
    return value


def _evaluated(joint: Joint, points: Iterable[dict[str, Tensor]]) -> np.ndarray:
    with isolated():
        return np.nan_to_num([float(joint.log_density(joint.program.at(point))) for point in points], nan=-np.inf)


def _marginal(whole: Any, site: Site, place: int) -> Any:
    """One entry's distribution, where it has a closed form."""
    while isinstance(whole, distributions.Independent):
        whole = whole.base_dist
    with isolated():
        if isinstance(whole, distributions.Dirichlet):
            whole = dist.Beta(whole.concentration, whole.concentration.sum(-1, keepdim=True) - whole.concentration)
        elif isinstance(whole, distributions.MultivariateNormal):
            whole = dist.Normal(whole.loc, whole.scale_tril.norm(dim=-1))
        elif isinstance(whole, dist.MultivariateStudentT):
            whole = dist.StudentT(whole.df[..., None], whole.loc, whole.scale_tril.norm(dim=-1))
        if whole is None or whole.event_shape or site.is_discrete or (found := written(whole)) is None:
            return None
        family = getattr(dist, found[0], None)
        if family is None or family is dist.Delta or not isinstance(whole, family):
            return None
        return family(**{key: value.expand(site.shape).flatten()[place] for key, value in found[1].items()})


def _sampled(distribution: Any) -> np.ndarray:
    with isolated(0):
        return distribution.sample((_DRAWS // 2,)).double().numpy()


def _log_density(distribution: Any, grid: np.ndarray) -> Any:
    if distribution is None:
        return None
    with isolated():  # a formula such as Pareto's goes on past the end of its support
        points = torch.from_numpy(grid)
        return distribution.log_prob(points).where(distribution.support.check(points), -torch.inf).numpy()
