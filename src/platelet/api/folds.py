"""Cut rows into folds, and compare the estimates' scores over all of them."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from platelet.api.held_out import mean_scores, row_scores, score_notes, split_at, true_values
from platelet.api.posterior import Posterior
from platelet.api.three_ways import three_ways
from platelet.data import Column, Table, read_data
from platelet.data.spelling import read_interval
from platelet.engines.problem import ESTIMATES
from platelet.errors import DataError, PlateletError, did_you_mean, listing, whole_number
from platelet.executors import each
from platelet.predict import queries
from platelet.progress import Progress
from platelet.tracing import Program, isolated, read_program
from platelet.tracing.axes.weights import as_one_plate
from platelet.tracing.binding import Model
from platelet.tracing.rows.appending import sequence_keys
from platelet.tracing.rows.steps import read_steps
from platelet.tracing.rows.subsets import is_ordered

_COUNTED = re.compile(r"(\D*\d{4}\D+|\D*(?<!-))\d+\D*")  # one number, perhaps after a year, and no minus before it


@dataclass(frozen=True)
class Folds:
    units: np.ndarray  # each row's group, or its own number
    numbers: np.ndarray  # each row's fold; -1 for the rows that a forward scheme only trains on
    is_forward: bool

    @staticmethod
    def of(table: Table, length: int, count: int, by: str | None, is_forward: bool, seed: int) -> "Folds":
        count = whole_number("folds", count, 1 if is_forward else 2)
        units = np.arange(length) if by is None else _groups(table, by, length, is_forward)
        n_units, blocks = int(units.max(initial=-1)) + 1, count + is_forward
        if n_units < blocks:
            what = "rows" if by is None else f"different values of {by!r}"
            raise PlateletError(f"{count} folds need {blocks} {what}, but there are {n_units}.")
        order = np.arange(n_units) if is_forward else np.random.default_rng(seed).permutation(n_units)
        return Folds(units, (order * blocks // n_units)[units] - is_forward, is_forward)

    def rows(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """Those to train on, and those to score."""
        is_kept = self.numbers < fold if self.is_forward else self.numbers != fold
        return np.flatnonzero(is_kept), np.flatnonzero(self.numbers == fold)


def _groups(table: Table, name: str, length: int, is_forward: bool) -> np.ndarray:
    """Numbered in their own order, which for times is that of time."""
    if (column := table.find(name)) is None:
        raise DataError(f"There is no column {name!r} to make folds by.{did_you_mean(name, table.columns)}")
    if column.shape != (length,):
        raise DataError(f"Folds by {name!r} need one value for each of the {length} rows.")
    codes = column.codes(_in_order_of_time(column) if is_forward else column.ordered_labels())
    if codes.min() < 0:
        raise DataError(f"The cell at {column.where(int(codes.argmin()))} is missing, so that row has no fold.")
    return np.unique(codes, return_inverse=True)[1]


def _in_order_of_time(column: Column) -> Sequence[Any]:
    """The alphabet would put week 10 before week 2, and April before March."""
    labels = column.ordered_labels()
    if not column.is_text or column.is_dates or column.declared_states is not None:
        return labels
    texts = [str(label) for label in labels]
    counters = [re.findall(r"\d+", text) for text in texts]
    is_one_pattern = len({re.sub(r"\d+", "0", text).casefold() for text in texts}) == 1
    if is_one_pattern and all(map(_COUNTED.fullmatch, texts)):
        return [labels[at] for at in sorted(range(len(labels)), key=lambda at: [*map(int, counters[at])])]
    codes = column.codes(labels)
    if all(map(read_interval, texts)) or (np.diff(codes[codes >= 0]) >= 0).all():
        return labels
    raise DataError(
        f"Forward folds need the order of {column.name!r}, but its labels ({listing(labels)}) do not tell it. Give "
        "dates or numbers, or a pandas Categorical in the order of time."
    )


class Validated(NamedTuple):
    program: Program  # on all the rows
    scores: pd.DataFrame
    losses: pd.DataFrame
    notes: tuple[str, ...]


def cross_validate(
    model: Model,
    data: Any,
    target: str,
    count: int,
    by: str | None,
    forward: bool,
    rebuild: Callable[[Table], Model] | None,
    new: str | Sequence[str] | None,
    weights: Any,
    options: dict[str, Any],
) -> Validated:
    """`rebuild` makes the model again from each fold's training rows."""
    table = read_steps(model, read_data(data)).repeated(weights)  # a row's copies may fall in different folds
    program = read_program(model, table, targets=[target])
    with isolated():
        whole = as_one_plate(program)
        length, is_sequence = whole.axes[whole.row_axis].size, is_ordered(whole, whole.row_axis)
    apart = _are_sequences(whole, table, by)
    folds = Folds.of(table, length, count, by, forward or (is_sequence and not apart), options.get("seed", 0))
    if is_sequence and not apart and (np.diff(folds.numbers) < 0).any():
        raise PlateletError(f"The model's rows follow one another, so they must be in the order of {by!r}.")

    def score(fold: int) -> tuple[dict[str, pd.DataFrame], list[str]]:
        kept, held = folds.rows(fold)
        rows: Table | Program
        if rebuild or apart:
            training, rows = table.take(kept, length), table.take(held, length)
            part = read_program(rebuild(training) if rebuild else model, training, targets=[target])
        else:
            part, rows = split_at(whole, table, kept, held)
        fits, predictions, notes = three_ways(
            part, target, rows, new, "missing", options | {"progress": False, "executor": None}
        )
        truth = true_values(part, queries.site_called(part, target), rows)
        scores = {name: row_scores(cast(Posterior, fits[name]), own, rows, truth) for name, own in predictions.items()}
        scores = {name: own.set_axis(held[len(held) - len(own) :]) for name, own in scores.items()}
        undefined = 0 * scores["bayes"].fillna(0).clip(upper=1)
        undefined["undefined"] = scores["bayes"][["rows", "undefined"]].sum(axis=1)
        return {name: scores.get(name, undefined) for name in ESTIMATES}, notes + score_notes(
            part, predictions["bayes"]
        )

    parts, notes = [], Counter[str]()
    with Progress("Folds", count, options.get("progress")) as progress:
        for found, remarks in each(options.get("executor"), score, range(count)):
            parts.append(found)
            notes.update(remarks)
            progress.advance()
    scores = {name: pd.concat([part[name] for part in parts]).sort_index() for name in ESTIMATES}
    losses = pd.DataFrame({name: own["log_loss"].where(own["rows"] > 0) for name, own in scores.items()})
    losses.insert(0, "fold", folds.numbers[losses.index])
    said = [f"{note} (in {times} of {count} folds)" for note, times in notes.items()]
    said += ["The rows follow one another, so each fold is predicted from the rows before it."] * (
        folds.is_forward and not forward
    )
    return Validated(program, _score_table(scores, folds.units), losses, tuple(said))


