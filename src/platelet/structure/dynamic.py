"""Learn the graph of a two-slice dynamic network, from each row beside the one before it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from types import EllipsisType
from typing import Any

import networkx as nx
import numpy as np

from platelet.data import Table, column_types
from platelet.errors import DataError
from platelet.networks.dynamic.lags import (
    Sequences,
    could_be_clock,
    is_lagged,
    lagged,
    not_discrete,
    present,
    read_in_order,
    read_sequences,
)
from platelet.structure.constraints import edge_list
from platelet.structure.learn import learn_structure


def learn_dynamic_structure(
    data: Any,
    *,
    sequence: str | EllipsisType | None = ...,
    types: Mapping[str, str] | None = None,
    forbidden: Iterable[tuple[str, str]] | None = (),
    tiers: Iterable[Iterable[str]] | None = (),
    **options: Any,
) -> nx.DiGraph:
    """A networkx.DiGraph for `models.dynamic_bayes_net`, in which "rain[t-1]" is the column "rain" of the row before.

    `sequence` names a column that says which sequence each row belongs to, or is None for one sequence. It has no
    default, since nothing tells such a column from a node. `tiers` order the nodes within a step. The other options
    are those of `learn_structure`.
    """
    import pandas as pd

    if options.get("search") in ("pc", "fci"):
        raise DataError(f"search={options['search']!r} may leave edges undirected. Use a search by score.")
    if "hidden" in options:
        raise DataError("A hidden node's edges over time cannot be learned from pairs of rows. Add them to the graph.")
    if options.get("weights") is not None:
        raise DataError("The rows are steps in time, so they take no weights.")
    table = read_in_order(data)
    order, starts, _ = _stated_sequences(table, sequence, types or ())
    key = table.find(sequence) if isinstance(sequence, str) else None
    table = replace(table, columns={name: column for name, column in table.columns.items() if column is not key})
    kinds = column_types(table, types, ("categorical", "gaussian", "ignore"))
    later, earlier = order[~starts], np.roll(order, 1)[~starts]
    pairs: dict[str, Any] = {}
    for name, found in kinds.items():
        if is_lagged(name):
            raise DataError(f"The column {name!r} is named like a node of the step before. Rename it.")
        if found.kind == "gaussian":
            raise not_discrete(name)
        if found.states and found.kind != "ignore":
            cells = pd.Categorical.from_codes(table.columns[name].codes(found.states), list(found.states))
            pairs |= {lagged(name): cells[earlier], name: cells[later]}
    past = [name for name in pairs if is_lagged(name)]
    # Edges within the past change no choice for the present, unless they help to fill its gaps.
    is_complete = not any(found.n_missing for found in kinds.values())
    banned = [(one, other) for one in past for other in past if one != other and is_complete]
    banned += [(present(one), other) for one in past for other in past]
    learned = learn_structure(pd.DataFrame(pairs), forbidden=[*edge_list(forbidden), *banned], tiers=tiers, **options)
    graph = nx.DiGraph()
    graph.add_nodes_from(map(present, past))
    graph.add_edges_from(edge for edge in learned.graph.edges if not is_lagged(edge[1]))
    return graph


def _stated_sequences(table: Table, sequence: str | EllipsisType | None, typed: Iterable[str]) -> Sequences:
    """Every column becomes a node, so one that could name the sequences or be their clock must be accounted for."""
    if sequence is ...:
        if len(table.columns) > 1:
            raise DataError(
                "Name the column that says which sequence each row is in with sequence=, or it would become a node. "
                "If all the rows are one sequence, pass sequence=None."
            )
        sequence = None
    sequences = read_sequences(table, sequence, table.columns)
    if sequences.starts.all():
        raise DataError("No row follows another in its sequence, so there is nothing to learn about time.")
    told = [table.find(name) for name in (sequence, *typed)]
    for name, column in table.columns.items():
        if column not in told and could_be_clock(column, sequences):
            raise DataError(
                f"No sequence has a value of {name!r} twice, so it may be the time. If so, put the rows in its order, "
                f"and pass types={{{name!r}: 'ignore'}}. For a node, pass types={{{name!r}: 'categorical'}}, or cut "
                "it into bins with `discretize`."
            )
    return sequences
