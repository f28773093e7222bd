"""Diagnostics in plain words."""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from platelet.api.comparison import Comparison
from platelet.api.plots.comparison import has_true_values
from platelet.api.posterior import Posterior
from platelet.report.wording import NAMES, counted
from platelet.solvers.nuts.trust import LARGEST_R_HAT, SMALLEST_ESS


class Finding(NamedTuple):
    text: str
    is_warning: bool = False


def verdict(posterior: Posterior) -> Finding:
    """Whether the computation can be trusted. It says nothing of whether the model suits the data."""
    if not posterior.converged:
        return Finding("The fit did not converge, so do not rely on its numbers. The diagnostics say why.", True)
    if posterior.notes:
        return Finding(f"The fit finished with {counted(len(posterior.notes), 'caution')}. See the diagnostics.", True)
    if posterior.exact:
        return Finding("The posterior is exact, for this model and these priors.")
    return Finding("The posterior is an approximation, and it passed its convergence checks.")


def of_fit(posterior: Posterior) -> Iterator[Finding]:
    found = posterior.diagnostics
    if posterior.exact:
        yield Finding("The posterior was computed exactly, so there is no convergence to check.")
    if "r_hat" in found:
        agree = found["r_hat"] <= LARGEST_R_HAT
        yield Finding(
            f"The chains {'agree' if agree else 'do not agree'} with one another: the largest R-hat is "
            f"{found['r_hat']:.3f}, and it should be at most {LARGEST_R_HAT}.",
            not agree,
        )
    if "ess_bulk" in found:
        worth = min(found["ess_bulk"], found.get("ess_tail", math.inf))
        yield Finding(
            f"For every parameter, the draws are worth at least {worth:,.0f} independent ones; "
            f"{SMALLEST_ESS} are needed.",
            not worth >= SMALLEST_ESS,
        )
    if (count := found.get("divergences")) and posterior.converged:  # more than a few have a note of their own
        yield Finding(f"The sampler lost its way {counted(count, 'time')} (a divergence), too seldom to matter.")
    elif count == 0:
        yield Finding("The sampler never lost its way: there were no divergences.")
    if posterior.method == "svi":
        yield Finding(
            "Variational inference fits a simpler shape to the posterior, and tends to understate its spread."
        )
    yield from (Finding(note, True) for note in posterior.notes)
    sites = posterior.program.sites.values()
    if gaps := sum(int(site.missing.sum()) for site in sites if site.missing is not None):
        yield Finding(
            f"The data lacks {counted(gaps, 'cell')}. No row was dropped: the fit averages over what is missing, "
            "which is right if cells are missing at random."
        )


def of_comparison(comparison: Comparison, said: Collection[str]) -> Iterator[Finding]:
    for note in comparison.notes:
        estimate, _, text = note.partition(": ")
        if not (estimate == "bayes" and text in said):
            yield Finding(f"{NAMES[estimate]} in the comparison: {text}" if estimate in NAMES else note, True)
    if comparison.truth is None:
        return
    for estimate, loss in comparison.table["log_loss"].items():
        if loss == math.inf:
            yield Finding(
                f"{NAMES[estimate]} gave probability zero to something that happened in the held-out rows, "
                "so its log loss is infinite.",
                True,
            )
    if comparison.predictions["bayes"].states and has_true_values(comparison):
        yield from _differences(comparison)


def _differences(comparison: Comparison) -> Iterator[Finding]:
    """Each point estimate against Bayes, paired by row."""
    assert comparison.truth is not None
    truth = comparison.truth.ravel()
    rows = np.flatnonzero(truth >= 0)
    weights = np.ones(len(rows)) if comparison.weights is None else comparison.weights[rows // comparison.truth[0].size]
    with np.errstate(all="ignore"):
        losses = {name: -np.log(p.probs.to_numpy()[rows, truth[rows]]) for name, p in comparison.predictions.items()}
        gaps = {name: loss - losses["bayes"] for name, loss in losses.items() if name != "bayes"}
    for estimate, gap in gaps.items():
        if weights.sum() > 1 and np.isfinite(gap).all():
            mean = np.average(gap, weights=weights)
            error = math.sqrt(np.average((gap - mean) ** 2, weights=weights) / (weights.sum() - 1))
            judged = "more than" if abs(mean) > 2 * error else "no more than"
            yield Finding(
                f"The log loss of {NAMES[estimate]} is {abs(mean):.2g} {'above' if mean > 0 else 'below'} that of "
                f"Bayes, with standard error {error:.2g}: {judged} the choice of held-out rows would explain."
            )
