"""A two-slice dynamic Bayesian network with unknown tables: the rows are steps in time.

    ∏ⱼ P(θⱼ) P(initialⱼ) ∏ⱼ P(x₁ⱼ | parents₁ⱼ, initialⱼ) ∏ₜ ∏ⱼ P(xₜⱼ | parentsₜⱼ, parentsₜ₋₁ⱼ, θⱼ)

A node with no parent in the step before uses θⱼ at the first step too. A parent in the step before is read from its
column, if that is complete. Nodes that are hidden or have gaps are carried from step to step by one Markov chain,
whose state joins them with the nodes that they are tied to.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from platelet.data import Table
from platelet.distributions import MarkovChain
from platelet.errors import LimitError, ModelError, UndefinedError, listing
from platelet.models.bayes_net import directed
from platelet.models.columns import Feature, Namer, avoiding, describe, find_column, labels_of, positive, taking
from platelet.networks.definition import table_shape
from platelet.networks.dynamic import DynamicNetwork
from platelet.networks.dynamic.lags import is_lagged, lagged, not_discrete, present, read_in_order, read_sequences
from platelet.reachability import reachable

MOST_JOINT_STATES = 1024  # a step costs their square

Parents = Mapping[str, list[str]]


def dynamic_bayes_net(
    graph: Any,
    data: Any,
    hidden: Mapping[str, int | Sequence[Any]] | None = None,
    sequence: str | None = None,
    prior: float = 2,
    types: Mapping[str, str] | None = None,
) -> Callable[..., None]:
    """`graph` is a networkx.DiGraph, its edges or a DynamicNetwork. "rain[t-1]" is the node "rain" of the step before.

    `hidden` gives the states, or their number, of nodes with no column. `sequence` names a column that says which
    sequence each row belongs to. `prior` is a Dirichlet concentration for every cell. A column that is no node must
    be constant within each sequence, rise at every step, or have the type "ignore".
    """
    table, prior, parents = read_in_order(data), positive("prior", prior), _parents(graph)
    spare = [name for name, kind in (types or {}).items() if kind == "ignore" and name not in parents]
    types = {name: kind for name, kind in (types or {}).items() if name not in spare}
    features, seen = _features(table, parents, hidden or {}, types)
    if sequence is not None and find_column(table, sequence).name in seen:
        raise ModelError(f"{sequence!r} says which sequence a row is in, so it cannot be a node too.")
    states = {name: features[node].states for node in parents for name in (node, lagged(node))}
    within = {node: [parent for parent in own if not is_lagged(parent)] for node, own in parents.items()}
    # A column called "n" cannot be read as an argument, since that one counts the rows.
    chained = _chained(
        parents, {node for node in parents if node not in seen or features[node].n_missing or node == "n"}
    )
    joint = _joint_states(chained, features)
    read_sequences(table, sequence, [*parents, *(find_column(table, name).name for name in spare)])
    remembered = sorted({present(p) for node in parents if node not in chained for p in parents[node] if is_lagged(p)})
    own = avoiding(features)

    def sample_table(site: str, node: str, given: list[str]) -> Tensor:
        rows = dist.Dirichlet(torch.full(table_shape(node, given, states), prior)).to_event(len(given))
        return pyro.sample(own(f"{site}_{node}"), rows, infer={"axes": [states[name] for name in (*given, node)]})

    def model(n: int, **columns: Tensor) -> None:
        theta = {node: sample_table("theta", node, parents[node]) for node in parents}
        initial = {
            node: sample_table("initial", node, within[node]) for node in parents if within[node] != parents[node]
        }
        sequences = columns.get(str(sequence))
        values: dict[str, Tensor] = {}
        if chained:
            cases = joint | {lagged(node): codes[:, None] for node, codes in joint.items()}
            first = reduce(torch.mul, [_entries(initial.get(x, theta[x]), [*within[x], x], cases) for x in chained])
            move = reduce(torch.mul, [_entries(theta[x], [*parents[x], x], cases) for x in chained])
            state = pyro.sample(own("state"), MarkovChain(first, move, n, sequences))
            values |= {node: codes[state] for node, codes in joint.items()}
        if remembered:
            previous, starts = _previous_rows(n, sequences)
            values |= {lagged(node): columns[node][previous] for node in remembered}
        with pyro.plate(own("steps"), n):
            for node in parents:
                if node in chained:  # it shows its part of the state
                    probs = torch.eye(len(states[node]))[values[node]]
                else:
                    probs = _entries(theta[node], parents[node], values)
                    if node in initial:
                        probs = torch.where(starts[:, None], _entries(initial[node], within[node], values), probs)
                known = columns[node] if node in remembered else None
                value = pyro.sample(node, dist.Categorical(probs), obs=known, infer={"states": states[node]})
                values.setdefault(node, value)

    keywords = remembered + ([sequence] if sequence else [])
    unread = [node for node in parents if node not in seen and table.find(node)]  # it was there, and called hidden
    columns = dict.fromkeys([*(node for node in parents if node not in unread), *keywords]) | labels_of(seen.values())
    network = partial(_network, parents, within, features, own)
    labels = {node: states[node] for node in remembered}  # so that they arrive as codes, even if they are numbers
    return taking(model, table, columns, features=features, keywords=keywords, labels=labels, network_from=network)


def _entries(table: Tensor, axes: list[str], values: Mapping[str, Tensor]) -> Tensor:
    return table[tuple(values[name] for name in axes)]


def _previous_rows(n: int, sequences: Tensor | None) -> tuple[Tensor, Tensor]:
    """For each row, the one before it in its sequence, and whether there is none."""
    rows = torch.arange(n)
    if sequences is None:
        return rows.roll(1), rows == 0
    order = sequences.argsort(stable=True)
    previous = order.roll(1)[order.argsort()]
    return previous, (previous >= rows) | (sequences[previous] != sequences)


def _chained(parents: Parents, incomplete: set[str]) -> list[str]:
    """The nodes that depend on an incomplete one of the step before, with their ancestors in any step."""
    carried = set(map(lagged, incomplete))
    heirs = [node for node, own in parents.items() if not carried.isdisjoint(own)]
    found = reachable(heirs, lambda node: map(present, parents[node]))
    return [node for node in parents if node in found]


def _joint_states(nodes: list[str], features: Mapping[str, Feature]) -> dict[str, Tensor]:
    """Each node's code in each state of the chain."""
    sizes = [len(features[node].states) for node in nodes]
    if (count := math.prod(sizes)) > MOST_JOINT_STATES:
        raise LimitError(
            f"Gaps or hidden nodes tie {listing(nodes, 6)} together over time, with {count:,} joint states; the limit "
            f"is {MOST_JOINT_STATES:,}. Remove some edges, or drop the rows with gaps and start a new sequence at each."
        )
    return dict(zip(nodes, torch.tensor(np.indices(sizes).reshape(len(sizes), count)), strict=True))


