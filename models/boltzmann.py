"""A Boltzmann machine: binary units joined by undirected edges.

    P(bias) P(weight) ∏ₙ exp(-E(xₙ)) / Z        -E(x) = Σᵢ biasᵢ xᵢ + Σᵢⱼ weightᵢⱼ xᵢ xⱼ

Z sums exp(-E) over every joint state of the units. It depends on all the parameters, so it is part of the model.
"""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import reduce
from itertools import combinations, product
from typing import TYPE_CHECKING, Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from platelet.errors import LimitError, ModelError, listing
from platelet.factors.discrete.elimination import plan_elimination
from platelet.models.columns import avoiding, binary_states, positive, read_table, taking

if TYPE_CHECKING:
    import networkx as nx

MOST_CELLS = 2**20  # a fit needs Z and its gradient hundreds of times
Edge = tuple[str, str]


def boltzmann(data: Any, edges: Any = None, hidden: int | Sequence[str] = 0, prior: float = 2) -> Callable[[int], None]:
    """`edges` is a networkx graph or its pairs, and `hidden` the names, or the number, of units with no column.

    With no `edges`, every pair of columns is joined or, if there are hidden units, every column to every one of those.
    `prior` is the standard deviation of each bias and weight. `model.graph` is the factor graph of one row.
    """
    table, prior = read_table(data), positive("prior", prior)
    unseen = [f"h{place + 1}" for place in range(hidden)] if isinstance(hidden, int) else [*map(str, hidden)]
    if taken := [name for name in unseen if table.find(name)]:
        raise ModelError(f"The hidden unit {taken[0]!r} is also a column. Name the units, as in hidden=['cause'].")
    if edges is None:
        seen = sorted(table.columns)
        edges = product(seen, unseen) if unseen else combinations(seen, 2)
    pairs, units = _undirected(edges)
    if strangers := [name for name in unseen if name not in units]:
        raise ModelError(f"hidden= names {listing(strangers)}, which the edges lack.")
    states = {unit: (0, 1) if unit in unseen else binary_states(table, unit) for unit in units}
    own = avoiding(units)
    log_partition, names = _partition_function(units, pairs), [own(f"{a}~{b}") for a, b in pairs]

    def model(n: int) -> None:
        with pyro.plate("units", len(units)):
            bias = pyro.sample(own("bias"), dist.Normal(0.0, prior), infer={"axes": [units]})
        with pyro.plate("edges", len(pairs)):
            weight = pyro.sample(own("weight"), dist.Normal(0.0, prior), infer={"axes": [names]})
        log_z = pyro.deterministic(own("log_Z"), log_partition(bias, weight))
        with pyro.plate("rows", n):
            x = {}
            for i, unit in enumerate(units):
                x[unit] = pyro.sample(unit, dist.Bernoulli(logits=bias[i]), infer={"states": states[unit]})
            for k, (a, b) in enumerate(pairs):
                pyro.factor(names[k], weight[k] * x[a] * x[b])
            # Each Bernoulli has divided by 1 + exp(bias) already. Take that back, and divide by Z instead.
            pyro.factor(own("1/Z"), bias.exp().log1p().sum() - log_z)

    graph = _factor_graph(units, dict(zip(names, pairs, strict=True)), unseen)
    return taking(model, table, states, graph=graph)


def _undirected(edges: Any) -> tuple[list[Edge], list[str]]:
    """Each edge once, and the units. Names settle the order."""
    import networkx as nx

    graph = nx.relabel_nodes(nx.Graph(edges if isinstance(edges, nx.Graph) else list(edges)), str)
    if loops := list(nx.nodes_with_selfloops(graph)):
        raise ModelError(f"Unit {loops[0]!r} has an edge to itself, which its bias already stands for. Remove it.")
    if not graph.number_of_edges():
        raise ModelError("A Boltzmann machine needs two units or more, and an edge between them.")
    return sorted((min(edge), max(edge)) for edge in graph.edges), sorted(graph)


def _partition_function(units: Sequence[str], pairs: Sequence[Edge]) -> Callable[[Tensor, Tensor], Tensor]:
    """log Z, by eliminating the units one at a time from a table for each bias and each weight."""
    scopes = [*((unit,) for unit in units), *pairs]
    plan = plan_elimination(scopes, dict.fromkeys(units, 2))
    if plan.cost > MOST_CELLS:
        raise LimitError(
            f"Z is out of reach for {len(units)} units with these {len(pairs)} edges: each evaluation needs tables of "
            f"{Decimal(plan.cost):.2g} cells, and the limit is {MOST_CELLS:,}. The largest joins "
            f"{listing(plan.widest, 6)}. Pass fewer edges= among them, or join the columns through a few hidden= units."
        )

    def along(table: Tensor, scope: Sequence[str], clique: Sequence[str]) -> Tensor:
        order = [scope.index(unit) for unit in clique if unit in scope]
        return table.permute(order).reshape([2 if unit in scope else 1 for unit in clique])

    def log_partition(bias: Tensor, weight: Tensor) -> Tensor:
        on, both_on = torch.tensor([0.0, 1.0]), torch.tensor([[0.0, 0.0], [0.0, 1.0]])
        tables = [bias[i] * on for i in range(len(units))] + [weight[k] * both_on for k in range(len(pairs))]
        for step in plan.steps:
            parts = [along(tables[place], plan.scopes[place], step.clique) for place in step.inputs]
            tables.append(reduce(torch.add, sorted(parts, key=Tensor.numel)).logsumexp(0))
        return reduce(torch.add, [tables[place] for place in plan.remaining])

    return log_partition


def _factor_graph(units: Sequence[str], factors: Mapping[str, Edge], hidden: Sequence[str]) -> "nx.Graph":
    import networkx as nx

    graph = nx.Graph()
    graph.add_nodes_from((unit, {"observed": unit not in hidden}) for unit in units)
    graph.add_nodes_from(factors, kind="factor")
    graph.add_edges_from(((unit, name) for name, pair in factors.items() for unit in pair), undirected=True)
    return graph
