"""Small random tables, and every acyclic graph on their columns."""

from functools import cache
from itertools import combinations, permutations, product

import networkx as nx
import numpy as np
import pandas as pd


def discrete_table(size, rows, seed=0):
    """Each column has two or three states, and depends on up to two earlier ones."""
    random, columns = np.random.default_rng(seed), []
    for node in range(size):
        states = 2 + node % 2
        parents = random.permutation(node)[:2]
        table = random.dirichlet(np.full(states, 0.7), (3,) * len(parents))
        below = table[tuple(columns[parent] for parent in parents)].cumsum(-1)
        columns.append((random.random((rows, 1)) > below[..., :-1]).sum(-1))
    return pd.DataFrame({f"v{node:02}": pd.Categorical(codes) for node, codes in enumerate(columns)})


def gaussian_table(size, rows, seed=0):
    random, columns = np.random.default_rng(seed), []
    for node in range(size):
        effects = [random.uniform(0.3, 1) * columns[parent] for parent in random.permutation(node)[:2]]
        columns.append(sum(effects) + random.normal(node, 1 + node % 3, rows))
    return pd.DataFrame({f"x{node:02}": column for node, column in enumerate(columns)})


def mixed_table(size, rows, seed=0):
    labels, numbers = discrete_table(size // 2, rows, seed), gaussian_table(size - size // 2, rows, seed)
    numbers["x00"] += 2.0 * labels["v01"].cat.codes
    return labels.join(numbers)


def graph_of(nodes, edges):
    graph = nx.DiGraph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from(edges)
    return graph


@cache
def every_graph(names):
    """Each acyclic graph once, as the parents of each name."""
    graphs = set()
    for order in permutations(names):
        earlier = [sorted(order[: order.index(name)]) for name in names]
        graphs.update(product(*([s for k in range(len(e) + 1) for s in combinations(e, k)] for e in earlier)))
    return sorted(graphs)


def edges_of(names, parents):
    return {(parent, child) for child, own in zip(names, parents, strict=True) for parent in own}
