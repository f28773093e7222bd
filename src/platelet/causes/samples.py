"""The rows from which an effect is estimated, and how Bayes nets are fitted to them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import networkx as nx
import numpy as np

from platelet.api.fitting import fit
from platelet.api.posterior import Posterior
from platelet.causes.estimands import Estimand
from platelet.causes.tabular import TabularEstimates
from platelet.data import Table
from platelet.errors import DataError, UndefinedError, did_you_mean, require_known
from platelet.factors.discrete.elimination import Scope
from platelet.models import bayes_net
from platelet.models.columns import Feature, avoiding, describe
from platelet.networks.identification.graph import CausalGraph
from platelet.networks.identification.tables import Factor, Tables

# A formula adds up many strata. Their errors cancel, but a prior's pull does not, so it is worth one row in all.
_WEAK_PRIOR = ("bdeu", 1)
_ADD_ONE = 2  # a concentration below one has no mode inside the simplex
_MOST_DRAWN_CELLS = 2**22  # in one chain's draws of all the tables
_FEW_ROWS = 0.01  # as a share of all
_TITLES = {"ml": "maximum likelihood", "map": "MAP", "bayes": "Bayes"}


@dataclass(frozen=True, eq=False)
class Sample:
    table: Table
    estimate: str
    prior: Any
    types: Mapping[str, str]
    options: Mapping[str, Any]  # of `fit`

    def __post_init__(self) -> None:
        require_known("estimate", self.estimate, _TITLES)

    def require_columns(self, nodes: Iterable[str]) -> None:
        for node in nodes:
            if (column := self.table.find(node)) is None:
                problem = f"no column {node!r}.{did_you_mean(node, self.table.columns)}"
            elif not column.shape[0]:
                raise DataError("The data has no rows. For the formula alone, pass data=None.")
            elif (gaps := column.missing()) is not None and gaps.all():
                problem = f"no values in the column {node!r}."
            else:
                continue
            raise DataError(f"The data has {problem} If it was not measured, name it in hidden=.")

    def with_gaps(self, nodes: Iterable[str]) -> list[str]:
        return [node for node in nodes if (column := self.table.find(node)) and column.missing() is not None]

    def features(self, nodes: Collection[str]) -> dict[str, Feature]:
        return describe(self.table, self._types(nodes), only=nodes)

    def _types(self, nodes: Collection[str]) -> dict[str, str]:
        """A name that is no column stays, to be refused."""
        return {name: kind for name, kind in self.types.items() if name in nodes or not self.table.find(name)}

    def fitted(self, parents: Mapping[str, Scope], estimate: str | None = None, **options: Any) -> Posterior:
        prior = (_ADD_ONE if self.estimate == "map" else _WEAK_PRIOR) if self.prior is None else self.prior
        model = bayes_net(nx.DiGraph(parents).reverse(), self.table, prior=prior, types=self._types(parents))
        return fit(model, self.table, estimate=estimate or self.estimate, **(options | dict(self.options)))


def basis_of(posterior: Posterior) -> str:
    return f"{_TITLES[posterior.estimate]} on {posterior.program.frequencies.sum():,.10g} rows"


def rows_by_state(posterior: Posterior, nodes: Scope) -> np.ndarray:
    """How many rows show each combination of these nodes' states."""
    sites, weights = [posterior.program.sites[node] for node in nodes], posterior.program.frequencies
    for gaps in (site.missing for site in sites if site.missing is not None):
        weights = weights * ~gaps.numpy()
    counts = np.zeros([len(site.labels) for site in sites])
    np.add.at(counts, tuple(site.observed_values().long().numpy() for site in sites), weights)
    return counts


def tabular_estimates(estimand: Estimand, sample: Sample, families: Mapping[str, Scope]) -> TabularEstimates:
    if gappy := sample.with_gaps(families):  # whether a cell is missing may depend on any column
        ancestors_first = estimand.found.graph.parents | estimand.graph.parents
        families = CausalGraph(ancestors_first, estimand.graph.confounded).conditioning
    posterior = sample.fitted(families)
    _require_recorded(posterior, gappy, families)
    sites = posterior.program.sites
    states = {node: list(sites[node].labels) for node in families if sites[node].n_states}
    scopes = {node: (*sorted(own), node) for node, own in families.items() if states.keys() >= {node, *own}}
    names = {node: avoiding(families)(f"theta_{node}") for node in scopes}
    empty = {node: rows_by_state(posterior, scope).sum(-1) == 0 for node, scope in scopes.items()}

    def tables(values: Mapping[str, np.ndarray], is_filled: bool = False) -> Tables:
        kept = {node: own if is_filled else own * ~empty[node][..., None] for node, own in values.items()}
        factors = {node: Factor(scopes[node], own) for node, own in kept.items()}
        return Tables({node: len(own) for node, own in states.items()}, factors)

    means = {node: posterior.mean(name)[None] for node, name in names.items()}
    means = {node: np.where(np.isnan(own).any(-1, keepdims=True), 0.0, own) for node, own in means.items()}

    @cache
    def draws() -> Tables:
        bayes = posterior if sample.estimate == "bayes" else sample.fitted(families, "bayes")
        affordable = max(_MOST_DRAWN_CELLS // sum(own.size for own in means.values()), 50)
        if bayes.exact and bayes.shape_of_draws[1] > affordable:
            bayes = sample.fitted(families, "bayes", draws=affordable)
        return tables({node: np.concatenate(bayes.draws(name)) for node, name in names.items()})

    shown = tables(means)
    filled = shown if sample.estimate == "ml" else tables(means, is_filled=True)
    notes = tuple(sample.table.merges if posterior.converged else posterior.notes)
    return TabularEstimates(estimand, states, shown, filled, draws, empty, basis_of(posterior), notes)


def _require_recorded(posterior: Posterior, gappy: Sequence[str], families: Mapping[str, Scope]) -> None:
    """A cause that is never recorded beside some state of its child has a distribution that the rows leave open."""
    sites = posterior.program.sites
    for child, node in ((child, node) for child, own in families.items() for node in own if node in gappy):
        if sites[child].n_states and sites[node].n_states:
            rows, shown = rows_by_state(posterior, (child,)), rows_by_state(posterior, (child, node)).sum(1)
            for code in np.flatnonzero((shown == 0) & (rows > _FEW_ROWS * rows.sum()))[:1]:
                raise UndefinedError(
                    f"{node!r} is missing in every row with {child}={sites[child].labels[code]}, so the data does not "
                    f"determine how it is distributed. For bounds, name {node!r} in hidden=."
                )
