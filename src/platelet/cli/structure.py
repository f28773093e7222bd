"""`platelet learn`, `bootstrap` and `independence`."""

import argparse
from dataclasses import asdict
from functools import partial
from typing import Any

import pandas as pd

import platelet
from platelet.cli.models import column_arguments, is_network_file, show_columns
from platelet.cli.output import CommandOutput, Records
from platelet.cli.reading import read_rows
from platelet.cli.values import edges, literal
from platelet.data import Table, column_types
from platelet.errors import PlateletError, listing
from platelet.report.tables import fixed
from platelet.report.wording import counted
from platelet.structure import PartialAncestralGraph, Structure


def run_learn(arguments: argparse.Namespace, output: CommandOutput) -> None:
    table, typed, options = _read_search(arguments, output)
    found = platelet.learn_structure(table, **options)
    _show(arguments, output, table, typed, found, found.table(arguments.confidence))
    if arguments.confidence:
        output.say(confidence=found.confidence().attrs)
    _save(arguments, output, table, found, arguments.confidence)


def run_bootstrap(arguments: argparse.Namespace, output: CommandOutput) -> None:
    table, typed, options = _read_search(arguments, output)
    if arguments.threshold is not None and not 0 <= arguments.threshold <= 1:
        raise PlateletError(f"--threshold is a share of the replicates, from 0 to 1, but is {arguments.threshold}.")
    bootstrap = platelet.bootstrap_structure(table, replicates=arguments.replicates, **options)
    found = bootstrap.averaged(arguments.threshold)
    _show(arguments, output, table, typed, found, found.table(True))
    threshold = bootstrap.threshold if arguments.threshold is None else arguments.threshold
    output.say(
        f"A probability is a share of {counted(bootstrap.replicates, 'replicate')}. The edges shown are "
        + ("in more than half." if arguments.threshold is None else f"stronger than {threshold:g}, or in them all."),
        replicates=bootstrap.replicates,
        threshold=threshold,
        strengths=Records(bootstrap.table()),
    )
    _save(arguments, output, table, found, True)


def run_independence(arguments: argparse.Namespace, output: CommandOutput) -> None:
    table = _read_table(arguments, output)
    given = [name for text in arguments.given for name in _names(text, table)]
    options = {"test": arguments.statistic, **column_arguments(arguments)}
    found = platelet.independence_test(table, arguments.x, arguments.y, given, **options)
    output.say(found.summary, **asdict(found))
    output.note(*found.notes)


def _read_table(arguments: argparse.Namespace, output: CommandOutput) -> Table:
    return read_rows(arguments.data, arguments, output).repeated(arguments.weights)


def _names(text: str, table: Table) -> list[str]:
    """A column's name may hold a comma."""
    return [text] if text in table.columns else [name.strip() for name in text.split(",")]


def _read_search(arguments: argparse.Namespace, output: CommandOutput) -> tuple[Table, Any, dict[str, Any]]:
    """The rows, their columns' types, and the options of the search. What cannot be saved is refused first."""
    if arguments.output and not is_network_file(arguments.output):
        from platelet.networks.formats import FORMATS

        raise PlateletError(f"-o writes a network, so end {arguments.output!r} in one of {listing(FORMATS)}.")
    if arguments.output and arguments.search == "fci":
        raise PlateletError("--search fci finds no single network for -o to write. Use --diagram or --json.")
    table, columns = _read_table(arguments, output), column_arguments(arguments)
    typed = column_types(table, columns.get("types"), ("categorical", "gaussian", "ignore"), ignores_identifiers=True)
    continuous = [name for name, column in typed.items() if column.kind == "gaussian"]
    if arguments.output and continuous and not arguments.output.lower().removesuffix(".gz").endswith(".json"):
        raise PlateletError(
            f"{arguments.output!r} can hold only tables, but these columns are continuous: {listing(continuous)}. End "
            "the name in .json, leave them out with --ignore, or put them into bins with `platelet discretize`."
        )
    if not isinstance(columns.get("hidden", {}), dict):
        raise PlateletError("--hidden takes a node's name and its number of states, as in H=2.")
    plain = ("search", "target", "alpha", "max_parents", "time_limit", "seed")
    options = {
        "score": literal(arguments.score),
        "required": edges(arguments.require, "--require"),
        "forbidden": edges(arguments.forbid, "--forbid"),
        "tiers": [_names(text, table) for text in arguments.tier],
    }
    return table, typed, {name: getattr(arguments, name) for name in plain} | options | columns


def _show(
    arguments: argparse.Namespace,
    output: CommandOutput,
    table: Table,
    typed: Any,
    found: Structure | PartialAncestralGraph,
    rows: pd.DataFrame,
) -> None:
    sizes = f"{counted(len(found.graph), 'node')} and {counted(len(rows), 'edge')}"
    if isinstance(found, Structure):
        what, facts = f"Score {found.score:.2f}", {"score": found.score, "exact": found.exact}
    else:
        what, facts = "A partial ancestral graph", {}
    output.say(
        f"{sizes} from {counted(table.n_rows or 0, 'row')} of {arguments.data}\n{what}, {found.status}.",
        **facts,
        search=found.search,
        finished=found.finished,
        nodes=list(found.graph),
        edges=Records(rows),
    )
    show_columns(output, typed)
    if len(rows):
        output.table(rows.set_index("from"), fixed)
    output.note(*found.notes)
    if "forward" in rows and ((rows["edge"] == "---") & (rows["forward"] > 0.95 * rows["probability"])).any():
        output.note(
            "An undecided edge may lean one way, as when the model fits a number given a label better than the "
            "reverse. No independence tells its directions apart, so that is no evidence of cause."
        )


def _save(
    arguments: argparse.Namespace,
    output: CommandOutput,
    table: Table,
    found: Structure | PartialAncestralGraph,
    has_confidence: bool,
) -> None:
    if arguments.output:
        posterior = platelet.fit(found.model, table, seed=arguments.seed)
        output.note(*posterior.notes)
        save = partial(posterior.network().save, tool=arguments.tool)
        output.save("output", "the network, with its parameters' posterior means,", arguments.output, save)
    if arguments.diagram:
        output.save("diagram", "the diagram", arguments.diagram, found.draw(has_confidence).save)
