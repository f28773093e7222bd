"""Questions about a whole sequence: its most probable states, and what comes after it."""

import math
from dataclasses import replace

import numpy as np
import torch

from platelet.data import Column, Table
from platelet.density.joint import Joint
from platelet.engines.result import PointEstimate, Result
from platelet.errors import PlateletError, UndefinedError, whole_number
from platelet.factors.discrete.contraction import pick_a_best
from platelet.posterior.averaging.routes import Averager
from platelet.posterior.tables import label_array
from platelet.predict.prediction import Part, Prediction
from platelet.predict.question import Question
from platelet.predict.turns import given_turn
from platelet.tracing import Program, isolated
from platelet.tracing.placement import Device
from platelet.tracing.rows.appending import appended
from platelet.tracing.rows.new_rows import new_rows
from platelet.tracing.rows.request import NewRows


def most_probable(program: Program, result: Result, name: str, given: Table | None) -> np.ndarray:
    """The jointly most probable states of a discrete site, at the estimate or at the posterior mean."""
    turn = None if given is None else given_turn(program, name, given, None, "error")
    whole, *index = program.turns.get(name, (name,))
    site, belief = turn.site if turn else program.site(whole), result.belief
    if not site.n_states:
        raise PlateletError(f"Site {name!r} has no states. Use .mean().")
    continuous = {key: value for key, value in belief.samples.items() if not program.sites[key].is_discrete}
    values = {key: torch.tensordot(belief.weights, value, 1)[None] for key, value in continuous.items()}
    values |= {key: value[:1] for key, value in belief.samples.items() if isinstance(belief, PointEstimate)}
    if given is not None:
        rows, *others = [turn.rows] if turn else new_rows(program, given, site, None, "error")
        if others or rows.twins:
            raise PlateletError("Some rows of `given` are in new groups, whose latents are unknown. Use .predict().")
        values = {key: value for key, value in values.items() if rows.new.isdisjoint(program.sites[key].repeats)}
        program, site = rows.program, rows.program.sites[site.name]
    with isolated():
        state = values[site.name][0] if site.name in values else _best_states(program, site.name, values)
    return label_array(site.labels)[site.encode(state)[turn.place if turn else tuple(index)].numpy()]


def _best_states(program: Program, name: str, values: dict[str, torch.Tensor]) -> torch.Tensor:
    site = program.sites[name]
    if not site.is_latent:
        return site.observed_values()
    # The turns of a `pyro.markov` loop are one path.
    loops = {loop.name for loop in site.loops if loop.is_chain}
    path = [
        n
        for n, s in program.sites.items()
        if s is site or (s.is_discrete and not s.holds_data and loops & set(s.repeats))
    ]
    joint = Joint(program, include=path, given=values, omit=values)
    if lacking := [other.name for other in joint.valued if other.name not in values]:
        raise PlateletError(f"The most probable states would need {lacking[0]!r} integrated out. Use .probs().")
    eliminated = joint.eliminate({s.name: values[s.name] for s in joint.valued}, joint.contraction(maximise=path))
    if not eliminated.log_total.sum() > -math.inf:
        raise UndefinedError("What is given has probability zero under the fit, so no states are most probable.")
    chosen = eliminated.choose(pick_a_best, [1] * (program.depth + 1), path)
    return joint.variables[name].values_for(chosen[name])[0]


def forecast(
    program: Program,
    result: Result,
    target: str,
    steps: int,
    given: Table | None,
    seed: int,
    device: Device | None = None,
) -> Prediction:
    """Extend the last sequence, of the training rows or of `given`, by rows in which nothing is observed."""
    chains = [site for site in program.sites.values() if site.is_chain]
    if not chains or program.rows is None:
        raise PlateletError(
            "A forecast needs a MarkovChain site, or a loop that is one. For any other loop, pad the data with None "
            "and predict the later sites."
        )
    steps, seed = whole_number("steps", steps, 1), whole_number("seed", seed, 0)
    history = program.binding.table if given is None else given
    numbering = {name for site in chains if site.spec for name in site.spec.argument("sequence").arguments}
    keys = {key for site in program.sites.values() if program.rows in site.plates for key in site.fed_by}
    found = {key: column.array() for key in sorted(keys | numbering) if (column := history.find(key)) is not None}
    if not found.keys() - numbering:
        raise PlateletError("A forecast continues a sequence, and there is none. Pass its rows as given=.")
    length = max(map(len, found.values()))
    last = np.ones(length, bool)
    for name in numbering & found.keys():
        last &= found.pop(name) == history.find(name).array()[-1]  # type: ignore[union-attr]
    columns = {}
    for key, values in found.items():
        gaps = np.full((steps, *values.shape[1:]), None if values.dtype == object else np.nan)
        columns[key] = Column.of(key, np.concatenate([values[last], gaps]))
    site = program.site(target)
    if program.rows not in site.plates or site.kind != "sample":
        raise PlateletError(f"Site {target!r} is not drawn at each step, so it cannot be forecast.")
    if given is None and program.axes[program.row_axis].obstacle:  # the steps keep their places in all the rows
        last = np.ones(length, bool)
        future = {key: Column.of(key, column.array()[-steps:]) for key, column in columns.items()}
        numbers = {key: column.array()[-1:] for key in numbering if (column := history.find(key))}
        future |= {key: Column.of(key, np.repeat(number, steps)) for key, number in numbers.items()}
        rows = NewRows(appended(program, Table(future), None), frozenset([program.rows.name]))
    else:
        (rows,) = new_rows(program, Table(columns), None, None, "error")
    if not site.is_chain:  # an unobserved twin is predicted, so that the site's own history still counts
        twin = replace(rows.program.sites[site.name], name=f"next {site.name}", data=None)
        rows = replace(rows, program=replace(rows.program, sites=rows.program.sites | {twin.name: twin}))
    question = Question(program, result.belief, rows.on(device), site.name if site.is_chain else twin.name)
    with isolated(seed):  # the posterior has already weighed the training rows
        average = question.answer(seed) if given else Averager(program, result.belief, question.conditional, seed).run()
    if not (average.log_total > -math.inf).all():
        raise UndefinedError("What is given has probability zero under the fit, so nothing follows from it.")
    shown = rows.program.sites[site.name]
    axis = len(shown.cell_shape) + shown.cell_axis(rows.program.plates[program.rows.name])
    members = [range(1, steps + 1) if place == axis else range(size) for place, size in enumerate(shown.cell_shape)]
    part = Part(average, torch.zeros(shown.cell_shape, dtype=torch.bool))
    exact = average.exact and (result.exact or isinstance(result.belief, PointEstimate))
    return Prediction(shown, [part], axis, members, exact, (), seed, first=int(last.sum()))