def _are_sequences(program: Program, table: Table, by: str | None) -> bool:
    """Whether the groups are a chain's own sequences, which do not follow one another."""
    column = None if by is None else table.find(by)
    return column is not None and any(table.find(key) is column for key in sequence_keys(program))


def _score_table(scores: Mapping[str, pd.DataFrame], units: np.ndarray) -> pd.DataFrame:
    """Mean scores, and each log loss less that of Bayes. The `scores` are indexed by row."""
    found = {name: mean_scores(own) | _difference(own, scores["bayes"], units) for name, own in scores.items()}
    return pd.DataFrame.from_dict(found, orient="index").reindex(ESTIMATES).rename_axis("estimate")


@np.errstate(all="ignore")
def _difference(own: pd.DataFrame, bayes: pd.DataFrame, units: np.ndarray) -> dict[str, float]:
    """Over the rows that both scored. The rows of a group vary together, so its total is what is independent."""
    shared = own.index[(own["rows"] == bayes["rows"]) & (own["rows"] > 0)]
    groups = np.unique(units[shared], return_inverse=True)[1]
    gaps = np.bincount(groups, (own["log_loss"] - bayes["log_loss"])[shared])
    counts = np.bincount(groups, own["rows"][shared])
    mean = gaps.sum() / counts.sum()
    variance = ((gaps - mean * counts) ** 2).sum() * np.divide(len(gaps), len(gaps) - 1)
    return {"difference": float(mean), "difference_se": float(np.sqrt(variance) / counts.sum())}
