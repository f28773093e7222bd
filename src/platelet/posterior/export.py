"""A posterior in the form that ArviZ reads."""

import contextlib
from collections.abc import Sequence
from importlib import metadata
from typing import Any

import numpy as np

from platelet.errors import NotApplicableError, PlateletError
from platelet.posterior.fit import Fit
from platelet.posterior.pointwise import log_likelihoods
from platelet.posterior.summary import reported_sites
from platelet.posterior.tables import members_of
from platelet.tracing import Program, Site, isolated
from platelet.tracing.loops.names import as_written, site_named

_DRAWN = ("chain", "draw")
_MOST_COPIES = 30_000  # each has a log likelihood in every draw


def to_arviz(
    posterior: Fit, sites: Sequence[str] | None = None, log_likelihood: bool = True, tree: bool | None = None
) -> Any:
    """An xarray DataTree or, under ArviZ 0.x and unless `tree` is true, an InferenceData.

    Dimensions are named after the plates. By default the sites are the latents and deterministic sites, less those
    with a value for each of many rows. The log likelihood is by row, and is left out if rows depend on one another.
    A row with a weight of 3 is there three times.
    """
    try:
        import xarray as xr
    except ImportError:
        raise PlateletError("to_arviz() needs ArviZ. Install it with: pip install arviz") from None
    program = posterior.program
    dimensions = _Dimensions(program)
    names = [sites] if isinstance(sites, str) else sites
    if names is None:
        names = [site.name for site in reported_sites(program, most_rows=200) if posterior.holds(site.name)]
    chosen = as_written(program, [site_named(program, name) for name in names])
    has_rows = posterior.has_rows and not program.is_empty
    observed = [site for site in program.sites.values() if site.holds_data and site.kind == "sample" and has_rows]
    groups: dict[str, dict[str, tuple[tuple[str, ...], np.ndarray]]] = {
        "posterior": {site.name: ((*_DRAWN, *dimensions.of(site)), posterior.draws(site.name)) for site in chosen},
        "sample_stats": {name: (_DRAWN, np.array(v)) for name, v in posterior.result.sample_stats.items()},
        "observed_data": {site.name: (dimensions.of(site), _observations(program, site)) for site in observed},
    }
    copies = _copies(program)
    if program.weights is not None and has_rows and copies is not None and program.rows:
        groups["observed_data"] = {site.name: _repeated(dimensions, site, copies) for site in observed}
    if log_likelihood and has_rows and program.rows and copies is not None:
        with contextlib.suppress(NotApplicableError):
            values = log_likelihoods(posterior)
            is_rows = values.shape[-1] == program.n_rows
            places = np.r_[copies, program.n_rows : values.shape[-1]]
            axis = dimensions.of_rows(copies) if is_rows else dimensions.named("observations", range(len(places)))
            name = observed[0].name if len(observed) == 1 else "row"
            groups["log_likelihood"] = {
                name: ((*_DRAWN, axis), values[..., places] if program.weights is not None else values)
            }

    def dataset(variables: dict[str, Any]) -> Any:
        data = xr.Dataset(variables, attrs={"inference_library": "platelet", "method": posterior.method})
        return data.assign_coords({axis: dimensions.labels.get(str(axis), range(n)) for axis, n in data.sizes.items()})

    datasets = {name: dataset(variables) for name, variables in groups.items() if variables}
    if _has_old_arviz() if tree is None else not tree:
        import arviz

        return arviz.InferenceData(**datasets)
    return xr.DataTree.from_dict(datasets)


def _copies(program: Program) -> np.ndarray | None:
    """Each row's position, as often as the row occurs. None if that is no whole number of times, or far too many."""
    counts = program.frequencies
    if (counts % 1).any() or counts.sum() > max(_MOST_COPIES, len(counts)):
        return None
    return np.repeat(np.arange(len(counts)), counts.astype(int))


def _repeated(dimensions: "_Dimensions", site: Site, copies: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    program = dimensions.program
    axes, values = list(dimensions.of(site)), _observations(program, site)
    if program.rows is None or program.rows not in site.plates:
        return tuple(axes), values
    axes[site.axis(program.rows)] = dimensions.of_rows(copies)
    return tuple(axes), values.take(copies, site.axis(program.rows))


def _has_old_arviz() -> bool:
    try:
        return metadata.version("arviz").startswith("0.")
    except metadata.PackageNotFoundError:
        return False


def _observations(program: Program, site: Site) -> np.ndarray:
    """States are codes, and gaps are NaN."""
    with isolated():
        values = program.at({}).value(site).numpy().copy()
    if site.missing is None:
        return values
    missing = site.missing.numpy()
    return np.where(missing.reshape(missing.shape + (1,) * (values.ndim - missing.ndim)), np.nan, values)


class _Dimensions:
    """The names of the sites' axes, and the labels along each."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.labels: dict[str, list[Any]] = {}

    def named(self, name: str, members: Sequence[Any]) -> str:
        """xarray lets no axis share a name with a variable, or with an axis that has other labels."""
        labels = [str(member) if isinstance(member, tuple) else member for member in members]
        while name in self.program.sites or name in (*_DRAWN, "row") or self.labels.setdefault(name, labels) != labels:
            name += "_dim"
        return name

    def of_rows(self, copies: np.ndarray) -> str:
        rows = self.program.rows
        assert rows is not None
        return self.named(rows.name, self.program.members(rows) if self.program.weights is None else range(len(copies)))

    def of(self, site: Site) -> tuple[str, ...]:
        plates = {len(site.shape) + site.axis(plate): plate.name for plate in site.plates}
        members = members_of(self.program, site)
        if site.columns and members and len(members) - 1 not in plates and len(members[-1]) == len(site.columns):
            members[-1] = site.columns
        return tuple(self.named(plates.get(axis, f"{site.name}_dim_{axis}"), own) for axis, own in enumerate(members))
