"""Each training row's log likelihood in each draw, and from those its density when it is left out of the fit."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from platelet.density.joint import Joint
from platelet.engines.planner import choose
from platelet.engines.problem import Problem
from platelet.errors import NotApplicableError
from platelet.posterior.adaptive import Adapter
from platelet.posterior.conditional import Conditional
from platelet.program import isolated

if TYPE_CHECKING:
    from platelet.posterior.posterior import Posterior

UNRELIABLE_SHAPE = 0.7  # of the importance ratios' Pareto tail
_REFITTED_SHAPE = 0.4
_MOST_REFITS = 200
_INNER_DRAWS = 64


def log_likelihoods(posterior: "Posterior") -> np.ndarray:
    """(chains, draws, rows). A row's own latents are integrated out, since leaving the row out leaves them unknown."""
    posterior.require_rows("The log likelihood of each row")
    program = posterior.program
    if program.rows is None or program.is_empty:
        raise NotApplicableError("the data is in no plate of rows")
    rows = program.rows
    with isolated(posterior.options.seed):
        known = {name for name, site in program.sites.items() if rows not in site.plates}
        joint = Joint(program, given=known, omit=known)
        drawn = [site.name for site in joint.valued if site.name not in known]
        conditional = Conditional(program, None, known, drawn)
        if rows not in conditional.units:
            raise NotApplicableError("the rows depend on one another")
        draws = {site.name: posterior.draws(site.name) for site in joint.valued if site.name in known}
        chains, length = posterior.shape_of_draws
        worlds, count = {name: torch.from_numpy(v).flatten(0, 1) for name, v in draws.items()}, chains * length

        def by_row(cells: Tensor) -> Tensor:
            return cells.movedim(rows.dim, 1).reshape(len(cells), cells.shape[rows.dim], -1).sum(2)

        if drawn:
            adapter = Adapter.of(conditional)
            if adapter.turns > 1:
                raise NotApplicableError("the rows depend on one another")
            repeats = 1 if adapter.is_gaussian else _INNER_DRAWS
            weights = (chunk.unflatten(0, (repeats, -1)) for _, chunk in adapter.draws(worlds, count, repeats))
            parts = [chunk.logsumexp(0) - math.log(repeats) for chunk in weights]
        else:
            parts = [piece.log_weights for piece in conditional.slices(worlds, torch.zeros(count), lambda x: x)]
        return torch.cat([by_row(part) for part in parts]).expand(count, rows.size).reshape(chains, length, -1).numpy()


@dataclass(frozen=True)
class LeftOut:
    log_densities: np.ndarray  # of each row, given all the others
    shapes: np.ndarray  # Pareto k; minus infinity where the density is exact


def _importance_weights(values: np.ndarray) -> tuple[np.ndarray, float]:
    """Normalised log weights that take a row's log-likelihoods out of the draws, and their Pareto k."""
    from arviz_stats.base import array_stats

    tail = np.sort(values)[: int(min(len(values) / 5, 3 * len(values) ** 0.5))]
    if len(tail) >= 5 and tail[0] < tail[-1]:
        with np.errstate(all="ignore"):
            smoothed, shape = array_stats.psislw(values.copy())
        if not np.isnan(smoothed).any():
            return smoothed, float(shape)
    # A few values that recur have no tail to smooth.
    return -values - np.logaddexp.reduce(-values), 0.0 if len(tail) >= 5 else np.inf


def leave_one_out(posterior: "Posterior") -> LeftOut:
    """By Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry 2017). A weighted row loses one of its copies.

    A closed form is cheap to fit again, so its doubtful rows are exact: the ratio of the evidences with and without.
    """
    program, pointwise = posterior.program, log_likelihoods(posterior)
    weights = torch.from_numpy(program.frequencies)
    densities, shapes = np.zeros(program.n_rows), np.full(program.n_rows, -np.inf)
    for row in weights.nonzero().flatten().tolist():
        values = pointwise[..., row].ravel()
        log_weights, shapes[row] = _importance_weights(values)
        densities[row] = np.logaddexp.reduce(log_weights + values)
    shapes = np.nan_to_num(shapes, nan=np.inf, posinf=np.inf, neginf=-np.inf)
    if posterior.exact and posterior.log_evidence is not None:
        is_discrete = not Problem(program, posterior.options).integrated or len(posterior.result.belief.weights) > 1
        doubtful = (weights.numpy() >= 1) & (is_discrete | (shapes > _REFITTED_SHAPE))
        for row in sorted(np.flatnonzero(doubtful), key=lambda row: -shapes[row])[:_MOST_REFITS]:
            with isolated():
                fewer = replace(program, weights=weights.index_add(0, torch.tensor([row]), -torch.ones(1)))
                try:
                    without = choose(Problem(fewer, posterior.options), "exact").plan.run().log_evidence
                except NotApplicableError:  # its closed form does not take weights
                    break
                assert without is not None
                densities[row], shapes[row] = posterior.log_evidence - without(), -np.inf
    return LeftOut(densities, shapes)
