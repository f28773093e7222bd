"""A Bayesian network with fixed tables."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from platelet.errors import DataError
from platelet.networks.definition import Parents, States, define
from platelet.networks.formats import read_definition, write_definition
from platelet.networks.sampling import draw_rows

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd


class Network:
    """Discrete nodes, each with a table of its probabilities given its parents.

    A table's axes are the node's parents in order, and then the node. A root may be left out of `parents`.
    The network is also a plain Pyro model: calling it samples every node.
    """

    def __init__(self, states: States, parents: Parents, tables: Mapping[str, ArrayLike]) -> None:
        self._definition = define(states, parents, tables)

    @property
    def states(self) -> dict[str, list[Any]]:
        return {node: list(states) for node, states in self._definition.states.items()}

    @property
    def parents(self) -> dict[str, tuple[str, ...]]:
        return dict(self._definition.parents)

    @property
    def tables(self) -> dict[str, np.ndarray]:
        """The raw arrays, read-only."""
        return dict(self._definition.tables)

    @property
    def n_parameters(self) -> int:
        return sum(math.prod(table.shape[:-1]) * (table.shape[-1] - 1) for table in self.tables.values())

    @property
    def graph(self) -> nx.DiGraph:
        import networkx as nx

        graph = nx.DiGraph()
        graph.add_nodes_from(self._definition.states)
        graph.add_edges_from((parent, node) for node, parents in self.parents.items() for parent in parents)
        return graph

    def __call__(self, n: int | None = None) -> dict[str, Any]:
        import pyro
        import pyro.distributions as dist
        import torch

        definition = self._definition
        values: dict[str, Any] = {}
        with nullcontext() if n is None else pyro.plate("rows", n):
            for node in definition.order:
                table = torch.tensor(definition.tables[node])
                probs = table[tuple(values[parent] for parent in definition.parents[node])]
                states = list(definition.states[node])
                values[node] = pyro.sample(node, dist.Categorical(probs), infer={"states": states})
        return values

    def sample(self, n: int, seed: int = 0) -> pd.DataFrame:
        """Independent rows, as categorical columns of labels."""
        import pandas as pd

        if not isinstance(n, int | np.integer) or n < 0:
            raise DataError(f"The number of rows must be a whole number, zero or more, but found {n!r}.")
        states = self._definition.states
        codes, _ = draw_rows(self._definition, states, n, np.random.default_rng(seed), {})
        return pd.DataFrame({node: pd.Categorical.from_codes(codes[node], states[node]) for node in states})

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write BIF, XMLBIF, Hugin NET or XDSL, as the suffix says."""
        return write_definition(self._definition, path)


def read_network(path: str | os.PathLike[str]) -> Network:
    """Read a `.bif`, `.xmlbif`, `.bifxml`, `.xml`, `.net` or `.xdsl` file, plain or gzipped."""
    definition = read_definition(path)
    return Network(definition.states, definition.parents, definition.tables)
