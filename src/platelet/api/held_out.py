"""Hold rows out of training, and score a fit's predictions for them."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from platelet.api.posterior import Posterior
from platelet.api.quantities import if_computed
from platelet.data import Column, Table
from platelet.errors import DataError, PlateletError
from platelet.predict import queries
from platelet.predict.prediction import Prediction
from platelet.predict.targets import is_before_censoring
from platelet.tracing import Program, Site, isolated
from platelet.tracing.axes.weights import as_one_plate
from platelet.tracing.observations import read_cells
from platelet.tracing.rows.new_rows import new_rows
from platelet.tracing.rows.request import default_new
from platelet.tracing.rows.subsets import is_ordered, split


def _length(table: Table) -> int:
    return max((column.length or 0 for column in table.columns.values()), default=0)


def with_column(table: Table, name: str, values: Any) -> Table:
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
    kept, tested = (with_column(table, column.name, n).take(np.flatnonzero(n), length) for n in (counts - held, held))
    return kept, tested


def held_count(length: int, fraction: float) -> int:
    if not 0 < fraction < 1 or length < 2:
        raise PlateletError(
            f"Holding out needs a fraction between 0 and 1 and two rows or more, not {fraction} of {length}."
        )
    return min(max(round(fraction * length), 1), length - 1)


def masked_out(program: Program, table: Table, fraction: float, seed: int) -> tuple[Program, Table | Program]:
    """The training program, and a random fraction of the rows to test on. All keep their positions and groups."""
    with isolated():
        program = as_one_plate(program)
        length = program.axes[program.row_axis].size
        is_sequence, count = is_ordered(program, program.row_axis), held_count(length, fraction)
    order = np.arange(length)[::-1] if is_sequence else np.random.default_rng(seed).permutation(length)
    return split_at(program, table, np.sort(order[count:]), np.sort(order[:count]))


def split_at(program: Program, table: Table, kept: np.ndarray, held: np.ndarray) -> tuple[Program, Table | Program]:
    """The program, whose rows are in one plate, on the `kept` ones; and the `held` ones."""
    axis = program.axes[program.row_axis]
    with isolated():
        training, rows = split(program, kept, held)
    keys = {column.name for key in axis.keys if (column := table.find(key))}
    own = replace(table, columns={name: column for name, column in table.columns.items() if name in keys}, constants={})
    return training, rows or own.take(held, axis.size)


def split_rows(table: Table, fraction: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the training rows and of a random held-out fraction."""
    length = _length(table)
    count = held_count(length, fraction)
    order = np.random.default_rng(seed).permutation(length)
    return np.sort(order[count:]), np.sort(order[:count])


def true_values(program: Program, site: Site, rows: Table | Program) -> np.ndarray:
    """The target in these rows: codes with -1 for gaps, or numbers."""
    has_other_keys = site.fed_by - {site.name, *(site.columns or ()), *program.aliases}
    if isinstance(rows, Program) or has_other_keys or if_computed(program, site):  # as by obs=y.log()
        parts = list(new_rows(program, rows, None, default_new(program, site) or None, "missing"))
        found = np.concatenate([_observed(part.site(site.name)) for part in parts])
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


def row_scores(posterior: Posterior, prediction: Prediction, rows: Table | Program, truth: np.ndarray) -> pd.DataFrame:
    """Each score's sum over a row's cells whose target is present and whose prediction is defined, and their count."""
    present = ~np.isnan(truth) & ((truth >= 0) | (not prediction.states))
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
            scores["log_loss"] = _log_loss(posterior, prediction, rows, truth.shape)
            scores["rmse"] = (mean - truth) ** 2
            scores["coverage_90"] = (low.reshape(truth.shape) <= truth) & (truth <= high.reshape(truth.shape))
        if is_before_censoring(posterior.program, prediction.site):  # a bound is no truth to measure against
            scores |= dict.fromkeys(scores.keys() - {"log_loss"}, np.full(truth.shape, np.nan))
            if prediction.states:
                scores["log_loss"] = _log_loss(posterior, prediction, rows, truth.shape)
    cells = {name: np.where(present & defined, score, 0) for name, score in scores.items()}
    cells |= {"rows": present & defined, "undefined": present & ~defined}
    return pd.DataFrame({name: own.reshape(len(truth), -1).sum(1) for name, own in cells.items()})


def _log_loss(posterior: Posterior, prediction: Prediction, rows: Table | Program, shape: tuple[int, ...]) -> Any:
    program, options = posterior.program, posterior.options
    log_prob = partial(
        queries.log_prob, program, posterior.result, rows, "missing", options.seed, device=options.device
    )
    loss = log_prob(without=program.site(prediction.site.name)) - log_prob()
    return np.broadcast_to(loss.reshape(-1, *[1] * (len(shape) - 1)), shape)


def score_notes(program: Program, prediction: Prediction) -> list[str]:
    if not is_before_censoring(program, prediction.site):
        return []
    return ["A censored row has only a bound, so log loss is the only score."]


def mean_scores(by_row: pd.DataFrame, weights: np.ndarray | None = None) -> dict[str, float]:
    totals = (by_row if weights is None else by_row[weights > 0].mul(weights[weights > 0], axis=0)).sum(skipna=False)
    counts = {name: round(totals.pop(name)) for name in ("rows", "undefined")}
    count = by_row["rows"].sum() if weights is None else by_row["rows"] @ weights
    means = {str(name): float(total / count) if count else math.nan for name, total in totals.items()}
    return means | ({"rmse": math.sqrt(means["rmse"])} if "rmse" in means else {}) | counts
