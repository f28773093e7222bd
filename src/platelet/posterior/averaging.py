"""Average a conditional answer over the posterior: exactly where possible, and otherwise over draws."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from platelet.density.forward import draw_missing
from platelet.density.joint import Joint, Worlds
from platelet.engines.result import Belief
from platelet.errors import LimitError, NotApplicableError
from platelet.posterior.conditional import Conditional, Slice
from platelet.posterior.mixture import Mixture
from platelet.posterior.sampler import Sampler
from platelet.program import Program

MOST_ENUMERATED = 2**16
MOST_CLOSED = 4096
_DRAWS, _FEWEST_DRAWS, _MOST_CELLS = 20_000, 96, 2**24
_BATCHES = 8  # the spread among their answers gives the Monte Carlo error

Weigh = Callable[[Tensor], Tensor]  # from log weights by plate to log weights that broadcast over the target's cells


@dataclass(frozen=True)
class Average:
    log_total: Tensor  # of the weights, by cell; -inf where the evidence is impossible
    probs: Tensor | None = None
    mixture: Mixture | None = None
    exact: bool = True  # given the belief
    error: float = 0.0  # the largest Monte Carlo standard error of a probability or a mean

    @property
    def centre(self) -> Tensor:
        if self.mixture is not None:
            return self.mixture.moments[0]
        return self.log_total if self.probs is None else self.probs


@dataclass(frozen=True, eq=False)
class Averager:
    """`training` and `belief` are the fit. `required` are values of old discrete latents to condition on."""

    training: Program
    belief: Belief
    conditional: Conditional
    seed: int
    weigh: Weigh | None = None  # None if the evidence is the training data, which the belief has already weighed
    required: dict[str, Tensor] = field(default_factory=dict)

    @cached_property
    def _needed(self) -> list[str]:
        conditional = self.conditional
        sites = conditional.program.ancestry(conditional.drawn, stop=conditional.known)
        names = [
            site.name
            for site in (*conditional.joint.valued, *sites)
            if site.is_latent and site.name in conditional.known
        ]
        return list(dict.fromkeys([*names, *self.required]))

    def run(self) -> Average:
        try:
            return self._combine(list(self._enumerated()))
        except (NotApplicableError, LimitError):
            pass
        batches = [self._combine(list(self._slices(self.conditional, *part))) for part in self._sampled()]
        totals = torch.stack([batch.log_total for batch in batches])
        shares = totals.softmax(0)
        centres = torch.stack([batch.centre for batch in batches])
        error = centres.nan_to_num(0.0, 0.0, 0.0).std(0).max() / len(batches) ** 0.5 if len(batches) > 1 else math.nan
        whole = Average(totals.logsumexp(0), exact=False, error=float(error))
        if batches[0].probs is not None:
            return replace(whole, probs=_blend(shares[..., None], centres))
        if mixtures := [batch.mixture for batch in batches if batch.mixture]:
            weights = [
                torch.where(share == 0, 0.0, share * m.weights) for share, m in zip(shares, mixtures, strict=True)
            ]
            return replace(whole, mixture=Mixture([part for m in mixtures for part in m.parts], torch.cat(weights)))
        return whole

    def _enumerated(self) -> Iterator[Slice]:
        belief, conditional = self.belief, self.conditional
        if belief.kind == "draws" or conditional.drawn:
            raise NotApplicableError("draws are needed")
        worlds, log_weights, cases = self._with_summed()
        is_continuous = any(not self.training.sites[name].is_discrete for name in self._needed)
        if belief.kind == "point" or not is_continuous:
            yield from self._slices(conditional, worlds, log_weights)
            return
        if len(log_weights) > MOST_CLOSED or (conditional.is_supplied and conditional.target):
            raise NotApplicableError("draws are needed")
        for world in (log_weights > -math.inf).nonzero().flatten().tolist():
            pinned = {name: worlds[name][world] for name in self._needed if self.training.sites[name].is_discrete}
            program = conditional.program.pinning(pinned) if pinned else conditional.program
            target = conditional.target and program.sites[conditional.target.name]
            exact = replace(conditional, program=program, target=target, forms=belief.forms[cases[world]])
            exact.require_exact()
            yield from self._slices(
                exact,
                {name: v[world : world + 1] for name, v in worlds.items()},
                log_weights[world : world + 1],
            )

    def _with_summed(self) -> tuple[Worlds, Tensor, list[int]]:
        """The belief's worlds, each split by the joint states of the summed-out latents that are needed."""
        belief, training = self.belief, self.training
        count = 1 if belief.kind == "point" else len(belief.weights)
        worlds, log_weights = (
            {name: v[:count] for name, v in belief.worlds.items()},
            belief.weights[:count].log(),
        )
        summed = [name for name in self._needed if name not in worlds]
        if not summed:
            return worlds, log_weights, list(range(count))
        joint = Joint(training, include=summed, given=worlds)
        continuous = {site.name for site in joint.valued if not site.is_discrete}
        is_tied = belief.kind == "closed" and any(
            f.scope and continuous & f.site.sources for f in joint.factors.values()
        )
        if (
            is_tied
            or any(site.name not in worlds for site in joint.valued)
            or any(joint.variables[n].plates for n in summed)
        ):
            raise NotApplicableError("draws are needed")
        variables = [joint.variables[name] for name in summed]
        if count * (states := math.prod(variable.size for variable in variables)) > MOST_ENUMERATED:
            raise NotApplicableError("draws are needed")
        needed = {site.name: worlds[site.name] for site in joint.valued}
        table = joint.eliminate(needed, joint.contraction(keep=summed)).log_total.reshape(states, -1).T
        log_weights = (log_weights[:, None] + table.log_softmax(1).nan_to_num(-math.inf, math.inf, -math.inf)).flatten()
        worlds = {name: value.repeat_interleave(states, 0) for name, value in worlds.items()}
        places = torch.meshgrid([torch.arange(variable.size) for variable in variables], indexing="ij")
        for variable, place in zip(variables, places, strict=True):
            worlds[variable.name] = variable.site.decode(variable.codes[place.flatten().repeat(count)])
        return worlds, log_weights, [world // states for world in range(len(log_weights))]

    def _sampled(self) -> Iterator[tuple[Worlds, Tensor]]:
        conditional, belief = self.conditional, self.belief
        cells = conditional.joint.summed.cost + sum(math.prod(site.shape) for site in conditional.joint.sites)
        wanted = len(belief.weights) if belief.kind == "draws" and not conditional.drawn else _DRAWS
        wanted = min(wanted, 2000) if conditional.program.opacity else wanted
        count = min(wanted, max(_MOST_CELLS // cells, _FEWEST_DRAWS))
        worlds = Sampler(self.training, belief, count, self.seed).worlds(self._needed)
        for part in torch.arange(count).tensor_split(min(_BATCHES, count)):
            batch = {name: value if len(value) == 1 else value[part] for name, value in worlds.items()}
            drawn = [site for site in conditional.program.sites.values() if site.name in conditional.drawn]
            yield (
                draw_missing(conditional.program, drawn, batch, len(part)),
                torch.full((len(part),), -math.log(count)),
            )

    def _slices(self, conditional: Conditional, worlds: Worlds, log_weights: Tensor) -> Iterator[Slice]:
        for name, value in self.required.items():
            agrees = (worlds[name] == value).reshape(len(worlds[name]), -1).all(1)
            log_weights = torch.where(agrees, log_weights, -math.inf)
        return conditional.slices(worlds, log_weights, self.weigh)

    def _combine(self, slices: Iterable[Slice]) -> Average:
        slices = list(slices)
        log_weights = torch.cat([piece.log_weights for piece in slices])
        log_total = log_weights.logsumexp(0)
        shares = (log_weights - log_total).exp()
        if slices[0].probs is not None:
            probs = slices[0].probs if len(slices) == 1 else torch.cat([piece.probs for piece in slices])  # type: ignore[misc]
            return Average(log_total, _blend(shares[..., None], probs))
        if slices[0].components is None:
            return Average(log_total)
        inner = torch.cat([piece.shares for piece in slices])  # type: ignore[misc]
        weights = torch.where(shares[:, None] == 0, 0.0, shares[:, None] * inner).flatten(0, 1)
        return Average(log_total, None, Mixture([piece.components for piece in slices], weights))  # type: ignore[misc]


def _blend(shares: Tensor, values: Tensor) -> Tensor:
    return torch.where(shares == 0, 0.0, shares * values).sum(0)
