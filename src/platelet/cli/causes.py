"""`platelet effect` and `platelet counterfactual`."""

import argparse
import re
from functools import partial
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

import platelet
from platelet.causes import CausalEffect, Counterfactual, causal_effect
from platelet.cli.models import is_network_file, read_function
from platelet.cli.output import CommandOutput, Records
from platelet.cli.reading import read_rows
from platelet.cli.values import literal, pairs, paths
from platelet.data import write_table
from platelet.data.writing import check_table_name
from platelet.errors import PlateletError, listing
from platelet.networks import read_network
from platelet.report.tables import fixed

_BOTH_WAYS = "<"  # what is left of a<->b, on the first name, once it is split at the arrow


def run_effect(arguments: argparse.Namespace, output: CommandOutput) -> None:
    if arguments.output:
        check_table_name(arguments.output)
    named = (text.partition("=") for text in arguments.treatment)
    treatment = {name: literal(values) if values else None for name, _, values in named}
    effect = causal_effect(
        read_network(arguments.model) if is_network_file(arguments.model) else _graph(arguments.model),
        arguments.data and read_rows(arguments.data, arguments, output),
        treatment,
        arguments.outcome,
        arguments.hidden,
        given=arguments.given,
        estimate=arguments.estimate,
        types=pairs(arguments.type, "--type"),
        weights=arguments.weights,
        seed=arguments.seed,
    )
    formula, sets = effect.formula, [sorted(nodes) for nodes in effect.adjustment_sets()]
    output.say(effect.verdict, identified=effect.identified, adjustment_sets=sets)
    output.say(formula=formula, latex=formula and formula.latex)
    if formula:
        output.code(formula.latex if arguments.latex else formula)
    if effect.heading or arguments.output or arguments.interval is not None or arguments.difference:
        table = (_difference if arguments.difference else _cells)(effect, arguments)
        subject = f" {' less '.join(arguments.difference)}" if arguments.difference else ""
        output.say(f"{effect.heading}{subject}", sharp=effect.sharp, answers=Records(table))
        output.table(table.set_index(table.columns[0]), fixed, most=100)
        if arguments.output:
            output.save("output", "the answer", arguments.output, partial(write_table, table))
    output.note(*effect.notes)
    if arguments.diagram:
        output.save("diagram", "the diagram", arguments.diagram, effect.draw().save)


def _graph(text: str) -> nx.MultiDiGraph:
    if re.search("<-(?!>)|←", text):
        raise PlateletError(f"GRAPH takes arrows that point to the right, or <->, but it was given {text!r}.")
    graph = nx.MultiDiGraph()
    for path in paths(text.replace("↔", "<->"), "GRAPH"):
        nodes = [name.removesuffix(_BOTH_WAYS).strip() for name in path]
        graph.add_nodes_from(nodes)
        for name, tail, head in zip(path, nodes, nodes[1:], strict=False):
            graph.add_edge(tail, head, bidirected=name.endswith(_BOTH_WAYS))
    return graph


def _cells(effect: CausalEffect, arguments: argparse.Namespace) -> pd.DataFrame:
    """A row for each cell."""
    frames = {"estimate": effect.table} if effect.identified else {}
    if effect.has_range:
        frames |= dict(zip(("least", "most"), effect.bounds, strict=True))
    if arguments.interval is not None:
        frames |= effect.interval(arguments.interval)._asdict()
    first = next(iter(frames.values()))
    labels = first.index.to_frame(index=False).merge(first.columns.to_frame(index=False), how="cross")
    return pd.concat([labels, pd.DataFrame({name: np.ravel(frame) for name, frame in frames.items()})], axis=1)


def _difference(effect: CausalEffect, arguments: argparse.Namespace) -> pd.DataFrame:
    """A row of several nodes is their states with commas between. Those that are given may be left out."""
    index = effect.bounds.lower.index
    labels = index.tolist() + (index.droplevel(arguments.given).tolist() if arguments.given else [])
    rows = {",".join(map(_spelled, label if isinstance(label, tuple) else [label])): label for label in labels}
    for text in (text for text in arguments.difference if text not in rows):
        raise PlateletError(f"--difference names {text!r}, but the rows are {listing(rows)}.")
    treated, control = (rows[text] for text in arguments.difference)
    return effect.difference(treated, control, arguments.interval).reset_index(allow_duplicates=True)


def _spelled(state: Any) -> str:
    return str(state).removesuffix(".0") if isinstance(state, float) else str(state)


def run_counterfactual(arguments: argparse.Namespace, output: CommandOutput) -> None:
    text, given, do = arguments.model, pairs(arguments.given, "--given"), pairs(arguments.do, "--do")
    output.say(target=arguments.target, given=given, do=do)
    source: Any
    if is_network_file(text):
        source = read_network(text)
    elif ".py:" in text or text.endswith(".py"):
        source = read_function(text)
    elif Path(text).is_file():
        source = platelet.load(text)
    else:
        raise PlateletError(f"There is no file {text!r}. MODEL is file.py:function, a saved fit, or a network file.")
    if not is_network_file(text):
        given, do = ({name: literal(value) for name, value in own.items()} for own in (given, do))
    options = {"assume_identified": arguments.assume_identified, "seed": arguments.seed}
    found = platelet.counterfactual(source, arguments.target, given, do, **options)
    table = found.table()
    output.say(found.heading, identified=found.identified, sharp=found.sharp, answers=table.to_dict("index"))
    if isinstance(found, Counterfactual):
        output.say(exact=found.exact, error=found.error)
    output.table(table, fixed)
    output.note(*found.notes)
