"""Standard errors of a point estimate: from the curvature of what it maximises, and on by the delta method."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import constraints

from platelet.density.coordinates import Coordinates
from platelet.density.target import Target, eager_target
from platelet.engines.locals.problem import Marginalised
from platelet.engines.locals.terms import is_real
from platelet.engines.problem import Problem
from platelet.engines.result import PointEstimate
from platelet.engines.shared.modes import discrete_parameters
from platelet.errors import LimitError, NotApplicableError, PlateletError, UndefinedError, listing
from platelet.ir.graph import for_each
from platelet.posterior.fit import Fit
from platelet.solvers.information import Spread, spread_at
from platelet.tracing import Site, isolated
from platelet.tracing.supports import base_support, bounds_of, has_moving_bounds

MOST_PARAMETERS = 5000
_STEP = 1e-4  # in standard errors
_MOST_CELLS = 2**22  # computed at once


@dataclass(frozen=True, eq=False)
class StandardErrors:
    """Nothing is computed until it is asked for."""

    fit: Fit
    _found: dict[str, Tensor] = field(default_factory=dict)

    def require(self, site: Site) -> None:
        fit = self.fit
        if fit.estimate == "bayes" or not isinstance(fit.result.belief, PointEstimate):
            raise PlateletError(
                f"A standard error belongs to estimate='ml' or 'map'. Under Bayes, use .sd({site.name!r})."
            )
        if site.is_discrete or not (site.is_latent or site.kind == "deterministic"):
            raise PlateletError(f"Site {site.name!r} is discrete or observed, so it has no standard error.")
        sources = map(fit.program.sites.__getitem__, [site.name] if site.is_latent else fit.program.sources(site))
        if unknown := sorted(each.name for each in sources if each.is_latent and each.role != "parameter"):
            raise PlateletError(
                f"The local {listing(unknown)} is integrated out, not estimated, so {site.name!r} has no standard "
                "error. Use .sd() for its spread at the estimate."
            )

    def of(self, name: str) -> np.ndarray:
        """In the shape of the site, or of the turn of a loop, that has this name."""
        site = self.fit._site(name)
        self.require(site)
        if site.name not in self._found:
            with isolated(self.fit.options.seed, self.fit.program.cells):
                self._found[site.name] = self._propagated(site)
        errors, turns = self._found[site.name].numpy(), self.fit.program.turns
        errors = errors[turns[name][1]] if name in turns else errors
        estimate, bounds = self.fit.mean(name), [end for end in _bounds(site) if end is not None]
        return np.where(np.isnan(estimate) | np.isin(estimate, bounds), np.nan, errors)

    def interval(self, name: str, p: float) -> tuple[np.ndarray, np.ndarray]:
        """Wald's, for the log or the logit of a bounded value, so that it keeps within the bounds."""
        estimate, reach = self.fit.mean(name), NormalDist().inv_cdf((1 + p) / 2) * self.of(name)
        low, high = _bounds(self.fit._site(name))
        if low is None and high is None:
            return estimate - reach, estimate + reach
        with np.errstate(all="ignore"):
            if low is None or high is None:
                gap = estimate - (bound := high if low is None else low)
                return bound + gap * np.exp(-reach / gap), bound + gap * np.exp(reach / gap)
            above, below = estimate - low, high - estimate
            growth = np.exp(reach * (high - low) / (above * below))
            lower, upper = (low + (high - low) / (1 + below / above * each) for each in (growth, 1 / growth))
        return lower, upper

    def n_redundant(self) -> int:
        """The directions in which coefficients can move at no cost, as when predictors are collinear."""
        fit = self.fit
        loose = [fit.program.sites[name] for name in fit.result.diagnostics.get("undetermined", ())]
        if not loose or not all(map(is_real, loose)) or fit.n_parameters > MOST_PARAMETERS:
            return 0
        with isolated(fit.options.seed, fit.program.cells):
            if isinstance(peak := self._peak, UndefinedError):
                return 0
        coordinates, _, spread = peak
        unused = sum(spread.edges[coordinates.slices[site.name]].sum() for site in loose)
        return int(unused) + spread.ridges.shape[1]

    @cached_property
    def _known(self) -> dict[str, Tensor]:
        return {name: values[0] for name, values in self.fit.result.belief.samples.items()}

    @cached_property
    def _peak(self) -> tuple[Coordinates, np.ndarray, Spread] | UndefinedError:
        fit = self.fit
        if fit.n_parameters > MOST_PARAMETERS:
            raise LimitError(
                f"Standard errors need a matrix over all {fit.n_parameters:,} parameters, and the limit is "
                f"{MOST_PARAMETERS:,}. Use estimate='bayes'."
            )
        try:
            if not fit.converged:
                raise UndefinedError("the fit did not converge")
            coordinates, point, target = self._objective()
            is_bounded = np.zeros(coordinates.size, bool)
            for site in coordinates.sites:
                is_bounded[coordinates.slices[site.name]] = not is_real(site)
            is_exact = fit.exact and len(fit.result.belief.weights) == 1
            return coordinates, point, spread_at(target, point, is_bounded, is_exact)
        except UndefinedError as why:
            return UndefinedError(f"There are no standard errors, since {why}. Use estimate='bayes'.")

    def _objective(self) -> tuple[Coordinates, np.ndarray, Target]:
        """What the estimate maximises, whichever engine found it. Discrete parameters stay at theirs."""
        fit = self.fit
        whole = Problem(fit.program, replace(fit.options, init=None, device=None))
        pinned = {site.name: self._known[site.name] for site in discrete_parameters(whole)}
        if not fit.has_rows:
            return self._from_statistics(whole, pinned)
        problem = Problem(fit.program.pinning(pinned), whole.options)
        problem = Marginalised(problem.program, problem.options) if problem.integrated else problem
        point = problem.coordinates.vector(self._known)
        while isinstance(problem, Marginalised) and problem.integral.refine(point):
            pass
        return problem.coordinates, point, problem.objective

    def _from_statistics(self, whole: Problem, pinned: dict[str, Tensor]) -> tuple[Coordinates, np.ndarray, Target]:
        memory = self.fit.memory
        if memory is None or memory.likelihood is None or not memory.is_closed:
            self.fit.require_rows("A standard error with no closed form")
        assert memory is not None and memory.likelihood is not None
        sites = [site for site in whole.maximised if not site.is_discrete]
        coordinates = Coordinates(whole.program.pinning(pinned), sites)
        density = memory.likelihood.objective(whole, pinned)
        target = eager_target(lambda x: density(coordinates.constrain(x)[0].values), coordinates.size, "")
        return coordinates, coordinates.vector(self._known), target

    def _propagated(self, site: Site) -> Tensor:
        """NaN in entries that lie on an edge of their support, or that the curvature leaves undetermined."""
        if isinstance(peak := self._peak, UndefinedError):
            raise peak
        coordinates, point, spread = peak
        if site.is_latent and site.name not in coordinates.slices:
            raise NotApplicableError(f"No data bears on {site.name!r}, so it has no standard error.")

        def value(given: dict[str, Tensor]) -> Tensor:
            return coordinates.constrain(given["vector"])[0].value(site).double()

        def values(vectors: Tensor) -> Tensor:
            return for_each(value, {"vector": vectors}, loop=bool(coordinates.program.opacity))

        errors, along_ridges, along_edges = (
            _change(values, point, directions * step, site.shape) / step
            for directions, step in ((spread.factor, _STEP), (spread.ridges, _STEP), (spread.edges, 0.5))
        )
        is_lost = (along_ridges > 1e-3 * errors) | (along_edges > 1e-3 * errors)
        return torch.where(is_lost, math.nan, errors)


def _change(values: Callable[[Tensor], Tensor], point: np.ndarray, steps: np.ndarray, shape: tuple[int, ...]) -> Tensor:
    """For each entry, the root of the sum over the steps of its squared change."""
    squares, centre = torch.zeros(shape), torch.from_numpy(point)
    for part in torch.from_numpy(steps.T).split(max(_MOST_CELLS // max(math.prod(shape), 1), 1)) if steps.size else ():
        squares += ((values(centre + part) - values(centre - part)) / 2).square().sum(0)
    return squares.sqrt()


def _bounds(site: Site) -> tuple[Any, Any]:
    """On each entry, where they are the same for all entries and all values of the parameters."""
    support = base_support(site.support)
    if support is constraints.simplex:
        return 0.0, 1.0
    if has_moving_bounds(support) and site.sources:
        return None, None
    low, high = (None if end is None else torch.as_tensor(end).unique() for end in bounds_of(support))
    if any(end is not None and len(end) > 1 for end in (low, high)):
        return None, None
    return None if low is None else float(low), None if high is None else float(high)
