"""`platelet predict`."""

import argparse
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import platelet
from platelet.cli.models import is_network_file, read_case, read_function
from platelet.cli.output import CommandOutput, Records
from platelet.cli.reading import read_options, read_rows
from platelet.cli.values import literal, pairs
from platelet.data import Table, read_data, read_partitions, write_table
from platelet.data.partitions import is_partitioned
from platelet.data.spelling import fold
from platelet.errors import PlateletError, listing
from platelet.report.tables import fixed, significant


class _Answer(NamedTuple):
    target: str
    table: Any  # a pandas frame or, for a folder, a Dask one
    has_states: bool
    kind: str
    error: float | None = None
    is_forecast: bool = False


def run_predict(arguments: argparse.Namespace, output: CommandOutput) -> None:
    if arguments.data and arguments.given:
        raise PlateletError("Pass DATA to predict its rows, or --given to predict one case, but not both.")
    if not Path(arguments.fit).is_file():
        raise PlateletError(f"There is no file {arguments.fit!r}. Make one with `platelet fit MODEL DATA -o FILE`.")
    answer = (_from_network if is_network_file(arguments.fit) else _from_fit)(arguments, output)
    output.say(f"Prediction of {answer.target} ({answer.kind})", target=answer.target)
    if not isinstance(answer.table, pd.DataFrame):
        parts = (_shown(part.compute(), answer) for part in answer.table.to_delayed())
        output.save("output", "the predictions", arguments.output, partial(write_table, parts))
        return
    table = _shown(answer.table, answer)
    output.say(exact=answer.error is None, error=answer.error, predictions=Records(table))
    if arguments.output:
        output.save("output", "the predictions", arguments.output, partial(write_table, table))
    elif not arguments.json:
        output.table(table, fixed if answer.has_states else significant)


def _from_fit(arguments: argparse.Namespace, output: CommandOutput) -> _Answer:
    if (is_folder := is_partitioned(arguments.data)) and not arguments.output:
        raise PlateletError("A folder is predicted by partition, so name a file for the predictions with -o.")
    parts = read_partitions(arguments.data, **read_options(arguments)) if is_folder else None
    rows = read_data(parts.first_rows(1)) if parts else _rows(arguments, output)
    posterior = platelet.load(arguments.fit, arguments.model and read_function(arguments.model))
    sites = posterior.program.sites
    observed = [site for site in sites.values() if site.holds_data]
    do = _interventions(arguments)
    keys = {site.name: [site.name, *site.fed_by, *(site.columns or ())] for site in observed}
    absent = [name for name, own in keys.items() if not any(map(rows.find, own)) and do.keys().isdisjoint(own)]
    named = arguments.target or (posterior.program.binding.target if len(absent) != 1 else None)
    target = _named(named, sites) or _only(absent, [site.name for site in observed])
    key = posterior.program.key_for(target)
    if arguments.data and (lacking := [name for name in absent if key not in keys[name]]):
        output.note(f"The rows have no column for {listing(lacking)}, so the prediction is made without.")
    options = {"new": arguments.new, "unknown": arguments.unknown, "seed": arguments.seed}
    if arguments.steps is None:
        prediction = posterior.predict(
            target, parts or rows, do=do, assume_identified=arguments.assume_identified, **options
        )
    else:
        prediction = _forecast(posterior, target, rows, arguments)
    output.note(*posterior.notes, *(() if is_folder else prediction.notes))
    answer = partial(
        _Answer, target, prediction.table(), prediction.states is not None, is_forecast=arguments.steps is not None
    )
    if is_folder:
        return answer("by partition")
    if prediction.exact:
        return answer("exact")
    return answer(f"an estimate, with Monte Carlo error up to {prediction.error:.2g}", prediction.error)


def _interventions(arguments: argparse.Namespace) -> dict[str, Any]:
    """Values with commas between them are one for each row."""
    values = {name: literal(text) for name, text in pairs(arguments.do, "--do").items()}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def _forecast(posterior: Any, target: str, rows: Table, arguments: argparse.Namespace) -> Any:
    if arguments.new or arguments.do or arguments.unknown != "error" or is_partitioned(arguments.data):
        raise PlateletError("--steps takes a file of covariates or --given, and no folder, --do, --new or --unknown.")
    if not (posterior.has_rows or rows.columns):
        raise PlateletError("A forecast continues the training rows. Save them too, with `platelet fit --keep-rows`.")
    return posterior.forecast(target, arguments.steps, rows if rows.columns else None, seed=arguments.seed)


def _rows(arguments: argparse.Namespace, output: CommandOutput) -> Table:
    return read_rows(arguments.data or read_case(arguments.given), arguments, output)


def _from_network(arguments: argparse.Namespace, output: CommandOutput) -> _Answer:
    if arguments.model or arguments.new or arguments.steps or arguments.unknown != "error":
        raise PlateletError("--steps, --model, --new and --unknown are for saved fits, and this is a network file.")
    rows, network = _rows(arguments, output), platelet.read_network(arguments.fit)
    network = network.assume_identified() if arguments.assume_identified else network
    do = pairs(arguments.do, "--do")
    network, nodes = network.do(do) if do else network, [node for node in network.states if node not in do]
    target = _named(arguments.target, nodes) or _only([node for node in nodes if not rows.find(node)], nodes)
    unused = [rows.find(node) for node in (target, *do)]  # their own columns would be evidence
    rows = replace(rows, columns={name: column for name, column in rows.columns.items() if column not in unused})
    if arguments.data and rows.columns:
        return _Answer(target, network.query(target, rows), True, "exact")
    case = {name: column.cell(0) for name, column in rows.columns.items()}
    return _Answer(target, pd.DataFrame([network.query(target, case)]).reset_index(drop=True), True, "exact")


def _named(target: str | None, names: Collection[str]) -> str | None:
    """Letter case and spacing do not matter, as in a header."""
    near = [name for name in names if target and fold(name) == fold(target)]
    return near[0] if len(near) == 1 else target


def _only(absent: Sequence[str], observed: Sequence[str]) -> str:
    """The target is plain if the rows lack just one of the sites, or there is only one."""
    for candidates in (absent, observed):
        if len(candidates) == 1:
            return candidates[0]
    raise PlateletError(f"Say what to predict with --target, such as one of {listing(absent or observed)}.")


def _shown(table: pd.DataFrame, answer: _Answer) -> pd.DataFrame:
    """Rows count from 1. The most probable state comes first, and is blank where there is none, or a tie."""
    if isinstance(table.index, pd.RangeIndex):  # a forecast's steps do so already
        table = table.rename_axis("step") if answer.is_forecast else table.set_axis(table.index + 1).rename_axis("row")
    if not answer.has_states:
        return table
    is_best = table.to_numpy() == table.to_numpy().max(1, keepdims=True)
    best = pd.Categorical.from_codes(np.where(is_best.sum(1) == 1, is_best.argmax(1), -1), table.columns)
    table = table.set_axis([f"P({state})" for state in table.columns], axis=1)
    table.insert(0, answer.target, best)
    return table
