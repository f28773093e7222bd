"""The No-U-Turn sampler on the continuous latents, with the discrete ones summed out."""

import math

import numpy as np
import torch

from platelet.density.joint import Worlds
from platelet.density.target import Target
from platelet.engines.optimize import describe, local_optima
from platelet.engines.problem import Plan, Problem
from platelet.engines.relabel import Relabeller
from platelet.engines.result import Belief, Result
from platelet.engines.starts import finite_start, has_hidden_states
from platelet.errors import NotApplicableError, listing
from platelet.progress import Progress
from platelet.solvers.nuts import sample_until_trusted

DRAWS = 1000
_SCOUTS = 6
_NEGLIGIBLE = 10.0  # a mode this far below the best in log density holds next to no mass


def prepare(problem: Problem) -> Plan:
    problem.require_bayes()
    if problem.maximised:
        raise NotApplicableError(f"{problem.maximised[0].name!r} is a pyro.param, which has no prior to sample from")
    if not problem.joint.valued:
        return Plan(
            "no continuous latent affects the data, so the draws are independent",
            lambda: discrete_only(problem),
        )
    target = posterior_target(problem)
    summed = f", with {listing(problem.joint.variables, 4)} summed out" if problem.joint.variables else ""
    return Plan(f"NUTS runs on {describe(target)}{summed}", lambda: _sample(problem, target))


def posterior_target(problem: Problem) -> Target:
    for site in problem.joint.valued:
        if problem.program.rows in site.plates and problem.program.weights is not None and not problem.program.is_empty:
            raise NotApplicableError(
                f"each row has its own {site.name!r}, so repeat the rows instead of weighting them"
            )
    return problem.coordinates.target(problem.joint.log_density, jacobian=True)


def draws_belief(worlds: Worlds, chains: int, draws: int) -> Belief:
    return Belief("draws", worlds, torch.full((chains * draws,), 1 / (chains * draws)), chains=chains)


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
            best = [optimum.point for optimum in bounded if optimum.value > bounded[0].value - _NEGLIGIBLE]
            return np.array([best[chain % len(best)] for chain in range(count)])
    return np.array([finite_start(problem, target, rng, spread=2.0) for _ in range(count)])


def _sample(problem: Problem, target: Target) -> Result:
    options, coordinates = problem.options, problem.coordinates
    starts, relabeller = good_starts(problem, target, options.chains), Relabeller(problem.joint)

    def worlds_at(positions: np.ndarray) -> Worlds:
        return relabeller.aligned(coordinates.worlds(positions.reshape(-1, target.size)))

    def aligned(positions: np.ndarray) -> np.ndarray:
        values = torch.cat([value.reshape(len(value), -1) for value in worlds_at(positions).values()], 1)
        return values[:, (values != values[0]).any(0)].reshape(*positions.shape[:2], -1).numpy()

    with Progress("Sampling", None, options.progress) as progress:
        verdict = sample_until_trusted(
            target, starts, draws=options.draws, warmup=options.warmup, seed=options.seed, progress=progress,
            align=aligned if relabeller.symmetries else None,
        )  # fmt: skip
    chains, found = verdict.chains, verdict.diagnostics
    diagnostics = {
        "r_hat": float(found.r_hat.max()),
        "ess_bulk": float(found.ess_bulk.min()),
        "ess_tail": float(found.ess_tail.min()),
        "divergences": int(chains.divergences),
        "gradients": int(chains.gradients),
        "compiled": target.why_eager is None,
    }
    belief = draws_belief(worlds_at(chains.positions), *chains.positions.shape[:2])
    return Result(belief, False, verdict.converged, diagnostics, tuple(verdict.problems.values()))
