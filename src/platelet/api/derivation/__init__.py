"""A closed form worked out, from the prior and the statistics to the posterior and the three predictions."""

from collections.abc import Iterator
from typing import Any

from platelet.api.derivation.estimates import Estimates, site_section
from platelet.api.derivation.gaussians import gaussian_sections
from platelet.api.derivation.hypotheses import hypothesis_sections
from platelet.api.derivation.notation import MOST_SECTIONS, Section, as_latex, as_text, maths, more, symbol, words
from platelet.api.derivation.predictions import prediction_sections
from platelet.api.derivation.proportions import proportion_sections
from platelet.api.refitting import refit
from platelet.draw.labels import Printout
from platelet.engines.conjugate import ClosedForm, Statistics
from platelet.engines.conjugate.gaussian.posterior import GaussianPosterior
from platelet.engines.conjugate.gaussian.statistics import Squares
from platelet.engines.conjugate.proportions import DirichletPosterior
from platelet.engines.conjugate.statistics import Sums
from platelet.engines.planner import LEAVE_METHOD_OUT
from platelet.engines.result import ClosedForms
from platelet.errors import NotApplicableError, UndefinedError, require_known
from platelet.posterior.fit import Fit
from platelet.tracing import isolated

_FORMATS = {"text": as_text, "latex": as_latex}


def derivation(posterior: Fit, format: str = "text", target: str | None = None, given: Any = None) -> str:
    require_known("format", format, _FORMATS)
    return Printout(_FORMATS[format](sections_of(posterior, target, given)))


def sections_of(posterior: Fit, target: str | None = None, given: Any = None) -> list[Section]:
    bayes = _exact_posterior(posterior)
    fits: Estimates = {name: _point(bayes, name) for name in ("ml", "map")} | {"bayes": bayes}
    with isolated():
        sections = [*hypothesis_sections(bayes, fits), *_conjugate_sections(bayes, fits)]
        return [*sections, *prediction_sections(bayes, fits, target, given)]


def _exact_posterior(posterior: Fit) -> Fit:
    """A point estimate may have a closed form where the posterior, which is worked out beside it, has none."""
    found, why = posterior, "This fit holds draws in its place. Fit all the rows at once."
    try:
        if not (posterior.estimate == "bayes" and posterior.method == "exact"):
            found = refit(posterior, "exact", estimate="bayes")
        if found.exact and isinstance(found.result.belief, ClosedForms):
            return found
    except NotApplicableError as error:
        why = str(error).removesuffix(LEAVE_METHOD_OUT)
    if params := [site.name for site in posterior.program.sites.values() if site.kind == "param"]:
        why = f"{params[0]!r} is a pyro.param, and has no posterior. Sample it from a conjugate prior instead."
    though = ", though this estimate is exact" * (posterior.estimate != "bayes" and posterior.method == "exact")
    raise NotApplicableError(f"Only a closed form of the posterior has a derivation{though}. {why}")


def _point(bayes: Fit, estimate: str) -> Fit | str:
    try:
        return refit(bayes, estimate=estimate, max_iter=None, tol=None)
    except (UndefinedError, NotApplicableError) as why:
        return str(why)


def _conjugate_sections(bayes: Fit, fits: Estimates) -> Iterator[Section]:
    """Under each hypothesis, if there are several. The estimates belong to none of them."""
    belief, program = bayes.result.belief, bayes.program
    cases = belief.forms if any(belief.forms) else []
    for case, forms in enumerate(cases[:MOST_SECTIONS]):
        if len(cases) > 1:
            known = [site for name in belief.samples if (site := program.sites[name]).is_discrete]
            for site in known:
                code = site.encode(belief.samples[site.name][case])
                state = words(site.labels[int(code)]) if code.numel() == 1 else code
                yield Section(maths("{}{} = {}", words("Given "), symbol(program, site.name), state), [])
        for form in forms:
            yield from _family_sections(form, _statistics(bayes, case, form), fits if len(cases) == 1 else {})
    yield from more(len(cases), "hypotheses")


def _statistics(bayes: Fit, case: int, form: ClosedForm) -> Statistics:
    summaries = bayes.memory.likelihood.systems[case] if bayes.memory and bayes.memory.likelihood else []
    earlier = [summary for summary in summaries if form.system.latents[0].name in summary.latents]
    return earlier[0].total(form.system) if earlier else form.system.statistics({})


def _family_sections(form: ClosedForm, statistics: Statistics, fits: Estimates) -> Iterator[Section]:
    if isinstance(form, DirichletPosterior) and isinstance(statistics, Sums):
        yield from proportion_sections(form, statistics, with_estimates=bool(fits))
    elif isinstance(form, GaussianPosterior) and isinstance(statistics, Squares):
        yield from gaussian_sections(form, statistics, fits)
    else:  # a family that someone added
        for site in form.system.latents:
            section = site_section(form, site, fits, {})
            sums = [("Statistics", maths("{} = {}", words(k), v)) for k, v in statistics.serialised().items()]
            prior = maths(
                "{} ~ {}", symbol(form.system.program, site.name), form.system.program.at({}).distribution(site)
            )
            yield Section(section.title, [("Prior", prior), *sums, *section.lines])
