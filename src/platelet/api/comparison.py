"""ML, MAP and Bayes side by side: their predictions, their held-out scores, and how they change with more rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from platelet.api.folds import cross_validate
from platelet.api.held_out import hold_out, masked_out, mean_scores, row_scores, score_notes, true_values, with_column
from platelet.api.posterior import Posterior
from platelet.api.three_ways import three_fits, three_ways
from platelet.data import Table, read_data, read_every_row
from platelet.engines.problem import ESTIMATES
from platelet.errors import NotApplicableError, PlateletError, UndefinedError
from platelet.executors import each
from platelet.predict import queries
from platelet.predict.prediction import Prediction
from platelet.progress import Progress
from platelet.tracing import read_program
from platelet.tracing.axes.weights import as_one_plate
from platelet.tracing.binding import Model
from platelet.tracing.rows.steps import read_steps
from platelet.tracing.rows.subsets import first_rows

CURVE_POINTS = 100
_FREQUENCY = "row frequency"


class _NotedTable:
    table: pd.DataFrame
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return "\n".join([self.table.to_string(max_rows=60, float_format="{:.4f}".format), *self.notes])


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(_NotedTable, Mapping[str, Posterior]):
    """The three fits by estimate. One that does not exist, such as an unbounded ML, is NaN in the table."""

    target: str
    table: pd.DataFrame
    fits: Mapping[str, Posterior | UndefinedError]
    predictions: Mapping[str, Prediction]
    truth: np.ndarray | None  # the target in the held-out rows: codes with -1 for gaps, or numbers
    notes: tuple[str, ...]
    weights: np.ndarray | None = None  # the held-out rows' frequencies
    losses: pd.DataFrame | None = None  # after cross-validation: each scored row's fold, and its log loss by estimate

    def __getitem__(self, estimate: str) -> Posterior:
        if isinstance(found := self.fits[estimate], UndefinedError):
            raise found
        return found

    def __iter__(self) -> Iterator[str]:
        return (estimate for estimate, found in self.fits.items() if isinstance(found, Posterior))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def plot(self, **options: Any) -> Any:
        from platelet.api.plots.comparison import plot_comparison

        return plot_comparison(self, **options)


@dataclass(frozen=True, eq=False, repr=False)
class LearningCurve(_NotedTable):
    """`table` has a row for each number of training rows, and columns by estimate and then state (or mean and sd)."""

    target: str
    table: pd.DataFrame
    notes: tuple[str, ...]

    def plot(self, **options: Any) -> Any:
        from platelet.api.plots.comparison import plot_curve

        return plot_curve(self, **options)


def compare(
    model: Model,
    data: Any,
    target: str,
    *,
    given: Any = None,
    test: Any = None,
    folds: int | None = None,
    by: str | None = None,
    forward: bool = False,
    new: str | Sequence[str] | None = None,
    weights: Any = None,
    **options: Any,
) -> Comparison:
    """Fit by ML, MAP and Bayes, and show what each predicts for the target.

    With `test`, which is rows or a fraction of the data to hold out, the table shows scores on those rows. With `folds`
    every row is held out once. `by` names a column whose groups stay together, and `forward` trains only on the past.
    """
    if sum(each is not None for each in (given, test, folds)) > 1:
        raise PlateletError("Pass given= to see predictions, or test= or folds= to see held-out scores, but not both.")
    if folds is not None:
        program, scores, losses, said = cross_validate(
            model, data, target, folds, by, forward, None, new, weights, options
        )
        return Comparison(target, scores, three_fits(program, options), {}, None, said, losses=losses)
    if by is not None or forward:
        raise PlateletError("by= and forward= say how folds are made, so pass folds= too.")
    table, seed = read_steps(model, read_data(data)), options.get("seed", 0)
    read = partial(read_program, model, targets=[target])
    if isinstance(test, int | float) and weights is None:
        (program, rows), test_weights = masked_out(read(table), table, test, seed), None
    else:
        if isinstance(test, int | float):
            if not isinstance(weights, str):
                table, weights = with_column(table, _FREQUENCY, table.without_weights(weights)[1]), _FREQUENCY
            table, test = hold_out(read(table, weights=weights), table, test, weights, seed)
        program = read(table, weights=weights)
        rows, test_weights = _less_weights(read_every_row(given) if test is None else read_data(test), weights)
    site = queries.site_called(program, target)
    fits, predictions, notes = three_ways(program, target, rows, new, "error" if test is None else "missing", options)
    if test is None:
        return Comparison(target, _side_by_side(predictions), fits, predictions, None, tuple(notes))
    truth = true_values(program, site, rows)
    notes += score_notes(program, predictions["bayes"])
    scores = {
        name: mean_scores(row_scores(cast(Posterior, fits[name]), prediction, rows, truth), test_weights)
        for name, prediction in predictions.items()
    }
    frame = pd.DataFrame.from_dict(scores, orient="index").reindex(ESTIMATES).rename_axis("estimate")
    return Comparison(target, frame, fits, predictions, truth, tuple(notes), test_weights)


def _less_weights(rows: Table, weights: Any) -> tuple[Table, np.ndarray | None]:
    if not isinstance(weights, str) or rows.find(weights) is None:
        return rows, None
    rows, column = rows.without_weights(weights)
    return rows, column.numbers()


def _side_by_side(predictions: Mapping[str, Prediction]) -> pd.DataFrame:
    tables = {estimate: prediction.table() for estimate, prediction in predictions.items()}
    table = pd.concat({name: tables.get(name, tables["bayes"] * np.nan) for name in ESTIMATES}, names=["estimate"])
    return table.droplevel(list(range(1, table.index.nlevels))) if len(table) == len(ESTIMATES) else table


def learning_curve(
    model: Model,
    data: Any,
    target: str,
    *,
    given: Any = None,
    sizes: Sequence[int] | None = None,
    weights: Any = None,
    executor: Any = None,
    **options: Any,
) -> LearningCurve:
    """The three predictions after the first 0, 1, 2, ... rows; for long data, at about 100 growing `sizes`.

    An `executor` fits the sizes at once.
    """
    table, rows = read_steps(model, read_data(data)), read_every_row(given)
    whole = as_one_plate(read_program(model, table, weights=weights, targets=[target]))
    length = whole.n_rows and whole.axes[whole.row_axis].size
    least = length - whole.n_rows and length - whole.n_rows + 1  # a model of lags needs rows to lag
    frequencies = None if whole.weights is None else whole.weights.numpy()
    if whole.binding.summaries or (frequencies is not None and whole.axes[whole.row_axis].recorded != length):
        whole = as_one_plate(read_program(model, _less_weights(table, weights)[0], targets=[target]))
    if sizes is None:
        spaced = np.geomspace(1, max(length, 1), CURVE_POINTS).round().astype(int)
        sizes = range(length + 1) if length <= CURVE_POINTS else [0, *np.unique(spaced).tolist()]
        sizes = [size for size in sizes if size >= least]
    if whole.rows is None or not all(0 <= size <= length for size in sizes):
        raise NotApplicableError(f"A learning curve needs a plate of rows, and sizes from 0 to its {length} rows.")

    def point(size: int) -> tuple[pd.Series, list[str]]:
        program = first_rows(whole, size, frequencies)
        _, predictions, remarks = three_ways(program, target, rows, None, "error", options | {"progress": False})
        return _side_by_side(predictions).stack(future_stack=True), remarks

    points = {}
    notes: dict[str, list[int]] = {}
    with Progress("Learning curve", len(sizes), options.get("progress")) as progress:
        for size, (shown, remarks) in zip(sizes, each(executor, point, sizes), strict=True):
            points[size] = shown
            for remark in remarks:
                notes.setdefault(remark, []).append(size)
            progress.advance()
    frame = pd.DataFrame(points).T.rename_axis("rows")
    said = tuple(f"{note} (at {len(at)} of {len(sizes)} sizes, first {at[0]})" for note, at in notes.items())
    return LearningCurve(target, frame, said)