def _parents(graph: Any) -> dict[str, list[str]]:
    """Each node's parents, parents first. Names settle the order, so it does not depend on how the graph was built."""
    import networkx as nx

    graph = directed(graph.graph if isinstance(graph, DynamicNetwork) else graph)
    past = [name for name in graph if is_lagged(name)]
    if backwards := list(graph.in_edges(past)):
        raise ModelError(f"Edges lead into the present step, but the graph has {' → '.join(backwards[0])}. Remove it.")
    graph.add_nodes_from(map(present, past))
    if not nx.is_directed_acyclic_graph(graph):
        cycle = [edge[0] for edge in nx.find_cycle(graph)]
        raise ModelError(
            f"A step has no cycles, but the graph has {' → '.join([*cycle, cycle[0]])}. "
            f"For an edge from the step before, write {lagged(cycle[-1])!r}."
        )
    order = nx.lexicographical_topological_sort(graph.subgraph(graph.nodes - past))
    return {node: sorted(graph.predecessors(node)) for node in order}


def _features(
    table: Table, parents: Parents, hidden: Mapping[str, int | Sequence[Any]], types: Mapping[str, str] | None
) -> tuple[dict[str, Feature], dict[str, Feature]]:
    """Of all the nodes, and of those with columns."""
    if strangers := [name for name in hidden if name not in parents]:
        raise ModelError(f"hidden= names {listing(strangers)}, which the graph lacks.")
    seen = describe(table, types, only=[node for node in parents if node not in hidden])
    if ignored := [node for node in parents if node not in seen and node not in hidden]:
        raise ModelError(f"types= ignores {listing(ignored)}, but the graph has them. Remove them from the graph.")
    if numbers := [name for name, feature in seen.items() if not feature.states]:
        raise not_discrete(numbers[0])
    unseen = {
        name: Feature(name, "categorical", "hidden", states=tuple(range(own) if isinstance(own, int) else own))
        for name, own in hidden.items()
    }
    return seen | unseen, seen


def _network(
    parents: Parents, within: Parents, features: Mapping[str, Feature], own: Namer, mean: Callable[[str], Any]
) -> DynamicNetwork:
    """Maximum likelihood leaves a row NaN if no step met its case. That matters unless the case is impossible."""
    tables = {node: np.asarray(mean(own(f"theta_{node}"))) for node in parents}
    initial = {node: np.asarray(mean(own(f"initial_{node}"))) for node in parents if within[node] != parents[node]}
    filled = ({node: np.nan_to_num(t, nan=1 / t.shape[-1]) for node, t in some.items()} for some in (tables, initial))
    network = DynamicNetwork({node: features[node].states for node in parents}, parents, *filled)
    unsettled = [node for node, table in tables.items() if np.isnan(table).any()]
    for node, table in initial.items():
        if (blank := np.isnan(table).any(-1)).any():
            is_used = not within[node] or network.initial.query(within[node]).to_numpy()[blank.ravel()].any()
            unsettled += [node] * bool(is_used)
    if unsettled:
        raise UndefinedError(
            f"The data leaves some rows of the table of {unsettled[0]!r} undetermined. Use estimate='map' or 'bayes'."
        )
    return network
