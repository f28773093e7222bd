"""Read a fitted program as a discrete network: its per-row sites are the nodes, and the rest make their tables."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor

from platelet.density.factor import Factor
from platelet.density.joint import Samples
from platelet.density.variables import as_variable
from platelet.engines.result import ClosedForms, Draws, PointEstimate
from platelet.errors import NotApplicableError
from platelet.ir.graph import for_each
from platelet.networks import Network
from platelet.networks.definition import Definition, define, table_shape
from platelet.networks.learned import Alternatives, AveragedNetwork, TiedNetwork
from platelet.posterior.fit import Fit
from platelet.posterior.sampler import Sampler
from platelet.tracing import Program, Site, isolated

DRAWS = 4000
_MOST_CELLS = 2**25  # in all draws of all tables
_FEWEST_DRAWS = 100


@dataclass(frozen=True, eq=False)
class _Family:
    """A site with its parents. A site with several cells in a row gives a node for each."""

    program: Program
    site: Site
    parents: list[Site]

    @cached_property
    def factor(self) -> Factor:
        variables = [as_variable(self.program, parent, [self.site]) for parent in self.parents]
        for variable in variables:
            if variable.size != variable.site.n_states:
                raise _refusal(f"{self.site.name!r} depends on several cells of {variable.name!r} at once")
        return Factor(self.program, self.site, variables, None, is_valued=False, by_row=True)

    @property
    def nodes(self) -> list[str]:
        site, count = self.site, self.factor.grid.n_cells
        if count == 1:
            return [site.name]
        return list(site.columns) if site.columns else [f"{site.name}[{cell}]" for cell in range(count)]

    @cached_property
    def parameters(self) -> set[str]:
        sources = self.program.sources(self.site) - {parent.name for parent in self.parents}
        return {name for name in sources if self.program.sites[name].is_latent}

    def tables(self, samples: Samples) -> dict[str, np.ndarray]:
        """Each node's table in each sample."""
        used = {name: samples[name] for name in sorted(self.parameters)}
        count = max(map(len, used.values()), default=1)
        used = {name: value.expand(count, *value.shape[1:]) for name, value in used.items()}
        probs = for_each(self._probs, used, loop=bool(self.program.opacity))
        if not torch.allclose(probs, probs[:, :, :1], 1e-12, 0):
            raise _refusal(f"the table of {self.site.name!r} differs from row to row. Make its covariates sites")
        shape = (count, *(len(site.labels) for site in (*self.parents, self.site)))
        return {node: probs[:, :, 0, cell].reshape(shape).numpy() for cell, node in enumerate(self.nodes)}

    def _probs(self, values: dict[str, Tensor]) -> Tensor:
        return self.factor.state_log_probs(self.program.at(values)).exp()


def network_of(posterior: Fit) -> Network:
    program, belief = posterior.program, posterior.result.belief
    with isolated():
        families = _families(program)
        states = {node: family.site.labels for family in families for node in family.nodes}
        parents = {node: [site.name for site in family.parents] for family in families for node in family.nodes}
        cells = sum(math.prod(table_shape(node, parents[node], states)) for node in states)
    names = set().union(*(family.parameters for family in families))

    def tables_in(samples: Samples) -> dict[str, np.ndarray]:
        with isolated():
            return {node: table for family in families for node, table in family.tables(samples).items()}

    def averaged(tables: dict[str, np.ndarray], weights: np.ndarray) -> Definition:
        means = {node: np.average(sets, 0, weights if len(sets) > 1 else None) for node, sets in tables.items()}
        return define(states, parents, means)

    if not names or (isinstance(belief, PointEstimate) and names <= belief.samples.keys()):
        tables = tables_in(belief.samples)
        definition = define(states, parents, {node: _agreed(sets) for node, sets in tables.items()})
        if (count := max(map(len, tables.values()))) == 1:
            return Network(definition.states, definition.parents, definition.tables)
        return TiedNetwork.of(definition, Alternatives(lambda: tables, np.ones(count)))

    if len(names) == 1 and posterior.exact and (site := program.sites[min(names)]).n_states and not site.cell_shape:
        weights = np.asarray(posterior.probs(site.name))
        possible = np.flatnonzero(weights)
        tables, weights = tables_in({site.name: site.decode(torch.from_numpy(possible))}), weights[possible]
        return AveragedNetwork.of(averaged(tables, weights), Alternatives(lambda: tables, weights))

    count = min(len(belief.weights) if isinstance(belief, Draws) else DRAWS, max(_MOST_CELLS // cells, _FEWEST_DRAWS))
    weights = np.full(count, 1 / count)
    drawn = cache(lambda: tables_in(Sampler(program, belief, count, posterior.options.seed).samples(names)))
    is_exact = _are_independent(posterior, families)
    means = averaged(tables_in(belief.samples) if is_exact else drawn(), weights)
    return AveragedNetwork.of(means, Alternatives(drawn, weights, is_exact, are_independent=is_exact))


def _are_independent(posterior: Fit, families: list[_Family]) -> bool:
    """Whether each table is made of closed-form Dirichlets that no other table uses."""
    belief = posterior.result.belief
    if not isinstance(belief, ClosedForms) or len(belief.weights) > 1:
        return False
    forms = {site.name: form for form in belief.forms[0] for site in form.system.latents}
    used: set[tuple[int, int]] = set()
    for family in (family for family in families if family.parameters):
        if not family.parameters <= forms.keys() or len({forms[name] for name in family.parameters}) > 1:
            return False
        form = forms[min(family.parameters)]
        try:
            with isolated():
                uses = form.predictive(family.factor).uses
        except NotApplicableError:
            return False
        for units in ({(id(form), unit) for unit in cell.unique().tolist()} for cell in uses):
            if not used.isdisjoint(units):
                return False
            used |= units
    return True


def _agreed(tables: np.ndarray) -> np.ndarray:
    """The table that equally good estimates share, with uniform rows where they differ."""
    return np.where(np.isclose(tables, tables[0]).all((0, -1))[..., None], tables[0], 1 / tables.shape[-1])


def _families(program: Program) -> list[_Family]:
    sites = [site for site in program.sites.values() if site.kind in ("sample", "factor")]
    if program.rows is not None:
        sites = [site for site in sites if program.rows in site.plates]
    else:
        sites = [site for site in sites if site.is_discrete or site.is_evidence]
    if not sites:
        raise _refusal("it has no discrete sites")
    for site in sites:
        if site.kind == "factor":
            raise _refusal(f"{site.name!r} is a factor")
        if site.is_chain or not site.n_states:
            raise _refusal(f"{site.name!r} {'is a chain' if site.is_chain else 'has no finite set of states'}")
    nodes = {site.name: site for site in sites}
    families = []
    for site in sites:
        sources = program.sources(site) & nodes.keys()
        if program.opacity:  # it may depend on any earlier site, and probing shows on which it does
            sources &= {*program.parents(site), *site.sources}
        families.append(_Family(program, site, [parent for parent in sites if parent.name in sources]))
    return families


def _refusal(why: str) -> NotApplicableError:
    return NotApplicableError(f"The model is not a network of tables: {why}. Use .predict() to query it.")
