"""How a built-in model was made, so that a saved fit can make it again without the data.

A recipe holds the builder's name and arguments, the layout of the table, and what the builder learned from the
table through functions marked `@remembered`. To follow it, the builder runs on a blank table of that layout, and
those functions give their old answers.
"""

import copy
import inspect
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from platelet.data import Column, Table, read_data
from platelet.data.cells import Pooled
from platelet.data.partitions import Partitions, is_partitioned
from platelet.errors import DataError

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")
Layout = dict[str, tuple[bool, tuple[int, ...]]]  # whether each column is text, and the shape of one row of it

BUILDERS: dict[str, Callable[..., Any]] = {}
_notebook: ContextVar[list[Any] | Iterator[Any] | None] = ContextVar("notebook", default=None)  # writing, or reading


@dataclass(frozen=True)
class Graph:
    """A networkx graph among a builder's arguments."""

    nodes: list[Any]
    edges: list[tuple[Any, Any]]
    is_directed: bool


@dataclass(frozen=True)
class Recipe:
    builder: str
    arguments: dict[str, Any]
    layout: Layout | None
    is_frame: bool
    answers: list[Any]

    def follow(self) -> Callable[..., None]:
        arguments = {name: _thawed(value) for name, value in self.arguments.items()}
        if self.layout is not None:
            blanks = {name: _blank(name, *kind) for name, kind in self.layout.items()}
            arguments["data"] = Table(blanks, is_frame=self.is_frame)
        model = _with_notebook(iter(self.answers), BUILDERS[self.builder], **arguments)
        model.recipe = self
        return model


def with_recipe(builder: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    """The builder, made to leave a `.recipe` on each model. Its table must be the argument `data`."""
    BUILDERS[builder.__name__], signature = builder, inspect.signature(builder)

    @wraps(builder)
    def build(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Answer:
        if _notebook.get() is not None:  # one builder inside another
            return builder(*args, **kwargs)
        given = signature.bind(*args, **kwargs)
        given.apply_defaults()  # so that a later change of default does not change a saved model
        arguments = {name: list(v) if isinstance(v, Iterator) else v for name, v in given.arguments.items()}
        table = None if arguments.get("data") is None else _read(arguments.pop("data"))
        answers: list[Any] = []
        model = _with_notebook(answers, builder, **arguments, **({} if table is None else {"data": table}))
        frozen = {name: _frozen(value) for name, value in arguments.items()}
        layout, is_frame = (None, False) if table is None else (_layout(table), table.is_frame)
        model.recipe = Recipe(builder.__name__, frozen, layout, is_frame, answers)
        return model

    return build


def _read(data: Any) -> Table:
    if not is_partitioned(data):
        return read_data(data)
    from platelet.data.survey import survey

    return survey(Partitions.of(data)).columns


def remembered(reader: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    """Mark a function that sums up a table for a builder. Its answer is saved with a fit, so it must hold no rows."""

    @wraps(reader)
    def read(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Answer:
        notebook = _notebook.get()
        if isinstance(notebook, Iterator):
            return copy.copy(next(notebook))
        answer = _with_notebook(None, reader, *args, **kwargs)
        if notebook is not None:
            notebook.append(copy.copy(answer))
        return answer

    return read


def _with_notebook(notebook: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = _notebook.set(notebook)
    try:
        return function(*args, **kwargs)
    finally:
        _notebook.reset(token)


def _layout(table: Table) -> Layout:
    def kind(column: Column) -> tuple[bool, tuple[int, ...]]:
        try:
            return column.is_text, column.shape[1:]
        except DataError:  # a faulty column that the builder had no use for
            return True, ()

    return {name: kind(column) for name, column in table.columns.items()}


def _blank(name: str, is_text: bool, shape: tuple[int, ...]) -> Column:
    """Two rows of gaps."""
    gaps = np.broadcast_to(-1 if is_text else np.nan, (2, *shape))
    return Column.holding(name, Pooled(gaps, [""], is_declared=True) if is_text else gaps)


def _frozen(value: Any) -> Any:
    if (networkx := sys.modules.get("networkx")) and isinstance(value, networkx.Graph):
        return Graph(list(value), list(value.edges()), value.is_directed())
    return copy.deepcopy(value) if isinstance(value, list | dict | set | np.ndarray) else value


def _thawed(value: Any) -> Any:
    if not isinstance(value, Graph):
        return value
    import networkx as nx

    graph = nx.DiGraph() if value.is_directed else nx.Graph()
    graph.update(value.edges, value.nodes)
    return graph
