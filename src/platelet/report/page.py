"""Fit a model, and set out the result as one HTML page that needs no other file and no network."""

import base64
import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd
from markupsafe import Markup

from platelet.api.diagram import diagram
from platelet.api.entries import entry_names
from platelet.api.fitting import explain, fit
from platelet.api.plots.comparison import has_true_values
from platelet.api.plots.parameters import MOST_DENSITIES, point_fits
from platelet.api.posterior import Posterior
from platelet.data import Table, read_data
from platelet.draw.labels import plain
from platelet.draw.plots import Plot
from platelet.errors import NotApplicableError, PlateletError
from platelet.files import write_file
from platelet.posterior.summary import default_sites, entries_of
from platelet.report import findings
from platelet.report.intervals import Marks, marks_of
from platelet.report.tables import column_table, features_of, fixed, side_by_side, significant
from platelet.report.trial import Trial, find_target, run_trial
from platelet.report.wording import NAMES, SCORES, are_numbers, counted, describe_trial, fit_measure, label_text, status
from platelet.tracing import Program, Site
from platelet.tracing.binding import Model

MOST_ROWS = 300  # of a table


@dataclass(frozen=True, repr=False)
class Report:
    html: str
    verdict: str

    def save(self, path: str | os.PathLike[str]) -> Path:
        return write_file(path, self.html)

    def _repr_html_(self) -> str:
        """In a frame, so that its styles stay out of the notebook."""
        return f'<iframe sandbox srcdoc="{escape(self.html)}" style="width:100%;height:40em;border:0"></iframe>'

    def __repr__(self) -> str:
        return f"<Report: {self.verdict}>"


def report(
    model: Model,
    data: Any,
    target: str | None = None,
    *,
    test: Any = None,
    rebuild: Callable[[Table], Model] | None = None,
    title: str = "Model report",
    **options: Any,
) -> Report:
    """The model's diagram, its plan, its posterior on all the rows, the three estimates, and diagnostics.

    `test` is rows or a share of the data on which to score the `target`: by default a quarter, if it has predictors.
    `rebuild` makes the model again from the training rows, so that priors scaled to the data never see the others.
    The other options are those of `fit`. The page holds no rows, and no result for a single row.
    """
    if "estimate" in options:
        raise PlateletError("A report shows all three estimates, so leave estimate= out.")
    table = read_data(data)
    bayes: dict[str, Any] = options | ({"method": "auto"} if options.get("method") in ("em", "optimize") else {})
    plan = explain(model, table, **bayes)
    trial, why_no_trial = None, "Name a target to see the three estimates' predictions side by side."
    if find_target(plan.program, target) or test is not None:
        try:
            trial = run_trial(rebuild or (lambda _: model), table, target, test, **options)
        except NotApplicableError as why:
            why_no_trial = f"The three estimates cannot be compared. {why}"
    is_whole = trial is not None and trial.n_training == trial.n_rows
    posterior = trial.comparison["bayes"] if trial and is_whole else fit(model, table, **bayes)
    drawn, verdict = diagram(model, table), findings.verdict(posterior)
    found = [*findings.of_fit(posterior)]
    found += findings.of_comparison(trial.comparison, posterior.notes) if trial else []
    content = {
        "title": title,
        "facts": f"{counted(plan.program.n_rows, 'row')}, {counted(posterior.n_parameters, 'free parameter')}. "
        + fit_measure(posterior),
        "verdict": verdict,
        "diagram": _Image(_address(drawn.svg.encode()), round(drawn.picture.size.real * 4 / 3)),
        "factorization": Markup(drawn.factorization("html")),  # which escapes the names in it
        "columns": _table(column_table(features_of(model)), str),
        "sites": _table(plan.sites[["role", "distribution", "plates", "parents"]], str),
        "plan": plan,
        "status": status(posterior),
        "comparison": _comparison(trial) if trial else None,
        "why_no_comparison": why_no_trial,
        "findings": sorted(found, key=lambda finding: not finding.is_warning),
    }
    return Report(_template().render(content | _parameters(posterior)), verdict.text)


