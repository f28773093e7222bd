"""Condition on a program's evidence in each of many worlds, and average what follows for one site."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

from platelet.algebra.contraction import Eliminated
from platelet.density import terms
from platelet.density.factor import Factor
from platelet.density.forward import batched
from platelet.density.grid import Grid, pad
from platelet.density.joint import Joint, Worlds
from platelet.engines.conjugate import ClosedForm
from platelet.engines.conjugate.recognition import check_child
from platelet.engines.conjugate.system import Predictive
from platelet.errors import NotApplicableError
from platelet.program import Plate, Program, Site, State
from platelet.program.graph import for_each


@dataclass(frozen=True)
class Slice:
    """Some worlds' part of the answer. Both tensors start with those worlds."""

    log_weights: Tensor  # prior weight times likelihood, broadcasting over the target's cells
    probs: Tensor | None = None  # of a finite target, by cell and state
    components: Distribution | None = None  # of any other target; each world has several if it has discrete parents
    shares: Tensor | None = None  # of each component within its world, by cell


@dataclass(frozen=True, eq=False)
class Conditional:
    """`known` sites take their values from the worlds and do not count; of `drawn` ones only observed cells count."""

    program: Program
    target: Site | None
    known: Collection[str]
    drawn: Collection[str] = ()
    forms: Sequence[ClosedForm] = ()  # exact posteriors that stand in for the worlds' continuous values
    by_step: bool = False  # the steps of a chain are units, each conditioned on those before it

    @cached_property
    def is_supplied(self) -> bool:
        """Whether the target's value is part of each world."""
        return self.target is not None and self.target.name in (*self.known, *self.drawn)

    @cached_property
    def joint(self) -> Joint:
        target, sites = self.target, self.program.sites
        omit = {*self.known, *(name for name in self.drawn if sites[name].data is None)}
        is_summed = target is not None and (target.n_states is not None or self.is_supplied)
        return Joint(
            self.program,
            include=[target.name] if target and is_summed else [],
            given={*self.known, *self.drawn},
            omit=omit,
            by_row=True,
            drawn=self.drawn,
            probe=target.name if target and not is_summed else None,
        )

    @cached_property
    def units(self) -> list[Plate]:
        """The plates whose members are conditioned apart from one another."""
        owners = [(f.site, f.site.plates) for f in self.joint.factors.values() if f.site.is_evidence]
        owners += [(variable.site, variable.plates) for variable in self.joint.variables.values()]
        homes = [() if site.is_chain and not self.by_step else plates for site, plates in owners]
        return [plate for plate in (homes[0] if homes else ()) if all(plate in home for home in homes)]

    def slices(self, worlds: Worlds, log_weights: Tensor, weigh: Callable[[Tensor], Tensor] | None) -> Iterator[Slice]:
        """`weigh` turns the log likelihood of each unit into what is added to the worlds' log weights."""
        joint, depth = self.joint, self.program.depth
        contraction, done = joint.contraction(keep_plates=self.units), 0
        for chunk, size in joint.chunks(worlds, len(log_weights)):
            if self.forms:
                eliminated = contraction.run([t.unsqueeze(-depth - 1) for t in self._exact_tables], remember=True)
            else:
                eliminated = joint.eliminate(chunk, contraction)
            weights = pad(log_weights[done : done + size], len(self.target.cell_shape) if self.target else depth)
            if weigh is not None:
                likelihood = eliminated.log_total
                weights = weights + weigh(likelihood if likelihood.dim() else likelihood.expand([1] * (depth + 1)))
            done += size
            yield Slice(weights) if self.target is None else self._about_target(weights, eliminated, chunk)

    def _about_target(self, log_weights: Tensor, eliminated: Eliminated, worlds: Worlds) -> Slice:
        site, size = self.target, len(log_weights)
        assert site is not None
        if self.is_supplied:
            values = worlds[site.name].expand(size, *site.shape)
            if site.n_states:
                return Slice(log_weights, (site.encode(values)[..., None] == torch.arange(site.n_states)).double())
            return Slice(log_weights, None, _points(site, values), torch.ones(size, 1, *site.cell_shape))

        factor = self.joint.factors[site.name]
        if factor.scope:
            marginal = self.joint.marginals(eliminated)[site.name].flatten(0, len(factor.scope) - 1)
        else:
            marginal = torch.ones([1] * (self.program.depth + 2))
        marginal = to_cells(site, marginal.transpose(0, 1).expand(size, *[-1] * (marginal.dim() - 1)), 2)
        if factor.own is not None:
            marginal = marginal.unflatten(1, (-1, factor.own.size)).sum(1)
            if factor.own.size == site.n_states:
                probs = marginal.movedim(1, -1)
            else:
                states = (factor.own.codes[..., None] == torch.arange(site.n_states or 0)).double()
                probs = (marginal[..., None] * states).sum(1)
            return Slice(log_weights, probs.expand(size, *site.cell_shape, -1))
        shares = marginal.expand(size, -1, *site.cell_shape)
        return Slice(
            log_weights,
            None,
            self._components(factor, worlds, size).expand((size * shares.shape[1], *site.cell_shape)),
            shares,
        )

    def _components(self, factor: Factor, worlds: Worlds, size: int) -> Distribution:
        """The target's distribution in each world and setting of its parents."""
        site, program = factor.site, self.program
        if site.name in self._predictives:
            return self._predictives[site.name].distribution
        grid = Grid(program, site, factor.parents, by_row=True)
        worlds = {name: value.expand(size, *value.shape[1:]) for name, value in worlds.items()}

        def stacked(function: Callable[[State], tuple[Tensor, ...]]) -> list[Tensor]:
            found = for_each(lambda values: grid.each_case(program.at(values), function), worlds, bool(program.opacity))
            return [part.expand(size, *part.shape[1:]).flatten(0, 1) for part in found]

        if site.law is None:
            return _points(site, stacked(lambda state: (state.value(site),))[0])
        return batched(site, stacked(lambda state: state.arguments(site)))

    @cached_property
    def _predictives(self) -> dict[str, Predictive]:
        """Each site's distribution with the closed forms integrated out, which is exact if no two cells share one."""
        owners = {site.name: form for form in self.forms for site in form.system.latents}
        found: dict[str, Predictive] = {}
        taken: dict[ClosedForm, list[Tensor]] = {form: [] for form in self.forms}
        for name, factor in self.joint.factors.items():
            if name in self.joint.omit or not (
                forms := {owners[source] for source in factor.site.sources if source in owners}
            ):
                continue
            form, *others = forms
            if others:
                raise NotApplicableError(f"{name!r} has parameters from separate closed forms")
            check_child(factor, whole_vectors=False)
            found[name] = form.predictive(factor)
            uses = [units.unique() for units in found[name].uses]
            counts = factor.site.is_evidence or any(
                name in f.scope[: len(f.parents)] for f in self.joint.factors.values()
            )
            taken[form] += uses if counts else [torch.cat(uses).unique()]
            if factor.grid.axis is not None and self.program.rows not in self.units and counts:
                raise NotApplicableError("the rows share a latent")
        for parts in taken.values():
            if parts and len((units := torch.cat(parts)).unique()) < len(units):
                raise NotApplicableError("two cells of a row share a parameter")
        return found

    @cached_property
    def _exact_tables(self) -> list[Tensor]:
        tables: dict[str, terms.Table] = {}
        for name, predictive in self._predictives.items():
            factor = self.joint.factors[name]
            if predictive.table is not None:
                tables[name] = predictive.table
            elif predictive.state_probs is not None:
                tables[name] = terms.of_states(factor, predictive.state_probs.log())
            elif name != self.joint.probe:
                tables[name] = terms.of_distribution(factor, predictive.distribution)
        return self.joint.quick_tables(self.program.at({}), tables)

    def require_exact(self) -> None:
        """Raise NotApplicableError unless the forms can be integrated out of everything that they reach."""
        if any(site.is_chain for site in self.joint.sites):
            raise NotApplicableError("the steps of a chain share its parameters")
        covered = {site.name for form in self.forms for site in form.system.latents}
        if self.is_supplied or self.program.opacity or any(site.name not in covered for site in self.joint.valued):
            raise NotApplicableError("some latent has no closed form")
        self._predictives  # noqa: B018


def _points(site: Site, values: Tensor) -> Distribution:
    return dist.Delta(values.double(), event_dim=len(site.shape) - len(site.cell_shape))


def to_cells(site: Site, values: Tensor, lead: int) -> Tensor:
    """From leading axes and the plates' batch axes, to those leading axes and the site's cells."""
    shape = [1] * len(site.cell_shape)
    for plate in site.plates:
        shape[site.cell_axis(plate)] = values.shape[plate.dim]
    return values.reshape((*values.shape[:lead], *shape))
