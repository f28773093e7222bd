"""Learn from rows as they arrive, let old ones go, and say how much each batch taught."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from platelet.api.fitting import fit_program
from platelet.api.posterior import Posterior
from platelet.data import Table, read_data
from platelet.density.forward import draw_missing
from platelet.engines.problem import Options
from platelet.engines.result import Draws
from platelet.errors import DataError, NotApplicableError, PlateletError, UndefinedError, whole_number
from platelet.posterior.sampler import Sampler
from platelet.posterior.updating.further_rows import n_rows_in, read_batch
from platelet.posterior.updating.reweighting import log_likelihoods
from platelet.posterior.updating.update import add_exactly
from platelet.tracing import Program, isolated, read_program
from platelet.tracing.axes.weights import as_one_plate
from platelet.tracing.binding import Model
from platelet.tracing.rows.appending import appended, last_rows
from platelet.tracing.rows.steps import read_steps

NEGLIGIBLE = 1e-3  # with no closed form, a row is dropped when its weight falls below this
_DRAWS = 4000
_FEW_EFFECTIVE = 0.1  # of the draws


@dataclass(frozen=True)
class Step:
    """What one batch did to the posterior that met it, before anything was forgotten. NaN where it cannot be found."""

    rows: int
    information: float  # KL(posterior after ‖ posterior before) in nats, a Monte Carlo estimate
    log_prob: float  # log P(batch | the past); exact for a closed form


class Stream:
    """A Bayesian learner for a source that may drift.

    It keeps the last `window` rows, or weighs a row by `forget` to the power of the number of rows since, or both.
    With neither it is `Posterior.update`. The other options are those of `fit`.
    """

    def __init__(
        self, model: Model, *, window: int | None = None, forget: float = 1.0, method: str = "auto", **options: Any
    ) -> None:
        window = None if window is None else whole_number("window", window)
        if not (isinstance(forget, Real) and 0 < forget <= 1):
            raise PlateletError(f"forget= must be above 0 and at most 1, such as 0.99, but it is {forget!r}.")
        self.model: Model = model
        self.window: int | None = window
        self.forget: float = float(forget)
        self.method: str = method
        self.options: Options = Options.of(**options)
        if self.options.estimate != "bayes":
            raise PlateletError("A stream measures how its posterior changes, so it needs estimate='bayes'.")
        self._posterior: Posterior | None = None

    @property
    def posterior(self) -> Posterior:
        if self._posterior is None:
            raise PlateletError("The stream has no posterior yet. Give it rows with .learn(rows).")
        return self._posterior

    def learn(self, rows: Any, *, weights: Any = None) -> Step:
        """Take one row or several, each as often as its weight. If they are refused, the stream is as it was."""
        table, before, first = read_steps(self.model, read_data(rows)).repeated(weights), self._posterior, None
        if before is None:
            before = first = self._fit(self._first_program(table))
        count = n_rows_in(before.program, table)
        if not count:
            return Step(0, 0.0, 0.0)
        try:
            before = before if first is None else add_exactly(first, None, None, discount=0.0)  # the prior
            unforgetting = add_exactly(before, table, None)
        except NotApplicableError as why:
            if first is None and not before.has_rows:
                raise NotApplicableError(f"These rows need a refit, since {why}. Use a stream with window=.") from None
            before, unforgetting = first or before, None
        after = cache(lambda: unforgetting or first or before.update(table, executor=self.options.executor))
        step = Step(count, *_lesson(before, after, table, before is first, is_exact=before.exact))
        if self.window is None and self.forget == 1:
            self._posterior = after()
        elif self.window is None and unforgetting:
            self._posterior = add_exactly(before, table, self._weights(count), self.forget**count)
        else:
            self._posterior = self._refit(first, table)
        return step

    def _first_program(self, table: Table) -> Program:
        program = as_one_plate(read_program(self.model, table))
        if not program.n_rows:
            raise DataError("A stream starts with one row or more, as lists, for a model that has a plate of rows.")
        return program

    def _fit(self, program: Program) -> Posterior:
        return fit_program(program, self.options, self.method)

    def _weights(self, count: int) -> Tensor:
        return self.forget ** torch.arange(count - 1, -1, -1, dtype=torch.float64)

    def _refit(self, first: Posterior | None, table: Table) -> Posterior:
        program = first.program if first else appended(self.posterior.program, table, None)
        horizon = self.window or math.ceil(math.log(NEGLIGIBLE) / math.log(self.forget))
        if program.n_rows <= horizon and self.forget == 1:
            return first or self._fit(program)
        return self._fit(last_rows(program, self._weights(min(program.n_rows, horizon))))


def _lesson(
    before: Posterior, after: Callable[[], Posterior], table: Table, from_prior: bool, is_exact: bool
) -> tuple[float, float]:
    """The information in some rows, and their log probability. `after` may need a refit, which is cheap if exact."""
    try:
        scores = _log_likelihoods(before, table, from_prior)
    except (NotApplicableError, UndefinedError):  # such as rows with continuous latents of their own
        return math.nan, math.nan
    weights = scores.softmax(0)
    information = float(torch.xlogy(weights, weights * len(weights)).sum())
    is_near = bool(1 / weights.square().sum() > _FEW_EFFECTIVE * len(weights))
    if is_near and not is_exact:
        return information, float(scores.logsumexp(0)) - math.log(len(scores))
    log_prob = _log_evidence(after()) - (0.0 if from_prior else _log_evidence(before))
    if not is_near:  # a long way to move: look from the far end
        information = float(_log_likelihoods(after(), table, False).mean()) - log_prob
    return information, log_prob


def _log_evidence(posterior: Posterior) -> float:
    """The difference of two lower bounds bounds nothing."""
    found = None if posterior.evidence_kind == "lower bound" else posterior.log_evidence
    return math.nan if found is None else found


def _log_likelihoods(posterior: Posterior, table: Table, from_prior: bool) -> Tensor:
    """Of the rows, at draws from the posterior or from its model's prior."""
    posterior = posterior.without_rows()
    program, belief = posterior.program, posterior.result.belief
    count = len(belief.weights) if isinstance(belief, Draws) else _DRAWS
    shared = [name for name in program.sites if name not in program.withheld]
    seed = posterior.options.seed
    with isolated(seed):
        if from_prior:
            samples = draw_missing(program, [program.sites[name] for name in shared], {}, count)
        else:
            samples = Sampler(program, belief, count, seed).samples(shared)
        return log_likelihoods(read_batch(program, table, None), samples, count, shared)
