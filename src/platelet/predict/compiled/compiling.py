"""Prove that a question about a few rows is the same question about any, and make its kernel."""

import math
import sys
from collections import Counter
from dataclasses import replace

import pyro.distributions as dist

from platelet.data import Column, Table
from platelet.density.factor import Factor
from platelet.engines.result import Draws, PointEstimate, Result
from platelet.posterior.averaging.conditional import Conditional
from platelet.posterior.averaging.routes import Averager
from platelet.predict.compiled.columns import ColumnReader, is_coded, require
from platelet.predict.compiled.densities import RowWise, Source, at_samples, in_closed_form, stacked, term_of
from platelet.predict.compiled.kernel import KernelTarget, PredictionKernel
from platelet.predict.queries import absent_columns
from platelet.predict.question import Question
from platelet.tracing import Program, Site
from platelet.tracing.axes.weights import table_axes
from platelet.tracing.rows.given import Given
from platelet.tracing.rows.new_rows import new_rows
from platelet.tracing.rows.request import NewRows

PROBE_ROWS = 2  # the fewest whose axis can be followed
_MOST_STATES = 256
MOST_CELLS, _MOST_DRAWN_CELLS, _MOST_LOGITS = 2**16, 2**18, 2**22  # in one table; beyond, the general path is quicker


