"""ML, MAP and Bayes side by side: their predictions, their held-out scores, and how they change with more rows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from platelet.api.fitting import fit_program
from platelet.data import Column, Table, read_data
from platelet.engines.problem import ESTIMATES, Options
from platelet.errors import DataError, NotApplicableError, PlateletError, UndefinedError
from platelet.posterior import Posterior, Prediction, predicting
from platelet.posterior.new_rows import new_rows
from platelet.program import Program, Site, read_program
from platelet.program.binding import Model
from platelet.program.observations import read_cells
from platelet.program.reader import first_rows
from platelet.progress import Progress

CURVE_POINTS = 100
_FREQUENCY = "row frequency"


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Mapping[str, Posterior]):
    """The three fits by estimate. One that does not exist, such as an unbounded ML, is NaN in the table."""

    target: str
    table: pd.DataFrame
    fits: Mapping[str, Posterior | UndefinedError]
    predictions: Mapping[str, Prediction]
    truth: np.ndarray | None  # the target in the held-out rows: codes with -1 for gaps, or numbers
    notes: tuple[str, ...]
    weights: np.ndarray | None = None  # the held-out rows' frequencies

    def __getitem__(self, estimate: str) -> Posterior:
        if isinstance(found := self.fits[estimate], UndefinedError):
            raise found
        return found

    def __iter__(self) -> Iterator[str]:
        return (estimate for estimate, found in self.fits.items() if isinstance(found, Posterior))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def plot(self, **options: Any) -> Any:
        from platelet.api.plots import plot_comparison

        return plot_comparison(self, **options)

    def __repr__(self) -> str:
        return "\n".join([self.table.to_string(max_rows=60, float_format="{:.4f}".format), *self.notes])


@dataclass(frozen=True, eq=False, repr=False)
class LearningCurve:
    """`table` has a row for each number of training rows, and columns by estimate and then state (or mean and sd)."""

    target: str
    table: pd.DataFrame
    notes: tuple[str, ...]

    def plot(self, **options: Any) -> Any:
        from platelet.api.plots import plot_curve

        return plot_curve(self, **options)

    def __repr__(self) -> str:
        return "\n".join([self.table.to_string(max_rows=60, float_format="{:.4f}".format), *self.notes])


def compare(
    model: Model,
    data: Any,
    target: str,
    *,
    given: Any = None,
    test: Any = None,
    new: str | Sequence[str] | None = None,
    weights: Any = None,
    **options: Any,
) -> Comparison:
    """Fit by ML, MAP and Bayes, and show what each predicts for the target.

    With `test`, which is rows or a fraction of the data to hold out, the table shows scores on those rows.
    """
    table, test_weights = read_data(data), None
    if isinstance(test, int | float):
        if weights is not None and not isinstance(weights, str):
            table, weights = _with_column(table, _FREQUENCY, weights), _FREQUENCY
        table, test = hold_out(
            read_program(model, table, weights=weights), table, test, weights, options.get("seed", 0)
        )
    if test is not None and given is not None:
        raise PlateletError("Pass given= to see predictions, or test= to see held-out scores, but not both.")
    rows = read_data(given if test is None else test)
    if isinstance(weights, str) and (column := rows.find(weights)) is not None:
        test_weights = column.numbers()
        rows = Table(
            {k: c for k, c in rows.columns.items() if c is not column}, rows.constants, rows.is_frame, rows.index
        )
    program = read_program(model, table, weights=weights, targets=[target])
    site = program.site(target)
    fits, predictions, notes = _three_ways(program, target, rows, new, "error" if test is None else "missing", options)
    if test is None:
        return Comparison(target, _side_by_side(site, predictions), fits, predictions, None, tuple(notes))
    truth = _truth(program, site, rows)
    scores = {
        name: _scores(cast(Posterior, fits[name]), prediction, rows, truth, test_weights)
        for name, prediction in predictions.items()
    }
    frame = pd.DataFrame.from_dict(scores, orient="index").reindex(ESTIMATES).rename_axis("estimate")
    return Comparison(target, frame, fits, predictions, truth, tuple(notes), test_weights)


def _length(table: Table) -> int:
    return max((column.length or 0 for column in table.columns.values()), default=0)


def _with_column(table: Table, name: str, values: Any) -> Table:
    return replace(table, columns=table.columns | {name: Column.of(name, values)})


def hold_out(program: Program, table: Table, fraction: float, weights: str | None, seed: int) -> tuple[Table, Table]:
    """The training rows, and a random fraction to test on. `weights` names a column of frequencies."""
    length, column = _length(table), table.find(weights) if weights else None
    training, held_out = split_rows(table, fraction, seed)
    if any(site.is_chain or any(loop.is_chain for loop in site.loops) for site in program.sites.values()):
        # A chain gives up its end, since rows taken at random would leave false neighbours in both parts.
        return table.take(slice(len(training)), length), table.take(slice(len(training), None), length)
    if column is None or (column.numbers() % 1).any() or column.numbers().min() < 0 or column.numbers().sum() < 2:
        return table.take(training, length), table.take(held_out, length)
    # A row with a count stands for that many cases. To hold it out whole would hide every case of its kind.
    counts = column.numbers().astype(np.int64)
    held = np.random.default_rng(seed).binomial(counts, fraction)
    kept, tested = (_with_column(table, column.name, n).take(np.flatnonzero(n), length) for n in (counts - held, held))
    return kept, tested


def split_rows(table: Table, fraction: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the training rows and of a random held-out fraction."""
    length = _length(table)
    if not 0 < fraction < 1 or length < 2:
        raise PlateletError(
            f"Holding out needs a fraction between 0 and 1 and two rows or more, not {fraction} of {length}."
        )
    order, count = (np.random.default_rng(seed).permutation(length), min(max(round(fraction * length), 1), length - 1))
    return np.sort(order[count:]), np.sort(order[:count])


