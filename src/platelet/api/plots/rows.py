"""A fit against its training rows: predictive checks, predictive bands, and a mixture's components."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from platelet.api.plots import panels
from platelet.api.plots.parameters import MOST_PANELS
from platelet.api.quantities import Quantity, as_given, depends_on_place, on_mesh, quantities_of
from platelet.api.refitting import after_em_steps
from platelet.data import Column
from platelet.draw.plots import ESTIMATES, Plot, colour, keep_on, literal, symbol, title
from platelet.errors import NotApplicableError, PlateletError, did_you_mean, listing, whole_number
from platelet.posterior.simulation import kept_latents, replicate
from platelet.tracing import Program, Site, isolated
from platelet.tracing.rows.subsets import on_rows

if TYPE_CHECKING:
    from platelet.api.posterior import Posterior

_LINE = 80  # points along a band
_MESH = 56  # and along each side of a contour map
_MOST_REPEATS = 1_000_000


def _quantities(posterior: Posterior) -> dict[str, Quantity]:
    posterior.require_rows("This plot")
    if posterior.program.is_empty or not (found := quantities_of(posterior.program)):
        raise NotApplicableError("This plot needs data in a plate of rows.")
    return found


def _label(quantity: Quantity) -> str:
    return symbol(quantity.key, quantity.name.removeprefix(quantity.key))


def _pick(candidates: Sequence[Quantity], name: str | None, option: str) -> Quantity:
    names = [quantity.name for quantity in candidates]
    if not names:
        wanted = "an observed site" if option == "response" else "a column of numbers"
        raise NotApplicableError(f"The model has nothing that could be this plot's {option}, which must be {wanted}.")
    if name is not None and name not in names:
        raise PlateletError(f"{name!r} cannot be this plot's {option}.{did_you_mean(name, names)}")
    return candidates[0 if name is None else names.index(name)]


def _with_repeats(program: Program) -> tuple[Program, np.ndarray, np.ndarray]:
    """A row of weight 3 as three rows, which are drawn apart, and one of weight 2.5 as three that share it.

    Gives each one's place in the data, and its weight.
    """
    weights, rows = program.frequencies, np.arange(program.n_rows)
    has_own_latent = any(program.rows in program.sites[name].plates for name in kept_latents(program))
    if program.weights is None or has_own_latent:
        return program, rows, weights
    repeats = np.ceil(weights * min(1, _MOST_REPEATS / weights.sum())).astype(int)
    rows = rows.repeat(repeats)
    with isolated():
        return on_rows(program, rows), rows, weights[rows] / repeats[rows]


def plot_check(posterior: Posterior, sites: Sequence[Site], replicates: int = 30) -> Plot:
    """Each observed column beside the same column drawn again from the fit, with the same gaps."""
    replicates = whole_number("replicates", replicates)
    observed = [q for q in _quantities(posterior).values() if q.site and not np.isnan(q.values).all()]
    if not (shown := [quantity for quantity in observed if not sites or quantity.site in sites][:MOST_PANELS]):
        raise PlateletError(f"A check needs an observed site, such as {listing(q.name for q in observed)}.")
    program, rows, counts = _with_repeats(posterior.program)
    copies = [replicate(program, posterior.result.belief, seed, None, None) for seed in range(replicates)]
    plot, ink = Plot.of(len(shown)), ESTIMATES[posterior.estimate]["color"]
    for axes, quantity in zip(plot.axes, shown, strict=True):
        present, states = ~np.isnan(quantity.values[rows]), quantity.states
        arrays = [
            np.asarray(copy[quantity.key]).reshape(len(present), -1)[present, quantity.entry or 0] for copy in copies
        ]
        values, weights = quantity.values[rows][present], counts[present]
        if states is None:
            panels.check_values(axes, values, np.array(arrays, float), weights, ink)
        else:
            codes = [values.astype(int), *(Column.of(quantity.key, array).codes(states) for array in arrays)]
            shares = np.array([np.bincount(row, weights, len(states)) for row in codes]) / weights.sum()
            panels.check_shares(axes, states, shares[0], shares[1:], ink)
        axes.set_xlabel(_label(quantity))
    return plot


def plot_bands(
    posterior: Posterior,
    sites: Sequence[Site],
    x: str | None = None,
    given: Mapping[str, Any] | None = None,
    limits: tuple[float, float] | None = None,
) -> Plot:
    """The prediction along `x`. Other covariates are `given`, or else at their median or commonest value."""
    quantities = list(_quantities(posterior).values())
    responses = [q for q in reversed(quantities) if q.site and q.entry is None and (not sites or q.site in sites)]
    y = _pick(responses, None, "response")
    assert y.site is not None
    numbers = [q for q in quantities if q is not y and q.states is None]
    across = _pick(sorted(numbers, key=lambda q: q.is_whole and q.site is None), x, "x")  # trials come last
    grid = across.grid(_LINE, 0.05) if limits is None else np.linspace(*limits, _LINE)
    if across.is_whole:
        grid = np.unique(grid.round().clip(min(np.nanmin(across.values), 0)))
    others = {q.name: q for q in quantities if q is not across and q.site is not y.site}
    for name in (given or {}).keys() - others.keys():
        raise PlateletError(f"given= cannot set {name!r}.{did_you_mean(name, others)}")
    held = {name: q.typical for name, q in others.items() if q.site is None} | dict(given or {})
    columns = {across: grid} | {others[name]: np.full(len(grid), value) for name, value in held.items()}
    is_next = depends_on_place(posterior.program)  # then each point must be asked for as the next row
    parts = np.split(np.arange(len(grid)), len(grid) if is_next else 1)
    predictions = [
        posterior.predict(y.site.name, as_given({q: values[part] for q, values in columns.items()})) for part in parts
    ]
    alike = np.ones(len(y.values), bool)  # rows of other categories would seem to miss the bands
    for name, value in held.items():
        if (states := others[name].states) is not None:
            alike &= others[name].values == Column.of(name, [value]).codes(states)[0]
    plot = Plot.of()
    axes = plot.axes[0]
    if y.states is None or (y.site.spec and "total_count" in y.site.spec.names):  # its states vary with the trials
        place = y.site.columns.index(y.key) if y.site.columns else 0
        mean, *ends = (
            np.concatenate(arrays).reshape(len(grid), -1)[:, place]
            for arrays in zip(*((p.mean, *p.interval(0.9), *p.interval(0.5)) for p in predictions), strict=True)
        )
        panels.bands(axes, grid, mean, {0.9: ends[:2], 0.5: ends[2:]}, posterior.estimate)
        panels.dots(axes, across.values[alike], y.values[alike])
        is_inside = (np.nanmin(across.values) <= grid) & (grid <= np.nanmax(across.values))
        keep_on(axes, np.concatenate([y.values[alike], mean, *(end[is_inside] for end in ends[2:])]), 1.0)
        axes.set_ylabel(_label(y))
    else:
        probs = np.concatenate([prediction.probs for prediction in predictions])
        for place, state in list(enumerate(y.states))[len(y.states) == 2 :]:
            ink = ESTIMATES[posterior.estimate]["color"] if len(y.states) == 2 else colour(place)
            axes.plot(grid, probs[:, place], color=ink, label=symbol(y.key, f" = {state}"))
        if len(y.states) == 2:
            panels.dots(axes, across.values[alike], y.values[alike])
        axes.set(ylabel="probability", ylim=(-0.04, 1.04))
    axes.set(xlabel=_label(across), xlim=(grid[0], grid[-1]))
    if held or is_next:
        shown = [f"{name} = {f'{value:.4g}' if isinstance(value, float) else value}" for name, value in held.items()]
        axes.set_title(literal(f"at {', '.join(['the next row'] * is_next + shown)}", 90), fontsize="small")
    return plot


def plot_mixture(
    posterior: Posterior,
    sites: Sequence[Site],
    x: str | None = None,
    y: str | None = None,
    steps: Sequence[int] | None = None,
) -> Plot:
    """Each component's density, and the rows coloured by responsibility. `steps` replays EM from one start."""
    program = posterior.program
    measured = [q for q in _quantities(posterior).values() if q.site and q.states is None]
    if (cluster := component_site(program, sites)) is None:
        raise NotApplicableError("A mixture needs a discrete site in the plate of rows, which picks the component.")
    shown = [_pick([q for q in measured if q.name != y], x, "x")]
    if len(measured) > 1 or y is not None:
        shown.append(_pick([q for q in measured if q is not shown[0]], y, "y"))
    if steps is None:
        plot = Plot.of(height=4.4)
        _components(plot.axes[0], posterior, cluster, shown)
        return plot
    if posterior.estimate == "bayes" or not len(steps):
        raise NotApplicableError("steps= replays EM, so it needs some step numbers, and estimate='ml' or 'map'.")
    plot = Plot.of(len(steps), columns=2 if len(steps) == 4 else 3, sharex=True, sharey=True)
    for axes, step in zip(plot.axes, steps, strict=True):
        partial = after_em_steps(posterior, step)
        _components(axes, partial, cluster, shown)
        title(axes, f"{f'step {step}' if step else 'start'}: log-likelihood {partial.log_likelihood:.1f}")
    return plot


