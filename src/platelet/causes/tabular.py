"""An effect among discrete nodes: its formula, or its bounds, on tables of the observed distribution."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from platelet.causes.estimands import Estimand
from platelet.causes.labels import index_by_state
from platelet.errors import ModelError, NotApplicableError, listing
from platelet.factors.discrete.elimination import Scope
from platelet.networks.definition import Definition
from platelet.networks.identification.bounds import EffectBounds, terms_needed
from platelet.networks.identification.tables import Range, Tables
from platelet.networks.identification.terms import Probability, free_in, walk
from platelet.reachability import reachable

_SOLVED_DRAWS = (400, 100)  # where each needs linear programmes
_NEGLIGIBLE = 1e-7
WORTH_A_NOTE = 5e-4  # probability, in strata with no rows
_CLEARLY = 4  # posterior standard deviations


@dataclass(frozen=True, eq=False)
class TabularEstimates:
    """In `shown` and `draws`, a stratum that has no rows is all zeros. In `filled`, it is what the prior says."""

    estimand: Estimand
    states: Mapping[str, list[Any]]
    shown: Tables
    filled: Tables
    draws: Callable[[], Tables] | None = None
    empty: Mapping[str, np.ndarray] = field(default_factory=dict)  # by node, the strata with no rows
    basis: str = "the network's tables"
    fit_notes: tuple[str, ...] = ()

    @staticmethod
    def of_network(estimand: Estimand, definition: Definition) -> "TabularEstimates":
        for node in (*estimand.found.graph.parents, *estimand.treatment, *estimand.given):
            definition.require(node)
        needed = definition.ancestors([*estimand.found.graph.parents, *estimand.treatment, *estimand.given])
        if others := sorted(needed - definition.tables.keys()):
            raise NotApplicableError(f"The network has no table for {listing(others)}. Pass data, or ask its .query().")
        tables = Tables.of(definition)
        return TabularEstimates(estimand, definition.states, tables, tables)

    @cached_property
    def _range(self) -> EffectBounds:
        asked = self.estimand
        return EffectBounds(asked.found, asked.graph, (*asked.treatment, *asked.given), asked.outcome, self.shown.sizes)

    @cached_property
    def index(self) -> pd.Index:
        return index_by_state(self._range.rows, self.states)

    @cached_property
    def columns(self) -> pd.Index:
        return index_by_state(self._range.columns, self.states)

    @cached_property
    def point(self) -> np.ndarray:
        lower, upper = self._range.natural(self.filled)
        return np.where(upper > lower, np.nan, lower)[0]

    def bounds(self, contrast: np.ndarray) -> Range:
        if self._excess and (self.draws is None or self._is_refuted):
            raise ModelError(
                f"The data contradicts the graph, so there are no bounds: {self._excess_in_words}. An instrument may "
                "have an effect of its own on the outcome, or share a cause with it. Add that edge."
            )
        return self._range.of(self.shown, contrast)

    def drawn(self, contrast: np.ndarray) -> Range:
        if self.draws is None:
            raise NotApplicableError(
                "The network's tables are taken as they stand, so there is no interval. Pass data."
            )
        count = next((count for count in _SOLVED_DRAWS if self._range.programme(count * len(contrast))), None)
        return self._range.of(self.draws().thinned(count) if count else self.draws(), contrast)

    @cached_property
    def sharp(self) -> bool:
        return not self._excess and self._range.are_sharp(self.shown, len(self.index))

    @cached_property
    def _excess(self) -> float:
        """How far the tables are from any that the graph allows, as by Pearl's instrumental inequality."""
        programme = self._range.programme(1)
        excess = float(programme.excess(self.shown)[0]) if programme else 0.0
        return excess if excess > _NEGLIGIBLE else 0.0

    @cached_property
    def _is_refuted(self) -> bool:
        programme = self._range.programme(1)
        assert programme is not None and self.draws is not None
        excess = programme.excess(self.draws().thinned(_SOLVED_DRAWS[-1]))
        return bool(excess.min() > _NEGLIGIBLE and excess.mean() > _CLEARLY * excess.std())

    @property
    def _excess_in_words(self) -> str:
        return f"its probabilities break the graph's inequalities by {self._excess:.2g}"

    @cached_property
    def notes(self) -> tuple[str, ...]:
        notes = [*self.fit_notes, *self._positivity_notes()]
        if self._excess:
            notes.append(f"The data strains the graph: {self._excess_in_words}, which the bounds allow for.")
        return tuple(notes)

    def _positivity_notes(self) -> list[str]:
        lower, upper = self._range.natural(self.shown)
        width, is_filled = float((upper - lower).max()), self.filled is not self.shown
        if not self.estimand.found.identified or width <= (WORTH_A_NOTE if is_filled else 0):
            return []
        examples = (self._stratum(node) for node in reversed(self.estimand.found.graph.parents))
        lack = next((f"No row has {case}" for case in examples if case), "Some strata never occur")
        consequence = "Here the prior fills them in" if is_filled else "Where they count, there is no estimate"
        return [
            f"{lack}, so positivity fails. Strata with no rows hold up to {100 * width:.3g}% of the probability. "
            f"{consequence}; the bounds and intervals let them have any outcome."
        ]

    def _stratum(self, node: str) -> str:
        """One that has no rows, and does not merely follow from the treatment being fixed by its causes."""
        if node in self.estimand.treatment or not np.any(self.empty.get(node, False)):
            return ""
        codes = np.argwhere(self.empty[node])[0]
        parents = self.shown.factors[node].scope[:-1]
        return ", ".join(f"{parent}={self.states[parent][code]}" for parent, code in zip(parents, codes, strict=True))


def families_needed(estimand: Estimand) -> dict[str, Scope]:
    """The Bayes net that has the formula's tables. A node whose own table is not used has no parents in it."""
    conditioning = estimand.found.graph.conditioning
    terms = {term for term in walk(terms_needed(estimand.found)) if isinstance(term, Probability)}
    tables = terms & {Probability((node,), own) for node, own in conditioning.items()}
    tabled = reachable(free_in(terms - tables), conditioning.__getitem__).union(*(term.of for term in tables))
    nodes = tabled.union(free_in(terms), estimand.treatment, estimand.given)
    return {node: conditioning[node] if node in tabled else () for node in estimand.graph.ordered(nodes)}
