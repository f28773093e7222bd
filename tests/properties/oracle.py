"""Exact answers by brute force on Pyro's own density, with no use of Platelet.

The model runs on all the rows at once, with its summaries fixed. A count for each row says how often it was observed,
so a new or held-out row is one whose count is zero. Discrete latents are enumerated and constrained ones are put on a
grid. Given those, the log density is quadratic in the rest, so a stencil of points gives its integral exactly.
"""

import contextlib
import math
import re

import numpy as np
import pyro
import torch
from pyro import poutine
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp
from torch.distributions import biject_to, constraints

from tests.properties.spelling import spell_plainly

NODES, NODE_WEIGHTS = np.polynomial.legendre.leggauss(96)
TARGET, OTHER = np.eye(2)  # a row's two cells


@contextlib.contextmanager
def plain_pyro(validate=False):
    previous = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.random.fork_rng(devices=[]), pyro.validation_enabled(validate):
            torch.manual_seed(0)
            yield
    finally:
        torch.set_default_dtype(previous)


def summarise(model, rows, target_rows=None):
    """The values of the model's summaries. Those of the target are taken on `target_rows`, if given."""
    values = {}
    for text in spell_plainly(model)[1]:
        seen = target_rows if target_rows is not None and re.search(r"\by\.", text) else rows
        values[text] = eval(text, {"torch": torch} | _tensors(seen))
    return values


def _tensors(columns):
    """Arrays as tensors, with zeros in the gaps."""
    arrays = {name: value for name, value in columns.items() if isinstance(value, np.ndarray)}
    return columns | {name: torch.tensor(np.nan_to_num(array)) for name, array in arrays.items()}


def _latents(trace):
    sites = poutine.util.prune_subsample_sites(trace).nodes.items()
    return {name: site for name, site in sites if site["type"] == "sample" and not site["is_observed"]}


class Density:
    """Pyro's log density of a model on some rows, split into the prior and each row's cells."""

    def __init__(self, model, rows, constants, summaries):
        self.model, self.rows = model, rows
        self.function = spell_plainly(model)[0].function()
        self.arguments = _tensors(rows | constants) | {"summaries": summaries, "N": rows.count}
        if model.groups:
            self.arguments["J"] = max(model.n_groups, int(rows["g"].max()) + 1)
        with plain_pyro():
            self.latents = _latents(self.trace({}))
        self.shapes = {name: site["value"].shape for name, site in self.latents.items()}
        self.real = [name for name, site in self.latents.items() if site["fn"].support is constraints.real]

    def trace(self, values):
        return poutine.trace(poutine.condition(self.function, values)).get_trace(**self.arguments)

    def evaluate(self, points):
        """The terms of the density, and the target's moments, at each of a batch of values of the latents."""
        with plain_pyro():
            return {name: value.numpy() for name, value in torch.vmap(self._terms)(points).items()}

    def _terms(self, values):
        nodes, n = self.trace(values).nodes, self.rows.count
        scores = {
            name: nodes[name]["fn"].log_prob(nodes[name]["value"])
            for name in [*self.latents, "obs", "other", "control"]
            if name in nodes
        }

        def by_row(value):  # a model that starts at the second row says nothing of the first
            return torch.cat([torch.zeros(n - len(value), *value.shape[1:]), value])

        observed = by_row(scores.pop("obs")) * torch.tensor(~np.isnan(self.rows["y"]))
        cells = torch.stack([observed.reshape(n, -1).sum(-1), scores.pop("other", torch.zeros(n))], -1)
        target = nodes["obs"]["fn"]
        mean = target.probs if self.model.family == "categorical" else target.mean
        variance = torch.zeros_like(mean) if self.model.family == "categorical" else target.variance
        prior = sum(score.sum() for score in scores.values())
        return {"prior": prior, "cells": cells, "mean": by_row(mean), "variance": by_row(variance)} | values

    def grid(self, names):
        """Nodes and log weights that integrate over the latents `names`."""
        values, log_weights = {}, torch.zeros(1, dtype=torch.float64)
        for name in names:
            with plain_pyro():
                nodes, weights = self._nodes(name)
            values = {other: value.repeat_interleave(len(nodes), 0) for other, value in values.items()}
            values[name] = nodes.repeat(len(log_weights), *[1] * (nodes.dim() - 1))
            log_weights = (log_weights[:, None] + weights).flatten()
        return values, log_weights.numpy()

    def _nodes(self, name):
        prior = self.latents[name]["fn"]
        if prior.has_enumerate_support:
            return prior.enumerate_support(), torch.zeros(len(prior.enumerate_support()))
        transform = biject_to(prior.support)
        shape = transform.inverse_shape(self.shapes[name])
        index = torch.cartesian_prod(*[torch.arange(len(NODES))] * math.prod(shape)).reshape(-1, *shape)
        unit = torch.tensor((NODES + 1) / 2)[index]
        nodes = transform(unit.logit())
        rule = (torch.tensor(NODE_WEIGHTS / 2)[index] / (unit * (1 - unit))).log()
        stretch = transform.log_abs_det_jacobian(unit.logit(), nodes)
        return nodes, rule.reshape(len(nodes), -1).sum(-1) + stretch.reshape(len(nodes), -1).sum(-1)


