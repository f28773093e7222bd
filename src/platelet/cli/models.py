"""Turn MODEL and its flags into a Pyro function: a built-in's name, file.py:function, or a network file."""

import argparse
import difflib
import inspect
import re
import runpy
import sys
import traceback
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from types import UnionType
from typing import Any

import platelet
from platelet.cli.arguments.common import FIT_OPTIONS
from platelet.cli.output import CommandOutput
from platelet.cli.reading import read_options, read_rows
from platelet.cli.values import edges, literal, pairs, paths
from platelet.data import Table, read_data
from platelet.data.partitions import Partitions, is_partitioned, read_partitions
from platelet.errors import ModelError, PlateletError, did_you_mean, listing
from platelet.report.tables import column_table

Model = Callable[..., Any]
Data = Table | Partitions | None

_FLAGS = {"types": "--type", "data": "DATA"}
_KINDS: dict[Any, tuple[Any, str]] = {
    int: (int, "a whole number"),
    float: (int | float, "a number"),
    Mapping: (Mapping, "NAME=VALUE"),
    Sequence: (tuple | list, "names with commas between"),
}


@dataclass(frozen=True)
class Job:
    """A model and its data. `build` makes the model from any rows, since a built-in scales its priors to them."""

    name: str
    data: Data
    build: Callable[[Data], Model]
    builder: partial[Model] | None = None  # a built-in, with its arguments but for the data

    @cached_property
    def model(self) -> Model:
        return self.build(self.data)


def read_job(arguments: argparse.Namespace, output: CommandOutput, by_partition: bool = False) -> Job:
    """`by_partition` leaves a folder of Parquet files unread."""
    text, data, given = arguments.model, arguments.data, _model_arguments(arguments)
    is_own = ".py:" in text or text.endswith(".py")
    builder = None if is_own or is_network_file(text) else _builder(text)
    if by_partition and is_partitioned(data):
        data = read_partitions(data, **read_options(arguments))
    elif data is not None:
        data = read_rows(data, arguments, output)
    if builder is not None:
        return _built_in(builder, data, given, arguments)
    if not is_own:
        _refuse_unknown(given, [], "A network file", arguments.flags)
        network = platelet.read_network(text)
        return Job(Path(text).name.split(".")[0] or "network", data, lambda _: network)
    from platelet.tracing import Binding

    function = read_function(text)
    _refuse_unknown(given, list(Binding(function, Table()).parameters), repr(text), arguments.flags)
    if given and isinstance(data, Partitions):
        raise ModelError(f"With a folder as DATA, give the function a default in place of {flag(next(iter(given)))}.")
    return Job(
        text.rpartition(":")[2], replace(data or Table(), constants=given) if given else data, lambda _: function
    )


def is_network_file(text: str) -> bool:
    from platelet.networks.formats import FORMATS

    return Path(text.lower().removesuffix(".gz")).suffix in FORMATS


def read_function(text: str) -> Model:
    """Run the user's file, as a module and not as a script, and take one name from it."""
    file, _, name = text.rpartition(":") if ".py:" in text else (text, "", "")
    if not Path(file).is_file():
        raise ModelError(f"There is no file {file!r}. Name a model of your own as file.py:function.")
    if (folder := str(Path(file).resolve().parent)) not in sys.path:
        sys.path.append(folder)  # for the modules beside it
    try:
        names = runpy.run_path(file, run_name="platelet_model")
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        place = f", line {lines[-1]}," if lines else ""
        raise ModelError(f"Running {file!r}{place} failed: {type(error).__name__}: {error}") from error
    if not callable(names.get(name)):
        own = [key for key, value in names.items() if getattr(value, "__module__", None) == "platelet_model"]
        problem = f"{file!r} has no function {name!r}." if name else f"Name the function too, as {file}:function."
        raise ModelError(problem + did_you_mean(name, own))
    return names[name]


def _builder(text: str) -> Callable[..., Model]:
    from platelet import models

    builders = [name for name in models.__all__ if inspect.isfunction(getattr(models, name))]
    if (name := text.replace("-", "_")) not in builders:
        raise ModelError(
            f"There is no model {text!r}.{did_you_mean(name, builders)} MODEL comes before DATA, and is a built-in's "
            f"name, file.py:function, or a network file."
        )
    return getattr(models, name)