def compile_kernel(training: Program, result: Result, target: str | None, table: Table) -> PredictionKernel:
    """`table` has `PROBE_ROWS`."""
    rows, columns = _bound(training, target, table)
    belief, program = result.belief, rows.program
    question = Question(training, belief, rows, target)
    require(not question.required and not question.conditional.drawn, "some latents must be drawn")
    averager = Averager(training, belief, question.conditional, 0)
    require(set(averager.needed) <= belief.samples.keys(), "some latents are summed out of the fit")

    conditional = _with_parents_hidden(question.conditional)
    factors = {name: factor for name, factor in conditional.joint.factors.items() if name in question.fresh}
    for name in factors:
        _require_plain_rows(program, program.sites[name])
    site = question.target
    given = rows.given - {target}
    require(given <= factors.keys() and (site is None or site.name in factors), "it is not about the new rows")
    if site is not None:
        require(len({name in columns for name in site.columns or ()}) < 2, "some of its columns are given")

    reader = ColumnReader(program, given, columns)
    sizes = {name: f.site.n_states or 0 for name, f in factors.items() if is_coded(f.site) and len(f.site.shape) == 1}
    variables = conditional.joint.variables
    require(all(name in sizes and v.plates == (program.rows,) for name, v in variables.items()), "rows are linked")
    hidden = sorted((name for name in variables if name not in given), key=lambda name: name != target)
    require(math.prod(sizes[name] for name in hidden) <= _MOST_STATES, "there are too many hidden states")

    sources = _sources(conditional, factors, reader, result)
    answer = _target(factors, sources, site) if site else None
    terms = [term_of(factors[name], reader, *sources[name]) for name in factors if name in given or name in hidden]
    require(terms or answer, "nothing is scored")

    draws = len(belief.weights) if isinstance(belief, Draws) else None
    widths = [f.grid.n_settings * sizes.get(name, math.prod(f.site.shape[1:])) for name, f in factors.items()]
    cells = max(*widths, math.prod(sizes[name] for name in hidden))
    most_rows = sys.maxsize if answer and answer.logits else MOST_CELLS // cells
    if draws:
        budget = _MOST_LOGITS if answer and answer.logits else _MOST_DRAWN_CELLS
        most_rows = min(budget // (cells * draws), PROBE_ROWS * averager.headroom)
    exact = not draws and (result.exact or isinstance(belief, PointEstimate))
    notes = tuple(absent_columns(training, rows, training.sites[target])) if target else ()
    return PredictionKernel(reader, list(stacked(terms)), sizes, hidden, answer, draws, exact, notes, most_rows)


def _bound(training: Program, target: str | None, table: Table) -> tuple[NewRows, dict[str, Column]]:
    """The rows, if they are all that is new and all that is given, and their columns by the model's names."""
    axis = training.axes[training.row_axis]
    is_one_plate = len(axis.repeats) == 1 and len(table_axes(training)) == 1
    require(is_one_plate and not axis.loose, "the rows are in no one plate")
    keys = (given := Given.of(training, table).columns).keys()
    require(not any(column.options.in_days for column in given.values()), "dates have many notations")
    by_row = {site.name for site in training.sites.values() if site.plates == (training.rows,)}
    require(keys <= axis.keys.keys() | by_row, "something else is given")
    site = None if target is None else training.sites[target]
    rows, *others = new_rows(training, table, site, training.row_axis, "error")
    require(rows.is_row_wise and not others and rows.new == set(axis.repeats), "the rows are not all alike")
    found = {column: key for key in keys if (column := table.find(key)) is not None}
    require(len(found) == len(keys), "a column has two names")
    return rows, {found[column]: column for column in table.columns.values() if column in found}


def _require_plain_rows(program: Program, site: Site) -> None:
    rows, spec = program.rows, site.spec
    is_by_row = rows is not None and site.plates == (rows,) and site.axis(rows) == -len(site.shape)
    require(is_by_row and site.shape[0] == PROBE_ROWS, f"{site.name!r} is not one value for each row")
    is_plain = spec is not None and spec.is_plain and site.nodes == spec.nodes
    require(is_plain and not site.is_flat and not site.is_chain, f"{site.name!r} is masked, scaled or computed")


def _with_parents_hidden(conditional: Conditional) -> Conditional:
    """Without the data of discrete parents, so that what is proved holds for every state of them."""
    program, target = conditional.program, conditional.target
    counted = [site for site in conditional.joint.sites if site.name not in conditional.known]
    parents = {name for site in counted for name in site.sources}
    blanked = {s.name: s.but(data=None) for s in counted if s.name in parents and is_coded(s) and len(s.shape) == 1}
    if not any(program.sites[name].data for name in blanked):
        return conditional
    program = replace(program, sites=program.sites | blanked)
    return replace(conditional, program=program, target=target and program.sites[target.name])


def _sources(
    conditional: Conditional, factors: dict[str, Factor], reader: ColumnReader, result: Result
) -> dict[str, tuple[Source, int]]:
    """Each site's distribution, with the number of samples that it differs in."""
    belief, valued = result.belief, conditional.joint.valued
    if isinstance(belief, PointEstimate | Draws):
        require(valued, "it does not depend on the fit")
        return {name: at_samples(factor, reader, belief.samples) for name, factor in factors.items()}
    require(belief.forms and not any(site.is_discrete for site in valued), "it has no closed form")
    exact = conditional.predictives(belief.forms[0])
    owners = {site.name: form for form in belief.forms[0] for site in form.system.latents}
    forms = {name: owners[min(factors[name].site.sources & owners.keys())] for name in exact}
    children = Counter(forms.values())
    return {
        name: (in_closed_form(factor, reader, forms[name], exact[name], children[forms[name]] == 1), 1)
        if name in exact
        else at_samples(factor, reader, {})
        for name, factor in factors.items()
    }


def _target(factors: dict[str, Factor], sources: dict[str, tuple[Source, int]], site: Site) -> KernelTarget:
    (source, samples), spec = sources[site.name], site.spec
    assert spec is not None
    require(site.data is None and len(site.cell_shape) == 1, "it has several cells in a row")
    if not is_coded(site):
        require(not site.n_states and "total_count" not in spec.names, "the rows may decide its states")
        return KernelTarget(site, source, tuple(parent.name for parent in factors[site.name].parents), samples)
    is_logistic = len(factors) == 1 and spec.family is dist.Bernoulli and spec.names == ("logits",)
    return KernelTarget(site, logits=source.arguments[0] if is_logistic and isinstance(source, RowWise) else None)
