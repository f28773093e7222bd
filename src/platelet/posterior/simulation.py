"""Draw the data again, from the prior or the posterior: one data set in the form that `fit` takes, or many at once."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from platelet.density.forward import draw_missing
from platelet.density.joint import Joint, Samples
from platelet.engines.result import Belief, Draws
from platelet.errors import LimitError, NotApplicableError, PlateletError, require_known, whole_number
from platelet.posterior.sampler import MOST_CELLS, Sampler
from platelet.posterior.series import Series
from platelet.posterior.stepwise import draw_in_order
from platelet.posterior.tables import label_array
from platelet.tracing import Program, Site, isolated
from platelet.tracing.censoring import before_censoring
from platelet.tracing.outlets import series_name
from platelet.tracing.rows.subsets import subset

if TYPE_CHECKING:
    import pandas as pd


def outcomes(program: Program) -> list[Site]:
    """The sites that hold data, less parameters that the data fixes."""
    return [
        site
        for site in program.sites.values()
        if site.holds_data and site.kind == "sample" and not (_is_setting(program, site) and not site.sources)
    ]


def _is_setting(program: Program, site: Site) -> bool:
    """Whether it was given by name, beside the rows, for other sites to use."""
    if site.observed is not None or site.loops or program.rows is None or program.rows in site.plates:
        return False
    return not site.is_latent and any(site.name in other.sources for other in program.sites.values())


def every_copy(program: Program) -> Program:
    """With each row as often as its weight says, so that every copy is drawn for itself."""
    if program.weights is None:
        return program
    if (program.frequencies % 1).any():
        raise NotApplicableError("Rows with fractional weights cannot be drawn again. Use whole numbers, or none.")
    copies = np.repeat(np.arange(program.n_rows), program.frequencies.astype(int))
    return replace(subset(program, program.row_axis, copies), weights=None)


def kept_latents(program: Program) -> list[str]:
    """Those that a replicate takes from the posterior. Its discrete locals are drawn afresh."""
    latents = (site for site in program.sites.values() if site.is_latent and not site.holds_data)
    return [site.name for site in latents if not (site.is_discrete and site.role == "local")]


def posterior_predictive(program: Program, kept: Samples, count: int, derived: Collection[str] = ()) -> Samples:
    """The draws of the kept latents, with those of the other sample sites and of the `derived` deterministic ones."""
    names = {site.name for site in outcomes(program)}
    sites = [site for site in program.sites.values() if site.name in names or site.is_latent]
    return _draw(program, [site for site in sites if site.name not in kept], kept, count, derived)


def prior_predictive(
    program: Program, redrawn: Sequence[Site], count: int, params: Samples, derived: Collection[str] = ()
) -> Samples:
    """All the latents, and the `redrawn` data. A param site that is not in `params` has its initial value."""
    names = {site.name for site in redrawn}
    latents = [site for site in program.sites.values() if site.is_latent or site.name in names]
    params = {site.name: site.example[None] for site in latents if site.kind == "param"} | params
    latents = [site for site in latents if site.name not in params]
    fresh = [site.but(data=None) if site.name in names else site for site in latents]
    blank = replace(program, sites=program.sites | {site.name: site for site in fresh})
    if not (shaped := {site.name for site in _shaped_by_factors(blank)}):
        return _draw(program, fresh, params, count, derived, keeps_cells=True)
    earlier = draw_missing(program, [site for site in fresh if site.name not in shaped], params, count)
    return _draw(program, [site for site in fresh if site.name in shaped], earlier, count, derived)


def _draw(
    program: Program,
    sites: list[Site],
    samples: Samples,
    count: int,
    derived: Collection[str],
    keeps_cells: bool = False,
) -> Samples:
    """The samples with fresh values of these sites, in order. A factor among them calls for elimination."""
    names = {site.name for site in sites}
    for name in sorted(program.read_in_python & names):
        raise NotApplicableError(
            f"Site {name!r} cannot be drawn again, because the model reads its observed value in Python. "
            "Use it through PyTorch's operations instead."
        )
    program = replace(program, sites=program.sites | _uncensored(program, sites))
    sites = [site.but(spec=program.sites[site.name].spec, support=program.sites[site.name].support) for site in sites]
    series = Series(program, [site for site in sites if not (keeps_cells and site.data)])
    drawing = series.program
    factors = [site for site in drawing.sites.values() if site.kind == "factor"]
    # A factor of the data alone, such as a Jacobian, changes nothing.
    factors = [
        site
        for site in factors
        if program.sources(program.sites[site.name]) and drawing.sources(site) & (names | series.sources.keys())
    ]
    if not factors:
        filled = {site.name for site in sites if keeps_cells and site.data}
        samples = draw_in_order(series, [site.name for site in sites], filled, samples, count)
    elif continuous := [site.name for site in sites if not site.n_states or site.name in series.outlets]:
        raise NotApplicableError(
            f"The factor {factors[0].name!r} changes how the data is distributed, so {continuous[0]!r} cannot simply "
            "be drawn. Write the factor as a distribution, or fix the continuous latents in the data."
        )
    else:
        blank = replace(program, sites=program.sites | {site.name: replace(site, data=None) for site in sites})
        samples = samples | Joint(blank, include=names, given=samples, omit=samples).draw(samples, count)
    return draw_missing(drawing, [drawing.sites[name] for name in derived], samples, count)


def _uncensored(program: Program, sites: Sequence[Site]) -> dict[str, Site]:
    """A bound that is computed from the outcome says nothing of where another outcome would have been censored."""
    found = {site.name: before_censoring(program, program.sites[site.name], site, site.fed_by) for site in sites}
    return {name: site for name, site in found.items() if site}


def replicate(
    program: Program, belief: Belief, seed: int, draws: int | None, sites: Sequence[str] | None
) -> "pd.DataFrame | dict[str, np.ndarray]":
    """The outcomes drawn again. So are the discrete locals; other latents come from the belief."""
    count, derived = _request(program, seed, draws, sites)
    with isolated(seed):
        if isinstance(belief, Draws) and count < len(belief.weights):
            picks = torch.randperm(len(belief.weights))[:count].sort().values
            samples = {name: value[picks] for name, value in belief.samples.items()}
            belief = replace(belief, samples=samples, weights=torch.full((count,), 1 / count))
        kept = Sampler(program, belief, count, seed + 1).samples(kept_latents(program))
        kept = {name: value.clone() for name, value in kept.items()}  # the caller may write to them
        samples = posterior_predictive(program, kept, count, derived)
        if draws is not None:
            return _as_arrays(program, samples, count, sites)
        observed = [site for site in program.sites.values() if site.holds_data and site.kind == "sample"]
        return _as_data(program, observed, samples)


def draw_from_prior(
    program: Program, seed: int, draws: int | None, sites: Sequence[str] | None
) -> "pd.DataFrame | dict[str, np.ndarray]":
    """In a single data set given data stays as it is, and the parameters that made it are in a frame's `attrs`."""
    count, derived = _request(program, seed, draws, sites)
    with isolated(seed):
        samples = prior_predictive(program, [] if draws is None else _not_conditions(program), count, {}, derived)
        if draws is not None:
            return _as_arrays(program, samples, count, sites)
        random = [site for site in program.sites.values() if site.kind == "sample"]
        data = _as_data(program, [site for site in random if program.rows in site.plates] or random, samples)
        if not isinstance(data, dict):
            parameters = [site for site in random if program.rows not in site.plates]
            data.attrs["parameters"] = {s.name: _array(program, s, samples, 1).tolist()[0] for s in parameters}
    return data


