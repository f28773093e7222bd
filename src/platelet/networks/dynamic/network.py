"""A two-slice dynamic Bayesian network with fixed tables."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from platelet.data import Table
from platelet.errors import DataError, UndefinedError, did_you_mean, listing, whole_number
from platelet.networks.definition import Parents, States
from platelet.networks.dynamic.lags import LAG, Sequences, is_lagged, lagged, present, read_in_order, read_sequences
from platelet.networks.dynamic.tracking import Tracker
from platelet.networks.evidence import read_evidence
from platelet.networks.inference import check_answer_size
from platelet.networks.network import Network, read_network

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

    from platelet.draw import Picture


class _Steps(NamedTuple):
    codes: np.ndarray  # steps x nodes
    sequences: Sequences
    index: pd.Index  # of the rows


class DynamicNetwork:
    """Discrete nodes that repeat at every step. The parent "rain[t-1]" is the node "rain" of the step before.

    A node with such a parent needs another table for the first step, over its other parents. `initial` holds those,
    or else is the first step's whole Network.

    Data has a row for each step, in order of time. It may have gaps, and lack the columns of hidden nodes.
    `sequence` names a column that says which sequence each row belongs to. Any other column must be a node, be
    constant within each sequence, or rise at every step.
    """

    def __init__(
        self,
        states: States,
        parents: Parents,
        tables: Mapping[str, ArrayLike],
        initial: Mapping[str, ArrayLike] | Network | None = None,
    ) -> None:
        if misnamed := [node for node in (*states, *parents, *tables) if is_lagged(node)]:
            raise DataError(f"{misnamed[0]!r} can only be a parent. Its states and table are those of its own step.")
        past = {parent: present(parent) for own in parents.values() for parent in own if is_lagged(parent)}
        for name, node in past.items():
            if node not in states:
                raise DataError(f"{name!r} is a parent, but there is no node {node!r}.{did_you_mean(node, states)}")
        sized = {name: len(states[node]) for name, node in past.items() if hasattr(states[node], "__len__")}
        uniform = {name: np.ones(size) / max(size, 1) for name, size in sized.items()}
        # The step before stands as uniform roots, so that a query given them is one step of the process.
        self.transition = Network({**states, **{n: states[past[n]] for n in past}}, parents, {**tables, **uniform})
        self.initial = (
            initial
            if isinstance(initial, Network)
            else self._first_step(list(states), {} if initial is None else initial)
        )
        for part in (self.initial, self.transition):
            part._definition.require_tables("A dynamic network")
        if self.initial.states != {node: self.transition.states[node] for node in states}:
            raise DataError("The initial network must have the same nodes as the later steps, with the same states.")
        self._definition = self.initial._definition
        self._tracker = Tracker(self.initial, self.transition)

    def _first_step(self, nodes: list[str], initial: Mapping[str, ArrayLike]) -> Network:
        later = self.transition
        parents = {node: [parent for parent in later.parents[node] if not is_lagged(parent)] for node in nodes}
        kept = {node: later.tables[node] for node in nodes if len(parents[node]) == len(later.parents[node])}
        try:
            return Network({node: later.states[node] for node in nodes}, parents, {**kept, **initial})
        except DataError as error:
            raise DataError(f"`initial` does not describe the first step. {error}") from None

    @classmethod
    def from_slices(cls, network: Network) -> DynamicNetwork:
        """From a network of the first two steps, named as in pyAgrum: "rain0" and "raint"."""
        network._definition.require_tables("A dynamic network")
        nodes = [name[:-1] for name in network.states if name.endswith("t")]
        first, later = {f"{node}0": node for node in nodes}, {f"{node}t": node for node in nodes}
        if strays := sorted(network.states.keys() ^ {*first, *later}):
            raise DataError(
                f"A network of two slices has each node twice, as in 'rain0' and 'raint', but {listing(strays)} "
                "break that pattern."
            )
        if backwards := [name for name in first if not first.keys() >= set(network.parents[name])]:
            raise DataError(f"{backwards[0]!r} has a parent in the later slice, but arcs cannot point back in time.")
        names = later | {name: lagged(node) for name, node in first.items()}
        return cls(*_renamed(network, later, names.__getitem__), Network(*_renamed(network, first, first.__getitem__)))

    def __repr__(self) -> str:
        arcs = [is_lagged(parent) for own in self.transition.parents.values() for parent in own]
        return f"<DynamicNetwork: {len(self.states)} nodes, {arcs.count(False)} arcs within a step, {sum(arcs)} across>"

    @property
    def states(self) -> dict[str, list[Any]]:
        return self.initial.states

    @property
    def graph(self) -> nx.DiGraph:
        """Of any step but the first, with its parents in the step before."""
        return self.transition.graph

    def table(self, node: str) -> pd.DataFrame:
        """For any step but the first, whose tables are those of `.initial`."""
        return self.transition.table(self._definition.require(node))

    def filter(self, data: Any, sequence: str | None = None) -> pd.DataFrame:
        """Each step's probabilities given the rows up to it. The columns are (node, state)."""
        return self._by_row(self._steps(data, sequence), looks_ahead=False)

    def smooth(self, data: Any, sequence: str | None = None) -> pd.DataFrame:
        """Each step's probabilities given its whole sequence. The columns are (node, state)."""
        return self._by_row(self._steps(data, sequence), looks_ahead=True)

    def forecast(self, data: Any, steps: int, sequence: str | None = None) -> pd.DataFrame:
        """The probabilities 1 to `steps` ahead of each sequence's last row; or, if `data` is None, from the start."""
        import pandas as pd

        steps = whole_number("steps", steps)
        check_answer_size(steps, len(self._columns))
        index = pd.RangeIndex(1, steps + 1, name="ahead")
        if data is None:
            blank = np.full((steps, len(self.states)), -1)
            return self._by_row(_Steps(blank, Sequences(np.arange(steps), index == 1, [None]), index), False)
        codes, (order, starts, labels), rows = self._steps(data, sequence)
        ends = np.repeat([*np.flatnonzero(starts)[1:], len(starts)], steps)
        order = np.insert(order, ends, -1)
        longer = Sequences(order, np.insert(starts, ends, False), labels)
        probs = self._marginals(_Steps(np.insert(codes, ends, -1, 0), longer, rows), looks_ahead=False)
        if sequence is not None:
            index = pd.MultiIndex.from_product([pd.Index(labels, name=sequence), index])
        return pd.DataFrame(probs[order < 0], index, self._columns.view(), copy=False)

    def log_prob(self, data: Any, sequence: str | None = None) -> np.ndarray:
        """Each row's log probability given the earlier rows of its sequence, which is NaN if those are impossible."""
        codes, (order, starts, _), _ = self._steps(data, sequence)
        log_totals = self._tracker.forward(codes, starts).log_totals
        is_impossible = ~(log_totals > -np.inf)
        earlier: np.ndarray = np.cumsum(is_impossible) - is_impossible
        is_undefined: np.ndarray = earlier > earlier[starts][np.cumsum(starts) - 1]
        return np.where(is_undefined, np.nan, np.where(is_impossible, -np.inf, log_totals))[order.argsort()]

    def sample(self, steps: int, sequences: int | None = None, seed: int = 0) -> pd.DataFrame:
        """Categorical columns of labels. With a number of `sequences`, the column "sequence" says which each is in."""
        import pandas as pd

        steps, count = whole_number("steps", steps), 1 if sequences is None else whole_number("sequences", sequences)
        if sequences is not None and "sequence" in self.states:
            raise DataError("A node is called 'sequence', which the sequences' own column needs. Sample one at a time.")
        check_answer_size(steps * count, len(self.states))
        random, codes = np.random.default_rng(seed), {node: np.empty((steps, count), int) for node in self.states}
        first, later = (list(self._thresholds(network)) for network in (self.initial, self.transition))
        for step in range(steps):
            for node, parents, thresholds in later if step else first:
                case = tuple(codes[parent][step - lag] for parent, lag in parents)
                codes[node][step] = (thresholds[case] <= random.random((count, 1))).sum(-1)
        columns = {node: pd.Categorical.from_codes(own.T.ravel(), self.states[node]) for node, own in codes.items()}
        return pd.DataFrame(({} if sequences is None else {"sequence": np.arange(count).repeat(steps)}) | columns)

    def unroll(self, steps: int) -> Network:
        """An ordinary network over "rain[0]", "rain[1]" and so on: for joints, interventions and likeliest paths."""
        return self._joined(whole_number("steps", steps), lambda node, step: f"{node}[{step}]")

    def save(self, path: str | os.PathLike[str], *, tool: str | None = None) -> Path:
        """Write the first two steps in any network format, named as in pyAgrum: "rain0" and "raint"."""
        return self._joined(2, lambda node, step: node + "0t"[step]).save(path, tool=tool)

    def draw(self) -> Picture:
        """Two steps side by side, with the arcs into the second."""
        from platelet.draw import draw_graph

        graph = self.graph.copy()
        positions: dict[Any, tuple[int, int]] = {}
        for row, node in enumerate(node for node in self.transition._definition.order if node in self.states):
            for column, (name, time) in enumerate([(lagged(node), "t\N{MINUS SIGN}1"), (node, "t")]):
                if name in graph:
                    graph.add_node(name, label=node, subscripts=[time])
                    positions[name] = 2 * column, -row
        return draw_graph(graph, positions=positions)

    def _joined(self, steps: int, name: Callable[[str, int], str]) -> Network:
        parts: tuple[dict[str, Any], ...] = {}, {}, {}
        for step in range(steps):
            names = {node: name(node, step) for node in self.states}
            every = names | {lagged(node): name(node, step - 1) for node in self.states}
            own = _renamed(self.transition if step else self.initial, names, every.__getitem__)
            for part, more in zip(parts, own, strict=True):
                part.update(more)
        return Network(*parts)

    def _thresholds(self, network: Network) -> Iterator[tuple[str, list[tuple[str, int]], np.ndarray]]:
        import networkx as nx

        for node in filter(self.states.__contains__, nx.topological_sort(network.graph)):
            sums = network.tables[node].cumsum(-1)
            yield node, [(present(p), int(p.endswith(LAG))) for p in network.parents[node]], sums / sums[..., -1:]

    @cached_property
    def _columns(self) -> pd.MultiIndex:
        import pandas as pd

        cells = [(node, state) for node, states in self.states.items() for state in states]
        # Levels of plain objects, so that one node's True and another's 1 or "1" stay what they are.
        labels = pd.Index(list(dict.fromkeys(state for _, state in cells)), object, tupleize_cols=False)
        nodes = pd.Index(list(self.states))
        codes = [nodes.get_indexer([node for node, _ in cells]), [labels.get_loc(state) for _, state in cells]]
        return pd.MultiIndex([nodes, labels], codes, names=["node", "state"])

    def _steps(self, data: Any, sequence: str | None) -> _Steps:
        import pandas as pd

        table = read_in_order(data)
        if not table.n_rows:
            raise DataError("The data has no rows. It needs one for each step: a DataFrame, a dict of lists or a file.")
        key = None if sequence is None else table.find(sequence)
        columns = {name: column for name, column in table.columns.items() if column is not key or name in self.states}
        evidence, _ = read_evidence(self._definition, Table(columns, is_frame=table.is_frame, index=table.index))
        sequences = read_sequences(table, sequence, self.states)
        codes = np.full((table.n_rows, len(self.states)), -1, np.int32)
        codes[:, [list(self.states).index(node) for node in evidence.nodes]] = evidence.codes[sequences.order]
        return _Steps(codes, sequences, pd.RangeIndex(table.n_rows) if table.index is None else table.index)

    def _by_row(self, steps: _Steps, looks_ahead: bool) -> pd.DataFrame:
        import pandas as pd

        probs = self._marginals(steps, looks_ahead)[steps.sequences.order.argsort()]
        return pd.DataFrame(probs, steps.index, self._columns.view(), copy=False)

    def _marginals(self, steps: _Steps, looks_ahead: bool) -> np.ndarray:
        codes, (order, starts, _), index = steps
        forward = self._tracker.forward(codes, starts)
        if not (possible := forward.log_totals > -np.inf).all():
            step = possible.argmin()
            cells = zip(self.states.items(), codes[step], strict=True)
            shown = ", ".join(f"{node} = {states[code]!r}" for (node, states), code in cells if code >= 0)
            raise UndefinedError(
                f"The row with index {index[order[step]]} is impossible after those before it: {shown} has "
                "probability 0. Change or remove some of it."
            )
        return self._tracker.marginals(codes, starts, forward, looks_ahead)


def _renamed(network: Network, nodes: Mapping[str, str], name: Callable[[str], str]) -> tuple[Any, Any, Any]:
    """The states, parents and tables of some nodes, under their new names."""
    return (
        {new: network.states[old] for old, new in nodes.items()},
        {new: [name(parent) for parent in network.parents[old]] for old, new in nodes.items()},
        {new: network.tables[old] for old, new in nodes.items()},
    )


def read_dynamic_network(path: str | os.PathLike[str], *, encoding: str | None = None) -> DynamicNetwork:
    """Read a network file of two slices, whose nodes are named as in pyAgrum: "rain0" and "raint"."""
    network = read_network(path, encoding=encoding)
    try:
        return DynamicNetwork.from_slices(network)
    except DataError as error:
        raise DataError(f"Cannot read {str(path)!r}. {error}") from None