def _built_in(builder: Callable[..., Model], data: Data, given: dict[str, Any], arguments: argparse.Namespace) -> Job:
    name, parameters, target = builder.__name__, inspect.signature(builder).parameters, arguments.target
    table = data if isinstance(data, Table) else None
    _refuse_unknown(given, [key for key in parameters if key != "data"], name, arguments.flags)
    if target is not None and "target" in parameters:
        column = table and table.find(target)
        given["target"] = column.name if column else target
    supplied = {*given, *(["data"] if data is not None else [])}
    needed = [key for key, p in parameters.items() if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    if lacking := [flag(key) for key in needed if key not in supplied]:
        columns = f" The columns are {listing(table.columns)}." if table and "--target" in lacking else ""
        raise ModelError(f"{name} needs {' and '.join(lacking)}.{columns}")
    given = {key: _as_annotated(key, parameters[key].annotation, value) for key, value in given.items()}
    if "data" not in parameters:
        return Job(name, data, lambda _: builder(**given), partial(builder, **given))
    weights = getattr(arguments, "weights", None)
    return Job(name, data, lambda rows: builder(data=_weighted(rows, weights), **given), partial(builder, **given))


def _as_annotated(name: str, annotation: Any, value: Any) -> Any:
    """A shell has no types: one name may be a list of one, and what an annotation plainly rules out is refused."""
    options = typing.get_args(annotation) if isinstance(annotation, UnionType) else [annotation]
    kinds = [typing.get_origin(option) or option for option in options if option is not type(None)]
    if Sequence in kinds and str not in kinds and isinstance(value, str):
        return [value]
    if all(kind in _KINDS for kind in kinds) and not any(isinstance(value, _KINDS[kind][0]) for kind in kinds):
        raise ModelError(f"{flag(name)} takes {' or '.join(_KINDS[kind][1] for kind in kinds)}, not {value!r}.")
    return value


def flag(parameter: str) -> str:
    return _FLAGS.get(parameter, f"--{parameter.replace('_', '-')}")


def _refuse_unknown(given: Mapping[str, Any], known: list[str], model: str, flags: list[str]) -> None:
    for key in given:
        if key not in known:
            own = [flag(name) for name in known]
            near = difflib.get_close_matches(flag(key), [*own, *flags], n=1, cutoff=0.8)
            takes = did_you_mean(flag(key), near or own) or " It has no arguments of its own."
            raise ModelError(f"{model} takes no {flag(key)}, and nor does the command.{takes}")


def _model_arguments(arguments: argparse.Namespace) -> dict[str, Any]:
    found = {name: _value(name, text, arguments.model) for name, text in arguments.extras.items()}
    return found | column_arguments(arguments)


def _value(name: str, text: str, model: str) -> Any:
    """A network for a network file, a graph for edges, and otherwise a literal."""
    if name == "formula":
        return text
    if is_network_file(text):
        network = platelet.read_network(text)
        reads_kinds = model.replace("-", "_") == "bayes_net"  # a network says which of its nodes are continuous
        return network.graph if name == "graph" and not reads_kinds else network
    if name == "graph" or re.search("->|→", text):
        import networkx as nx

        graph = nx.DiGraph(edges([text], flag(name)))
        graph.add_nodes_from(node for path in paths(text, flag(name)) for node in path)
        return graph
    return literal(text)


def column_arguments(arguments: argparse.Namespace) -> dict[str, Any]:
    """`hidden=` and `types=`, where they were given."""
    types = pairs(arguments.type, "--type") | dict.fromkeys(arguments.ignore, "ignore")
    return {name: value for name, value in (("hidden", _hidden(arguments.hidden)), ("types", types)) if value}


def _hidden(texts: list[str]) -> Any:
    """Nodes with their states or, for a builder whose hidden units are all binary, their number or names."""
    if len(texts) == 1 and "=" not in texts[0]:
        return literal(texts[0])
    hidden = {name: literal(states) for name, states in pairs(texts, "--hidden").items()}
    for name, states in hidden.items():
        if not (isinstance(states, tuple) or (isinstance(states, int) and states > 0)):
            raise PlateletError(f"--hidden takes a number of states or their names, as in {name}=2 or {name}=low,high.")
    return hidden


def _weighted(data: Data, weights: str | None) -> Data:
    """The columns that a builder should model, with the weights that its priors should be scaled by."""
    if data is None or weights is None:
        return data
    from platelet.models.columns import find_column, read_table, with_weights

    table = read_table(data, weights)
    others, column = table.without_weights(find_column(table, weights).name)
    return others if isinstance(data, Partitions) else with_weights(others, column.numbers())


def fit_options(arguments: argparse.Namespace) -> dict[str, Any]:
    names = ["estimate", "method", "seed", "weights", *FIT_OPTIONS]
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def read_case(texts: list[str]) -> Table | None:
    """--given's pairs as a table of one row."""
    import pandas as pd

    case = pairs(texts, "--given")
    cells = {
        name: [literal(text) if re.fullmatch(r"-?(0|[1-9]\d*)\.\d+", text) else text] for name, text in case.items()
    }
    return replace(read_data(pd.DataFrame(cells, ["--given"])), is_frame=False, index=None) if case else None


def show_columns(output: CommandOutput, features: Mapping[str, Any]) -> None:
    if (table := column_table(features)) is not None:
        output.say(columns=table.to_dict("index"))
        output.table(table, str, most=40)
