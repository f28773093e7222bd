"""The next case, as ML, MAP and Bayes predict it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from platelet.api.derivation.estimates import STEPS, Estimates, undefined
from platelet.api.derivation.notation import MOST_SECTIONS, Math, Section, call, listed, maths, more, symbol, words
from platelet.api.quantities import as_given, quantities_of
from platelet.data import Table, read_every_row
from platelet.errors import DataError, NotApplicableError, UndefinedError
from platelet.posterior.fit import Fit
from platelet.posterior.printing import number_text, shown_places, written
from platelet.predict import queries
from platelet.predict.prediction import Prediction
from platelet.tracing import Program


def prediction_sections(bayes: Fit, fits: Estimates, target: str | None, given: Any) -> Iterator[Section]:
    """By default of each observed site, with any covariates at their median or commonest value."""
    targets = [target] if target else _outcomes(bayes.program)
    case, where = _typical_case(bayes) if given is None else (read_every_row(given), ", in the given case")
    for name in targets[:MOST_SECTIONS]:
        site = queries.site_called(bayes.program, name)
        title = maths("{}{}{}", words("Prediction of "), symbol(bayes.program, site.name), words(where))
        try:
            yield Section(title, [(STEPS[estimate], _predicted(fit, name, case)) for estimate, fit in fits.items()])
        except (DataError, NotApplicableError) as why:
            if given is not None:
                raise
            advice = "Pass a case as given=. " * isinstance(why, DataError)
            yield Section(title, [("", words(f"{advice}{str(why).partition('. ')[0].rstrip('.')}."))])
    yield from more(len(targets), "sites")


def _outcomes(program: Program) -> list[str]:
    if program.binding.target in program.sites:
        return [str(program.binding.target)]
    samples = [site for site in program.sites.values() if site.kind == "sample"]
    observed = [site for site in samples if site.holds_data or site.name in program.withheld]
    return [site.name for site in observed or samples[-1:]]


def _typical_case(bayes: Fit) -> tuple[Table, str]:
    has_rows = bayes.has_rows and not bayes.program.is_empty
    held = {q: q.typical for q in quantities_of(bayes.program).values() if q.site is None} if has_rows else {}
    shown = [f"{q.name} = {number_text(value) if q.states is None else value}" for q, value in held.items()]
    where = f", at {', '.join(shown[:MOST_SECTIONS])}{', …' * (len(shown) > MOST_SECTIONS)}" if shown else ""
    return read_every_row(as_given({q: np.array([value]) for q, value in held.items()}) or None), where


def _predicted(fit: Fit | str, target: str, case: Table) -> Math:
    if isinstance(fit, str):
        return undefined(fit)
    try:
        prediction = queries.Query(fit.program, target, case).predict(fit.result, fit.options.seed)
    except UndefinedError as why:
        return undefined(why)
    name = symbol(fit.program, prediction.site.name)
    if prediction.states is None:
        moments = maths("{}{},  {}{}", words("mean "), prediction.mean.squeeze(), words("sd "), prediction.sd.squeeze())
        family = _family(prediction)
        answer = maths("{} ~ {},  {}", name, family, moments) if family else moments
    else:
        probs = prediction.probs_array().reshape(-1, len(prediction.states)).T.squeeze()
        answer = listed(
            (
                maths("…") if at is None else maths("P({} = {}) = {}", name, words(prediction.states[at]), probs[at])
                for at in shown_places(len(prediction.states))
            ),
            ",  ",
        )
    return answer if prediction.exact else maths("{},  {}", answer, words("estimated from draws"))


def _family(prediction: Prediction) -> Math | None:
    """The predictive distribution, if it is one that has a name."""
    mixture = prediction.parts[0].average.mixture
    if len(prediction.parts) > 1 or mixture is None or len(mixture.weights) > 1 or prediction.first:
        return None
    if (found := written(mixture.parts[0])) is None or any(key in found[1] for key in ("logits", "precision_matrix")):
        return None
    values = [value.squeeze() for value in found[1].values()]
    if "scale_tril" in found[1]:  # a shape matrix is easier to read than its factor
        values[-1] = values[-1] @ values[-1].mT
    return call(found[0], *values)
