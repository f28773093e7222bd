"""A point estimate's problem once its continuous locals are integrated out."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from platelet.density.coordinates import Coordinates
from platelet.density.target import Target
from platelet.engines.locals.blocks import Blocks
from platelet.engines.locals.conjugate import ConjugateIntegral
from platelet.engines.locals.integral import Integral
from platelet.engines.locals.posterior import BlockPosterior
from platelet.engines.locals.terms import Terms
from platelet.engines.problem import Problem
from platelet.engines.result import Locals
from platelet.errors import NotApplicableError, listing

_NOTED_ERROR, _FAILED_ERROR = 1e-3, 0.1  # in the log likelihood


@dataclass(frozen=True)
class Integrated:
    locals: Locals
    is_trusted: bool = True
    notes: tuple[str, ...] = ()


class Marginalised(Problem):
    """Its coordinates are the parameters alone."""

    @cached_property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.program, [site for site in self.joint.valued if site in self.maximised])

    @cached_property
    def initial(self) -> dict[str, Tensor]:
        return {name: value for name, value in self.whole.initial.items() if name in self.coordinates.slices}

    @cached_property
    def whole(self) -> Problem:
        return Problem(self.program, self.options)

    @cached_property
    def objective(self) -> Target:
        return self.integral.target

    def fresh(self, target: Target) -> Callable[[], Target]:
        return self.integral.new_target

    @cached_property
    def integral(self) -> Integral | ConjugateIntegral:
        """The most exact way that applies."""
        names, local = [site.name for site in self.maximised], {site.name for site in self.integrated}
        for site in self.maximised:
            if above := sorted(site.sources & local):
                raise NotApplicableError(f"the prior of the parameter {site.name!r} depends on the local {above[0]!r}")
        if not Terms(self.program, names, self.dropped_priors, names).is_gaussian:
            with contextlib.suppress(NotApplicableError):
                return ConjugateIntegral(self, self.coordinates)
        return Integral(Blocks.of(self.program, names, self.dropped_priors, names), self.coordinates)

    @property
    def names(self) -> str:
        return listing((site.name for site in self.integrated), 4)

    def integrated_at(self, point: np.ndarray) -> Integrated:
        integral, values = self.integral, self.coordinates.values(point)
        if isinstance(integral, ConjugateIntegral):
            return Integrated(integral.locals_at(values))
        solution, notes = integral.solve(point), []
        if integral.method == "laplace":
            notes.append(f"The log likelihood and the posterior of {self.names} are Laplace approximations.")
        if not solution.peaks.settled:
            notes.append(
                f"No smooth peak was found in {self.names}, so the integral may be poor. Use estimate='bayes'."
            )
        if integral.error > _NOTED_ERROR:
            notes.append(
                f"The quadrature over {self.names} leaves an error of about {integral.error:.1g} in the log likelihood."
            )
        if has_others := solution.peaks.settled and integral.missed(point, solution) > _FAILED_ERROR:
            notes.append(f"The integral over {self.names} covers one of several peaks. Use estimate='bayes'.")
        is_trusted = solution.peaks.settled and not (has_others or integral.error > _FAILED_ERROR)
        posterior = BlockPosterior(integral.blocks, {name: value[None] for name, value in values.items()}, solution)
        return Integrated(posterior, is_trusted, tuple(notes))
