"""Condition on new rows through new continuous latents, by drawing those near their posterior in each sample.

Draws from their prior would miss a posterior that the rows have made narrow. Here each independent block gets a
proposal of its own, which for a Gaussian is the posterior itself, and an importance weight of its own.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import pyro.distributions as dist
import torch
from torch import Tensor

from platelet.density.forward import draw_missing
from platelet.density.joint import Joint, Samples
from platelet.engines.locals.blocks import Blocks, ranks_within
from platelet.engines.locals.peaks import GAUSSIAN, ROUGH, Peaks, draw_near, find_peaks
from platelet.errors import NotApplicableError
from platelet.ir.dependence import obstacle_to_affine
from platelet.ir.graph import for_each
from platelet.posterior.averaging.conditional import Conditional, Weigh, indicators
from platelet.tracing import Site

_STARTS = 3  # so that a second mode is found too
_MOST_CELLS = 2**21  # evaluated at once


@dataclass(frozen=True, eq=False)
class Adapter:
    conditional: Conditional
    blocks: Blocks

    @staticmethod
    def of(conditional: Conditional, with_unseen: bool = False) -> "Adapter":
        """For the new latents that bear on the evidence and, if asked, for the target's others too."""
        known, drawn = conditional.known, conditional.drawn
        if any(site.is_discrete and not site.n_states for site in map(conditional.program.sites.get, drawn) if site):
            raise NotApplicableError("a count cannot be integrated out")
        return Adapter(conditional, Blocks.of(conditional.program, known, known, drawn if with_unseen else ()))

    @property
    def is_gaussian(self) -> bool:
        return self.blocks.terms.is_gaussian

    @property
    def cells(self) -> int:
        """The work of one evaluation in one sample."""
        return len(self.blocks.cases) * (len(self.blocks.of_term) + self.blocks.count * self.blocks.width)

    @property
    def cost(self) -> int:
        """The work of fitting one sample's proposals, roughly."""
        return self.cells * self.turns * (2 * self.blocks.width + 2) * (1 if self.is_gaussian else 5 * _STARTS)

    @cached_property
    def _unit_of_term(self) -> Tensor:
        """The member of the conditional's units that each term of the evidence is in; -1 for the priors' terms."""
        terms, units = self.blocks.terms, self.conditional.units
        if any(part.is_evidence and not set(units) <= set(part.plates) for part in terms.parts):
            raise NotApplicableError("the evidence cannot be told apart by row")
        places = [terms.positions([p for p in units if p in part.plates], part) for part in terms.parts]
        return torch.cat([p if part.is_evidence else p * 0 - 1 for p, part in zip(places, terms.parts, strict=True)])

    @cached_property
    def _layout(self) -> torch.Size:
        return torch.Size(self.blocks.terms.layout(self.conditional.units))

    @cached_property
    def _pairs(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each block and unit that meet, and the unit's turn in that block; then each term's turn, or -1."""
        blocks, count = self.blocks, self._layout.numel()
        meets = (self._unit_of_term >= 0) & (blocks.of_term < blocks.count - 1)
        pairs, of_term = (blocks.of_term * count + self._unit_of_term)[meets].unique(return_inverse=True)
        turns = ranks_within(pairs // count)
        return (
            pairs // count,
            pairs % count,
            turns,
            torch.full_like(blocks.of_term, -1).masked_scatter(meets, turns[of_term]),
        )

    @cached_property
    def turns(self) -> int:
        """A row's own density leaves out the rows that share its block, so they take turns."""
        if self.conditional.target is not None or not len(self._pairs[2]):
            return 1
        count, terms = int(self._pairs[2].max()) + 1, self.blocks.terms
        if count > 1 and any(site.data for site in (*terms.sites, *(variable.site for variable in terms.cased))):
            raise NotApplicableError("rows with gaps share a new latent")
        return count

    def require_whole(self, weigh: Weigh) -> None:
        """A block has one weight, so a cell of the target must be conditioned on all of its rows or on none."""
        block, unit, turn, _ = self._pairs
        marks = torch.rand(self.blocks.count)[block]
        first, spread = (
            weigh(torch.zeros(self._layout.numel()).index_add(0, unit, marks * share).reshape(1, *self._layout))
            for share in (turn == 0, 1 / torch.bincount(block)[block])
        )
        if self.conditional.target is not None and not torch.allclose(first, spread):
            raise NotApplicableError("rows that are predicted apart share a block")

    def _needed(self, samples: Samples) -> Samples:
        return {site.name: samples[site.name] for site in self.blocks.terms.joint.valued if site.name in samples}

    def peaks(self, samples: Samples, count: int, kept: Tensor | None = None) -> Peaks:
        """Laid out (samples, starts and cases, blocks, ...), with the cases' offsets in their values."""
        blocks, starts = self.blocks, 1 if self.is_gaussian else _STARTS
        samples = {name: v.expand(count, *v.shape[1:]).repeat_interleave(starts, 0) for name, v in samples.items()}
        kept = None if kept is None else kept.repeat_interleave(starts, 0)

        def density(points: Tensor) -> tuple[Tensor, Tensor]:
            with torch.enable_grad():
                values = blocks.in_samples(samples, points := points.clone().requires_grad_(), kept)
                return values.detach() + blocks.offsets, torch.autograd.grad(values.sum(), points)[0]

        spread = torch.randn(count, 1, len(blocks.cases), blocks.count, blocks.width) * 2
        centre = (spread * torch.tensor([0, 1, -1])[:starts, None, None, None]).flatten(0, 1)
        found = find_peaks(density, Peaks.start(centre), GAUSSIAN if self.is_gaussian else ROUGH)
        centre, factor, value = (x.reshape(count, -1, *x.shape[2:]) for x in (found.centre, found.factor, found.value))
        return Peaks(centre, factor, value, found.settled)

    def draws(self, samples: Samples, count: int, repeats: int) -> Iterator[tuple[Samples, Tensor]]:
        """Each of `count` samples, `repeats` times, with the new latents and each unit's log weight; in chunks."""
        step = max(1, _MOST_CELLS // (self.cells * max(repeats, _STARTS) * self.turns))
        for part in torch.arange(count).split(step):
            chunk = {name: value if len(value) == 1 else value[part] for name, value in samples.items()}
            yield self._draws(chunk, len(part), repeats)

    def _draws(self, samples: Samples, count: int, repeats: int) -> tuple[Samples, Tensor]:
        blocks, turns, (block, unit, turn, of_term) = self.blocks, self.turns, self._pairs
        known, kept = _repeated(self._needed(samples), turns), None
        if turns > 1:
            kept = ((of_term < 0) | (of_term == torch.arange(turns)[:, None])).repeat_interleave(count, 0)
        peaks = self.peaks(known, turns * count, kept)
        points, log_proposal = draw_near(peaks, peaks.log_mass, repeats, heavy_tails=not self.is_gaussian)
        points, kept = points.flatten(0, 1), None if kept is None else kept.repeat(repeats, 1)
        values = blocks.in_samples(_repeated(known, repeats), points[:, None], kept) + blocks.offsets
        weights = values.logsumexp(1).reshape(log_proposal.shape) - log_proposal
        weights = weights.nan_to_num(-math.inf, -math.inf, -math.inf).unflatten(1, (turns, count)).transpose(1, 2)
        chosen = turn < turns  # for a target, a block's whole weight goes to its first unit
        by_unit = self._other_evidence(self._needed(samples), count).repeat(repeats, 1, 1)
        by_unit.index_add_(2, unit[chosen], weights[:, :, turn[chosen], block[chosen]])
        samples = _repeated(samples, repeats)
        if self.conditional.target is not None:
            samples = self._completed(samples, points)
        return samples, by_unit.reshape(-1, *self._layout)

    def _other_evidence(self, known: Samples, count: int) -> Tensor:
        """Each unit's terms that involve no new continuous latent."""
        blocks = self.blocks
        is_other = (self._unit_of_term >= 0) & (blocks.of_term == blocks.count - 1)
        total = torch.zeros(count, self._layout.numel())
        if not is_other.any():
            return total
        point = torch.zeros(blocks.count, blocks.width)
        cells = for_each(
            lambda values: blocks.cells(values | blocks.cases[0], point)[is_other],
            _alike(known, count),
            bool(blocks.program.opacity),
        )
        return total.index_add(1, self._unit_of_term[is_other], cells.expand(count, -1))

    def _completed(self, samples: Samples, points: Tensor) -> Samples:
        """The samples with a value of every drawn site. A block with no evidence is drawn from its prior."""
        blocks, program, count = self.blocks, self.blocks.program, len(points)
        drawn = [site for site in program.sites.values() if site.name in self.conditional.drawn]
        samples = _alike(samples, count)
        values = blocks.values(self._needed(samples), points)
        is_unseen = torch.arange(blocks.count) < blocks.count - 1
        is_unseen[self._pairs[0]] = False
        if is_unseen.any():
            prior = draw_missing(program, drawn, samples, count)
            for name, value in values.items():
                marks = is_unseen[blocks.of_cell[name]]
                if marks.shape != value.shape[1:]:  # a constrained vector or matrix, which lies in one block
                    marks = marks[..., 0].reshape(*marks.shape[:-1], *[1] * (value.dim() - marks.dim()))
                values[name] = torch.where(marks, prior[name], value)
        samples |= values
        if any(site.is_discrete for site in drawn):
            joint = Joint(program, given=self.conditional.known, omit=self.conditional.known)
            names = joint.variables.keys() & set(self.conditional.drawn)
            if names:
                samples |= {name: value for name, value in joint.draw(samples, count).items() if name in names}
        return draw_missing(program, drawn, samples, count)

    def discrete_target(self, samples: Samples) -> Tensor:
        """In one sample, the exact probabilities of a target whose states are the cases of Gaussian blocks."""
        blocks, site = self.blocks, self.conditional.target
        if site is None or site.name not in blocks.of_cell or not self.is_gaussian:
            raise NotApplicableError("the target's states are not cases")
        masses = self.peaks(self._needed(samples), 1).log_mass[0]
        if not masses.amax(0).isfinite().all():
            raise NotApplicableError("what is given is impossible")
        shares = masses.softmax(0)[:, blocks.of_cell[site.name]].reshape(-1, *site.cell_shape, 1)
        codes = torch.stack([site.encode(case[site.name]) for case in blocks.cases])
        return (shares * indicators(codes, site)).sum(0)

    def normal_target(self, samples: Samples) -> tuple[Tensor, Tensor]:
        """In one sample, the exact mean and sd of a target that is jointly Gaussian with the new latents."""
        blocks, site = self.blocks, self.conditional.target
        if site is None or not self.is_gaussian or len(blocks.cases) > 1 or not self._is_linear(site):
            raise NotApplicableError("the target is not Gaussian")
        known = {name: value[0] for name, value in samples.items()}
        peaks = self.peaks(self._needed(samples), 1)
        centre, factor = peaks.centre[0, 0], peaks.factor[0, 0]

        def moments(point: Tensor) -> tuple[Tensor, ...]:
            state = blocks.terms.constrain(known, blocks.free(point))[0]
            if site.spec is None or site.name in blocks.places:
                return state.value(site), torch.zeros(())
            return state.arguments(site)

        mean, noise = moments(centre)
        variance, stretch = noise**2 + 0 * mean, 1 + torch.rand(blocks.count, 1)
        for axis in factor.unbind(-1):
            plain, more, less = (moments(centre + axis * by)[0] - mean for by in (1, stretch, 1 / stretch))
            # The blocks all move at once, which is right only if no cell of the target uses two of them.
            if not torch.allclose(more * less, plain**2, 1e-5, 1e-10 * float(plain.abs().max()) ** 2):
                raise NotApplicableError("the target joins independent latents")
            variance = variance + plain**2
        if not peaks.settled or not peaks.value.isfinite().all():
            raise NotApplicableError("what is given is impossible")
        return mean.expand(site.shape), variance.sqrt().expand(site.shape)

    def _is_linear(self, site: Site) -> bool:
        names, variables = self.blocks.terms.names, self.conditional.joint.variables
        if site.name in names:
            return True
        if site.kind != "deterministic" and not (site.spec and site.spec.family is dist.Normal):
            return False
        mean, *others = site.nodes
        is_discrete = any(name in variables or name in self.conditional.drawn for name in site.sources - names)
        return not (is_discrete or obstacle_to_affine(mean, names) or any(names & node.sites for node in others))


def _repeated(samples: Samples, times: int) -> Samples:
    return {n: v if len(v) == 1 else v.repeat(times, *[1] * (v.dim() - 1)) for n, v in samples.items()}


def _alike(samples: Samples, count: int) -> Samples:
    return {name: value.expand(count, *value.shape[1:]) for name, value in samples.items()}