def component_site(program: Program, among: Sequence[Site] = ()) -> Site | None:
    """The discrete site that picks each row's component: a hidden one, if there is one."""
    discrete = [site for site in among or program.sites.values() if site.n_states and site.plates == (program.rows,)]
    return min(discrete, key=lambda site: site.holds_data, default=None)


def component_densities(posterior: Posterior, cluster: Site, grids: Mapping[Quantity, np.ndarray]) -> np.ndarray:
    """Each component's share of the density: (x, components) on one grid, or (y, x, components) on two."""
    if depends_on_place(posterior.program):
        raise NotApplicableError("A row's distribution depends on its place, so a component has no one density.")
    rows = on_mesh(grids)
    joint = np.exp(posterior.log_prob(rows))[:, None] * posterior.predict(cluster.name, rows).probs.to_numpy()
    return joint.reshape(*reversed([len(grid) for grid in grids.values()]), -1)


def _components(axes: Axes, posterior: Posterior, cluster: Site, shown: Sequence[Quantity]) -> None:
    grids = [quantity.grid(_MESH if len(shown) == 2 else 4 * _MESH, 0.12) for quantity in shown]
    joint = component_densities(posterior, cluster, dict(zip(shown, grids, strict=True)))
    labels = [f"{cluster.name} {state}" for state in cluster.labels]
    axes.set_xlabel(_label(shown[0]))
    if len(shown) == 1:
        values, present = shown[0].values, ~np.isnan(shown[0].values)
        panels.components(axes, grids[0], labels, joint, values[present], posterior.program.frequencies[present])
        return
    panels.dots(axes, shown[0].values, shown[1].values, posterior.probs(cluster.name).to_numpy())
    panels.contours(axes, grids, labels, joint)
    axes.set_ylabel(_label(shown[1]))