class Stencil:
    """The density at each node of a grid, at the points around `centre` that determine a quadratic in `names`."""

    def __init__(self, density, grid, names, centre=0.0, step=1.0):
        sizes = [math.prod(density.shapes[name]) for name in names]
        self.owners, self.step, self.size = np.repeat(names, sizes), step, sum(sizes)
        self.pairs, eye = np.triu_indices(self.size, 1), np.eye(self.size)
        offsets = np.concatenate([np.zeros((1, self.size)), eye, -eye, eye[self.pairs[0]] + eye[self.pairs[1]]])
        n_nodes = max([1, *map(len, grid.values())])
        points = {
            name: nodes.expand(n_nodes, *nodes.shape[1:]).repeat_interleave(len(offsets), 0)
            for name, nodes in grid.items()
        }
        flat = torch.tensor(centre + step * offsets).repeat(n_nodes, 1)
        for name in names:
            points[name] = flat[:, self.owners == name].reshape(-1, *density.shapes[name])
        terms = density.evaluate(points)
        self.terms = {name: value.reshape(n_nodes, len(offsets), *value.shape[1:]) for name, value in terms.items()}

    def slopes(self, values):
        return (values[:, 1 : 1 + self.size] - values[:, 1 + self.size : 1 + 2 * self.size]) / (2 * self.step)

    def quadratic(self, counts):
        """For each node, the log density at the centre, its gradient and its negative Hessian."""
        values = self.terms["prior"] + np.tensordot(self.terms["cells"], counts, 2)
        centre, up, down, both = np.split(values, np.cumsum([1, self.size, self.size]), axis=1)
        (i, j), diagonal = self.pairs, np.arange(self.size)
        precision = np.zeros((len(values), self.size, self.size))
        precision[:, i, j] = precision[:, j, i] = up[:, i] + up[:, j] - both - centre
        precision[:, diagonal, diagonal] = 2 * centre - up - down
        return centre[:, 0], self.slopes(values), precision / self.step**2


class Integral:
    """The posterior after each cell was seen `counts` times: a normal at each node of the grid."""

    def __init__(self, stencil, log_weights, counts):
        value, gradient, precision = stencil.quadratic(counts)
        self.stencil, self.covariance = stencil, np.linalg.inv(precision)
        self.centre = np.einsum("gij,gj->gi", self.covariance, gradient)
        self.proper = not stencil.size or bool((np.linalg.eigvalsh(precision) > 0).all())
        volume = (stencil.size * math.log(2 * math.pi) - np.linalg.slogdet(precision)[1]) / 2
        mass = log_weights + value + (gradient * self.centre).sum(-1) / 2 + volume
        self.log_evidence = logsumexp(mass)
        self.shares = np.exp(mass - self.log_evidence)

    def moments(self, name):
        """The mean and variance of a term that is affine in the normal latents."""
        values = self.stencil.terms[name].astype(float)
        slopes = self.stencil.slopes(values)
        means = values[:, 0] + np.einsum("gi,gi...->g...", self.centre, slopes)
        within = np.einsum("gi...,gij,gj...->g...", slopes, self.covariance, slopes)
        mean = np.tensordot(self.shares, means, 1)
        return mean, np.tensordot(self.shares, within + (means - mean) ** 2, 1)


