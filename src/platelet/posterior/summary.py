"""A table of a posterior, a row for each entry of each site."""

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch.distributions as dist
from pyro.distributions import InverseGamma, MultivariateStudentT

from platelet.density.counts import is_open
from platelet.engines.result import PointEstimate
from platelet.errors import NotApplicableError, PlateletError, UndefinedError
from platelet.posterior.fit import Fit
from platelet.posterior.standard_errors import StandardErrors
from platelet.posterior.tables import interval_ends, members_of
from platelet.solvers.convergence import diagnose
from platelet.tracing import Program, Site
from platelet.tracing.loops.names import as_written, site_named

if TYPE_CHECKING:
    import pandas as pd


def reported_sites(program: Program, most_rows: int) -> list[Site]:
    """The latents and deterministic sites, less those that have a value for each of more rows than this."""
    many = program.n_rows > most_rows or program.is_empty
    return [
        site
        for site in program.sites.values()
        if (site.kind == "deterministic" or (site.is_latent and not site.holds_data))
        and not (many and program.rows in site.plates)
        and not (many and site.kind == "deterministic" and program.n_rows in site.shape)
    ]


def default_sites(program: Program) -> list[Site]:
    """Those that a table has room for."""
    rolled = {whole for whole, _ in program.turns.values() if program.sites[whole].innermost}
    return [
        site
        for site in reported_sites(program, most_rows=30)
        if not ((site.loops or site.name in rolled) and site.role == "local")
        and not (program.rows in site.plates and site.is_discrete)
    ]


def summarise(
    posterior: Fit, names: Sequence[str] | None, errors: StandardErrors | None = None, interval: float = 0.9
) -> "pd.DataFrame":
    import pandas as pd

    program, ends = posterior.program, interval_ends(interval)
    names = [names] if isinstance(names, str) else names
    sites = default_sites(program) if names is None else [site_named(program, name) for name in names]
    frames = [
        pd.DataFrame(
            _columns(posterior, site, ends) | _error_columns(errors, site, interval), entries_of(program, site)
        )
        for site in as_written(program, sites)
    ]
    return pd.concat(frames) if frames else pd.DataFrame(columns=["mean", "sd"])


def _is_by_state(site: Site) -> bool:
    return bool(site.n_states) and not is_open(site)


def entries_of(program: Program, site: Site) -> list[str]:
    members = members_of(program, site)[: len(site.cell_shape) if _is_by_state(site) else None]
    entries = [f"{site.name}[{', '.join(map(str, at))}]" if at else site.name for at in itertools.product(*members)]
    return [f"P({entry} = {state})" for entry in entries for state in site.labels] if _is_by_state(site) else entries


def _columns(posterior: Fit, site: Site, ends: dict[str, float]) -> dict[str, Any]:
    belief = posterior.result.belief
    try:
        if _is_by_state(site):
            return {"mean": posterior.probs(site.name).to_numpy().ravel()}
        columns = {"mean": posterior.mean(site.name).ravel()}
    except UndefinedError:
        return {"mean": np.nan}
    if isinstance(belief, PointEstimate) and (belief.locals is None or _is_settled(posterior.program, site)):
        return columns
    columns["sd"] = posterior.sd(site.name).ravel()
    if (quantile := _exact_quantile(posterior, site)) is not None:
        return columns | {name: quantile(level).ravel() for name, level in ends.items()}
    draws = posterior.draws(site.name).astype(float, copy=False)
    entries = draws.reshape(*draws.shape[:2], -1)
    parts = np.array_split(entries, entries.shape[2] // 256 + 1, 2)  # a quantile copies what it is given
    quantiles = np.concatenate([np.quantile(part, list(ends.values()), axis=(0, 1)) for part in parts], 1)
    columns |= zip(ends, quantiles, strict=True)
    if posterior.method == "mcmc":
        found = diagnose(entries)
        columns |= {"mcse": found.mcse, "ess_bulk": found.ess_bulk, "ess_tail": found.ess_tail, "r_hat": found.r_hat}
    return columns


def _is_settled(program: Program, site: Site) -> bool:
    """Whether a point estimate fixes it: it is a parameter, or is computed from parameters and data alone."""
    sources = [program.sites[name] for name in program.sources(site)] if site.kind == "deterministic" else [site]
    return all(source.role == "parameter" or not source.is_latent for source in sources)


def _error_columns(errors: StandardErrors | None, site: Site, interval: float) -> dict[str, Any]:
    """None where there is no standard error. Asking for it directly gives the reason."""
    if errors is None:
        return {}
    try:
        ends = dict(zip(interval_ends(interval), map(np.ravel, errors.interval(site.name, interval)), strict=True))
        return {"se": errors.of(site.name).ravel()} | ends
    except PlateletError:
        return {}


def _exact_quantile(posterior: Fit, site: Site) -> Callable[[float], np.ndarray] | None:
    """Of each entry, where the posterior is one closed form that has it."""
    if len(posterior.result.belief.forms) != 1:
        return None
    try:
        return _quantile_function(posterior.distribution(site.name))
    except NotApplicableError:
        return None


def _quantile_function(closed: Any) -> Callable[[float], np.ndarray] | None:
    from scipy.special import betaincinv, gammaincinv, ndtri, stdtrit

    while isinstance(closed, dist.Independent):
        closed = closed.base_dist
    match closed:
        case dist.Beta():
            return lambda p: betaincinv(closed.concentration1.numpy(), closed.concentration0.numpy(), p)
        case dist.Dirichlet() if closed.event_shape[0] > 1:
            own = closed.concentration.numpy()
            return lambda p: betaincinv(own, own.sum(-1, keepdims=True) - own, p)
        case dist.Gamma():
            return lambda p: gammaincinv(closed.concentration.numpy(), p) / closed.rate.numpy()
        case InverseGamma():
            return lambda p: closed.rate.numpy() / gammaincinv(closed.concentration.numpy(), 1 - p)
        case dist.Normal() | dist.MultivariateNormal():
            return lambda p: closed.mean.numpy() + closed.stddev.numpy() * ndtri(p)
        case dist.StudentT():
            return lambda p: closed.loc.numpy() + closed.scale.numpy() * stdtrit(closed.df.numpy(), p)
        case MultivariateStudentT():
            scale, df = closed.scale_tril.norm(dim=-1).numpy(), closed.df[..., None].numpy()
            return lambda p: closed.loc.numpy() + scale * stdtrit(df, p)
    return None
