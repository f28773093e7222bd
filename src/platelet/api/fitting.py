"""Fit a model, or say how it would be fitted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from platelet import deadline
from platelet.api.posterior import Posterior
from platelet.data import read_data
from platelet.data.partitions import is_partitioned
from platelet.engines.costs import Cost
from platelet.engines.planner import choose, noting_deadline
from platelet.engines.problem import Options
from platelet.errors import UndefinedError, whole_number
from platelet.posterior.ranges import problem_of, solved
from platelet.posterior.simulation import draw_from_prior
from platelet.tracing import Program, Site, isolated, read_program
from platelet.tracing.axes.labels import indicator_notes
from platelet.tracing.axes.weights import spelled_out
from platelet.tracing.binding import Binding, Model
from platelet.tracing.checks import refuse_ignored_data
from platelet.tracing.loops.names import as_written, by_rolled_site
from platelet.tracing.rows.steps import read_steps

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd


def fit(
    model: Model,
    data: Any = None,
    *,
    estimate: str = "bayes",
    method: str = "auto",
    seed: int = 0,
    weights: Any = None,
    init: Any = None,
    **options: Any,
) -> Posterior:
    """Learn a model's latents from data: a DataFrame, a mapping, a file's path, a Dask DataFrame or a Parquet folder.

    `estimate` is "bayes", "map" or "ml". `method` is "auto", or one of "exact", "em", "optimize", "svi" and "mcmc".
    `weights` are row frequencies, or the name of their column. `init` maps sites to starting values. The options
    are `chains`, `draws`, `warmup`, `max_iter`, `tol`, `restarts`, `guide`, `batch_size`, `progress`, `executor`,
    `device`, `target_accept` and `time_limit`, which is in seconds.
    """
    settings = Options.of(estimate=estimate, seed=seed, init=init, **options)
    if not is_partitioned(data):
        with deadline.within(settings.time_limit):  # reading counts too
            program = _read(model, data, weights, settings)
            refuse_ignored_data(program)
            return fit_program(program, settings, method)
    from platelet.partitioned import Partitioned, choose_partitioned

    with isolated(settings.seed), deadline.within(settings.time_limit):
        problem = Partitioned.read(model, data, weights, settings)
        chosen, plan, _ = choose_partitioned(problem, method)
        program, result, memory = plan.run()
        result = noting_deadline(result, settings)
    result = result.noting(data_notes(problem.sample.program))
    return Posterior(program, settings, chosen, plan.reason, result, memory)


def _read(model: Model, data: Any, weights: Any, options: Options) -> Program:
    """A Pyro guide samples each turn of a loop by its own name."""
    return read_program(model, read_steps(model, data), weights=weights, roll=not callable(options.guide))


def fit_program(program: Program, options: Options, method: str = "auto") -> Posterior:
    options = replace(options, init=by_rolled_site(program, options.init))
    with isolated(options.seed, program.cells):
        program = spelled_out(program) if options.estimate == "bayes" and program.weights is not None else program
        program, choice, result = solved(program, options, method)
        return Posterior(program, options, choice.method, choice.plan.reason, result.noting(data_notes(program)))


def data_notes(program: Program) -> tuple[str, ...]:
    """How the data was read, which is the same under every estimate."""
    return *program.binding.merges, *indicator_notes(program)


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """How a model was read, and which engine would fit it. `rejected` says why the preferred ones do not apply."""

    program: Program
    estimate: str
    method: str
    reason: str
    rejected: dict[str, str]
    cost: Cost | None = None  # roughly, in steps and seconds; a closed form has none

    @cached_property
    def roles(self) -> dict[str, str]:
        return {site.name: _role(site) for site in self._sites}

    @cached_property
    def _sites(self) -> list[Site]:
        """The turns of rolled sites come last."""
        sites = self.program.sites.values()
        return list({site.name: site for site in (*sites, *as_written(self.program, sites))}.values())

    @cached_property
    def sites(self) -> "pd.DataFrame":
        import pandas as pd

        rows = {
            site.name: {
                "role": self.roles[site.name],
                "distribution": site.spec.family.__name__ if site.spec else "",
                "plates": ", ".join(site.repeats),
                "shape": site.shape,
                "parents": ", ".join(self.program.parents(site)),
                "missing": _count_missing(self.program, site),
            }
            for site in self._sites
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("site")

    @property
    def reasons(self) -> list[str]:
        """`reason` and `rejected`, as sentences."""
        passed_over = [f"Why not {name}: {why.rstrip('.')}." for name, why in self.rejected.items()]
        return [f"How: {self.reason}.", *passed_over]

    def __repr__(self) -> str:
        table = self.sites.iloc[: len(self.program.sites)]
        lines = [table.to_string(max_rows=60), "", f"Method for {self.estimate}: {self.method}.", *self.reasons]
        return "\n".join([*lines, f"Expected cost: {self.cost}."] if self.cost else lines)


def _role(site: Site) -> str:
    if site.kind in ("deterministic", "factor"):
        return site.kind
    return "observed" if site.holds_data else site.role or "local"


def _count_missing(program: Program, site: Site) -> int:
    """Entries of its value. A site whose data is all gaps keeps none of it."""
    if site.missing is not None:
        return int(site.missing.sum())
    is_all_gaps = site.holds_data and site.kind == "sample" and not site.is_evidence and program.binding.n_rows
    return math.prod(site.shape) if is_all_gaps else 0


def explain(
    model: Model, data: Any = None, *, method: str = "auto", weights: Any = None, **options: Any
) -> Explanation:
    """Each site's role and plates, and the engine that `fit` would use with the same arguments."""
    settings = Options.of(**options)
    with isolated(settings.seed):
        if is_partitioned(data):
            from platelet.partitioned import Partitioned, choose_partitioned

            problem = Partitioned.read(model, data, weights, settings)
            chosen, plan, rejected = choose_partitioned(problem, method)
            reason = f"{plan.reason}. The shapes and gaps above are those of a sample"
            return Explanation(problem.sample.program, settings.estimate, chosen, reason, rejected)
        program = _read(model, data, weights, settings)
        settings = replace(settings, init=by_rolled_site(program, settings.init))
        choice = choose(problem_of(program, settings), method)
        try:
            cost = choice.plan.cost()
        except UndefinedError:  # the step that was timed met what only a fit can judge
            cost = None
    return Explanation(program, settings.estimate, choice.method, choice.plan.reason, choice.rejected, cost)


def simulate(
    model: Model,
    data: Any = None,
    *,
    n: int | None = None,
    seed: int = 0,
    draws: int | None = None,
    sites: Sequence[str] | None = None,
) -> "pd.DataFrame | dict[str, np.ndarray]":
    """Draw a data set of `n` rows from the prior. `data` supplies covariates, and may fix sites such as parameters.

    The result is a DataFrame, with the parameters in `.attrs["parameters"]`, or a mapping if it is no flat table.
    With `draws` it is a dictionary of the `sites`, by default all, each with a first axis of draws. Outcomes that
    `data` holds are then drawn afresh, so the training data itself gives a prior predictive check.
    """
    n = None if n is None else whole_number("n", n, 0)
    table = read_data(data)
    n = Binding(model, table).traced_rows if n is None else n
    return draw_from_prior(read_program(model, table, n=n, roll=False), seed, draws, sites)
