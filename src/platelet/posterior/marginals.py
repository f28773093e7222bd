"""The posterior of one site of the training program, by the most exact route that the belief allows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from platelet.density.grid import pad
from platelet.density.joint import Joint
from platelet.engines.conjugate import ClosedForm
from platelet.engines.result import Belief, Draws, PointEstimate
from platelet.errors import LimitError, NotApplicableError
from platelet.posterior.averaging.conditional import Conditional, indicators
from platelet.posterior.averaging.routes import Averager
from platelet.posterior.averaging.weighted import Average
from platelet.posterior.sampler import Sampler
from platelet.tracing import Program, Site, isolated


@dataclass(frozen=True, eq=False)
class Marginals:
    """Entries on which equally good point estimates disagree are NaN."""

    program: Program
    belief: Belief
    sampler: Callable[[], Sampler]
    seed: int
    _averages: dict[str, tuple[Average, Tensor]] = field(default_factory=dict)
    _moments: dict[str, tuple[Tensor, Tensor]] = field(default_factory=dict)  # each turn of a loop asks for the whole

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
            for belief in (self.belief, *tied_optima(self.belief)):
                with isolated(self.seed, self.program.cells):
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
        if site.name not in self._moments:
            self._moments[site.name] = self._find_moments(site)
        return self._moments[site.name]

    def _find_moments(self, site: Site) -> tuple[Tensor, Tensor]:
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
            if site.name in belief.samples and isinstance(belief, PointEstimate):
                values = belief.samples[site.name]
                settled = torch.isclose(values, values[0], 1e-6, 1e-9).all(0)
                return torch.where(settled, values[0], torch.nan), torch.where(settled, 0.0, torch.nan)
            if site.kind == "sample" and not site.is_latent and site.expression is None:
                return site.observed_values(), torch.zeros(site.shape)
            # Draws all come from the first of several equally good estimates, and would hide their disagreement.
            fills_gaps = isinstance(belief, PointEstimate) and (site.is_normal_vector or len(belief.weights) > 1)
            if (
                not isinstance(belief, Draws)
                and (site.data is None or fills_gaps)
                and site.name not in belief.samples
                and (not site.spec or site.spec.is_plain)
            ):
                try:
                    average, unsettled = self._average(site)
                    assert average.mixture is not None
                    unsettled = unsettled.reshape((*unsettled.shape, *[1] * (len(site.shape) - unsettled.dim())))
                    mean, variance = (torch.where(unsettled, torch.nan, moment) for moment in average.mixture.moments)
                    if site.missing is None:
                        return mean, variance
                    return torch.where(site.missing, mean, site.observed_values()), variance * site.missing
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


def in_sample(program: Program, belief: Belief, site: Site, seed: int) -> Average:
    """The posterior of a site that the belief does not hold directly."""
    needed = Joint(program, include=site.sources | ({site.name} if site.n_states else set()), given=belief.samples)
    known = {other.name for other in needed.valued} | belief.samples.keys()
    # Evidence that touches no summed-out site says nothing more once the sample is known.
    known |= {name for name, f in needed.factors.items() if not f.scope and name != site.name}
    known |= {name for name, other in program.sites.items() if other.is_evidence and name not in needed.factors}
    # A continuous latent's own density is evidence on its discrete parents. What lies below keeps it in play.
    below = {o.name for o in needed.valued if not o.is_discrete and (f := needed.factors.get(o.name)) and f.scope}
    for other in needed.sites if below else ():
        if program.sources(other) & below:
            below.add(other.name)
    known -= {name for name in below if not (program.sites[name].is_discrete and name in belief.samples)}
    return Averager(program, belief, Conditional(program, site, known), seed).run()


def tied_optima(belief: Belief) -> list[Belief]:
    """The other point estimates that are as good."""
    count = len(belief.weights) if isinstance(belief, PointEstimate) else 1
    return [
        replace(belief, samples={name: v[sample:] for name, v in belief.samples.items()}) for sample in range(1, count)
    ]


def disagreement(averages: Sequence[Average], rank: int) -> Tensor:
    """The cells, of which there are `rank` axes, where the averages differ."""
    differs = torch.zeros([1] * rank, dtype=torch.bool)
    for other in averages[1:]:
        pairs = zip(*(a.mixture.moments if a.mixture else [a.centre] for a in (averages[0], other)), strict=True)
        for one, two in pairs:
            apart = ~torch.isclose(one, two, 1e-6, 1e-7, equal_nan=True)
            differs = differs | apart.reshape(*apart.shape[:rank], -1).any(-1)
    return differs