def _three_ways(
    program: Program, target: str, given: Table, new: Any, unknown: str, options: dict[str, Any]
) -> tuple[dict[str, Posterior | UndefinedError], dict[str, Prediction], list[str]]:
    """A forced method is used for the estimates that it can find."""
    if "estimate" in options:
        raise PlateletError("All three estimates are compared, so leave estimate= out.")
    options = dict(options)
    method = options.pop("method", "auto")
    applies = {"em": ("ml", "map"), "optimize": ("ml", "map"), "svi": ("bayes",), "mcmc": ("bayes",)}
    fits: dict[str, Posterior | UndefinedError] = {}
    predictions, notes = {}, []
    for estimate in ESTIMATES:
        own = {k: v for k, v in options.items() if estimate == "bayes" or k not in ("guide", "batch_size")}
        settings = Options.of(estimate=estimate, **own)
        try:
            found = fit_program(program, settings, method if estimate in applies.get(method, ESTIMATES) else "auto")
        except UndefinedError as error:
            if estimate == "bayes":
                raise
            fits[estimate] = error
            notes.append(f"{estimate}: {error}")
            continue
        fits[estimate] = found
        predictions[estimate] = predicting.predict(
            program, found.result, target, given, new, unknown, settings.seed, True
        )
        notes += [f"{estimate}: {note}" for note in (*found.notes, *predictions[estimate].notes)]
    return fits, predictions, notes


def _side_by_side(site: Site, predictions: Mapping[str, Prediction]) -> pd.DataFrame:
    tables = {estimate: prediction.table() for estimate, prediction in predictions.items()}
    table = pd.concat({name: tables.get(name, tables["bayes"] * np.nan) for name in ESTIMATES}, names=["estimate"])
    return table.droplevel(list(range(1, table.index.nlevels))) if len(table) == len(ESTIMATES) else table


def _truth(program: Program, site: Site, rows: Table) -> np.ndarray:
    if site.fed_by - {site.name, *(site.columns or ()), *program.aliases}:  # it is computed, as by obs=y.log()
        parts = list(new_rows(program, rows, None, site.plates[0].name if site.plates else None, "missing"))
        found = np.concatenate([_observed(part.program.sites[site.name]) for part in parts])
        return found if len(parts) == 1 else found[np.concatenate([part.rows for part in parts]).argsort()]
    keys = site.columns if site.columns and rows.find(site.name) is None else sorted(site.fed_by)[:1] or [site.name]
    columns = [column for key in keys if (column := rows.find(key) or rows.find(site.name)) is not None]
    if len(columns) < len(keys):
        raise DataError(f"The held-out rows have no column for the target {site.name!r}.")
    cells = [_cells(site, column) for column in columns]
    return cells[0] if len(cells) == 1 else np.stack(cells, -1)