def mode(density, counts):
    """The parameters' joint mode, with the random effects integrated out. At most one parameter is constrained."""
    effects = [name for name in ("u", "v") if name in density.real and density.model.population == "scale"]
    constrained = [name for name in density.latents if name not in density.real]

    def climb(grid):
        centre, normal = 0.0, density.model.family == "normal"
        for _ in range(200):
            stencil = Stencil(density, grid, density.real, centre, step=1.0 if normal else 1e-4)
            value, gradient, precision = (part[0] for part in stencil.quadratic(counts))
            move = np.linalg.solve(precision, gradient)
            gain = gradient @ move / 2
            centre = centre + (move if normal else move / max(1.0, math.sqrt(gain)))
            if normal or gain < 1e-10:
                local = np.isin(stencil.owners, effects)
                height = value + gain - np.linalg.slogdet(precision[local][:, local])[1] / 2
                parameters = [name for name in density.real if name not in effects]
                found = {name: torch.tensor(centre[stencil.owners == name]) for name in parameters}
                return height, grid | {name: x.reshape(1, *density.shapes[name]) for name, x in found.items()}
        raise AssertionError("the oracle found no mode")

    if not constrained:
        return climb({})[1]
    (name,) = constrained
    transform = biject_to(density.latents[name]["fn"].support)

    def at(free):
        return climb({name: transform(torch.tensor([free], dtype=torch.float64))})

    return at(minimize_scalar(lambda free: -at(free)[0], bounds=(-5, 5), options={"xatol": 1e-5}).x)[1]


class Truth:
    """What a fit should say, when row `i` of `rows` was observed `counts[i]` times."""

    def __init__(self, model, rows, constants, summaries, counts):
        density = Density(model, rows, constants, summaries)
        self.model, self.sites = model, list(density.latents)
        self.counts = np.outer(counts, TARGET + OTHER)
        if model.estimate == "map":
            grid, self.log_weights = mode(density, self.counts), np.zeros(1)
            self.parameters = list(grid)
        else:
            grid, self.log_weights = density.grid([name for name in self.sites if name not in density.real])
            self.parameters = self.sites
        self.stencil = Stencil(density, grid, [name for name in density.real if name not in grid])
        self.posterior = Integral(self.stencil, self.log_weights, self.counts)

    def after(self, row, cells):
        """The posterior that has also seen these cells of one row."""
        if not cells.any():
            return self.posterior
        counts = self.counts.copy()
        counts[row] += cells
        return Integral(self.stencil, self.log_weights, counts)

    def latent(self, name):
        mean, variance = self.posterior.moments(name)
        return mean, np.sqrt(variance)

    def predict(self, rows):
        """The target's mean and sd in each row, given the rest of that row. A categorical's mean is its chances."""
        means, sds = [], []
        for row in rows:
            posterior = self.after(row, OTHER * bool(self.model.second))
            mean, variance = posterior.moments("mean")
            means.append(mean[row])
            sds.append(np.sqrt(variance + posterior.moments("variance")[0])[row])
        return np.array(means), np.array(sds)

    def log_ratio(self, rows, cells):
        """For each row, the log of the posterior mean of its likelihood to the power `cells`.

        Also the relative variance of that quantity over draws, which sets the error of a Monte Carlo estimate.
        """
        ratios, variances, base = [], [], self.posterior.log_evidence
        for row in rows:
            once, twice = self.after(row, cells), self.after(row, 2 * cells)
            ratios.append(once.log_evidence - base)
            excess = twice.log_evidence - base - 2 * ratios[-1]
            variances.append(max(math.expm1(min(excess, 50)), 0) if twice.proper else math.inf)
        return np.array(ratios), np.array(variances)


def assert_same_density(model, spelling, rows, constants):
    """Run a spelling under plain Pyro, with validation on, and require the density of the oracle's spelling."""
    density = Density(model, rows, constants, summarise(model, rows))
    function, arguments = spelling.function(), dict(density.arguments, n=rows.count)
    if model.trials == "scalar":
        arguments["trials"] = int(rows["trials"][0])
    if model.labels == "from one":
        arguments |= {name: arguments[name] + 1 for name in "gh" if name in rows}
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    with plain_pyro(validate=True):
        shrunk = {name: site["value"] / 8 for name, site in density.latents.items() if name in density.real}
        if model.panel:
            del shrunk["level"]  # its shape depends on the spelling
        observed = poutine.condition(function, shrunk | {"y": arguments["y"]})
        trace = poutine.trace(observed).get_trace(**{name: arguments[name] for name in names})
        values = {name: trace.nodes[name]["value"].reshape(shape) for name, shape in density.shapes.items()}
        got, expected = float(trace.log_prob_sum()), float(density.trace(values).log_prob_sum())
    assert math.isclose(got, expected, rel_tol=1e-6), f"the grammar misspelt a model:\n{spelling.source}"
