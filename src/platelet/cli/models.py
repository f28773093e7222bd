"""Turn MODEL and its flags into a Pyro function: a built-in's name, file.py:function, or a network file."""

import argparse
import inspect
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from platelet.cli.output import Output
from platelet.cli.parser import FIT_OPTIONS
from platelet.cli.values import edges, literal, pairs, paths
from platelet.data import Table, read_data
from platelet.errors import ModelError, PlateletError, did_you_mean, listing
from platelet.networks.formats import FORMATS

Model = Callable[..., Any]

_FLAGS = {"types": "--type", "data": "DATA"}


@dataclass(frozen=True)
class Job:
    """A model and its data. `build` makes the model from any rows, since a built-in scales its priors to them."""

    name: str
    table: Table | None
    build: Callable[[Table | None], Model]


def read_job(arguments: argparse.Namespace) -> Job:
    text, given = arguments.model, _model_arguments(arguments)
    table = None if arguments.data is None else read_data(arguments.data)
    if is_network_file(text):
        from platelet.networks import read_network

        _refuse_strangers(given, [], "A network file")
        network = read_network(text)
        return Job(Path(text).name.split(".")[0] or "network", table, lambda _: network)
    if ".py:" in text or text.endswith(".py"):
        function = read_function(text)
        _refuse_strangers(given, list(inspect.signature(getattr(function, "forward", function)).parameters), repr(text))
        if given:
            table = replace(table or Table(), constants=given)
        return Job(text.rpartition(":")[2], table, lambda _: function)
    return _built_in(text, table, given, arguments.target)


def is_network_file(text: str) -> bool:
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


def _built_in(text: str, table: Table | None, given: dict[str, Any], target: str | None) -> Job:
    from platelet import models

    builders = [name for name in models.__all__ if inspect.isfunction(getattr(models, name))]
    if (name := text.replace("-", "_")) not in builders:
        raise ModelError(
            f"There is no model {text!r}.{did_you_mean(name, builders)} MODEL comes before DATA, and is a built-in's "
            f"name, file.py:function, or a network file."
        )
    builder = getattr(models, name)
    parameters = inspect.signature(builder).parameters
    _refuse_strangers(given, [key for key in parameters if key != "data"], name)
    if target is not None and "target" in parameters:
        given["target"] = target
    supplied = {*given, *(["data"] if table is not None else [])}
    needed = [key for key, p in parameters.items() if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    if lacking := [flag(key) for key in needed if key not in supplied]:
        columns = f" The columns are {listing(table.columns)}." if table and "--target" in lacking else ""
        raise ModelError(f"{name} needs {' and '.join(lacking)}.{columns}")
    for key, value in given.items():
        if parameters[key].annotation in (int, float) and not isinstance(value, parameters[key].annotation | int):
            raise ModelError(
                f"{flag(key)} takes a {'whole ' * (parameters[key].annotation is int)}number, not {value!r}."
            )
    return Job(name, table, lambda rows: builder(**given, **({"data": rows} if "data" in parameters else {})))


def flag(parameter: str) -> str:
    return _FLAGS.get(parameter, f"--{parameter.replace('_', '-')}")


def _refuse_strangers(given: Mapping[str, Any], known: list[str], model: str) -> None:
    for key in given:
        if key not in known:
            takes = did_you_mean(flag(key), map(flag, known)) or " It has no arguments of its own."
            raise ModelError(f"{model} takes no {flag(key)}, and nor does the command.{takes}")


def _model_arguments(arguments: argparse.Namespace) -> dict[str, Any]:
    found = dict(arguments.extras) | column_arguments(arguments)
    if arguments.graph is not None:
        found["graph"] = _graph(arguments.graph)
    return found


def column_arguments(arguments: argparse.Namespace) -> dict[str, Any]:
    """`hidden=` and `types=`, where they were given."""
    hidden = {name: literal(states) for name, states in pairs(arguments.hidden, "--hidden").items()}
    for name, states in hidden.items():
        if not (isinstance(states, tuple) or (isinstance(states, int) and states > 0)):
            raise PlateletError(f"--hidden takes a number of states or their names, as in {name}=2 or {name}=low,high.")
    types = pairs(arguments.type, "--type") | dict.fromkeys(arguments.ignore, "ignore")
    return {name: value for name, value in (("hidden", hidden), ("types", types)) if value}


def _graph(text: str) -> Any:
    import networkx as nx

    from platelet.networks import read_network

    if is_network_file(text):
        return read_network(text).graph
    graph = nx.DiGraph(edges([text], "--graph"))
    graph.add_nodes_from(node for path in paths(text, "--graph") for node in path)
    return graph


def without_weights(table: Table | None, weights: str | None) -> Table | None:
    """The columns that a builder should model."""
    if table is None or weights is None:
        return table
    column = table.find(weights)
    return replace(table, columns={name: other for name, other in table.columns.items() if other is not column})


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
    return replace(read_data(pd.DataFrame(cells)), is_frame=False) if case else None


def show_columns(output: Output, model: Model) -> None:
    from platelet.report.tables import column_table

    if (table := column_table(model)) is not None:
        output.say(columns=table.to_dict("index"))
        output.table(table, str, most=40)
