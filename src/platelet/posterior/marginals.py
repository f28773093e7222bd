"""The posterior of one site of the training program, by the most exact route that the belief allows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from platelet.density.grid import pad
from platelet.engines.conjugate import ClosedForm
from platelet.engines.result import Belief
from platelet.errors import LimitError, NotApplicableError
from platelet.posterior.average import Average
from platelet.posterior.conditional import indicators
from platelet.posterior.predicting import disagreement
from platelet.posterior.predictor import in_sample, rivals_of
from platelet.posterior.sampler import Sampler
from platelet.program import Program, Site, isolated


@dataclass(frozen=True, eq=False)
class Marginals:
    """Entries on which equally good point estimates disagree are NaN."""

    program: Program
    belief: Belief
    sampler: Callable[[], Sampler]
    seed: int
    _averages: dict[str, tuple[Average, Tensor]] = field(default_factory=dict)

    def _forms(self, site: Site) -> list[ClosedForm]:
        """Its closed form under each hypothesis."""
        return [
            form
            for forms in self.belief.forms
            for form in forms
            if any(s.name == site.name for s in form.system.latents)
        ]

    def closed_form(self, site: Site) -> Any:
        forms = self._forms(site)
        if len(forms) > 1:
            raise NotApplicableError("it is a mixture over the discrete hypotheses")
        if not forms:
            raise NotApplicableError("the fit holds none for it")
        return forms[0].distribution(site.name)

    def _average(self, site: Site) -> tuple[Average, Tensor]:
        if site.name not in self._averages:
            averages = []
            for belief in (self.belief, *rivals_of(self.belief)):
                with isolated(self.seed):
                    averages.append(in_sample(self.program, belief, site, self.seed))
            self._averages[site.name] = averages[0], disagreement(averages, len(site.cell_shape))
        return self._averages[site.name]

    def probs(self, site: Site) -> Tensor:
        with isolated(self.seed):
            if not site.is_latent:
                return indicators(site.encode(self.program.at({}).value(site)), site)
            average, unsettled = self._average(site)
            assert average.probs is not None
            return torch.where(unsettled[..., None], torch.nan, average.probs)

    def moments(self, site: Site) -> tuple[Tensor, Tensor]:
        """The mean and the variance."""
        belief = self.belief
        with isolated(self.seed):
            if site.n_states:
                values, probs = site.decode(torch.arange(site.n_states)).double(), self.probs(site)
                mean = probs @ values
                return mean, (probs @ values**2 - mean**2).clamp(min=0)
            if belief.locals is not None and site.name in belief.locals.names:
                return belief.locals.moments(site.name)
            if forms := self._forms(site):
                means, variances = (
                    torch.stack([m[site.name] for m in part])
                    for part in zip(*(f.moments() for f in forms), strict=True)
                )
                return _mixed(belief.weights, means, variances)
            if site.name in belief.worlds and belief.kind == "point":
                values = belief.worlds[site.name]
                settled = torch.isclose(values, values[0], 1e-6, 1e-9).all(0)
                return torch.where(settled, values[0], torch.nan), torch.where(settled, 0.0, torch.nan)
            if site.kind == "sample" and not site.is_latent and site.expression is None:
                return site.observed_values(), torch.zeros(site.shape)
            if (
                belief.kind != "draws"
                and site.data is None
                and site.name not in belief.worlds
                and (not site.law or site.law.is_plain)
            ):
                try:
                    average, unsettled = self._average(site)
                    assert average.mixture is not None
                    unsettled = unsettled.reshape((*unsettled.shape, *[1] * (len(site.shape) - unsettled.dim())))
                    mean, variance = (torch.where(unsettled, torch.nan, moment) for moment in average.mixture.moments)
                    return mean, variance
                except (LimitError, NotApplicableError):  # it mixes the rows of a discrete local
                    pass
            draws = self.sampler().draws(site.name).double()
            return draws.mean(0), draws.var(0, correction=int(len(draws) > 1))


def _mixed(weights: Tensor, means: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
    if len(weights) == 1:
        return means[0], variances[0]
    weights = pad(weights, means.dim() - 1)
    mean = torch.where(weights > 0, weights * means, 0.0).sum(0)
    return mean, torch.where(weights > 0, weights * (variances + (means - mean) ** 2), 0.0).sum(0)
