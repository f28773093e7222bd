"""Coordinate-ascent variational Bayes: q(discrete sites) q(continuous latents), each the best given the other.

Each of the two keeps all the dependence within it, so the answer is exact when no discrete site is unknown.
"""

from dataclasses import dataclass, field
from functools import partial

from torch import Tensor

from platelet.engines.conditionals import Conditionals, require_conjugate, starting_values
from platelet.engines.conjugate import ClosedForm, Statistics
from platelet.engines.conjugate.system import Values
from platelet.engines.em import is_within
from platelet.engines.gibbs import require_discrete_locals
from platelet.engines.mcmc import DRAWS, draws_belief
from platelet.engines.problem import Plan, Problem
from platelet.engines.result import Result
from platelet.errors import NotApplicableError, listing
from platelet.factors.compiling import repeated
from platelet.progress import Progress
from platelet.solvers.workers import Workers

MAX_ITER = 5000
TOL = 1e-6  # on the ELBO still to be gained
_SCOUT_ITER, _SCOUT_TOL = 100, 0.01


def prepare(problem: Problem, only_if_best: bool = False) -> Plan:
    for option in ("guide", "batch_size"):
        if getattr(problem.options, option) is not None:
            raise NotApplicableError(f"{option}= asks for gradient steps")
    require_conjugate(problem)
    problem.conjugacy.require_all()  # which partly missing vectors do not pass
    if only_if_best:
        require_discrete_locals(problem)
    problem.conjugacy.require_closed()
    problem.joint.summed  # noqa: B018  refuses an elimination that is too large
    families = problem.conjugacy.description
    given = f" given {listing(problem.joint.variables, 4)}" if problem.joint.variables else ""
    reason = f"every continuous latent is conjugate ({families}){given}, so coordinate ascent fits the guide"
    return Plan(reason, lambda: _fit(problem))


@dataclass
class _Ascent:
    marginals: dict[str, Tensor]  # of q(discrete sites)
    statistics: list[Statistics] = field(default_factory=list)  # which make q(continuous latents)
    history: list[float] = field(default_factory=list)  # the ELBO after each step

    def forms(self, model: Conditionals) -> list[ClosedForm]:
        return [system.posterior(own) for system, own in zip(model.systems, self.statistics, strict=True)]

    def step(self, model: Conditionals) -> None:
        """q(θ) is the prior times exp(expected statistics), so at any one θ, log prior - log q tells their divergence,
        up to the shifts that those statistics weigh. That needs no formula for each family."""
        self.statistics = [system.statistics(self.marginals) for system in model.systems]
        joint, forms = model.joint, self.forms(model)
        centre = {name: value for form in forms for name, value in form.centre().items()}
        shifts = {name: shift for form in forms for name, shift in form.expected_logs().items()}
        eliminated = model.eliminate_at(centre, shifts)
        elbo = eliminated.log_total.sum() - sum(form.log_density(centre) for form in forms)
        for name, shift in shifts.items():
            terms = self.marginals[name] * shift
            for axis in joint.axes(joint.factors[name].plates):
                terms = axis.total(terms)
            elbo = elbo - terms.sum()
        self.history.append(float(elbo))
        self.marginals = joint.marginals(eliminated)

    def climb(self, model: Conditionals, max_iter: int, tol: float, progress: Progress | None = None) -> "_Ascent":
        with repeated(min(max_iter, _SCOUT_ITER)):
            while len(self.history) < max(max_iter, 1) and not is_within(self.history, tol):
                self.step(model)
                if progress:
                    progress.advance()
        return self


def _scout(max_iter: int, tol: float, model: Conditionals, start: Values) -> _Ascent:
    return _Ascent(model.joint.marginals(model.eliminate_at(start))).climb(model, max_iter, tol)


def _fit(problem: Problem) -> Result:
    options, model = problem.options, Conditionals(problem)
    max_iter = MAX_ITER if options.max_iter is None else options.max_iter
    tol = TOL if options.tol is None else options.tol
    starts = [values for _, values in starting_values(problem, model, 1)]
    scout = partial(_scout, min(max_iter, _SCOUT_ITER), max(tol, _SCOUT_TOL))
    with Progress("Variational Bayes", None, options.progress) as progress:
        best = None
        for ascent in Workers(options.executor if len(starts) > 1 else None, model).each(scout, starts):
            best = ascent if best is None or ascent.history[-1] > best.history[-1] else best
            progress.advance(len(ascent.history))
        assert best is not None
        best.climb(model, max_iter, tol, progress)
    draws, elbo, steps = options.draws or DRAWS, best.history[-1], len(best.history)
    samples = {name: value for form in best.forms(model) for name, value in form.sample(options.chains * draws).items()}
    notes, converged = [], is_within(best.history, tol)
    if not converged:
        notes.append(f"Variational Bayes stopped at its limit of {steps} steps, before it converged. Raise max_iter.")
    if problem.joint.variables:
        notes.append(
            f"The guide takes {listing(problem.joint.variables, 4)} to be independent of the parameters, so its "
            "intervals are too narrow where those are uncertain. Check them with method='mcmc'."
        )
    diagnostics = {"algorithm": "cavi", "elbo": elbo, "elbo_error": 0.0, "iterations": steps, "history": best.history}
    belief = draws_belief(samples, options.chains, draws)
    return Result(belief, False, converged, diagnostics, tuple(notes), lambda: elbo, "lower bound")
