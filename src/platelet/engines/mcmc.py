"""The No-U-Turn sampler on the continuous latents, with the discrete ones summed out."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from platelet.density.coordinates import Coordinates
from platelet.density.joint import Samples
from platelet.density.target import Target
from platelet.engines.funnels import non_centrings
from platelet.engines.improper_posterior import improper_notes
from platelet.engines.optimize import describe, local_optima
from platelet.engines.problem import Plan, Problem
from platelet.engines.relabel import Relabeller
from platelet.engines.result import Belief, Draws, Result
from platelet.engines.starts import finite_start, has_hidden_states
from platelet.errors import NotApplicableError, listing
from platelet.progress import Progress
from platelet.solvers.nuts import Reparameterisation, sample_until_trusted

DRAWS = 1000
_SCOUTS = 6
NEGLIGIBLE = 10.0  # a mode this far below the best in log density holds next to no mass


def prepare(problem: Problem) -> Plan:
    problem.require_bayes()
    if problem.maximised:
        return _after_estimating(problem)
    if not problem.joint.valued:
        return Plan(
            "no continuous latent affects the data, so the draws are independent", lambda: discrete_only(problem)
        )
    target = posterior_target(problem)
    summed = f"{listing(problem.joint.variables, 4)} can be summed out, and " if problem.joint.variables else ""
    return Plan(
        f"{summed}NUTS runs on {describe(target)}",
        lambda: _sample(problem, problem.coordinates, target, good_starts(problem, target, problem.options.chains)),
    )


def _after_estimating(problem: Problem) -> Plan:
    """A pyro.param has no prior to sample from, so it is fixed at the estimate that the ELBO gives."""
    from platelet.engines import svi  # which builds on this module

    first = svi.prepare(replace(problem, options=replace(problem.options, draws=2)))
    if problem.is_point:
        return first
    names = [site.name for site in problem.maximised]

    def run() -> Result:
        estimate = first.run()
        samples = estimate.belief.samples
        coordinates = Coordinates(problem.program, problem.integrated, held={name: samples[name][0] for name in names})
        target = coordinates.target(problem.joint.log_density, jacobian=True)
        result = _sample(problem, coordinates, target, coordinates.vectors(samples)[::2])
        if estimate.converged:
            return result
        notes = (f"The estimate of {listing(names, 4)} did not converge.", *estimate.notes, *result.notes)
        return replace(result, converged=False, notes=notes)

    return Plan(f"{first.reason}; then NUTS runs with {listing(names, 4)} fixed", run)


def require_whole_rows(problem: Problem) -> None:
    for site in problem.joint.valued:
        if problem.program.rows in site.plates and problem.program.weights is not None and not problem.program.is_empty:
            raise NotApplicableError(
                f"each row has its own {site.name!r}, so repeat the rows instead of weighting them"
            )


def posterior_target(problem: Problem) -> Target:
    require_whole_rows(problem)
    return problem.coordinates.target(problem.joint.log_density, jacobian=True)


def draws_belief(samples: Samples, chains: int, draws: int) -> Belief:
    return Draws(samples, torch.full((chains * draws,), 1 / (chains * draws)), chains=chains)


def varying_numbers(samples: Samples, chains: int) -> np.ndarray:
    """The entries that are not the same in every draw, as (chains, draws, entries)."""
    values = torch.cat([value.reshape(len(value), -1) for value in samples.values()], 1)
    return values[:, (values != values[0]).any(0)].unflatten(0, (chains, -1)).numpy()


def discrete_only(problem: Problem) -> Result:
    state, options = problem.program.at({}), problem.options
    log_evidence = float(problem.joint.log_density(state))
    if not log_evidence > -math.inf:
        raise problem.joint.impossible(state)
    belief = draws_belief({}, options.chains, options.draws or DRAWS)
    return Result(belief, False, True, log_evidence=lambda: log_evidence, evidence_kind="exact")


def good_starts(problem: Problem, target: Target, count: int) -> np.ndarray:
    """Dispersed points or, since a mixture has many poor modes to be caught in, points near its best ones."""
    rng = np.random.default_rng(problem.options.seed)
    if has_hidden_states(problem.joint) and not problem.options.init:
        optima = local_optima(problem, target, problem.options.restarts or _SCOUTS, max_iter=100, tol=0.01)
        if bounded := [optimum for optimum in optima if not optimum.unbounded]:
            best = [optimum.point for optimum in bounded if optimum.value > bounded[0].value - NEGLIGIBLE]
            return np.array([best[chain % len(best)] for chain in range(count)])
    return np.array([finite_start(problem, target, rng, spread=2.0) for _ in range(count)])


def _sample(problem: Problem, coordinates: Coordinates, target: Target, starts: np.ndarray) -> Result:
    options, relabeller = problem.options, Relabeller(problem.joint)
    tried = {target: coordinates}

    def samples_at(view: Coordinates, positions: np.ndarray) -> Samples:
        return relabeller.aligned(view.samples(positions.reshape(-1, view.size)))

    def aligned(view: Coordinates, positions: np.ndarray) -> np.ndarray:
        return varying_numbers(samples_at(view, positions), len(positions))

    def rivals(positions: np.ndarray) -> Iterator[Reparameterisation]:
        for view in non_centrings(coordinates, target, positions):
            rival = view.target(problem.joint.log_density, jacobian=True)
            tried[rival] = view
            yield Reparameterisation(rival, view.vectors(coordinates.samples(positions[:, -1])), partial(aligned, view))

    with Progress("Sampling", None, options.progress) as progress:
        verdict = sample_until_trusted(
            target, starts, draws=options.draws, warmup=options.warmup, seed=options.seed, progress=progress,
            align=partial(aligned, coordinates) if relabeller.symmetries else None, alternatives=rivals,
            executor=options.executor,
        )  # fmt: skip
    chains, found = verdict.chains, verdict.diagnostics
    chosen = tried[chains.target]
    diagnostics = {
        "r_hat": float(found.r_hat.max()),
        "ess_bulk": float(found.ess_bulk.min()),
        "ess_tail": float(found.ess_tail.min()),
        "divergences": int(chains.divergences),
        "gradients": int(chains.gradients),
        "compiled": chains.target.why_eager is None,
        "non_centred": list(chosen.non_centred),
    }
    samples = samples_at(chosen, chains.positions)
    notes = (*improper_notes(problem.joint, chosen, chains.target, samples), *verdict.problems.values())
    belief = draws_belief(samples, *chains.positions.shape[:2])
    sample_stats = {
        "diverging": chains.diverging,
        "n_steps": chains.leapfrogs,
        "lp": chains.log_density,
        "step_size": np.broadcast_to(chains.step_sizes[:, None], chains.diverging.shape),
    }
    return Result(belief, False, not notes, diagnostics, notes, sample_stats=sample_stats)
