"""Answer a prediction or a density query from a fit, and report what has no answer."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from platelet.data import Table
from platelet.engines.result import PointEstimate, Result
from platelet.errors import NotApplicableError, PlateletError, UndefinedError, listing, whole_number
from platelet.factors.logspace import increments
from platelet.ir.graph import ancestors
from platelet.ir.operations import MOVES
from platelet.posterior.averaging.weighted import Average
from platelet.posterior.marginals import disagreement, tied_optima
from platelet.predict.counts import scorable, without_new_counts
from platelet.predict.interventions import Intervention
from platelet.predict.prediction import Part, Prediction
from platelet.predict.question import Question
from platelet.predict.surprises import with_surprises_integrated
from platelet.predict.targets import with_predicted_target, without_stand_ins
from platelet.predict.turns import Turn, TurnPrediction, given_turn
from platelet.tracing import Program, Site, isolated
from platelet.tracing.axes.weights import as_one_plate, merged
from platelet.tracing.loops.names import turn_called
from platelet.tracing.placement import Device
from platelet.tracing.rows.new_rows import in_given_order, new_rows
from platelet.tracing.rows.request import NewRows

IMPOSSIBLE = "what is given has probability zero under the fit, which leaves 0/0"
UNSETTLED = "it depends on a tie, or on parameters that the data leaves undetermined"


@dataclass(eq=False)
class Query:
    """A target and new rows, which are bound to the program once, however many of its fits are asked."""

    program: Program
    target: str
    given: Table | Program
    new: str | Collection[str] | None = None
    unknown: str = "error"
    do: Any = None
    assume_identified: bool = False
    _whole: NewRows | None = field(default=None, init=False)

    def predict(self, result: Result, seed: int, is_batch: bool = False, device: Device | None = None) -> Prediction:
        """An undefined answer is an error for a single row, unless it `is_batch`."""
        program, target, given = self.program, self.target, self.given
        if isinstance(given, Table) and (turn := given_turn(program, target, given, self.new, self.unknown)):
            if self.do is not None:
                raise NotApplicableError(
                    f"{target!r} is one turn of a loop, and do= serves whole sites. Predict them all."
                )
            return _predict_turn(program, result, target, turn, seed, device)
        trained = site_called(program, target)
        _require_distribution(trained, target)
        name = trained.name
        intervention = None if self.do is None else Intervention.of(program, self.do, trained)
        given = intervention.written_into(program, given) if intervention and isinstance(given, Table) else given
        table = given if isinstance(given, Table) else given.binding.table
        if intervention and not self.assume_identified:
            intervention.require_identified(program, trained, table)
        read, notes = without_new_counts(program, given, name) if isinstance(given, Table) else (given, [])
        parts = []
        causes: dict[str, None] = {}
        for bound in self._bound(read, trained):
            rows, belief = intervention.applied(bound, result.belief) if intervention else (bound, result.belief)
            rows, changes = with_predicted_target(rows, trained)
            question = Question(program, belief, rows.on(device), rows.site(name).name).with_ranges(seed)
            site = question.rows.site(name)
            average, impossible, unsettled = _answer(question, seed)
            parts.append(
                Part(average, (impossible | unsettled).expand(site.cell_shape), rows.rows, question.pools_rows)
            )
            causes |= {
                cause: None for cause, marks in ((IMPOSSIBLE, impossible), (UNSETTLED, unsettled)) if marks.any()
            }
            notes += [*(note for note in changes if note not in notes), *_validity_notes(question, average)]
            notes += [f"New in plate {plate!r}: {listing(labels)}." for plate, labels in rows.members.items()]
        notes += [*absent_columns(program, bound, trained), *table.merges]
        axis, members = _members(program, rows, site, table, sum(len(p.rows) for p in parts if p.rows is not None))
        exact = (result.exact or isinstance(result.belief, PointEstimate)) and all(part.average.exact for part in parts)
        prediction = Prediction(site.but(name=name), parts, axis, members, exact, tuple(notes), seed)
        if causes:
            cells = int(np.prod([len(labels) for labels in members]))
            if cells == 1 and not is_batch:
                raise _undefined(name, causes, rows)
            note = f"{prediction.n_undefined} of {cells} predictions are undefined: {' or '.join(causes)}."
            prediction = replace(prediction, notes=(*notes, note))
        return prediction

    def _bound(self, given: Table | Program, target: Site) -> Iterator[NewRows]:
        """Rows that come in blocks are not kept, since the blocks are there to save memory."""
        for rows in [self._whole] if self._whole else new_rows(self.program, given, target, self.new, self.unknown):
            self._whole = rows if rows.rows is None else None
            yield rows


def _validity_notes(question: Question, average: Average) -> list[str]:
    """With nothing observed, only an invalid distribution takes weight from a draw."""
    if question.evidence or question.required or question.target is None:
        return []
    shares = average.log_total[average.log_total > -torch.inf]
    if question.program.domains.is_proved(question.target) or not (shares < math.log(0.99)).any():
        return []
    return [
        f"For some rows, up to {1 - shares.min().exp():.0%} of the posterior gives {question.target} an invalid "
        "argument. Their predictions are from the rest."
    ]


def _predict_turn(
    program: Program, result: Result, name: str, turn: Turn, seed: int, device: Device | None
) -> Prediction:
    rows, site, place = turn
    _require_distribution(site, name)
    question = Question(program, result.belief, rows.on(device), site.name, is_joint=True).with_ranges(seed)
    site = question.program.sites[site.name]
    average, impossible, unsettled = _answer(question, seed)
    for cause, marks in ((IMPOSSIBLE, impossible), (UNSETTLED, unsettled)):
        if marks.expand(site.cell_shape)[place].any():
            raise _undefined(name, [cause], rows)
    parts = [Part(average, torch.zeros(site.cell_shape, dtype=torch.bool))]
    shown = site.but(name=name, shape=site.shape[len(place) :], plates=(), data=None)
    exact = average.exact and (result.exact or isinstance(result.belief, PointEstimate))
    kind = TurnPrediction if place else Prediction
    return kind(shown, parts, None, [range(size) for size in shown.cell_shape], exact, (), seed, *place)


def _require_distribution(site: Site, name: str) -> None:
    if site.kind in ("factor", "param"):
        raise PlateletError(f"{name!r} is a {site.kind} site, which has no distribution to predict.")


def _undefined(name: str, causes: Collection[str], rows: NewRows) -> UndefinedError:
    return UndefinedError(
        f"There is no prediction of {name!r}: {' and '.join(causes)}. "
        f"Given: {listing(sorted(rows.given)) or 'nothing'}. "
        "A prior with estimate='bayes' gives every possible case some probability."
    )


def absent_columns(program: Program, rows: NewRows, target: Site) -> list[str]:
    """A note on what training had for each row, and these rows have not, if they have anything."""
    table = rows.program.binding.table
    sites = [site for site in program.sites.values() if not rows.new.isdisjoint(site.repeats) and site.holds_data]
    sites = [site for site in sites if site.columns or site.name not in rows.given]
    keys = dict.fromkeys(
        key for site in sites if site.name != target.name for key in site.columns or sorted(site.fed_by)
    )
    whole = {key for site in sites if site.name in table.columns for key in site.columns or ()}
    absent = [key for key in keys if table.find(key) is None and key not in whole and key not in target.fed_by]
    return [f"Not given, and so summed out: {listing(absent)}."] if absent and rows.has_cells else []


def site_called(program: Program, target: str) -> Site:
    """A longer sequence has sites that training did not, such as y_12. An earlier turn stands in for one."""
    target = program.key_for(target)
    if target in program.sites:
        return program.sites[target]
    fed = [site for site in program.sites.values() if target in site.fed_by and site.observed is not None]
    if target in program.aliases:
        site = program.site(target)
        if site.mask is not None and len(shares := [s.name for s in fed if s.observed is site.observed]) > 1:
            raise NotApplicableError(
                f"The rows of {target!r} are shared out among the sites {listing(shares)}. Predict one of those, or "
                "write one site that picks its arguments with torch.where."
            )
        return site
    if len(fed) == 1:
        steps = [node.op for node in ancestors(fed[0].every_node[-1:]) if node.inputs]
        if fed[0].shape and fed[0].fed_by == {target} and MOVES.issuperset(steps):
            return fed[0]  # as `y` is for obs=y[1:]
        raise NotApplicableError(
            f"The model gives no distribution to {target!r}, only to what it computes from it for {fed[0]}. Predict "
            f"{fed[0].name!r}, and convert its .sample() back."
        )
    stem = target.rstrip("0123456789")
    like = [site for site in program.sites.values() if site.loops and site.name.rstrip("0123456789") == stem]
    return replace(like[-1], name=target) if like else program.site(target)


def _answer(question: Question, seed: int) -> tuple[Average, Tensor, Tensor]:
    """The average, with the cells where the evidence is impossible and those where equally good fits disagree."""
    averages, seed = [], whole_number("seed", seed, 0)
    for belief in (question.belief, *tied_optima(question.belief)):
        with isolated(seed, question.program.cells):
            averages.append(replace(question, belief=belief).answer(seed))
    with isolated(seed):
        rank = len(question.target.cell_shape) if question.target else averages[0].log_total.dim()
        unsettled = disagreement(averages, rank)
    first = averages[0]
    impossible = ~(first.log_total > -torch.inf)
    if first.probs is not None:  # or the target's own distribution is invalid
        impossible = impossible | first.probs[..., 0].isnan()
    return first, impossible & ~unsettled, unsettled


def _members(
    training: Program, rows: NewRows, site: Site, given: Table, total: int
) -> tuple[int | None, list[Sequence[Any]]]:
    members: list[Sequence[Any]] = [range(size) for size in site.cell_shape]
    axis = None
    groups = {
        rows.twins.get(plate, plate): labels
        for name, labels in rows.members.items()
        for plate in training.axes[name].repeats
    }
    for plate in site.plates:
        place = len(site.cell_shape) + site.cell_axis(plate)
        own = groups.get(plate.name)
        if plate.name not in rows.new:
            members[place] = training.members(training.plates[plate.name])
        else:
            axis, members[place] = place, members[place] if own is None else own
    axis = 0 if axis is None and total else axis
    if axis is not None and not groups.keys() & {plate.name for plate in site.plates}:
        count = total or len(members[axis])
        members[axis] = given.index if given.index is not None and len(given.index) == count else range(count)
    if site.columns and len(members) > 1 and len(members[-1]) == len(site.columns) and axis != len(members) - 1:
        members[-1] = site.columns
    return axis, members


def _axis_to_score(program: Program, table: Table) -> str | None:
    """That of the rows, unless the given observations belong to another."""
    observed = [site for site in program.sites.values() if site.plates and site.holds_data]
    given = [site for site in observed if any(map(table.find, (site.name, *site.fed_by)))]
    homes = [program.rows if program.rows in site.plates and program.rows else site.plates[0] for site in given]
    axes = dict.fromkeys(program.axis_of(plate.name) for plate in homes)
    if len(axes.keys() - {name for own in program.groups.values() for name in own}) > 1:
        raise PlateletError(f"The rows belong to the plates {listing(axes)}. Score each apart.")
    name = program.row_axis if program.row_axis in axes or not axes else next(iter(axes))
    axis = program.axes[name]
    loose = [
        site for site in map(program.sites.__getitem__, axis.loose) if not (axis.is_symbolic and site.is_normal_vector)
    ]
    loose = [site for site in loose if not turn_called(program, site.name)]  # a loop's first turn is behind new rows
    if loose and (axis.repeats or any(site.kind == "factor" for site in loose)):
        raise NotApplicableError(
            f"There is no density for each row, since {loose[0]} depends on all the rows at once. Put it in their "
            "plate, with a term for each row."
        )
    return name if axis.is_symbolic or not program.plates.keys().isdisjoint(axis.repeats) else None


def log_prob(
    program: Program,
    result: Result,
    table: Table | Program,
    unknown: str,
    seed: int,
    without: Site | None = None,
    device: Device | None = None,
) -> np.ndarray:
    """The predictive log density of each row, leaving out one site if asked; NaN where equally good fits disagree."""
    found, draws, training = [], [], program
    if isinstance(table, Program):
        scored: str | None = program.row_axis
    else:
        table = scorable(program, table) if unknown == "error" else table
        program = as_one_plate(program) if table.is_frame or program.binding.table.is_frame else program
        scored = _axis_to_score(program, table)
        program = merged(program, [scored]) if scored == program.row_axis else program
    for bound in new_rows(program, table, without, scored, unknown):
        rows = without_stand_ins(bound, program)
        by_step = any(site.is_chain for site in rows.program.sites.values())
        question = Question(program, result.belief, rows.on(device), None, by_step).with_ranges(seed)
        average, _, unsettled = _answer(question, seed)
        plate = rows.program.rows if scored else None
        plate = rows.program.plates.get(rows.twins.get(scored, ""), plate) if scored else None
        values = torch.where(unsettled, torch.nan, average.log_total)
        if plate is None or not any(rows.program.sites[name].is_evidence for name in question.fresh):
            values = values.sum().expand(plate.size if plate else 1)
        elif plate in question.conditional.units or plate.size == 1:
            values = values.movedim(plate.dim, 0).reshape(values.shape[plate.dim], -1).sum(1).expand(plate.size)
            values = increments(values) if by_step else values
        else:
            raise PlateletError(
                "The rows depend on one another through a discrete latent, so score them one at a time."
            )
        found.append((rows, values.numpy()))
        is_drawn = not average.exact and average.effective.numel() == len(values) and not (by_step or rows.is_coupled)
        draws.append((rows, average.effective.flatten().numpy() if is_drawn else np.full(len(values), np.inf)))
    if isinstance(table, Program) or without is not None or scored != program.row_axis:
        return in_given_order(found)
    return with_surprises_integrated(training, result.belief, table, in_given_order(found), in_given_order(draws))