class _Image(NamedTuple):
    source: str
    width: int  # in CSS pixels


def _address(svg: bytes) -> str:
    """Inside an <img>, a picture can run nothing and fetch nothing."""
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def _image(plot: Plot) -> _Image:
    return _Image(_address(plot.render("svg")), round(plot.get_figwidth() * 96))


def _table(frame: pd.DataFrame | None, number: Callable[[float], str]) -> dict[str, Any] | None:
    if frame is None:
        return None
    shown = frame.iloc[:MOST_ROWS]
    return {
        "corner": frame.index.name or "",
        "columns": [(name, are_numbers(cells)) for name, cells in shown.items()],
        "rows": [
            (label_text(label), [number(cell) if isinstance(cell, float) else cell for cell in cells])
            for label, *cells in shown.itertuples(name=None)
        ],
        "more": len(frame) - len(shown),
    }


def _public_sites(program: Program) -> list[str]:
    """The sites that tell of no single row: none in the rows' plate, and none computed from the data."""
    private = {name for name, site in program.sites.items() if site.holds_data or program.rows in site.plates}
    private |= {name for name, site in program.sites.items() if site.loops and site.role == "local"}
    return [
        site.name
        for site in default_sites(program)
        if site.name not in private
        and not (
            site.kind == "deterministic"
            and (program.sources(site) & private or any(node.arguments for node in site.nodes))
        )
    ]


def _parameters(posterior: Posterior) -> dict[str, Any]:
    if not (sites := _public_sites(posterior.program)):
        return {"summary": None}
    shown = [posterior.program.sites[name] for name in sites]
    points = point_fits(posterior, None, shown)
    summary = posterior.summary(sites).drop(columns=["mcse", "ess_tail"], errors="ignore").rename_axis("site")
    for place, (estimate, point) in enumerate(points.items()):
        summary.insert(place, NAMES[estimate], point.summary(sites, standard_errors=False)["mean"].to_numpy())
    marks = _marks(posterior, shown, summary)
    summary = summary.rename(index=_with_parents(posterior.program, sites))
    summary = summary.rename(columns={"mean": "Bayes mean", "ess_bulk": "effective draws", "r_hat": "R-hat"})
    return {
        "summary": _table(summary, significant),
        "marks": marks,
        "picture": None if marks else _image(posterior.plot(*sites, points=points)),
        "trace": _image(posterior.plot(*sites, kind="trace")) if posterior.method == "mcmc" else None,
    }


def _marks(posterior: Posterior, sites: list[Site], summary: pd.DataFrame) -> list[Marks]:
    """Intervals go in the table. A few densities, states, or more entries than it shows, take a plot."""
    has_intervals = "5%" in summary and not any(site.n_states for site in sites)
    if not (has_intervals and MOST_DENSITIES < len(summary) <= MOST_ROWS):
        return []
    headings = {"5%": "5%", "95%": "95%", "ml": NAMES["ml"], "map": NAMES["map"], "bayes": "mean"}
    columns = {key: summary[heading].to_numpy(float) for key, heading in headings.items() if heading in summary}
    return list(marks_of(posterior, sites, columns))


def _with_parents(program: Program, names: list[str]) -> dict[str, str]:
    """For each continuous entry of a summary, its symbol with the parents that pick it."""
    sites = [site for name in names if not (site := program.sites[name]).is_discrete]
    pairs = (zip(entries_of(program, site), entry_names(program, site), strict=True) for site in sites)
    return dict(itertools.chain.from_iterable(pairs))


def _comparison(trial: Trial) -> dict[str, Any]:
    table = side_by_side(trial.comparison)
    return {
        "text": describe_trial(trial),
        "table": _table(table.rename(index=SCORES) if trial.n_test else table, fixed),
        "picture": _image(trial.comparison.plot()),
        "has_calibration": has_true_values(trial.comparison),
    }


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if hasattr(value, "__html__") else plain(value)[0].text,
    )
    return environment.from_string(files("platelet.report").joinpath("page.html").read_text("utf-8"))
