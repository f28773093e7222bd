"""Choose among models of the same data, or average them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch

from platelet.api.fitting import fit_program
from platelet.api.posterior import Posterior
from platelet.data import read_data
from platelet.distributions import Censored
from platelet.engines.problem import Options
from platelet.errors import LimitError, NotApplicableError, PlateletError, UndefinedError, listing
from platelet.executors import each
from platelet.ir.relations import column_of
from platelet.posterior.averaging.mixture import PredictiveMixture
from platelet.posterior.averaging.weighted import Average
from platelet.posterior.evidence import evidence_of
from platelet.posterior.pointwise import LeftOut, by_rows, leave_one_out, n_observations
from platelet.posterior.standard_errors import StandardErrors
from platelet.predict.prediction import Part, Prediction
from platelet.progress import Progress
from platelet.tracing import Program, Site, isolated, read_program
from platelet.tracing.binding import Model
from platelet.tracing.rows.steps import read_steps

COLUMNS = (
    "log_evidence", "evidence_kind", "evidence_error", "probability", "loo", "loo_error", "loo_gap_error", "pareto_k",
    "stacking", "bic", "log_likelihood", "n_parameters", "converged",
)  # fmt: skip
_DRAWS = 4000  # that stand for a prediction whose rows were answered in several parts


class Ranking(pd.DataFrame):
    """A row for each model, best first. `fits` holds their posteriors, and `notes` what limits the figures."""

    _metadata: ClassVar[list[str]] = ["fits", "notes"]
    fits: dict[str, Posterior]
    notes: tuple[str, ...]

    def predict(self, target: str, given: Any = None, *, by: str = "probability", **options: Any) -> Prediction:
        """The models' predictions, averaged with the weights in the column "probability" or "stacking"."""
        if by not in ("probability", "stacking"):
            raise PlateletError(f"by= must be 'probability' or 'stacking', not {by!r}.")
        if by not in self or self[by].isna().any():
            raise UndefinedError(f"The models have no {by} weights. {' '.join(self.notes)}".strip())
        shares = self[by][self[by] > 0]
        predictions = [self.fits[name].predict(target, given, **options) for name in shares.index]
        is_exact = by == "probability" and bool((self["evidence_kind"] == "exact").all())
        return _averaged(predictions, (shares / shares.sum()).tolist(), is_exact)

    def __repr__(self) -> str:
        return "\n".join([self.to_string(float_format="{:.3f}".format), *self.notes])


class _Assessment(NamedTuple):
    posterior: Posterior
    scores: dict[str, Any]
    left_out: LeftOut | None
    notes: list[str]


def rank_models(
    models: Mapping[str, Model],
    data: Any,
    *,
    weights: Any = None,
    loo: bool = True,
    bic: bool = True,
    method: str = "auto",
    executor: Any = None,
    **options: Any,
) -> Ranking:
    """Fit each model, and score it by its evidence, by leave-one-out prediction and by BIC. Higher is better in all.

    `probability` is each model's posterior probability when all are equally likely beforehand. `stacking` is the
    mixture of their predictions that does best on left-out rows. An `executor` assesses the models at once. The
    other options are those of `fit`.
    """
    if not isinstance(models, Mapping) or not models:
        raise PlateletError("rank_models needs a dictionary of models by name, as in {'line': line, 'curve': curve}.")
    if "estimate" in options:
        raise PlateletError("Models are ranked by their posteriors, so leave estimate= out.")
    table, settings = read_data(data), Options.of(**options)
    for model in models.values():  # all see the same rows
        table = read_steps(model, table)
    programs = {name: read_program(model, table, weights=weights) for name, model in models.items()}
    caveats = _require_same_data(programs)
    assess, found = partial(_assess, replace(settings, progress=False), method, loo, bic), {}
    with Progress("Ranking models", len(programs), settings.progress) as progress:
        for name, assessment in zip(programs, each(executor, assess, programs.values()), strict=True):
            found[name] = assessment
            progress.advance()
    index = pd.Index(list(found), name="model", tupleize_cols=False)
    frame = pd.DataFrame([one.scores for one in found.values()], index).reindex(columns=COLUMNS)
    if frame["evidence_kind"].isin(["exact", "estimate"]).all():
        frame["probability"] = np.exp(frame["log_evidence"] - np.logaddexp.reduce(frame["log_evidence"].to_numpy()))
    if left_out := {name: one.left_out for name, one in found.items() if one.left_out is not None}:
        _add_left_out(frame, left_out)
    key = next((key for key in ("log_evidence", "loo", "bic") if frame[key].notna().all()), "log_evidence")
    skipped = [*(() if loo else COLUMNS[4:9]), *(() if bic else COLUMNS[9:11])]
    ranking = Ranking(frame.sort_values(key, ascending=False, kind="stable").drop(columns=skipped))
    ranking.fits = {name: one.posterior for name, one in found.items()}
    ranking.notes = (*caveats, *(f"{name}: {note}" for name, one in found.items() for note in one.notes))
    return ranking


