"""Variational inference: a Gaussian fitted to the continuous latents, with the discrete ones summed out."""

import numpy as np

from platelet.density.target import Target
from platelet.engines.mcmc import DRAWS, discrete_only, draws_belief, good_starts, posterior_target
from platelet.engines.optimize import describe
from platelet.engines.problem import Plan, Problem
from platelet.engines.result import Result
from platelet.errors import NotApplicableError
from platelet.progress import Progress
from platelet.solvers.variational import fit_gaussian


def prepare(problem: Problem) -> Plan:
    problem.require_bayes()
    if problem.maximised:
        raise NotApplicableError(f"{problem.maximised[0].name!r} is a pyro.param")
    if not problem.joint.valued:
        return Plan(
            "no continuous latent affects the data, so the best guide is exact",
            lambda: discrete_only(problem),
        )
    target = posterior_target(problem)
    return Plan(f"a Gaussian guide is fitted on {describe(target)}", lambda: _fit(problem, target))


def _fit(problem: Problem, target: Target) -> Result:
    options = problem.options
    limits = {name: value for name in ("max_iter", "tol", "guide") if (value := getattr(options, name)) is not None}
    with Progress("Fitting the guide", None, options.progress) as progress:
        found = fit_gaussian(target, good_starts(problem, target, 1)[0], seed=options.seed, progress=progress, **limits)
    draws = options.draws or DRAWS
    worlds = problem.coordinates.worlds(found.sample(options.chains * draws, np.random.default_rng(options.seed)))
    notes = [] if found.converged else [f"SVI stopped at its limit of {found.iterations} steps. Raise max_iter."]
    if found.pareto_k > 0.7:
        notes.append(
            f"The guide misses part of the posterior (Pareto k {found.pareto_k:.2f}). Check it with method='mcmc'."
        )
    diagnostics = {name: getattr(found, name) for name in ("guide", "elbo", "elbo_error", "pareto_k", "iterations")}
    belief = draws_belief(worlds, options.chains, draws)
    return Result(belief, False, found.converged, diagnostics, tuple(notes), lambda: found.elbo, "lower bound")
