"""Blocked Gibbs sampling, where the continuous latents are conjugate once the discrete ones are drawn."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from platelet.density.joint import Samples
from platelet.engines import mcmc
from platelet.engines.conditionals import require_conjugate, starting_values
from platelet.engines.problem import Plan, Problem
from platelet.engines.relabel import Relabeller
from platelet.engines.result import Result
from platelet.engines.starts import has_hidden_states
from platelet.engines.sweeps import Sweeper, sweeper_for, table_cells
from platelet.errors import LimitError, NotApplicableError, listing
from platelet.progress import Progress
from platelet.solvers.convergence import diagnose
from platelet.solvers.nuts.trust import LARGEST_R_HAT, SMALLEST_ESS, extension, shortfall

WARMUP = 150
FEWEST_DRAWS = 400  # a chain, at first, where sweeps are dear
MOST_DRAWS = 2000  # held for a chain; a longer one is thinned
MOST_NUMBERS = 50_000_000  # held in all
MOST_SWEEPS = 64_000
BUDGET = 120.0  # seconds by `Sweeper.cost`, which counts work, so that a seed always gives the same draws
_START_UP = 1.0  # seconds, to scout for modes and load the loops
_TASK = 0.5  # seconds of one chain's sweeps, after which progress shows and Ctrl-C is heard


def prepare(problem: Problem, only_if_best: bool = False) -> Plan:
    """With `only_if_best` it gives way to NUTS, at the outset or once its chains turn out to mix too slowly."""
    require_conjugate(problem)
    variables = problem.joint.variables
    if only_if_best:
        require_discrete_locals(problem)
    sweeper = sweeper_for(problem)
    rival = _nuts_cost(problem) if only_if_best else math.inf
    # Hidden states leave more unknown than gaps do, so each draw stays nearer to the last.
    sweeps = 1200 if has_hidden_states(problem.joint) else 800
    if rival < _START_UP + sweeps * sweeper.cost(problem.options.chains):
        raise NotApplicableError("the problem is small enough for NUTS to give effective draws sooner")
    families = problem.conjugacy.description
    turns = f"{listing(variables, 4)} and the conjugate latents" if variables else "the conjugate latents"
    reason = f"blocked Gibbs sampling draws {turns} ({families}) in turn"
    if only_if_best:
        reason += ", which should give effective draws sooner than NUTS"
        reason += "; NUTS takes over if it does not" if rival < BUDGET else ""
    rival = rival if rival < BUDGET else math.inf
    return Plan(reason, _Run(problem, sweeper, rival).result)


def require_discrete_locals(problem: Problem) -> None:
    """Taking turns pays only between continuous latents and many discrete cells, each of which says little of them."""
    sites = [variable.site for variable in problem.joint.variables.values()]
    if not sites:
        raise NotApplicableError("no discrete site is unknown")
    for site in sites:
        if site.role == "parameter" or not (site.plates or site.loops):
            raise NotApplicableError(f"{site.name!r} bears on everything at once, so it is better summed out")


def _nuts_cost(problem: Problem) -> float:
    """Roughly the seconds that NUTS would take, on the scale of `Sweeper.cost`."""
    joint, size = problem.joint, problem.coordinates.size
    if any(system.has_cliffs for system in problem.conjugacy.systems):
        return math.inf
    try:
        cells = table_cells(joint) + 20 * size
    except LimitError:
        return math.inf
    # A chain is differentiated through products of its matrices.
    cells += sum(joint.variables[name].size ** 3 * math.prod(joint.variables[name].site.shape) for name in joint.chains)
    gradients = problem.options.chains * 1500 * 4 * size**0.25
    return 0.1 + 0.025 * len(joint.factors) + 2e-9 * gradients * cells


@dataclass(frozen=True)
class _Verdict:
    samples: Samples
    r_hat: float
    ess_bulk: float
    ess_tail: float

    @property
    def notes(self) -> tuple[str, ...]:
        advice = "Ask for more draws, or try method='nuts'"
        if math.isnan(self.r_hat):
            return ("The chains are too short to judge. Ask for more draws.",)
        if self.r_hat > LARGEST_R_HAT:
            return (
                f"The chains disagree (R-hat {self.r_hat:.3f}, above {LARGEST_R_HAT}). {advice}, and look for hidden "
                "states that the data cannot tell apart.",
            )
        if not (ess := min(self.ess_bulk, self.ess_tail)) >= SMALLEST_ESS:
            return (f"The draws are worth only {ess:.0f} independent ones, and {SMALLEST_ESS} are needed. {advice}.",)
        return ()


@dataclass
class _Run:
    problem: Problem
    sweeper: Sweeper
    rival: float  # the cost of NUTS, or infinity if it may not take over

    def result(self) -> Result:
        options, cost = self.problem.options, self.sweeper.cost(self.problem.options.chains)
        found = starting_values(self.problem, self.sweeper.conditionals, options.chains)
        starts = [values for height, values in found if height > found[0][0] - mcmc.NEGLIGIBLE]
        warmup = WARMUP if options.warmup is None else options.warmup
        first = options.draws or int(np.clip(2 / cost, FEWEST_DRAWS, mcmc.DRAWS))
        self._last = np.stack([self.sweeper.pack(starts[chain % len(starts)]) for chain in range(options.chains)])
        self._random = np.random.default_rng(options.seed)
        with Progress("Sampling", None, options.progress) as self._progress:
            for done in range(0, warmup, WARMUP):  # in parts, so that a long one is not held
                self._take(min(WARMUP, warmup - done), 1)
            draws, sweeps, thinning = self._take(first, 1), first, 1
            most = max(min(MOST_DRAWS, MOST_NUMBERS // draws[0].size), first)
            verdict = self._judge(draws)
            while options.draws is None and (short := shortfall(verdict.r_hat, verdict.ess_bulk, verdict.ess_tail)) > 1:
                if sweeps * (short - 1) * cost > self.rival:
                    return self._by_nuts(verdict, sweeps)
                if not (more := extension(sweeps, short, min(MOST_SWEEPS, BUDGET / cost) - sweeps)):
                    break
                draws = draws[len(draws) // 10 :]  # a chain that mixes slowly also forgets its start slowly
                while len(draws) + more // thinning > most:
                    draws, thinning = draws[(len(draws) - 1) % 2 :: 2], 2 * thinning
                draws = draws + self._take(more // thinning, thinning)
                sweeps += more // thinning * thinning
                verdict = self._judge(draws)
        diagnostics = {name: getattr(verdict, name) for name in ("r_hat", "ess_bulk", "ess_tail")}
        diagnostics |= {"algorithm": "gibbs", "divergences": 0, "sweeps": warmup + sweeps, "thinning": thinning}
        belief = mcmc.draws_belief(verdict.samples, options.chains, len(draws))
        return Result(belief, False, not verdict.notes, diagnostics, verdict.notes)

    def _take(self, count: int, every: int) -> list[np.ndarray]:
        """Draws that are `every` sweeps apart, each (chains, numbers)."""
        draws: list[np.ndarray] = []
        per_task = max(int(_TASK / (every * self.sweeper.cost(1))), 1)
        while (size := min(per_task, count - len(draws))) > 0:
            seeds = self._random.integers(2**63, size=len(self._last)).tolist()
            draws += list(self.sweeper.run(list(zip(self._last, seeds, strict=True)), size, every).swapaxes(0, 1))
            self._last = draws[-1]
            self._progress.advance(size * every)
        return draws

    @cached_property
    def _relabeller(self) -> Relabeller:
        return Relabeller(self.problem.joint)

    def _judge(self, draws: list[np.ndarray]) -> _Verdict:
        samples = self._relabeller.aligned(self.sweeper.unpack(torch.from_numpy(np.stack(draws, 1)).flatten(0, 1)))
        values = mcmc.varying_numbers(samples, self.problem.options.chains)
        found = diagnose(values)
        if not values.shape[-1]:  # every table has one state
            return _Verdict(samples, 1.0, math.inf, math.inf)
        # The tails of an entry that is nearly always 0 or 1 to working precision have no size.
        return _Verdict(
            samples, float(found.r_hat.max()), float(found.ess_bulk.min()), float(np.fmin.reduce(found.ess_tail))
        )

    def _by_nuts(self, verdict: _Verdict, sweeps: int) -> Result:
        result = mcmc.prepare(self.problem).run()
        why = f"{sweeps} Gibbs sweeps were worth only {verdict.ess_bulk:.0f} independent draws"
        return replace(result, diagnostics=result.diagnostics | {"algorithm": "nuts", "took_over": why})