def draw_truth(program: Program, seed: int) -> tuple["pd.DataFrame | dict[str, np.ndarray]", Samples]:
    """A data set like the program's own, or of the sites that nothing depends on; and all the draws behind it."""
    random = [site for site in program.sites.values() if site.kind == "sample"]
    parents = frozenset().union(*(site.sources for site in random))
    drawn = outcomes(program) or [site for site in random if site.name not in parents]
    with isolated(seed):
        samples = prior_predictive(program, drawn, 1, {})
        return _as_data(program, [site for site in random if site.holds_data or site in drawn], samples), samples


def _not_conditions(program: Program) -> list[Site]:
    """The data, less what was given so that columns which the data lacks would follow from it."""
    random = [site for site in program.sites.values() if site.kind == "sample"]
    parents = frozenset().union(*(site.sources for site in random))
    lacking = [site.name for site in random if not site.holds_data and site.name not in parents]
    conditions = {site.name for site in program.ancestry(lacking)}
    return [site for site in outcomes(program) if site.name not in conditions and not _is_setting(program, site)]


def _request(program: Program, seed: int, draws: int | None, names: Sequence[str] | None) -> tuple[int, list[str]]:
    """How many draws, and of which deterministic sites."""
    whole_number("seed", seed, 0)
    if draws is None:
        if names is not None:
            raise PlateletError("sites= chooses among the arrays that draws= gives, so pass draws= too.")
        return 1, []
    count, names = whole_number("draws", draws), [names] if isinstance(names, str) else names
    sites = program.sites.values()
    derived = [site for site in sites if site.kind == "deterministic" and (names is None or site.name in names)]
    cells = count * sum(math.prod(site.shape) for site in sites if site.kind == "sample" or site in derived)
    if cells > MOST_CELLS:
        raise LimitError(
            f"{count:,} draws would have {cells:.3g} cells, and the limit is {MOST_CELLS:.3g}. Ask for fewer draws=."
        )
    return count, [site.name for site in derived]


