"""Draw a data set, in the form that `fit` takes."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from platelet.density.forward import draw_missing, draw_site
from platelet.density.joint import Joint, Samples
from platelet.engines.result import Belief, Draws
from platelet.errors import NotApplicableError
from platelet.posterior.sampler import Sampler
from platelet.posterior.tables import label_array
from platelet.tracing import Program, Site, isolated

if TYPE_CHECKING:
    import pandas as pd


def draw_data(program: Program, belief: Belief, seed: int) -> "pd.DataFrame | dict[str, np.ndarray]":
    """Every data site drawn again. So are the discrete locals; other latents come from the belief."""
    sites = list(program.sites.values())
    observed = [site for site in sites if site.holds_data and site.kind == "sample"]
    redrawn = [site for site in sites if _is_redrawn(site)]
    kept = [site.name for site in sites if site.is_latent and not _is_redrawn(site)]
    with isolated(seed):
        if isinstance(belief, Draws):
            pick = torch.randint(len(belief.weights), (1,))
            belief = replace(
                belief, samples={name: v[pick] for name, v in belief.samples.items()}, weights=torch.ones(1)
            )
        samples = Sampler(program, belief, 1, seed + 1).samples(kept)
        samples = _draw(program, redrawn, samples)
    return _as_data(program, observed, samples)


def _is_redrawn(site: Site) -> bool:
    return site.kind == "sample" and (site.holds_data or (site.is_discrete and site.role == "local"))


def _draw(program: Program, sites: list[Site], samples: Samples) -> Samples:
    """The samples with fresh values of these sites, in order. A factor among them calls for elimination."""
    names = {site.name for site in sites}
    for name in sorted(program.read_in_python & names):
        raise NotApplicableError(
            f"Site {name!r} cannot be drawn again, because the model reads its observed value in Python. "
            "Use it through PyTorch's operations instead."
        )
    factors = [site for site in program.sites.values() if site.kind == "factor" and program.sources(site) & names]
    if not factors:
        samples = dict(samples)
        for site in sites:
            samples[site.name] = draw_site(program, site, samples, 1)
        return samples
    if continuous := [site.name for site in sites if not site.n_states]:
        raise NotApplicableError(
            f"The factor {factors[0].name!r} changes how the data is distributed, so {continuous[0]!r} cannot simply "
            "be drawn. Write the factor as a distribution, or fix the continuous latents in the data."
        )
    blank = replace(program, sites=program.sites | {site.name: replace(site, data=None) for site in sites})
    joint = Joint(blank, include=names, given=samples, omit=samples)
    return samples | joint.draw(samples, 1)


def draw_from_prior(program: Program, seed: int) -> "pd.DataFrame | dict[str, np.ndarray]":
    """The sites of the rows, with the parameters that made them in a frame's `attrs`. Given data stays as it is."""
    sites = list(program.sites.values())
    later = _shaped_by_factors(program)
    earlier = {site.name for site in sites if site.is_latent} - {site.name for site in later}
    with isolated(seed):
        samples = draw_missing(program, [site for site in sites if site.name in earlier], {}, 1)
        samples = _draw(program, later, samples)
    random = [site for site in sites if site.kind == "sample"]
    in_rows = [site for site in random if program.rows in site.plates]
    data = _as_data(program, in_rows or random, samples)
    if not isinstance(data, dict):
        parameters = [site for site in random if program.rows not in site.plates]
        data.attrs["parameters"] = {site.name: _array(program, site, samples).tolist() for site in parameters}
    return data


def _shaped_by_factors(program: Program) -> list[Site]:
    """Factors in the rows shape the rows, given the parameters. Any other factor would reshape a prior too."""
    factors = [site for site in program.sites.values() if site.kind == "factor"]
    latents = [site for site in program.sites.values() if site.is_latent and site.kind == "sample"]
    if any(program.rows not in factor.plates for factor in factors):
        return latents
    coupled = {name for factor in factors for name in program.sources(factor)}
    of_rows = [site for site in latents if program.rows in site.plates]
    return of_rows if any(site.name in coupled for site in of_rows) else []


def _array(program: Program, site: Site, samples: Samples) -> np.ndarray:
    value = samples[site.name][0] if site.name in samples else program.at({}).value(site)
    if site.n_states and site.shape == site.cell_shape:
        return np.asarray(label_array(site.labels)[site.encode(value).numpy()])
    return value.numpy().copy()


def _as_data(program: Program, sites: list[Site], samples: Samples) -> "pd.DataFrame | dict[str, np.ndarray]":
    """A frame if every array is one column of the rows, and otherwise a mapping."""
    binding, keys = program.binding, {site: argument for argument, site in program.aliases.items()}
    data = {name: np.array(binding.arrays[name].array()) for name in binding.arrays if name not in program.aliases}
    for site in sites:
        values = _array(program, site, samples)
        if program.rows in site.plates and program.rows and (site.columns or values.size == program.rows.size):
            values = np.moveaxis(values, site.axis(program.rows), 0).reshape(program.rows.size, -1)[: program.n_rows]
            data |= dict(zip(site.columns or [keys.get(site.name, site.name)], values.T, strict=True))
        else:
            data[keys.get(site.name, site.name)] = values
    whole = {site.name: _array(program, site, samples) for site in sites} if program.turns else {}
    data |= {name: whole[site][turn] for name, (site, turn) in program.turns.items() if site in whole}
    if program.rows is None or any(np.shape(values) != (program.n_rows,) for values in data.values()):
        return {name: value for name, value in binding.table.constants.items() if name in binding.parameters} | data
    import pandas as pd

    return pd.DataFrame(data, index=binding.table.index)
