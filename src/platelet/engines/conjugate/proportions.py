"""Beta and Dirichlet latents, whose entries are the probabilities of their discrete children."""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from platelet.density import terms
from platelet.density.factor import Factor
from platelet.density.joint import Samples
from platelet.density.terms import Table
from platelet.engines.conjugate.probing import Alike, agree, nearest, prior_arguments, probes
from platelet.engines.conjugate.statistics import Arrays, Sums
from platelet.engines.conjugate.system import (
    Child,
    ClosedForm,
    Component,
    MStep,
    Predictive,
    System,
    Values,
    child_not_conjugate,
    family_name,
    prior_not_conjugate,
    table_of,
)
from platelet.errors import NotApplicableError, UndefinedError
from platelet.factors.families.dirichlet import Dirichlets
from platelet.ir.dependence import obstacle_to_analytic
from platelet.tracing import Program, Site, State
from platelet.tracing.exact_zeros import REPLACEMENTS
from platelet.tracing.placement import on_device
from platelet.tracing.supports import base_support

_BINARY = (dist.Bernoulli, dist.Binomial)
_FAINTEST = 0.05  # a concentration below this gives NUTS a cliff on one side and a plain on the other


def _is_binary(site: Site) -> bool:
    return base_support(site.support) is not constraints.simplex


def _is_of_hidden_chain(factor: Factor) -> bool:
    """Whether it is the start or the move of a chain that is summed out."""
    owner = None if factor.own is None else factor.program.sites.get(factor.own.name)
    return owner is not None and owner.is_chain and owner.name != factor.site.name


def _both_ways(probability: Tensor) -> Tensor:
    return torch.stack([1 - probability, probability], -1)


@dataclass(frozen=True, eq=False)
class TableChild(Child):
    entry: Tensor  # (settings, groups, cells, states): the entry that is each probability, or one past the last
    fixed: Tensor  # the probabilities that are constants, and zero elsewhere

    def probs(self, entries: Tensor) -> Tensor:
        return torch.cat([entries, entries.new_zeros(1)])[self.entry] + self.fixed

    @on_device
    def counts(self, marginal: Tensor) -> Tensor:
        factor, grid, site = self.factor, self.factor.grid, self.factor.site
        if not factor.variables and grid.is_coded:
            return grid.counts
        weights = factor.responsibilities(marginal)
        if factor.own is not None:
            weights = weights.unflatten(0, (grid.n_settings, -1))
            if factor.is_looked_up:
                return grid.pool(weights.movedim(1, -1))
            return grid.pool((weights[..., None] * self._outcomes(site.decode(factor.own.codes))).sum(1))
        if grid.sparse is not None:
            return grid.sparse.pooled(weights[..., 0], self.entry[0].numel())
        if grid.is_coded:
            counts = weights.new_zeros(grid.n_settings, self.entry[0].numel())
            return counts.index_add_(1, factor.positions, weights.flatten(1))
        return grid.pool(weights[..., None] * self._outcomes(site.observed_values()))

    def expected(self, per_entry: Tensor) -> Tensor:
        """The table that adds up a number for each entry, as often as the entry is drawn."""
        factor, per_state = self.factor, self._added(per_entry)
        if factor.is_looked_up:
            return factor.from_states(per_state)
        per_state = factor.grid.by_item(per_state.flatten(0, 2), 1)
        return table_of(factor, lambda values: (per_state * self._occurrences(values)).sum(-1))

    def _added(self, per_entry: Tensor) -> Tensor:
        return torch.cat([per_entry, torch.zeros(1)])[self.entry]

    def _outcomes(self, values: Tensor) -> Tensor:
        return self.factor.grid.by_row(self._occurrences(values), 1)

    def _occurrences(self, values: Tensor) -> Tensor:
        """How often each state occurs in each value."""
        site, spec = self.factor.site, self.factor.site.spec
        assert spec is not None
        if spec.family in _BINARY:
            total = self.program.fixed(spec.argument("total_count")) if spec.family is dist.Binomial else 1
            return torch.stack(torch.broadcast_tensors(total - values, values), -1)
        return torch.nn.functional.one_hot(values, site.n_states or 0) if spec.family is dist.Categorical else values


class ProductChild(TableChild):
    """The start or the move of a hidden chain whose state joins several nodes, so that each probability is a product.

    `entry` has a first axis of its terms, and `fixed` is the constant that multiplies them.
    """

    def probs(self, entries: Tensor) -> Tensor:
        return torch.cat([entries, entries.new_ones(1)])[self.entry].prod(0) * self.fixed

    def counts(self, marginal: Tensor) -> Tensor:
        return super().counts(marginal).reshape(self.fixed.shape).expand(self.entry.shape)

    def _added(self, per_entry: Tensor) -> Tensor:
        return super()._added(per_entry).sum(0)


