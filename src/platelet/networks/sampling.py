"""Draw rows from a network, parents first, and estimate answers from them."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from platelet.errors import DataError
from platelet.factors.discrete.elimination import Scope
from platelet.networks.definition import Definition
from platelet.networks.inference import Evidence


def draw_rows(
    definition: Definition,
    nodes: Collection[str],
    n: int,
    random: np.random.Generator,
    likelihoods: Mapping[str, np.ndarray],
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Codes by node, and each row's log weight.

    A node with evidence is drawn from its table times its likelihood, and the row's weight takes up that
    product's total. For an observed state this is likelihood weighting.
    """
    if not isinstance(n, int | np.integer) or n < 0:
        raise DataError(f"The number of samples must be a whole number, zero or more, but found {n!r}.")
    codes: dict[str, np.ndarray] = {}
    log_weights = np.zeros(n)
    for node in definition.order:
        if node not in nodes:
            continue
        table = definition.tables[node]
        row = np.zeros(n, np.intp)
        for parent, size in zip(definition.parents[node], table.shape, strict=False):
            row *= size
            row += codes[parent]
        bounds = (table * likelihoods.get(node, 1.0)).reshape(-1, table.shape[-1]).cumsum(-1)
        totals = bounds[:, -1]
        if node in likelihoods:
            with np.errstate(divide="ignore"):
                log_weights += np.log(totals)[row]
        # After the division the last possible state ends at exactly 1, so no impossible state is drawn.
        bounds = bounds / np.where(totals > 0, totals, 1.0)[:, None]
        uniform = random.random(n)
        codes[node] = np.zeros(n, np.min_scalar_type(-table.shape[-1]))
        for bound in bounds.T[:-1]:
            codes[node] += uniform >= bound[row]
    return codes, log_weights


class Estimate(NamedTuple):
    probs: np.ndarray
    standard_error: np.ndarray
    effective_samples: float


def estimate(
    definition: Definition,
    joints: Sequence[Scope],
    evidence: Evidence,
    samples: int,
    random: np.random.Generator,
) -> list[Estimate] | None:
    """Each joint's cells given the first row of evidence, or None if no sample agrees with that row."""
    likelihoods = dict(evidence.likelihoods)
    for node, code in evidence.known().items():
        likelihoods[node] = np.arange(len(definition.states[node])) == code
    relevant = definition.ancestors([*likelihoods, *(node for joint in joints for node in joint)])
    codes, log_weights = draw_rows(definition, relevant, samples, random, likelihoods)
    if not np.isfinite(log_weights).any():
        return None
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    squares = weights**2
    effective = float(1 / squares.sum())
    estimates = []
    for joint in joints:
        shape = [len(definition.states[node]) for node in joint]
        cells = np.ravel_multi_index([codes[node] for node in joint], shape)
        probs, inside = (np.bincount(cells, part, math.prod(shape)) for part in (weights, squares))
        # The delta method for a ratio gives a state that was never drawn no error at all, hence the floor.
        variance = inside * (1 - probs) ** 2 + (inside.sum() - inside) * probs**2
        estimates.append(Estimate(probs, np.sqrt(np.maximum(variance, (1 + effective) ** -2)), effective))
    return estimates
