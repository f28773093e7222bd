"""Fit a program by ML, MAP and Bayes, and predict with each."""

from typing import Any

from platelet.api.fitting import data_notes, fit_program
from platelet.api.posterior import Posterior
from platelet.data import Table
from platelet.engines.problem import ESTIMATES, Options
from platelet.errors import PlateletError, UndefinedError
from platelet.predict import queries
from platelet.predict.prediction import Prediction
from platelet.tracing import Program

_FINDS = {"em": ("ml", "map"), "optimize": ("ml", "map"), "svi": ("bayes",), "mcmc": ("bayes",)}


def one_fit(program: Program, estimate: str, options: dict[str, Any]) -> Posterior:
    """With the options that suit this estimate. A forced method is used only if it can find it."""
    if "estimate" in options:
        raise PlateletError("All three estimates are compared, so leave estimate= out.")
    own = {k: v for k, v in options.items() if estimate == "bayes" or k not in ("guide", "batch_size")}
    method = own.pop("method", "auto")
    chosen = method if estimate in _FINDS.get(method, ESTIMATES) else "auto"
    return fit_program(program, Options.of(estimate=estimate, **own), chosen)


def three_fits(program: Program, options: dict[str, Any]) -> dict[str, Posterior | UndefinedError]:
    fits: dict[str, Posterior | UndefinedError] = {}
    for estimate in ESTIMATES:
        try:
            fits[estimate] = one_fit(program, estimate, options)
        except UndefinedError as error:
            if estimate == "bayes":
                raise
            fits[estimate] = error
    return fits


def three_ways(
    program: Program, target: str, given: Table | Program, new: Any, unknown: str, options: dict[str, Any]
) -> tuple[dict[str, Posterior | UndefinedError], dict[str, Prediction], list[str]]:
    fits, predictions, notes = three_fits(program, options), {}, []
    of_data = data_notes(program)
    query = queries.Query(program, target, given, new, unknown)
    for estimate, found in fits.items():
        if isinstance(found, UndefinedError):
            notes.append(f"{estimate}: {found}")
            continue
        predictions[estimate] = query.predict(found.result, found.options.seed, True, found.options.device)
        own_notes = (*found.notes, *predictions[estimate].notes)
        notes += [note if note in of_data else f"{estimate}: {note}" for note in own_notes]
    return fits, predictions, list(dict.fromkeys(notes))