def _assess(options: Options, method: str, loo: bool, bic: bool, program: Program) -> _Assessment:
    posterior = fit_program(program, options, method)
    evidence, left_out = evidence_of(posterior), None
    notes = [*posterior.notes, *evidence.notes]
    scores = {
        "log_evidence": evidence.value,
        "evidence_kind": evidence.kind,
        "evidence_error": evidence.error,
        "n_parameters": posterior.n_parameters,
        "converged": posterior.converged,
    }
    if loo and (found := _left_out(posterior, notes)):
        left_out, scores["pareto_k"] = found
    if bic:
        scores |= _information(posterior, notes)
    return _Assessment(posterior, scores, left_out, notes)


class _Observed(NamedTuple):
    """What a program gives a density to."""

    keys: set[str]
    values: np.ndarray  # sorted; states count by their codes
    is_whole: bool  # every cell of those keys, as it is
    is_discrete: bool
    censored: np.ndarray  # sorted: those of the values that have a probability, where the rest have a density

    def is_like(self, other: "_Observed") -> bool:
        if (self.is_whole and other.is_whole) or len(self.values) != len(other.values):
            return self.is_whole and other.is_whole
        if self.is_discrete and other.is_discrete:  # renaming the values changes no probability
            one, two = (np.sort(np.unique(each.values, return_counts=True)[1]) for each in (self, other))
            return np.array_equal(one, two)
        return np.allclose(self.values, other.values, 1e-6, 0)


def _observed_by(program: Program) -> _Observed:
    keys, table, values, censored = set(), program.binding.table, [np.zeros(0)], [np.zeros(0)]
    sites = [site for site in program.sites.values() if site.kind == "sample" and site.holds_data]
    for site in sites:
        own = site.columns if site.columns and table.find(site.columns[0]) else site.fed_by or [site.name]
        keys |= {column.name if (column := table.find(key)) else key for key in own}
        if site.data is not None:
            cells = site.data.values.to_dense()
            counts = torch.ones(cells.shape, dtype=torch.bool) if site.missing is None else ~site.missing
            if site.mask is not None and program.is_data(site.mask):
                mask = program.fixed(site.mask).expand(site.cell_shape)
                counts = counts & mask.reshape(*mask.shape, *[1] * (cells.dim() - mask.dim()))
            values.append(cells[counts].numpy().ravel())
            for bound in _censoring_bounds(program, site):
                censored.append(cells[counts & (cells == bound)].numpy().ravel())
    is_whole = all(
        site.mask is None and site.fed_by and (site.observed is None or column_of(site.observed)) for site in sites
    )
    is_whole &= all(site.name in program.aliases.values() for site in sites if site.observed is not None)
    seen, at_bounds = (np.sort(np.concatenate(parts)) for parts in (values, censored))
    return _Observed(keys, seen, is_whole, all(site.is_discrete for site in sites), at_bounds)


