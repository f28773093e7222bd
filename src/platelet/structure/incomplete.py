"""Structural EM (Friedman, 1997), for tables with missing cells or hidden nodes.

Each round fits the present graph by EM, draws the gaps from that fit several times over, and searches the
completed rows as if they were data. The drawn rows only propose a graph: it is kept if its score on the observed
cells, with the gaps summed out, is higher.
"""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from platelet.deadline import Deadline
from platelet.errors import PlateletError, listing
from platelet.progress import Progress
from platelet.structure.constraints import Constraints, parents_first
from platelet.structure.gap_layout import missing_cells
from platelet.structure.gap_network import MOST_STEPS, GapNetwork
from platelet.structure.merging import merge
from platelet.structure.problem import StructureProblem
from platelet.structure.scores import Parents, Scorer
from platelet.structure.searches import GraphSearch
from platelet.structure.variables import Variables

COPIES_PER_SHARE = 40  # of the emptiest column: each copy fills one row in so many
CHEAP_CELLS = 50_000  # a small table of labels is copied until it has about this many
MOST_ROWS = 50_000  # of all the copies together
MOST_ROWS_OF_MIXED = 4000  # which cost far more to score
MOST_COPIES = 100
MOST_ROUNDS = 30
HIDDEN_STARTS = 4
PATIENCE = 2  # rounds in a row whose proposal is no better
NO_GAIN = 1e-2  # EM's own tolerance blurs scores this much


class Fitted(NamedTuple):
    parents: Parents
    score: float
    complete: Callable[[int, np.random.Generator], Variables]  # copies of the table, with gaps drawn
    converged: bool

    def reported(self) -> "Fitted":
        """For a fit whose score the user will see."""
        if not self.converged:
            message = (
                f"EM stopped at its limit of {MOST_STEPS} steps, before it converged, so the score may be too low."
            )
            warnings.warn(message, stacklevel=4)
        return self


def fit_graph(problem: StructureProblem, parents: Parents, seed: int) -> Fitted:
    if problem.score.concentration:
        raise PlateletError(
            f"A Bayesian score has no closed form with missing values in {listing(problem.variables.incomplete)}. "
            "Use score='bic', which approximates it."
        )
    network = GapNetwork(problem.variables, parents)
    starts = np.random.default_rng(seed).spawn(HIDDEN_STARTS) if problem.hidden else [None]
    best = max(map(network.fit, starts), key=lambda climb: climb.objective)
    score = best.objective - problem.scorer.cost(parents, network.n_parameters)
    return Fitted(parents, score, partial(network.complete, best.expected), network.has_settled(best))


def score_graph(problem: StructureProblem, parents: Parents, seed: int) -> float:
    """On any table, complete or not."""
    problem = problem.for_scores
    if problem.variables.incomplete:
        return fit_graph(problem, parents, seed).reported().score
    return problem.scorer.graph(parents)


def run_structural_em(
    problem: StructureProblem, search: GraphSearch, constraints: Constraints, seed: int, deadline: Deadline
) -> tuple[Fitted, bool]:
    """The best graph, and whether the rounds ended by themselves."""
    random, copies = np.random.default_rng(seed), _copies(problem.variables)
    latest = fit_graph(problem, _first_graph(problem, constraints), seed)
    # The first graph need not be a tree, so it cannot be the answer to a search for one.
    best = None if search.name in ("chow_liu", "tan") else latest
    idle = 0
    with Progress("Structural EM") as progress:
        for _ in range(MOST_ROUNDS):
            if idle == PATIENCE or (best and deadline.has_passed()):
                break
            completed = Scorer(latest.complete(copies, random), problem.score)
            found = search.run(completed, constraints, int(random.integers(1 << 62)), deadline)
            parents = found.parents
            if best and found.search == "orderings":  # a search that goes wrong in one region may still gain in another
                parents = merge(completed.scored(best.parents), completed.scored(parents)).parents
            if best and found.search == "exact" and parents == latest.parents == best.parents:
                idle = PATIENCE  # a fixed point
                break
            idle += 1
            if best is None or parents != latest.parents:
                latest = fit_graph(problem, parents, seed)
            if best is None or latest.score > best.score + NO_GAIN:
                best, idle = latest, 0
            progress.advance()
    assert best is not None
    return best, idle == PATIENCE and not deadline.was_hit


def _copies(variables: Variables) -> int:
    """An even number, since continuous gaps are drawn in opposite pairs."""
    is_mixed = any(variables.states) and not all(variables.states)
    wanted = COPIES_PER_SHARE * missing_cells(variables).mean(axis=1).max()
    if not is_mixed:
        wanted = max(wanted, CHEAP_CELLS / (variables.rows * len(variables.names)))
    affordable = (MOST_ROWS_OF_MIXED if is_mixed else MOST_ROWS) / variables.rows
    return 2 * math.ceil(min(wanted, affordable, MOST_COPIES) / 2)


def _first_graph(problem: StructureProblem, constraints: Constraints) -> Parents:
    """Hidden nodes start as parents of all the columns that they may, since a node with no edges learns nothing."""
    variables, parents = problem.variables, list(constraints.required)
    for hidden in sorted(map(variables.names.index, problem.hidden)):
        ancestors = {hidden}
        for node in parents_first(parents)[::-1]:
            ancestors.update(parents[node] if node in ancestors else ())
        for child in np.flatnonzero(constraints.permitted[:, hidden]).tolist():
            is_free = child not in ancestors and len(parents[child]) < constraints.most_parents
            if is_free and variables.names[child] not in problem.hidden:
                parents[child] = tuple(sorted({*parents[child], hidden}))
    return parents