def _shaped_by_factors(program: Program) -> list[Site]:
    """Factors in the rows shape the rows, given the parameters. Any other factor would reshape a prior too."""
    factors = [site for site in program.sites.values() if site.kind == "factor"]
    latents = [site for site in program.sites.values() if site.is_latent and site.kind == "sample"]
    if any(program.rows not in factor.plates for factor in factors):
        return latents
    coupled = {name for factor in factors for name in program.sources(factor)}
    of_rows = [site for site in latents if program.rows in site.plates]
    return of_rows if any(site.name in coupled for site in of_rows) else []


def _array(program: Program, site: Site, samples: Samples, count: int) -> np.ndarray:
    """With a first axis of draws, and states as their labels."""
    value = samples[site.name] if site.name in samples else program.at({}).value(site)[None]
    value = value.expand(count, *site.shape).contiguous() if count > 1 else value.expand(1, *site.shape).clone()
    if site.n_states and site.shape == site.cell_shape:
        codes = site.encode(value).numpy()
        return label_array(site.states)[codes] if site.states else codes
    return value.numpy()


def _columns(program: Program, samples: Samples, count: int) -> dict[str, np.ndarray]:
    """The arguments that `obs=` is computed from, as `y` is in `obs=y[1:].log()`."""
    found = {}
    for key in sorted(program.binding.parameters.keys() - program.aliases.keys()):
        if (value := samples.get(series_name(key))) is not None:
            values, labels = value.expand(count, *value.shape[1:]).contiguous().numpy(), program.binding.labels_of(key)
            found[key] = label_array(labels)[values] if labels else values
    return found


def _as_arrays(program: Program, samples: Samples, count: int, names: Sequence[str] | None) -> dict[str, np.ndarray]:
    """Each site under its name, as are the turns of a loop, and each outcome under the name of its column too."""
    sites = [site for site in program.sites.values() if site.kind == "sample" or site.name in samples]
    whole = {site.name: _array(program, site, samples, count) for site in sites}
    found = _columns(program, samples, count) | {key: whole[name] for key, name in program.aliases.items()}
    for site in (site for site in sites if site.columns and site.shape[-1:] == (len(site.columns),)):
        found |= {column: whole[site.name][..., place] for place, column in enumerate(site.columns or ())}
    found = (
        found | whole | {name: whole[site][:, turn] for name, (site, turn) in program.turns.items() if site in whole}
    )
    names = list(found) if names is None else [names] if isinstance(names, str) else names
    for name in names:
        require_known("site or outcome", name, found)
    return {name: found[name] for name in names}


def _as_data(program: Program, sites: list[Site], samples: Samples) -> "pd.DataFrame | dict[str, np.ndarray]":
    """A frame if every array is one column of the rows, and otherwise a mapping."""
    drawn = [site for site in sites if site.name in samples]
    for name in _uncensored(program, drawn):
        raise NotApplicableError(
            f"A data set with {name!r} cannot be drawn, since the model does not say when its other rows would have "
            "been censored. Pass each row's bound as a column of its own. With draws=, simulate and replicate give "
            "the values before censoring."
        )
    Series(program, drawn).require_whole_rows()
    binding, keys = program.binding, {site: argument for argument, site in program.aliases.items()}
    data = {name: np.array(binding.arrays[name].array()) for name in binding.arrays if name not in program.aliases}
    data |= {name: values[0] for name, values in _columns(program, samples, 1).items()}
    for site in sites:
        values = _array(program, site, samples, 1)[0]
        if program.rows in site.plates and program.rows and (site.columns or values.size == program.rows.size):
            values = np.moveaxis(values, site.axis(program.rows), 0).reshape(program.rows.size, -1)[: program.n_rows]
            data |= dict(zip(site.columns or [keys.get(site.name, site.name)], values.T, strict=True))
        else:
            data[keys.get(site.name, site.name)] = values
    whole = {site.name: _array(program, site, samples, 1)[0] for site in sites} if program.turns else {}
    data |= {name: whole[site][turn] for name, (site, turn) in program.turns.items() if site in whole}
    if program.rows is None or any(np.shape(values) != (program.n_rows,) for values in data.values()):
        return {name: value for name, value in binding.table.constants.items() if name in binding.parameters} | data
    import pandas as pd

    return pd.DataFrame(data, index=binding.table.index)