def _observed(site: Site) -> np.ndarray:
    gap = -1 if site.n_states else np.nan
    if site.data is None:
        return np.full(site.shape, gap)
    return np.where(False if site.missing is None else site.missing.numpy(), gap, site.data.values.numpy())


def _cells(site: Site, column: Column) -> np.ndarray:
    cells = read_cells(site, column, "error")
    return np.nan_to_num(cells, nan=-1).astype(int) if site.n_states else cells


def _scores(
    posterior: Posterior, prediction: Prediction, rows: Table, truth: np.ndarray, weights: np.ndarray | None
) -> dict[str, float]:
    """Means over the held-out rows whose target is present and whose prediction is defined."""
    site, present = (
        posterior.program.site(prediction.site.name),
        ~np.isnan(truth) & ((truth >= 0) | (not prediction.states)),
    )
    scores: dict[str, np.ndarray] = {}
    with np.errstate(all="ignore"):
        if prediction.states:
            probs = prediction.probs.to_numpy().reshape(*truth.shape, -1)
            is_true = truth[..., None] == np.arange(probs.shape[-1])
            defined = ~np.isnan(probs[..., 0])
            is_best = probs == probs.max(-1, keepdims=True)
            scores["log_loss"] = -np.log((probs * is_true).sum(-1))
            scores["accuracy"] = (is_best * is_true).sum(-1) / is_best.sum(-1)
            scores["brier"] = ((probs - is_true) ** 2).sum(-1)
        else:
            mean, (low, high) = prediction.mean.reshape(truth.shape), prediction.interval(0.9)
            defined = ~np.isnan(mean)
            fitted, seed = (posterior.program, posterior.result, rows, "missing"), posterior.options.seed
            loss = predicting.log_prob(*fitted, seed, without=site) - predicting.log_prob(*fitted, seed)
            scores["log_loss"] = np.broadcast_to(loss.reshape(-1, *[1] * (truth.ndim - 1)), truth.shape)
            scores["rmse"] = (mean - truth) ** 2
            scores["coverage_90"] = (low.reshape(truth.shape) <= truth) & (truth <= high.reshape(truth.shape))
        frequency = (np.ones(len(truth)) if weights is None else weights).reshape(-1, *[1] * (truth.ndim - 1))
        counted = (present & defined) * frequency
        means = {name: float(np.where(counted > 0, v * counted, 0).sum() / counted.sum()) for name, v in scores.items()}
    means |= {"rmse": math.sqrt(means["rmse"])} if "rmse" in means else {}
    return means | {"rows": round(counted.sum()), "undefined": round(((present & ~defined) * frequency).sum())}


def learning_curve(
    model: Model,
    data: Any,
    target: str,
    *,
    given: Any = None,
    sizes: Sequence[int] | None = None,
    weights: Any = None,
    **options: Any,
) -> LearningCurve:
    """The three predictions after the first 0, 1, 2, ... rows; for long data, at about 100 growing `sizes`."""
    table, rows = read_data(data), read_data(given)
    whole = read_program(model, table, weights=weights, targets=[target])
    length = whole.n_rows
    if sizes is None:
        spaced = np.geomspace(1, max(length, 1), CURVE_POINTS).round().astype(int)
        sizes = range(length + 1) if length <= CURVE_POINTS else [0, *np.unique(spaced).tolist()]
    if whole.rows is None or not all(0 <= size <= length for size in sizes):
        raise NotApplicableError(f"A learning curve needs a plate of rows, and sizes from 0 to its {length} rows.")
    points = {}
    notes: dict[str, list[int]] = {}
    with Progress("Learning curve", len(sizes), options.get("progress")) as progress:
        for size in sizes:
            program = first_rows(whole, size, [target])
            _, predictions, remarks = _three_ways(program, target, rows, None, "error", options | {"progress": False})
            shown = _side_by_side(program.site(target), predictions)
            points[size] = shown.stack(future_stack=True)
            for remark in remarks:
                notes.setdefault(remark, []).append(size)
            progress.advance()
    frame = pd.DataFrame(points).T.rename_axis("rows")
    said = tuple(f"{note} (at {len(at)} of {len(sizes)} sizes, first {at[0]})" for note, at in notes.items())
    return LearningCurve(target, frame, said)