def _censoring_bounds(program: Program, site: Site) -> list[Any]:
    if site.spec is None or site.spec.family is not Censored or site.is_discrete:
        return []
    with isolated():
        built: Any = site.spec.build([program.fixed(node) for node in site.spec.nodes])
    return [bound for bound in (built.lower, built.upper) if bound is not None]


def _require_same_data(programs: Mapping[str, Program]) -> list[str]:
    """A model that has only factors says nothing of what it describes, and is taken on trust. Returns any caveat."""
    described = [(name, found) for name, program in programs.items() if (found := _observed_by(program)).keys]
    for (one, first), (other, second) in itertools.pairwise(described):
        keys = listing(sorted(first.keys))
        if first.keys != second.keys:
            difference = f"describes {keys}, but {other!r} describes {listing(sorted(second.keys))}"
        elif not first.is_like(second):
            difference = f"and {other!r} observe different functions, or different rows, of {keys}"
        elif not np.array_equal(first.censored, second.censored):
            counts = f"{len(first.censored)} and {len(second.censored)}"
            difference = f"and {other!r} take different values of {keys} as censored ({counts} of them)"
        else:
            continue
        raise PlateletError(
            f"Model {one!r} {difference}. Scores can be compared only on the same data: make both observe the same."
        )
    discrete = [name for name, found in described if found.is_discrete]
    if len(discrete) in (0, len(described)):
        return []
    return [
        f"The scores of {listing(discrete)} are of probabilities, and the others' are of densities. They compare only "
        "if the values are one apart, and the densities change little over that distance."
    ]


def _left_out(posterior: Posterior, notes: list[str]) -> tuple[LeftOut, float] | None:
    try:
        found = leave_one_out(posterior)
    except (NotApplicableError, LimitError) as why:
        notes.append(f"There is no LOO: {str(why).rstrip('.')}.")
        return None
    if doubtful := int((found.shapes > found.unreliable_shape).sum()):
        rows, limit = len(found.shapes), found.unreliable_shape
        notes.append(f"LOO is unreliable in {doubtful} of {rows} rows (Pareto k above {limit:.2g}).")
    return found, float(found.shapes.max()) if found.shapes.max() > -math.inf else math.nan


def _information(posterior: Posterior, notes: list[str]) -> dict[str, float]:
    program, options = posterior.program, posterior.options
    try:
        best = fit_program(program, Options(estimate="ml", seed=options.seed, progress=False, device=options.device))
    except (UndefinedError, NotApplicableError, LimitError) as why:
        notes.append(f"There is no BIC. {why}")
        return {}
    if not best.converged:
        notes.append(f"The BIC rests on a maximum likelihood that did not converge. {' '.join(best.notes)}")
    try:
        observations = n_observations(by_rows(program))
    except NotApplicableError:
        observations = program.binding.n_rows or sum(site.holds_data for site in program.sites.values())
    assert best.log_likelihood is not None
    count = best.n_parameters - (redundant := StandardErrors(best).n_redundant())
    if redundant:
        notes.append(f"The data determines only {count} of its {best.n_parameters} parameters, and BIC counts those.")
    penalty = count / 2 * math.log(max(observations, 1))
    return {"log_likelihood": best.log_likelihood, "bic": best.log_likelihood - penalty, "n_parameters": count}


