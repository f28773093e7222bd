"""A table and a score, read once for every search, and the Pyro model of any graph over them."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np

from platelet.data import Table, read_data
from platelet.errors import DataError, PlateletError, listing
from platelet.structure.graphs import to_graph
from platelet.structure.scores import Parents, Score, ScoreName, Scorer, read_score
from platelet.structure.variables import Variables, read_variables

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class StructureProblem:
    table: Table
    variables: Variables  # a hidden node is a column of gaps
    hidden: dict[str, int]
    score: Score

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.variables, self.score)

    @cached_property
    def for_scores(self) -> "StructureProblem":
        """With each constant number as a node of one state. It is certain, where a normal's density has no bound."""
        variables = self.variables
        if not (numbers := [node for node in variables.constants if not variables.states[node]]):
            return self
        states, values, labels = list(variables.states), list(variables.values), list(variables.labels)
        for node in numbers:
            states[node], values[node], labels[node] = 1, np.zeros(len(values[node]), np.int8), (0,)
        incomplete = tuple(name for name in variables.incomplete if variables.names.index(name) not in numbers)
        variables = replace(variables, states=states, values=values, labels=labels, incomplete=incomplete)
        return replace(self, variables=variables, score=replace(self.score, extended=self.scorer.is_extended))

    @property
    def score_name(self) -> ScoreName:
        """One spelling of the score that is in use."""
        score = self.score
        if score.penalty is None:
            name = "ebic" if self.scorer.is_extended else "bic"
            return name if score.multiple == 1 else (name, score.multiple)
        if not score.concentration:
            return "aic" if score.penalty else "loglik"
        if score.penalty:
            return "map", float(f"{math.exp(-score.penalty):.12g}")
        return "bdeu" if score.spread else "dirichlet", score.concentration

    @property
    def order(self) -> list[str]:
        """The nodes as the user gave them."""
        return [*self.table.columns, *self.hidden]

    def graph(self, parents: Parents) -> nx.DiGraph:
        return to_graph(parents, self.variables.names, self.order)

    def square(self, values: np.ndarray) -> "pd.DataFrame":
        """A number for each parent and child, with their names."""
        import pandas as pd

        table = pd.DataFrame(values, self.variables.names, self.variables.names).loc[self.order, self.order]
        return table.rename_axis(index="parent", columns="child")

    def model(self, graph: nx.DiGraph) -> Callable[..., Any]:
        from platelet.models import bayes_net

        variables, concentration = self.variables, self.score.concentration
        types = {
            name: "categorical" if states else "gaussian"
            for name, states in zip(variables.names, variables.states, strict=True)
            if name not in self.hidden and name not in variables.counts
        }
        prior = ("bdeu", concentration) if self.score.spread else concentration
        options: dict[str, Any] = {"prior": prior} if concentration else {}
        return bayes_net(graph, self.table, hidden=self.hidden or None, types=types, **options)

    def refuse_undefined(self, parents: Parents) -> None:
        """Explain a continuous family that has no score."""
        names, states = self.variables.names, self.variables.states
        for child, own in enumerate(parents):
            if not states[child] and not self.variables.incomplete and self.scorer.family(child, own) == -np.inf:
                raise DataError(
                    f"There are too few rows to fit {names[child]!r} on {listing(names[u] for u in own) or 'its own'}: "
                    f"it needs {sum(not states[u] for u in own) + 2}. Add rows, or use score='bge'."
                )


def read_problem(
    data: Any,
    score: ScoreName,
    types: Mapping[str, str] | None = None,
    hidden: Mapping[str, int] | None = None,
    only: Collection[str] | None = None,
    weights: Any = None,
) -> StructureProblem:
    settings = read_score(score)
    if not isinstance(hidden, Mapping | None):
        raise PlateletError(f"hidden= takes names with their numbers of states, such as {{'H': 2}}, not {hidden!r}.")
    hidden = {str(name): states for name, states in (hidden or {}).items()}
    data = read_data(data).repeated(weights)
    variables, table = read_variables(data, types, only and [name for name in only if name not in hidden])
    for name, states in hidden.items():
        if name in table.columns:
            raise DataError(f"The hidden node {name!r} is also a column. Rename one.")
        if not isinstance(states, Integral) or states < 2:
            raise PlateletError(f"The hidden node {name!r} needs a number of states, 2 or more, not {states!r}.")
        variables = _with_hidden(variables, name, int(states))
    return StructureProblem(table, variables, hidden, settings)


def _with_hidden(variables: Variables, name: str, states: int) -> Variables:
    place = sum(other < name for other in variables.names)

    def inserted(items: list[Any], item: Any) -> list[Any]:
        return [*items[:place], item, *items[place:]]

    return replace(
        variables,
        names=inserted(variables.names, name),
        states=inserted(variables.states, states),
        values=inserted(variables.values, np.full(len(variables.values[0]), -1)),
        labels=inserted(variables.labels, tuple(range(states))),
        incomplete=(*variables.incomplete, name),
    )