class Proportions(System[Sums]):
    """Its statistics are how often each entry was drawn."""

    family, statistics_type = "dirichlet", Sums

    def __init__(self, component: Component) -> None:
        super().__init__(component)
        program, latents, priors = self.program, self.latents, self.priors
        self._shapes = {site.name: (*site.shape, 2) if _is_binary(site) else site.shape for site in latents}
        parts = [_concentration(program, site) if site.name in priors else torch.ones(()) for site in latents]
        parts = [
            part.expand(shape).reshape(-1, shape[-1]) for part, shape in zip(parts, self._shapes.values(), strict=True)
        ]
        widths = torch.cat([torch.full((len(part),), part.shape[1]) for part in parts])
        self.prior = Dirichlets(torch.cat([part.flatten() for part in parts]), torch.repeat_interleave(widths))
        self._sizes = [part.numel() for part in parts]
        self._alike = Alike(latents, self._shapes)
        self.children = [self.read(factor) for factor in component.children]

    @classmethod
    def of_priors(cls, program: Program, latents: list[Site]) -> "Proportions":
        """With no children, for an engine that does its own counting."""
        for site in latents:
            is_plain = site.spec is not None and site.spec.is_plain and site.scale is None and not site.is_flat
            if not (is_plain and site.data is None and cls.supports(site)):
                raise NotApplicableError(f"{site.name!r} has no plain Dirichlet or Beta prior")
        return cls(Component(program, latents, [], frozenset(site.name for site in latents)))

    @staticmethod
    def supports(site: Site) -> bool:
        support = base_support(site.support)
        if isinstance(support, constraints.interval):
            return bool(torch.as_tensor((support.lower_bound == 0) & (support.upper_bound == 1)).all())
        return support is constraints.simplex

    @classmethod
    def merged(cls, systems: Sequence["Proportions"]) -> Sequence["Proportions"]:
        if len(systems) == 1:
            return systems
        whole = copy.copy(systems[0])
        whole.latents = [site for system in systems for site in system.latents]
        whole.priors = frozenset(name for system in systems for name in system.priors)
        whole._shapes = {name: shape for system in systems for name, shape in system._shapes.items()}
        whole._alike = Alike(whole.latents, whole._shapes)
        whole._sizes = [size for system in systems for size in system._sizes]
        widths = torch.cat([system.prior.simplex.bincount() for system in systems])
        whole.prior = Dirichlets(torch.cat([s.prior.concentration for s in systems]), torch.repeat_interleave(widths))
        whole.children, start, end = [], 0, sum(whole._sizes)
        for system in systems:
            size = sum(system._sizes)
            whole.children += [
                replace(c, entry=torch.where(c.entry < size, c.entry + start, end)) for c in system.children
            ]
            start += size
        return [whole]

    @property
    def description(self) -> str:
        families = dict.fromkeys(family_name(child.factor.site) for child in self.children)
        return "-".join(["Beta" if all(map(_is_binary, self.latents)) else "Dirichlet", *families])

    def pack(self, values: Values) -> Tensor:
        parts = [_both_ways(values[site.name]) if _is_binary(site) else values[site.name] for site in self.latents]
        return torch.cat([part.flatten() for part in parts])

    def split(self, entries: Tensor) -> Values:
        parts = zip(self._shapes.items(), entries.split(self._sizes, -1), strict=True)
        return {name: part.reshape(*entries.shape[:-1], *shape) for (name, shape), part in parts}

    def unpack(self, entries: Tensor) -> Values:
        parts = self.split(entries)
        return {site.name: parts[site.name][..., 1] if _is_binary(site) else parts[site.name] for site in self.latents}

    def read(self, factor: Factor) -> TableChild:
        """Prove that each of a child's probabilities is one entry or a constant, and find which."""
        site, spec, names = factor.site, factor.site.spec, self._shapes.keys()
        if spec is None or spec.family not in (*REPLACEMENTS, dist.OneHotCategorical):
            raise child_not_conjugate(site, bool(self.priors))
        if spec.family is dist.Binomial and any(factor.program.sites[n].is_latent for n in spec.nodes[0].sites):
            raise NotApplicableError(f"the total count of {site.name!r} is unknown")
        if obstacle := obstacle_to_analytic(spec.nodes[-1], names, are_proportions=True):
            raise NotApplicableError(f"the probabilities of {site.name!r} go through {obstacle}()")
        if _is_of_hidden_chain(factor) and len(names & factor.program.sources(site)) > 1:
            return ProductChild(factor, *self._probe_product(factor))
        return TableChild(factor, *self._alike.probed(factor, lambda: self._probe(factor, spec.family in _BINARY)))

    def _probs_at(self, entries: Tensor, factor: Factor, is_binary: bool = False) -> Tensor:
        def probabilities(state: State, shared: Site) -> Tensor:
            probs = state.distribution(shared).probs
            return _both_ways(probs) if is_binary else probs

        return factor.grid.evaluate(factor.program.at(self.unpack(entries)), probabilities, 1)

    def _probe_product(self, factor: Factor) -> tuple[Tensor, Tensor]:
        """Changing one latent scales each probability as it does the entry that is in it, if there is one."""
        one, other = (probe / self.prior.totals(probe) for probe in probes(len(self.prior.simplex)))
        first, ratios = self._probs_at(one, factor), torch.cat([other / one, torch.ones(1)])
        terms, none, sources = [], torch.tensor([len(one)]), factor.program.sources(factor.site)
        for name, own in zip(self._shapes, torch.arange(len(one)).split(self._sizes), strict=True):
            if name in sources:
                changes = self._probs_at(one.index_copy(0, own, other[own]), factor) / first
                choices = torch.cat([own, none])
                terms.append(choices[nearest(ratios[choices], changes.nan_to_num(1.0))])
        entry = torch.stack(terms)
        if not agree(self._probs_at(other, factor), first * ratios[entry].prod(0)).all():
            raise NotApplicableError(f"the probabilities of {factor.site.name!r} are computed, not looked up")
        return entry, first / torch.cat([one, torch.ones(1)])[entry].prod(0)

    def _probe(self, factor: Factor, is_binary: bool) -> tuple[Tensor, Tensor]:
        tried = [probe / self.prior.totals(probe) for probe in probes(len(self.prior.simplex))]
        first, second = (self._probs_at(entries, factor, is_binary) for entries in tried)
        entry = nearest(tried[0], first)
        is_entry = agree(first, tried[0][entry]) & agree(second, tried[1][entry])
        if not (is_entry | (first == second)).all():
            raise NotApplicableError(f"the probabilities of {factor.site.name!r} are computed, not looked up")
        return torch.where(is_entry, entry, len(tried[0])), torch.where(is_entry, 0.0, first)

    def statistics(self, marginals: Mapping[str, Tensor], values: Values | None = None) -> Sums:
        counts = torch.zeros(len(self.prior.simplex) + 1)
        for child in self.children:
            marginal = marginals.get(child.factor.site.name, torch.ones(()))
            counts.index_add_(0, child.entry.flatten(), child.counts(marginal).flatten())
        return Sums(counts[:-1])

    def empty_statistics(self) -> Sums:
        return Sums(torch.zeros_like(self.prior.concentration))

    def log_kernel(self, statistics: Sums, values: Values) -> Tensor:
        return torch.xlogy(statistics.totals, self.pack(values)).sum()

    def reference(self, statistics: Sums) -> Values:
        return self._normalised(statistics.totals + 1)

    def _normalised(self, entries: Tensor) -> Values:
        return self.unpack(entries / self.prior.totals(entries))

    def maximise(self, statistics: Sums, current: Values, spare: Values) -> MStep:
        excess = statistics.totals + (self.prior.concentration - 1)
        if excess.min() < 0:
            name = next(name for name, part in self.split(excess < 0).items() if part.any())
            raise UndefinedError(
                f"The posterior density of {name!r} is unbounded, so it has no mode: its prior has a concentration "
                "below 1 for a state that the data hardly shows. Use concentrations of 1 or more, or estimate='bayes'."
            )
        totals = self.prior.totals(excess)
        if totals.min() > 0:
            return MStep(self.unpack(excess / totals))
        empty = totals == 0
        names = tuple(name for name, part in self.split(empty).items() if part.any() and part.shape[-1] > 1)
        return MStep(self.unpack(torch.where(empty, self.pack(spare), excess / totals)), names)

    @property
    def has_cliffs(self) -> bool:
        return bool(self.prior.concentration.min() < _FAINTEST)

    @property
    def quick_priors(self) -> Collection[str]:
        return self.priors

    def log_prior(self, values: Values) -> float:
        if not self.priors:
            return 0.0
        flat = [shape for name, shape in self._shapes.items() if name not in self.priors]
        uniform = sum(math.prod(shape[:-1]) * math.lgamma(shape[-1]) for shape in flat)
        return float(self.prior.log_density(self.pack(values))) - uniform

    def softened(self, values: Values, n_rows: int) -> Values:
        """What a sample never shows may be in other rows, and EM cannot raise a probability from zero."""
        return values | self._normalised(self.pack(values) + 1 / n_rows)

    def unconstrained(self, values: Values) -> Tensor:
        return self.pack(values).sqrt()

    def constrained(self, vector: Tensor) -> Values:
        return self._normalised(vector**2)

    def metric(self, statistics: Sums, values: Values) -> Tensor:
        return 2 * self.prior.totals(statistics.totals + self.prior.concentration).sqrt()

    def terms(self, values: Values) -> dict[str, Table]:
        entries = self.pack(values)
        looked_up = [child for child in self.children if child.factor.is_looked_up]
        return {
            child.factor.site.name: terms.of_states(child.factor, child.probs(entries).log()) for child in looked_up
        }

    def posterior(self, statistics: Sums) -> "DirichletPosterior":
        return DirichletPosterior(self, self.prior.updated(statistics.totals))

    def restored(self, arrays: Mapping[str, Tensor]) -> "DirichletPosterior":
        self.require_shapes(arrays, concentration=self.prior.concentration.shape)
        return DirichletPosterior(self, replace(self.prior, concentration=arrays["concentration"]))