def _add_left_out(frame: pd.DataFrame, left_out: Mapping[str, LeftOut]) -> None:
    """Models are set side by side, row by row, only if their rows are laid out alike."""

    def error(values: np.ndarray, frequencies: np.ndarray) -> float:
        """Of a sum over rows, were other rows drawn."""
        count = frequencies.sum()
        scatter = frequencies @ (values - frequencies @ values / count) ** 2
        return math.sqrt(scatter * count / (count - 1)) if count > 1 else math.nan

    with np.errstate(invalid="ignore"):
        totals = {name: own.frequencies @ own.log_densities for name, own in left_out.items()}
        best = left_out[max(totals, key=totals.__getitem__)]
        alike = {name: own.log_densities for name, own in left_out.items() if own.layout == best.layout}
        errors = {name: error(own.log_densities, own.frequencies) for name, own in left_out.items()}
        gaps = {name: error(values - best.log_densities, best.frequencies) for name, values in alike.items()}
    for column, values in {"loo": totals, "loo_error": errors, "loo_gap_error": gaps}.items():
        frame[column] = [values.get(name, math.nan) for name in frame.index]
    if len(alike) == len(frame) and np.isfinite(max(totals.values())):
        frame["stacking"] = stacking_weights(np.stack(list(alike.values()), 1), best.frequencies)


def stacking_weights(log_densities: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """The mixture of the columns that has the highest log density over the rows (Yao and others 2018)."""
    from scipy.optimize import minimize

    densities, shares = np.exp(log_densities - log_densities.max(1, keepdims=True)), frequencies / frequencies.sum()

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        """The sum stands in for the constraint: at the minimum it is one."""
        mixed = densities @ weights + 1e-100
        return weights.sum() - shares @ np.log(mixed), 1 - shares / mixed @ densities

    count, limits = densities.shape[1], {"ftol": 1e-15, "gtol": 1e-10}
    found = minimize(loss, np.full(count, 1 / count), jac=True, bounds=[(1e-12, None)] * count, options=limits).x
    found = np.where(found > 1e-9, found, 0)
    return found / found.sum()


def _averaged(predictions: Sequence[Prediction], shares: Sequence[float], is_exact: bool) -> Prediction:
    first, pairs = max(predictions, key=lambda p: bool(p.site.states)), list(zip(shares, predictions, strict=True))

    def states(other: Prediction) -> Sequence[Any]:
        """A site that names no states takes the first model's, code for code."""
        is_unnamed = not other.site.states and other.site.n_states == first.site.n_states
        return (
            first.states if is_unnamed and set(other.states or ()) != set(first.states or ()) else other.states
        ) or ()

    for other in predictions:
        if set(states(other)) != set(states(first)) or other.mean.shape != first.mean.shape:
            raise PlateletError(
                f"The models give {first.site.name!r} different states or shapes, so it has no average."
            )
    cells = [len(labels) for labels in first.members]
    is_undefined = torch.from_numpy(np.isnan(sum(p.mean for p in predictions))).reshape(*cells, -1).any(-1)
    average = Average(torch.zeros(()), error=sum(share * p.error for share, p in pairs))
    if first.states:
        probs = sum(share * p.probs.to_numpy()[:, [states(p).index(s) for s in first.states]] for share, p in pairs)
        average = replace(average, probs=torch.as_tensor(probs).reshape(*cells, -1))
    else:
        with isolated(first.seed):
            mixtures = [_as_mixture(prediction) for prediction in predictions]
        weights = torch.cat([share * mixture.weights for share, mixture in zip(shares, mixtures, strict=True)])
        average = replace(
            average, mixture=PredictiveMixture([part for mixture in mixtures for part in mixture.parts], weights)
        )
    notes = tuple(dict.fromkeys(note for p in predictions for note in p.notes))
    exact = is_exact and all(p.exact and len(p.parts) == 1 for p in predictions)
    return replace(first, parts=[Part(average, is_undefined)], exact=exact, notes=notes)


def _as_mixture(prediction: Prediction) -> PredictiveMixture:
    if len(prediction.parts) == 1 and (mixture := prediction.parts[0].average.mixture):
        return mixture
    draws, rank = torch.from_numpy(prediction.sample(_DRAWS)), 1 + len(prediction.members)
    return PredictiveMixture(
        [dist.Delta(draws, event_dim=draws.dim() - rank)], torch.full(draws.shape[:rank], 1 / _DRAWS)
    )
