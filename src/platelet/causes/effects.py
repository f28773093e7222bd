"""The effect of an intervention: whether a graph determines it, its formula, and its estimate or bounds."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
import pandas as pd

from platelet.causes.estimands import Estimand, names_of
from platelet.causes.labels import Ends, ranges_in_words, tails
from platelet.causes.tabular import WORTH_A_NOTE, TabularEstimates, families_needed
from platelet.data import read_data
from platelet.errors import NotApplicableError, NotIdentifiedError, PlateletError, listing
from platelet.networks import Network
from platelet.networks.identification.formulas import Formula
from platelet.networks.identification.guard import cuts_in

if TYPE_CHECKING:
    from platelet.causes.regression import RegressionEstimates
    from platelet.draw import Picture

    Estimates = TabularEstimates | RegressionEstimates


def causal_effect(
    graph: Any,
    data: Any,
    treatment: str | Sequence[str] | Mapping[str, Sequence[float] | None],
    outcome: str | Sequence[str],
    hidden: Collection[str] = (),
    *,
    given: str | Sequence[str] = (),
    estimate: str = "bayes",
    prior: Any = None,
    types: Mapping[str, str] | None = None,
    **options: Any,
) -> CausalEffect:
    """P(outcome | do(treatment), given), where the arrows of `graph` are causes and `hidden` nodes were not measured.

    `graph` is a networkx.DiGraph, its edges, or a Network. With `data=None` a Network's own tables are used, and any
    other graph gives the formula alone. For a continuous treatment, `{"dose": [0, 10]}` names the values to compare.
    `prior` and `types` are as in `bayes_net`, and the other options, such as `weights` and `seed`, as in `fit`.
    """
    estimand = Estimand.of(graph, treatment, outcome, hidden, given)
    values = {str(n): own for n, own in treatment.items() if own is not None} if isinstance(treatment, Mapping) else {}
    if data is None and not isinstance(graph, Network):
        return CausalEffect(estimand, "There is no data, and so only the formula.")
    if data is None or isinstance(data, Network):
        definition = (graph if data is None else data)._definition
        _require_all_states(values)
        if cuts := cuts_in(definition):
            raise NotApplicableError(f"{listing(cuts)} was set with .do(). Pass the network as it was learned.")
        return CausalEffect(estimand, TabularEstimates.of_network(estimand, definition))
    from platelet.causes.regression import RegressionEstimates  # only rows need PyTorch
    from platelet.causes.samples import Sample, tabular_estimates

    sample = Sample(read_data(data), estimate, prior, types or {}, options)
    sample.require_columns(estimand.graph.parents)
    families = families_needed(estimand)
    continuous = [node for node, feature in sample.features(families).items() if not feature.states]
    _require_all_states(values.keys() - continuous)
    if not continuous:
        return CausalEffect(estimand, tabular_estimates(estimand, sample, families))
    if not estimand.found.identified:
        return CausalEffect(estimand, f"Bounds need states: cut {listing(continuous)} into bins with discretize().")
    return CausalEffect(estimand, RegressionEstimates.of(estimand, sample, values, continuous))


def _require_all_states(nodes: Collection[str]) -> None:
    if nodes:
        raise PlateletError(f"{listing(sorted(nodes))} is discrete, and each state gets a row. Give its name alone.")


@dataclass(frozen=True, eq=False, repr=False)
class CausalEffect:
    """Its tables have a row for each state of the treatment, and a column for each state of the outcome.

    A continuous outcome has the one column "mean".
    """

    _estimand: Estimand
    _found: Estimates | str  # or why there are none

    @property
    def identified(self) -> bool:
        """Whether the graph and the distribution of the observed nodes determine the effect."""
        return self._estimand.found.identified

    @property
    def formula(self) -> Formula | None:
        """Text, with the same as `.latex`. None if the effect is not identified."""
        return self._estimand.formula

    @property
    def adjustment(self) -> frozenset[str] | None:
        """A minimal set to adjust for. It is empty if none is needed, and None if none will do."""
        return self._estimand.adjustment

    def adjustment_sets(self, most: int = 20) -> list[frozenset[str]]:
        """The minimal ones."""
        return list(islice(self._estimand.adjustments.all_minimal(), most))

    def is_adjustment_set(self, nodes: Collection[str]) -> bool:
        names = names_of(nodes, "nodes", self._estimand.drawn.nodes)
        return self._estimand.hidden.isdisjoint(names) and self._estimand.adjustments.holds(names)

    @property
    def _estimates(self) -> Estimates:
        if isinstance(self._found, str):
            raise NotApplicableError(self._found)
        return self._found

    def _frame(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, self._estimates.index, self._estimates.columns, copy=True)

    @property
    def table(self) -> pd.DataFrame:
        """Under ML it is NaN where it depends on a stratum with no rows."""
        if not self.identified:
            raise NotIdentifiedError(f"{self._estimand.obstacle}. Its .bounds say what the data allows.")
        return self._frame(self._estimates.point)

    @cached_property
    def _bounds(self) -> list[np.ndarray]:
        return [end[0] for end in self._estimates.bounds(np.eye(len(self._estimates.index)))]

    @property
    def bounds(self) -> Ends[pd.DataFrame]:
        """The least and the most that each cell can be, with no allowance for sampling error."""
        return Ends(*map(self._frame, self._bounds))

    @property
    def has_range(self) -> bool:
        """Whether the bounds are worth showing: it is not identified, or strata with no rows count."""
        return not self.identified or bool((self._bounds[1] - self._bounds[0]).max() > WORTH_A_NOTE)

    @property
    def sharp(self) -> bool:
        """Whether the bounds are proved to be the tightest possible. They hold either way."""
        return self._estimates.sharp

    def interval(self, p: float = 0.9) -> Ends[pd.DataFrame]:
        """A central credible interval for each cell. Where there are only bounds, it is around both of them."""
        ends = self._interval(np.eye(len(self._estimates.index)), self._bounds, p)
        return Ends(*map(self._frame, ends))

    def _interval(self, contrast: np.ndarray, bounds: Sequence[np.ndarray], p: float) -> Ends[np.ndarray]:
        levels = tails(p)
        lower, upper = (
            np.quantile(end, at, 0) for end, at in zip(self._estimates.drawn(contrast), levels, strict=True)
        )
        return Ends(np.minimum(lower, bounds[0]), np.maximum(upper, bounds[1]))  # an estimate of 0 or 1 is inside too

    def difference(self, treated: Any, control: Any, interval: float | None = None) -> pd.DataFrame:
        """One row of the table less another, with a row for each state of the outcome: the average treatment effect.

        Where nodes are `given`, two states of the treatment are compared within each of their strata.
        """
        index, given = self._estimates.index, list(self._estimand.given)
        ends = [tuple(end) if isinstance(end, list | tuple) else (end,) for end in (treated, control)]
        if not given or any(len(end) != len(self._estimand.treatment) for end in ends):
            return self._difference(treated, control, interval)
        strata = dict.fromkeys(label[-len(given) :] for label in index)
        parts = {
            own: self._difference(ends[0] + own, ends[1] + own, interval, has_range=self.has_range) for own in strata
        }
        return pd.concat(parts, names=given)

    def _difference(
        self, treated: Any, control: Any, interval: float | None, has_range: bool | None = None
    ) -> pd.DataFrame:
        estimates, places = self._estimates, [self._row(treated), self._row(control)]
        contrast = np.diff(np.eye(len(estimates.index))[places[::-1]], axis=0)
        bounds = [end[0] for end in estimates.bounds(contrast)]
        columns = {"difference": np.subtract(*estimates.point[places])} if self.identified else {}
        if not (self.identified and np.allclose(*bounds)) if has_range is None else has_range:
            columns |= {"least": bounds[0][0], "most": bounds[1][0]}
        if interval is not None:
            lower, upper = self._interval(contrast, bounds, interval)
            columns |= {"lower": lower[0], "upper": upper[0]}
        return pd.DataFrame(columns, estimates.columns)

    def _row(self, label: Any) -> int:
        labels = self._estimates.index.tolist()
        if (label := tuple(label) if isinstance(label, list) else label) not in labels:
            raise PlateletError(f"The table has no row {label!r}. Its rows are {listing(labels)}.")
        return labels.index(label)

    @property
    def notes(self) -> tuple[str, ...]:
        return (self._found,) if isinstance(self._found, str) else self._found.notes

    def draw(self) -> Picture:
        """The graph under the intervention. What is adjusted for, or given, is shaded."""
        from platelet.draw import draw_graph

        asked, graph = self._estimand, nx.MultiDiGraph()
        seen = {*(self.adjustment or ()), *asked.given}
        for node, parents in asked.drawn.parents.items():
            graph.add_node(node, intervened=node in asked.treatment, hidden=node in asked.hidden, observed=node in seen)
            graph.add_edges_from((parent, node, {"cut": node in asked.treatment}) for parent in sorted(parents))
        for pair in sorted(map(asked.drawn.ordered, asked.drawn.confounded)):
            graph.add_edge(*pair, bidirected=True, cut=not set(pair).isdisjoint(asked.treatment))
        return draw_graph(graph)

    @property
    def verdict(self) -> str:
        """Whether it is identified, and how, in a sentence."""
        asked = self._estimand
        if not self.identified:
            return f"{asked.obstacle}."
        if asked.is_null:
            return f"{asked} is identified: no arrows lead from {listing(asked.treatment)} to {listing(asked.outcome)}."
        if self.adjustment is None:
            return f"{asked} is identified, though not by adjustment."
        held = asked.graph.ordered(self.adjustment)
        return f"{asked} is identified, {f'by adjusting for {listing(held)}' if held else 'with no adjustment'}."

    @property
    def heading(self) -> str | None:
        """What its numbers are, and where they come from. None if it has none."""
        if isinstance(self._found, str):
            return None
        kind = "Estimated" if self.identified else "Sharp bounds" if self.sharp else "Bounds, not proved sharp,"
        return f"{kind} {'from' if self._found.basis.endswith('tables') else 'by'} {self._found.basis}:"

    def __repr__(self) -> str:
        lines = [self.verdict, self.formula, self.heading]
        if self.heading and self.identified:
            lines.append(self.table.to_string(max_rows=40, float_format="{:.4f}".format))
        if self.heading and self.has_range:
            lines += ["Bounds:" * self.identified, ranges_in_words(self.bounds).to_string(max_rows=40)]
        return "\n".join(filter(None, [*lines, *self.notes]))
