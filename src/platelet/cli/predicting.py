"""`platelet predict`."""

import argparse
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

import platelet
from platelet.cli.models import is_network_file, read_case, read_function
from platelet.cli.output import Output
from platelet.data import Table, read_data, write_table
from platelet.data.spelling import fold
from platelet.errors import PlateletError, listing
from platelet.report.tables import fixed, significant


def run_predict(arguments: argparse.Namespace, output: Output) -> None:
    if arguments.data and arguments.given:
        raise PlateletError("Pass DATA to predict its rows, or --given to predict one case, but not both.")
    if not Path(arguments.fit).is_file():
        raise PlateletError(f"There is no file {arguments.fit!r}. Make one with `platelet fit MODEL DATA -o FILE`.")
    rows = read_data(arguments.data or read_case(arguments.given))
    predict = _from_network if is_network_file(arguments.fit) else _from_fit
    target, table, is_discrete, error = predict(arguments, rows, output)
    if isinstance(table.index, pd.RangeIndex):
        table = table.set_axis(table.index + 1).rename_axis("row")
    kind = "exact" if error is None else f"an estimate, with Monte Carlo error up to {error:.2g}"
    output.say(f"Prediction of {target} ({kind})", target=target, exact=error is None, error=error)
    if is_discrete:
        table = _with_best(table, target)
    if arguments.json:
        output.say(predictions=table.to_dict("records"))
    if arguments.output:
        output.save("output", "the predictions", arguments.output, partial(write_table, table))
    else:
        output.table(table, fixed if is_discrete else significant)


_Answer = tuple[str, pd.DataFrame, bool, float | None]  # the target, its table, whether it has states, the error


def _from_fit(arguments: argparse.Namespace, rows: Table, output: Output) -> _Answer:
    posterior = platelet.load(arguments.fit, arguments.model and read_function(arguments.model))
    observed = [site for site in posterior.program.sites.values() if site.holds_data]
    absent = [s.name for s in observed if not any(map(rows.find, [s.name, *s.fed_by, *(s.columns or ())]))]
    target = _named(arguments.target, posterior.program.sites) or _only(absent, [site.name for site in observed])
    if arguments.data and (lacking := [name for name in absent if name != target]):
        output.note(f"The rows have no column for {listing(lacking)}, so the prediction is made without.")
    prediction = posterior.predict(target, rows, new=arguments.new, unknown=arguments.unknown, seed=arguments.seed)
    output.note(*posterior.notes, *prediction.notes)
    return target, prediction.table(), prediction.states is not None, None if prediction.exact else prediction.error


def _from_network(arguments: argparse.Namespace, rows: Table, output: Output) -> _Answer:
    if arguments.model or arguments.new or arguments.unknown != "error":
        raise PlateletError("--model, --new and --unknown are for saved fits, and this is a network file.")
    network = platelet.read_network(arguments.fit)
    nodes = list(network.states)
    target = _named(arguments.target, nodes) or _only([node for node in nodes if not rows.find(node)], nodes)
    answers = rows.find(target)  # the target's own column would be evidence
    rows = replace(rows, columns={name: column for name, column in rows.columns.items() if column is not answers})
    if arguments.data and rows.columns:
        return target, network.query(target, rows), True, None
    case = {name: column.cell(0) for name, column in rows.columns.items()}
    return target, pd.DataFrame([network.query(target, case)]).reset_index(drop=True), True, None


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


def _with_best(probs: pd.DataFrame, target: str) -> pd.DataFrame:
    """The most probable state comes first. It is blank where there is none, or a tie."""
    is_best = probs.to_numpy() == probs.to_numpy().max(1, keepdims=True)
    best = pd.Series(probs.columns[is_best.argmax(1)], probs.index, object).where(is_best.sum(1) == 1, None)
    table = probs.set_axis([f"P({state})" for state in probs.columns], axis=1)
    table.insert(0, target, best)
    return table
