"""One way to learn a graph from one table, and the same way on resampled rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from platelet.deadline import Deadline
from platelet.errors import PlateletError, whole_number
from platelet.executors import each
from platelet.progress import Progress
from platelet.structure.constraints import Constraints, read_constraints
from platelet.structure.equivalence import Edge, undecided_edges
from platelet.structure.fci import orient_fci, separate_distant_pairs
from platelet.structure.gap_layout import missing_cells
from platelet.structure.graphs import to_marks
from platelet.structure.incomplete import run_structural_em, score_graph
from platelet.structure.independence import IndependenceTests
from platelet.structure.pc import orient_pc
from platelet.structure.problem import StructureProblem, read_problem
from platelet.structure.scores import Parents
from platelet.structure.searches import GraphSearch, Outcome
from platelet.structure.skeleton import Skeleton, find_skeleton

BY_TESTS = ("pc", "fci")
TREES = ("chow_liu", "tan")
ALPHA = 0.01


class Replicate(NamedTuple):
    marks: np.ndarray
    finished: bool


@dataclass(frozen=True)
class Learner:
    problem: StructureProblem
    constraints: Constraints
    method: GraphSearch
    seed: int
    time_limit: float | None  # of each replicate

    def search(self, deadline: Deadline) -> tuple[Outcome, bool]:
        """By score. Also returns whether the search ended by itself."""
        if self.problem.variables.incomplete:
            best, finished = run_structural_em(self.problem, self.method, self.constraints, self.seed, deadline)
            return Outcome(best.parents, best.reported().score, "structural_em"), finished
        return self.method.run(self.problem.scorer, self.constraints, self.seed, deadline), not deadline.was_hit

    def reported(self, found: Outcome) -> Outcome:
        """A search's scores have a term for each constant number, which is the same in every graph."""
        if self.problem.for_scores is self.problem:
            return found
        score = self.score(found.parents)
        steps = found.steps and [step._replace(score=step.score - found.score + score) for step in found.steps]
        return found._replace(score=score, steps=steps)

    def skeleton(self, deadline: Deadline) -> Skeleton:
        """By tests. Two nodes with no edge permitted between them may still share a hidden cause, so FCI tests them."""
        tests, permitted = IndependenceTests(self.problem.variables), self.constraints.permitted
        is_fci, pairs = self.method.name == "fci", combinations(range(len(permitted)), 2)
        edges = [pair for pair in pairs if is_fci or permitted[pair] or permitted[pair[::-1]]]
        skeleton = find_skeleton(tests, self.constraints, edges, self.method.alpha or ALPHA, deadline)
        if is_fci:
            separate_distant_pairs(skeleton, tests.p_value)
        return skeleton

    def score(self, parents: Parents) -> float:
        return score_graph(self.problem, parents, self.seed)

    def undecided(self, parents: Parents) -> set[Edge]:
        """The edges that point the other way in an equivalent graph that meets the constraints."""
        edges = [(parent, child) for child, own in enumerate(parents) for parent in own]
        return undecided_edges(parents, [edge for edge in edges if self.constraints.settles(*edge)])

    def replicates(self, count: int) -> Iterator[Replicate]:
        seeds = np.random.default_rng(self.seed).integers(1 << 62, size=count).tolist()
        alone = replace(self, method=replace(self.method, executor=None))
        with Progress("Bootstrap", count) as progress:
            for replicate in each(self.method.executor, alone._replicate, seeds):
                yield replicate
                progress.advance()

    def _replicate(self, seed: int) -> Replicate:
        variables, deadline = self.problem.variables, Deadline(self.time_limit)
        rows = np.random.default_rng(seed).integers(int(variables.rows), size=int(variables.rows))
        variables = replace(variables, values=[column[rows] for column in variables.values])
        incomplete = [name for name, gaps in zip(variables.names, missing_cells(variables), strict=True) if gaps.any()]
        problem = replace(self.problem, variables=replace(variables, incomplete=tuple(incomplete)))
        learner = replace(self, problem=problem, seed=seed)
        if self.method.name == "fci":
            return Replicate(orient_fci(learner.skeleton(deadline), self.constraints), not deadline.was_hit)
        if self.method.name == "pc":
            return Replicate(to_marks(*orient_pc(learner.skeleton(deadline), self.constraints)), not deadline.was_hit)
        outcome, finished = learner.search(deadline)
        return Replicate(to_marks(outcome.parents, self.undecided(outcome.parents)), finished)


def read_learner(data: Any, options: Mapping[str, Any]) -> Learner:
    """The `options` are all the keywords of `learn_structure`."""
    search, hidden, max_parents = options["search"], options["hidden"], options["max_parents"]
    method = GraphSearch(search, *(options[field.name] for field in fields(GraphSearch)[1:]))
    seed = whole_number("seed", options["seed"], 0)
    problem = read_problem(data, options["score"], options["types"], hidden, weights=options["weights"])
    known = options["required"], options["forbidden"], options["tiers"]
    constraints = read_constraints(problem.variables, *known, max_parents, search in TREES)
    problem.refuse_undefined(constraints.required)
    if search in BY_TESTS and max_parents is not None:
        raise PlateletError(
            f"search={search!r} keeps every edge that its tests find. Drop max_parents, or use a score."
        )
    if search in BY_TESTS and hidden:
        raise PlateletError(
            f"search={search!r} cannot test a node that has no column. Drop hidden=; search='fci' allows for hidden "
            "causes without being told of them."
        )
    return Learner(problem, constraints, method, seed, options["time_limit"])
