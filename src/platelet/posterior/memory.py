"""A fit that has let go of its rows: what it keeps in their place, and which questions that cannot answer."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import torch

from platelet.data import Table
from platelet.engines.likelihood_summary import LikelihoodSummary, discrete_parents, exact_summary, point_summary
from platelet.engines.problem import Options
from platelet.engines.result import Belief, ClosedForms, Draws, PointEstimate, Result
from platelet.errors import NotApplicableError
from platelet.posterior.inputs import Blank
from platelet.posterior.new_rows import new_rows
from platelet.posterior.outline import Outline, outline_of
from platelet.posterior.sampler import Sampler
from platelet.posterior.stored_locals import stored_locals
from platelet.predict.question import Question
from platelet.tracing import Program, Site, isolated
from platelet.tracing.binding import Model

_CHAINS, _DRAWS = 4, 5000


@dataclass(frozen=True, eq=False)
class Memory:
    outline: Outline
    likelihood: LikelihoodSummary | None
    n_rows: int
    is_closed: bool  # the likelihood holds at all values of the latents, so that more rows can be added to it

    def read(self, model: Model) -> Program:
        program = self.outline.read(model)
        return self.likelihood.attached(program) if self.likelihood else program

    def lacks(
        self, program: Program, belief: Belief, target: Site | None, given: Table, new: str | Collection[str] | None
    ) -> str | None:
        """The withheld site or array that a prediction would use, if any."""
        outline = self.outline
        if new is None and outline.obstacle is None and (target is None or target.plates == (program.rows,)):
            return None
        blanks = {key for key, array in outline.inputs.arrays.items() if isinstance(array, Blank)}
        for rows in new_rows(program, given, target, new, "missing"):
            question = Question(program, belief, rows, target.name if target else None)
            old = {key for key in blanks if rows.program.binding.table.find(key) is program.binding.table.find(key)}
            with isolated():
                sites = question.conditional.joint.sites
            for site in sites:
                if site.name not in question.fresh and site.name in outline.withheld:
                    return site.name
                used = {key for node in site.nodes for key in node.arguments} if site.name in question.fresh else set()
                if used & old:
                    return min(used & old)
        return None


def without_rows(program: Program, options: Options, result: Result) -> tuple[Program, Result, Memory]:
    """The same fit, holding no rows and no per-row results. Raises NotApplicableError if that cannot be done."""
    belief = result.belief
    outline, blank = outline_of(program, learned_sites(belief))
    rows, likelihood, is_closed = outline.withheld, None, False
    with isolated(options.seed):
        try:
            if result.exact and not isinstance(belief, Draws) and belief.locals is None:
                try:
                    likelihood, is_closed = exact_summary(program, rows, options, belief), True
                except NotApplicableError:
                    if isinstance(belief, ClosedForms):
                        raise
            if isinstance(belief, PointEstimate) and likelihood is None:
                likelihood = point_summary(program, rows, belief)
        except NotApplicableError as why:
            note = f"Draws stand in for the exact answer, which needs the training rows: {why}."
            belief = _drawn(program, belief, rows, _CHAINS * _DRAWS, _CHAINS)
            result = replace(result, exact=False, notes=(*result.notes, note))
        if likelihood is not None:
            blank = likelihood.attached(blank)
            if belief.forms:
                arrays = [[form.serialised() for form in forms] for forms in belief.forms]
                belief = replace(belief, forms=likelihood.forms(blank, rows, arrays))
        elif isinstance(result.belief, Draws):
            belief = _drawn(program, belief, rows, len(belief.weights), belief.chains)
    samples = {name: value for name, value in belief.samples.items() if name not in rows}
    belief = replace(belief, samples=samples)
    if isinstance(belief, PointEstimate):
        belief = replace(belief, locals=stored_locals(program, belief.locals, rows))
    n_rows = program.n_rows or program.binding.n_rows
    return blank, replace(result, belief=belief), Memory(outline, likelihood, n_rows, is_closed)


def learned_sites(belief: Belief) -> set[str]:
    return {*belief.samples, *(belief.locals.names if belief.locals else ())}


def _drawn(program: Program, belief: Belief, rows: Collection[str], count: int, chains: int) -> Belief:
    """Draws that include the discrete latents, whose posterior otherwise follows from the rows by elimination."""
    names = [name for name in program.sites if name in learned_sites(belief) and name not in rows]
    samples = Sampler(program, belief, count, 0).samples([*names, *(s.name for s in discrete_parents(program, rows))])
    samples = {name: value.expand(count, *value.shape[1:]) for name, value in samples.items()}
    return Draws(samples, torch.full((count,), 1 / count), chains=chains)