def forms_of(program: Program, arrays: Mapping[str, Arrays]) -> list[ClosedForm]:
    """A serialised posterior for each of some Dirichlet or Beta latents."""
    return [Proportions.of_priors(program, [program.sites[name]]).restored(own) for name, own in arrays.items()]


def _concentration(program: Program, site: Site) -> Tensor:
    family = site.spec and site.spec.family
    if family not in (dist.Beta, dist.Dirichlet, dist.Uniform):
        raise prior_not_conjugate(site)
    arguments = prior_arguments(program, site)
    if family is dist.Beta:
        return torch.stack([arguments["concentration0"], arguments["concentration1"]], -1)
    return arguments.get("concentration", torch.ones(()))


@dataclass(frozen=True, eq=False)
class DirichletPosterior(ClosedForm):
    system: Proportions
    dirichlets: Dirichlets

    @cached_property
    def _mean(self) -> Tensor:
        return self.dirichlets.mean

    def moments(self) -> tuple[Values, Values]:
        return self.centre(), self.system.unpack(self.dirichlets.variance)

    def centre(self) -> Values:
        return self.system.unpack(self._mean)

    def sample(self, count: int) -> Samples:
        return self.system.unpack(self.dirichlets.sample(count))

    def log_density(self, values: Values) -> Tensor:
        return self.dirichlets.log_density(self.system.pack(values))

    def expected_logs(self) -> dict[str, Tensor]:
        gaps = self.dirichlets.mean_log - self._mean.log()
        return {
            child.factor.site.name: child.expected(gaps) for child in self.system.children if child.factor.variables
        }

    def serialised(self) -> Arrays:
        return {"concentration": self.dirichlets.concentration}

    def distribution(self, name: str) -> Distribution:
        concentration = self.system.split(self.dirichlets.concentration.clone())[name]
        if any(site.name == name and _is_binary(site) for site in self.system.latents):
            return dist.Beta(concentration[..., 1], concentration[..., 0])
        return dist.Dirichlet(concentration)

    def predictive(self, factor: Factor) -> Predictive:
        child, grid, spec = self.system.read(factor), factor.grid, factor.site.spec
        assert spec is not None
        if isinstance(child, ProductChild):
            raise NotApplicableError("its probabilities are products of entries")
        is_entry = child.entry < len(self._mean)
        entry = child.entry * is_entry
        uses = [self.dirichlets.simplex[entry[:, :, cell][is_entry[:, :, cell]]] for cell in range(grid.n_cells)]
        if spec.family in (dist.Binomial, dist.Multinomial):
            if not is_entry.all():
                raise NotApplicableError("some of its probabilities are fixed")
            alpha, table = self.dirichlets.concentration[entry], None
            if grid.sparse is not None:
                mass = grid.spread(alpha.sum((2, 3)))
                table = factor.from_rows(grid.sparse.log_dirichlet_multinomial(alpha.flatten(1), mass))
            alpha = grid.by_cell(grid.spread(alpha) if table is None else alpha[:, :1], 1)
            if spec.family is dist.Multinomial:
                return Predictive(
                    dist.DirichletMultinomial(alpha, dict(spec.options)["total_count"]), uses, None, table
                )
            total = factor.program.fixed(spec.argument("total_count"))
            return Predictive(dist.BetaBinomial(alpha[..., 1], alpha[..., 0], total), uses)
        state_probs = child.probs(self._mean)
        # A table that is looked up never needs its probabilities row by row.
        probs = state_probs[:, :1] if factor.is_looked_up else grid.spread(state_probs)
        probs = grid.by_cell(probs, 1)
        family = REPLACEMENTS.get(spec.family, spec.family)
        distribution = family(probs=probs[..., 1] if spec.family is dist.Bernoulli else probs)
        return Predictive(distribution, uses, state_probs if factor.is_looked_up else None)
