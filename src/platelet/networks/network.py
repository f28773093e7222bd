"""A Bayesian network with fixed tables and coefficients."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from platelet.data.bins import Bins
from platelet.errors import DataError, NotApplicableError, PlateletError
from platelet.networks.annotations import Annotations, Pair
from platelet.networks.answers import Answers
from platelet.networks.definition import Definition, Parents, States, checked_table, define, n_parameters
from platelet.networks.editing import Editable
from platelet.networks.evidence import is_single, read_evidence
from platelet.networks.formats import read_definition, write_definition
from platelet.networks.identification import guard
from platelet.networks.inference import Evidence, Inference
from platelet.networks.information import value_of_information
from platelet.networks.labelled import aligned
from platelet.networks.normal_mixture import NormalMixture
from platelet.networks.read_only import Part, ReadOnlyDict, ReadOnlyList, frozen
from platelet.networks.regressions import Gaussian, Softmax
from platelet.networks.sampling import draw_rows
from platelet.networks.sensitivity import sensitivity

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

    from platelet.draw import Picture

Assignment = Mapping[str, Any]

_KEPT_INTERVENTIONS = 8


class DrawnAnswers(NamedTuple):
    """One query's answer under each set of tables. With a table of evidence, rows follow the draws."""

    probs: np.ndarray  # draws x the states of each target; NaN where the evidence is impossible
    log_evidence: np.ndarray  # log P(given | tables), by which a draw is weighted in a posterior's average


