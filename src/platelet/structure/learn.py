"""Learn a graph from a table, or score a given one."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, overload

from platelet.deadline import Deadline
from platelet.errors import require_known, whole_number
from platelet.structure.averaging import posterior_edges
from platelet.structure.bootstrap import REPLICATES, Bootstrap, run_bootstrap
from platelet.structure.fci import orient_fci
from platelet.structure.graphs import read_graph, to_parents
from platelet.structure.incomplete import score_graph
from platelet.structure.learner import BY_TESTS, TREES, Learner, read_learner
from platelet.structure.pc import orient_pc
from platelet.structure.problem import read_problem
from platelet.structure.result import PartialAncestralGraph, Structure
from platelet.structure.scores import DEFAULT_SCORE, ScoreName

if TYPE_CHECKING:
    import pandas as pd


@overload
def learn_structure(data: Any, *, search: Literal["fci"], **options: Any) -> PartialAncestralGraph: ...
@overload
def learn_structure(data: Any, *, search: str = "auto", **options: Any) -> Structure: ...
def learn_structure(  # type: ignore[misc]
    data: Any,
    *,
    score: ScoreName = DEFAULT_SCORE,
    search: str = "auto",
    seed: int = 0,
    required: Iterable[tuple[str, str]] | None = (),
    forbidden: Iterable[tuple[str, str]] | None = (),
    tiers: Iterable[Iterable[str]] | None = (),
    max_parents: int | None = None,
    time_limit: float | None = None,
    hidden: Mapping[str, int] | None = None,
    types: Mapping[str, str] | None = None,
    weights: Any = None,
    tabu: int | None = None,
    restarts: int | None = None,
    target: str | None = None,
    alpha: float | None = None,
    executor: Any = None,
) -> Structure | PartialAncestralGraph:
    """The best graph found, as a `Structure` with a node for each column. Gaps and `hidden` nodes are summed out.

    `score` is "auto", "bic" (or "mdl"), "ebic", "aic", "loglik", "bdeu" (or "bge"), "k2", "dirichlet" or "map"; give
    a score's number as in `("bdeu", 10)`, or `("bic", 2)` for twice the penalty. "auto" is "ebic" if any column is
    continuous, and otherwise "bic".

    `search` is "auto", "exact", "orderings", "hill_climb" (with `tabu`), "chow_liu", "tan" (with `target`), or "pc"
    or "fci" (with `alpha`). "fci" allows for hidden causes, and returns a `PartialAncestralGraph`. "auto",
    "orderings" and "hill_climb" take further `restarts`, which an `executor` runs at once, with the same result.

    `required` and `forbidden` hold (parent, child) pairs, and no edge points back to an earlier one of the `tiers`.
    After `time_limit` seconds the best graph so far is returned. `types` makes a column "categorical" or
    "gaussian", or leaves it out with "ignore". `weights` is a column, or its name, that says how often each row occurs.
    """
    options = dict(locals())
    deadline = Deadline(time_limit)
    learner = read_learner(data, options)
    shared: dict[str, Any] = {"_learner": learner, "_confidence": partial(_confidence, learner)}
    if search not in BY_TESTS:
        found, finished = learner.search(deadline)
        found = learner.reported(found)
        shared |= {"search": found.search, "finished": finished, "steps": found.steps}
        return Structure(score=found.score, _parents=found.parents, **shared)
    skeleton = learner.skeleton(deadline)
    shared |= {"search": search, "finished": not deadline.was_hit, "_untested": skeleton.untested}
    if search == "fci":
        return PartialAncestralGraph(_marks=orient_fci(skeleton, learner.constraints), **shared)
    parents, undecided = orient_pc(skeleton, learner.constraints)
    return Structure(score=learner.score(parents), _parents=parents, _undecided=undecided, **shared)


def bootstrap_structure(data: Any, *, replicates: int = REPLICATES, **options: Any) -> Bootstrap:
    """Learn a graph from each of `replicates` resamples of the rows, and count its edges.

    The `options` are those of `learn_structure`. An `executor` runs the replicates at once, with the same result,
    and a `time_limit` is for each of them.
    """
    defaults = learn_structure.__kwdefaults__ or {}
    for option in options:
        require_known("option", option, sorted(defaults))
    replicates = whole_number("replicates", replicates)
    return run_bootstrap(read_learner(data, defaults | options), replicates)


def _confidence(learner: Learner) -> "pd.DataFrame":
    """Without the executor, which may have been shut down by now."""
    learner = replace(learner, method=replace(learner.method, executor=None))
    if learner.problem.hidden or learner.method.name in (*BY_TESTS, *TREES):
        return run_bootstrap(learner).confidence()
    return posterior_edges(learner.problem, learner.constraints, learner.seed, "auto", None)


def score_structure(
    graph: Any,
    data: Any,
    *,
    score: ScoreName = DEFAULT_SCORE,
    hidden: Mapping[str, int] | None = None,
    types: Mapping[str, str] | None = None,
    weights: Any = None,
    seed: int = 0,
) -> float:
    """Higher is better: BIC is the log-likelihood less (parameters / 2) ln(rows).

    Columns that are not nodes of a DiGraph are left out; a list of edges stands for a graph over all the columns.
    With missing cells or `hidden` nodes, the likelihood is that of the observed cells, maximised by EM.
    """
    nodes = read_graph(graph)
    only = None if isinstance(graph, list | tuple | set) else nodes
    problem = read_problem(data, score, types, hidden, only, weights)
    for node in nodes:
        problem.variables.index(node, "The graph")
    nodes.add_nodes_from(problem.variables.names)
    parents = to_parents(nodes, problem.variables.names)
    problem.refuse_undefined(parents)
    return score_graph(problem, parents, seed)