class Network(Editable["Network"]):
    """Nodes, each with its distribution given its parents.

    A table's axes are the node's parents in order, and then the node; a Series or DataFrame is aligned by its labels.
    A NoisyOr or NoisyMax may stand for one. A continuous node has no states, and a Gaussian in place of a table; a
    discrete node with continuous parents has a Logistic or a Softmax.
    A root may be left out of `parents`. The keywords hold what an editor shows, and go into saved files.
    The network is also a plain Pyro model: calling it samples every node.

    Evidence maps a node to a state or a number, to a set of states of which one holds, or to a dict with a likelihood
    for each state. Where rows are accepted, they are a DataFrame or a file's path, and may have gaps.
    """

    def __init__(
        self,
        states: States,
        parents: Parents,
        tables: Mapping[str, Any],
        *,
        positions: Mapping[str, Pair] | None = None,
        display_names: Mapping[str, str] | None = None,
        comments: Mapping[str, str] | None = None,
        name: str = "",
        comment: str = "",
    ) -> None:
        shown = Annotations(name, comment, dict(positions or {}), dict(display_names or {}), dict(comments or {}))
        self._adopt(define(states, parents, tables, shown))

    @classmethod
    def _of(cls, definition: Definition) -> Self:
        network = cls.__new__(cls)
        network._adopt(definition)
        return network

    def _adopt(self, definition: Definition) -> None:
        self._definition = definition
        self._inference = Inference(definition)
        self._answers = Answers(self._inference)
        if definition.regressions:
            from platelet.networks.mixed_answers import MixedAnswers  # SciPy and networkx are slow to import

            self._answers = MixedAnswers(self._inference)
        self._interventions: dict[frozenset[tuple[str, int]], Network] = {}
        self._parts: dict[Part[Any], Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_parts": {}}  # copies of the parts could be edited

    def __repr__(self) -> str:
        arcs = sum(map(len, self._definition.parents.values()))
        numeric = f" ({count} continuous)" if (count := len(self._definition.continuous)) else ""
        return f"<Network: {len(self._definition.order)} nodes{numeric}, {arcs} arcs, {self.n_parameters:,} parameters>"

    @Part
    def states(self) -> dict[str, list[Any]]:
        """Of the discrete nodes."""
        return ReadOnlyDict({node: ReadOnlyList(states) for node, states in self._definition.states.items()})

    @Part
    def parents(self) -> dict[str, tuple[str, ...]]:
        return ReadOnlyDict(self._definition.parents)

    @Part
    def tables(self) -> dict[str, np.ndarray]:
        """The raw arrays, read-only."""
        return ReadOnlyDict(
            {node: np.broadcast_to(table, table.shape) for node, table in self._definition.tables.items()}
        )

    @Part
    def regressions(self) -> dict[str, Gaussian | Softmax]:
        """Of the nodes that are continuous or have continuous parents, and so have no table."""
        return ReadOnlyDict(self._definition.regressions)

    @Part
    def cuts(self) -> dict[str, list[float]]:
        """Of each node whose states are bins, as `discretize` makes them. Evidence on it may be a raw number."""
        bins = {node: Bins.of(states) for node, states in self._definition.states.items()}
        return ReadOnlyDict({node: ReadOnlyList(own.cuts) for node, own in bins.items() if own})

    @Part
    def positions(self) -> dict[str, Pair]:
        """In pixels, with y running down."""
        return ReadOnlyDict(self._definition.annotations.positions)

    @Part
    def display_names(self) -> dict[str, str]:
        return ReadOnlyDict(self._definition.annotations.display_names)

    @Part
    def comments(self) -> dict[str, str]:
        return ReadOnlyDict(self._definition.annotations.comments)

    @Part
    def name(self) -> str:
        return self._definition.annotations.name

    @Part
    def comment(self) -> str:
        return self._definition.annotations.comment

    @property
    def hidden(self) -> frozenset[str]:
        """The nodes that no training row showed."""
        return frozenset(guard.hidden_in(self._definition))

    @property
    def n_parameters(self) -> int:
        return sum(map(n_parameters, self._definition.conditionals.values()))

    @Part
    def graph(self) -> nx.DiGraph:
        import networkx as nx

        graph = nx.DiGraph()
        graph.add_nodes_from(self.parents)
        graph.add_edges_from((parent, node) for node, parents in self.parents.items() for parent in parents)
        return frozen(graph)

    def table(self, node: str) -> pd.DataFrame:
        """A row for each combination of the discrete parents' states, and a column for each of the node's.

        A regression has a column for each coefficient instead, and a softmax a row for each of its own states too.
        """
        import pandas as pd

        definition = self._definition
        own = definition.conditionals[definition.require(node)]
        members = tuple(name for name in (*definition.parents[node], node) if name in definition.states)
        if isinstance(own, np.ndarray):
            cells, members, columns = own.reshape(-1, own.shape[-1]), members[:-1], self._answers.index((node,))
        else:
            cells, columns = np.stack([part.ravel() for part in own.columns().values()], 1), list(own.columns())
        return pd.DataFrame(cells, self._answers.index(members) if members else None, columns, copy=True)

    def __call__(self, n: int = 0) -> dict[str, Any]:
        """Sample every node: in a plate of `n` rows, or once if there are none."""
        from platelet.networks.pyro_model import sample_sites

        return sample_sites(self._definition, n)

    def query(
        self,
        targets: str | Sequence[str],
        given: Any = None,
        do: Assignment | None = None,
        *,
        interval: float | None = None,
        samples: int | None = None,
        seed: int = 0,
    ) -> Any:
        """P(targets | given, do): a Series by state, or rows x states for rows of evidence.

        For continuous targets it is a NormalMixture, or a row of mean, sd and quantiles for each row of evidence.
        `attrs["exact"]` says whether the answer is exact, and otherwise `attrs["standard_error"]` how good it is.
        A network learned under estimate="bayes" also gives a credible `interval`.
        """
        nodes = self._identified(targets, given, do)
        network = self.do(do)
        if interval is not None and samples is not None:
            raise PlateletError("An interval needs exact inference in each draw. Leave out samples= or interval=.")
        if interval is not None:
            return network._intervals(nodes, given, interval, seed)
        evidence, index = read_evidence(self._definition, given)
        if index is not None:
            return network._answers.rows(nodes, evidence, index, samples, seed)
        answer = network._answers.joint(nodes, evidence, samples, seed)
        return answer[targets] if isinstance(answer, NormalMixture) and isinstance(targets, str) else answer

    def _intervals(self, targets: tuple[str, ...], given: Any, interval: float, seed: int) -> Any:
        raise NotApplicableError(
            "This network's tables are fixed, so its answers have no interval. "
            "Learn them with estimate='bayes', and ask posterior.network()."
        )

    def marginals(
        self,
        given: Assignment | None = None,
        do: Assignment | None = None,
        *,
        samples: int | None = None,
        seed: int = 0,
    ) -> dict[str, Any]:
        """Every node's distribution given the evidence."""
        guard.require_identified(self._definition, None, given, do)
        return self.do(do)._answers.marginals(self._single(given, "marginals"), samples, seed)

    def most_probable(self, given: Assignment | None = None, do: Assignment | None = None) -> dict[str, Any]:
        """The jointly most probable states of all nodes. Of several answers that tie, always the same one."""
        self._definition.require_tables("`most_probable`")
        guard.require_identified(self._definition, None, given, do)
        return self.do(do)._answers.most_probable(self._single(given, "most_probable"))

    def log_prob(self, rows: Any) -> Any:
        """The log probability of each row's cells, as an array; or of one set of evidence, as a float.

        With continuous cells it is a log density.
        """
        guard.require_identified(self._definition, (), rows, is_scored=True)
        evidence, index = read_evidence(self._definition, rows)
        log_totals = self._answers.log_prob(evidence)
        return float(log_totals[0]) if index is None else log_totals

    def query_draws(
        self,
        tables: Mapping[str, ArrayLike],
        targets: str | Sequence[str],
        given: Any = None,
        do: Assignment | None = None,
    ) -> DrawnAnswers:
        """Answer one query under many sets of tables, such as a posterior's draws.

        Each of `tables` has a leading axis of draws. A node that is left out keeps this network's table.
        """
        definition, nodes = self._definition, self._identified(targets, given, do)
        definition.require_tables("`query_draws`")
        tables = {node: aligned(node, definition.family(node), table, 1) for node, table in tables.items()}
        leading: tuple[int, ...] = next((np.shape(table)[:1] for table in tables.values()), ())
        if not leading or not leading[0]:
            raise DataError("`tables` must hold at least one table, with a leading axis of one or more draws.")
        forced = self._forced(do)
        draws = {
            node: checked_table(node, definition.parents[definition.require(node)], definition.states, table, leading)
            for node, table in tables.items()
            if node not in forced
        }
        evidence, index = read_evidence(definition, given)
        log_totals, probs = self.do(do)._inference.joint(nodes, evidence, draws)
        probs = probs.reshape(*log_totals.shape, *(len(definition.states[node]) for node in nodes))
        # If no drawn table bears on the query, it was answered only once.
        rows = 0 if index is None else slice(None)
        return DrawnAnswers(*(part[:, rows].repeat(leading[0] // len(part), 0) for part in (probs, log_totals)))

    def sensitivity(self, target: str, given: Assignment | None = None) -> pd.DataFrame:
        """How each state's probability moves with each entry of the tables, the steepest first."""
        self._definition.require_tables("`sensitivity`")
        return sensitivity(self, target, given)

    def value_of_information(self, target: str, given: Assignment | None = None) -> pd.Series:
        """What observing each other node is expected to tell about the target: in bits, the most first."""
        self._definition.require_tables("`value_of_information`")
        return value_of_information(self, target, given)

    def do(self, states: Assignment | None) -> Network:
        """The network in which these nodes are cut off from their parents, and forced to these states or numbers."""
        forced = self._forced(states)
        if not forced:
            return self
        key = frozenset(forced.items())
        if (network := self._interventions.get(key)) is None:
            network = self._with(guard.with_cuts(self._definition, forced).forcing(forced), list(forced))
            self._interventions = dict([*self._interventions.items(), (key, network)][-_KEPT_INTERVENTIONS:])
        return network

    def assume_identified(self) -> Network:
        """The same network, with its tables taken as the true mechanisms although some nodes were hidden."""
        return self._with(guard.with_hidden(self._definition, ()), [])

    def _with(self, definition: Definition, forced: Sequence[str]) -> Network:
        return self._of(definition)

    @staticmethod
    def _fixed(definition: Definition) -> Network:
        return Network._of(definition)

    def sample(self, n: int, seed: int = 0) -> pd.DataFrame:
        """Independent rows: categorical columns of labels, and numbers for continuous nodes."""
        import pandas as pd

        guard.require_identified(self._definition, None)
        states = self._definition.states
        drawn, _ = draw_rows(self._definition, self.parents, n, np.random.default_rng(seed), {})
        drawn |= {node: self._answers.labels(node, drawn[node]) for node in states}
        return pd.DataFrame({node: drawn[node] for node in self.parents}, copy=False)

    def draw(self, given: Assignment | None = None, do: Assignment | None = None) -> Picture:
        """The graph, with each node's probabilities, or its mean and sd, given the evidence.

        An intervention looks unlike an observation, and the edges that it cuts are crossed out.
        """
        from platelet.networks.pictures import draw_marginals

        return draw_marginals(self.graph, self.marginals(given, do), self._single(given, "draw"), self._forced(do))

    def save(self, path: str | os.PathLike[str], *, tool: str | None = None) -> Path:
        """Write BIF, XMLBIF, Hugin NET, XDSL, DSC, UAI or JSON, as the suffix says. Only JSON holds continuous nodes.

        A warning names what pyAgrum, pgmpy or bnlearn cannot take. With one of them as `tool`, only its needs count.
        """
        return write_definition(self._definition, path, tool)

    def _identified(self, targets: Any, given: Any, do: Assignment | None) -> tuple[str, ...]:
        nodes = self._targets(targets)
        guard.require_identified(self._definition, nodes, given, do)
        return nodes

    def _targets(self, targets: Any) -> tuple[str, ...]:
        several = isinstance(targets, Iterable) and not isinstance(targets, str)
        nodes = tuple(map(self._definition.require, targets if several else [targets]))
        if not nodes or len(set(nodes)) < len(nodes):
            raise DataError(f"The targets must be one or more different nodes, but found {targets!r}.")
        return nodes

    def _single(self, given: Any, name: str) -> Evidence:
        if not is_single(given):
            raise DataError(f"`{name}` takes one set of evidence, as a dict by node. For rows, use `query`.")
        return read_evidence(self._definition, given)[0]

    def _forced(self, do: Assignment | None) -> dict[str, Any]:
        if do is None:
            return {}
        evidence = self._single(do, "do")
        forced = evidence.known()
        if vague := [
            node for node in (*evidence.nodes, *evidence.likelihoods, *evidence.numbers) if node not in forced
        ]:
            raise DataError(f"`do` needs a single state for {vague[0]!r}, but found {do[vague[0]]!r}.")
        return forced


def read_network(path: str | os.PathLike[str], *, encoding: str | None = None, order: str | None = None) -> Network:
    """Read a `.bif`, `.xmlbif`, `.bifxml`, `.xml`, `.net`, `.xdsl`, `.dsc`, `.uai` or `.json` file, plain or gzipped.

    The `encoding` is detected unless given.
    `order` says whose order a UAI file's tables follow: "uai", "pyagrum" or "pgmpy".
    """
    return Network._of(read_definition(path, encoding, order))
