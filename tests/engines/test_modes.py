"""Posteriors with several modes, steps, angles or bounds, against quadrature on a grid."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch

from platelet import fit

PI = math.pi


def numbers(*values):
    return torch.tensor(np.hstack(values), dtype=torch.float64)


def around(centre, count, width=0.4):
    return np.linspace(centre - width, centre + width, count)


def noise(count, seed=0):
    return numbers(np.random.default_rng(seed).normal(size=count))


def counts(*rates):
    return numbers(np.random.default_rng(1).poisson(np.hstack(rates)))


def mixture(share, first, second):
    locations = torch.stack(torch.broadcast_tensors(torch.as_tensor(first), torch.as_tensor(second)), -1)
    shares = dist.Categorical(numbers(share, 1 - share).expand(locations.shape))
    return dist.MixtureSameFamily(shares, dist.Normal(locations, 1.0))


@dataclass
class Case:
    """Each prior comes with a range that holds its posterior. With a `share`, a row has one of two unit normals."""

    priors: list[tuple[dist.Distribution, float, float]]
    likelihood: Callable
    y: torch.Tensor
    share: float | None = None

    def model(self, y):
        values = [pyro.sample(name, prior) for name, (prior, _, _) in zip("ab", self.priors, strict=False)]
        with pyro.plate("rows", len(y)):
            if self.share is None:
                pyro.sample("obs", self.likelihood(*values), obs=y)
            else:
                z = pyro.sample("z", dist.Categorical(numbers(self.share, 1 - self.share)))
                pyro.sample("obs", dist.Normal(torch.stack(self.likelihood(*values))[z], 1.0), obs=y)

    @cached_property
    def quadrature(self):
        """By the midpoint rule: the log evidence, and each latent's grid and probabilities."""
        count = 24_000 if len(self.priors) == 1 else 400
        cells = (torch.arange(count, dtype=torch.float64) + 0.5) / count
        grids = [low + (high - low) * cells for _, low, high in self.priors]
        mesh = [grid[..., None] for grid in torch.meshgrid(*grids, indexing="ij")]
        found = self.likelihood(*mesh)
        log_mass = (found if self.share is None else mixture(self.share, *found)).log_prob(self.y).sum(-1)
        for (prior, low, high), values in zip(self.priors, mesh, strict=True):
            log_mass = log_mass + prior.log_prob(values[..., 0]) + math.log((high - low) / count)
        total = log_mass.flatten().logsumexp(0)
        mass = (log_mass - total).exp()
        marginals = [mass] if len(grids) == 1 else [mass.sum(1), mass.sum(0)]
        return float(total), [(grid.numpy(), marginal.numpy()) for grid, marginal in zip(grids, marginals, strict=True)]

    def faults(self, posterior):
        """What is more than five Monte Carlo standard errors off."""
        log_evidence, marginals = self.quadrature
        effective, found = np.clip(posterior.diagnostics.get("ess_bulk", 4000), 400, 4000), []
        for name, (prior, _, _), (grid, mass) in zip("ab", self.priors, marginals, strict=False):
            draws = posterior.draws(name).ravel()
            draws = (draws + PI) % (2 * PI) - PI if isinstance(prior, dist.VonMises) else draws
            mean = mass @ grid
            if abs(draws.mean() - mean) > 5 * math.sqrt(mass @ (grid - mean) ** 2 / effective):
                found.append(f"the mean of {name} is {draws.mean():.5g}, not {mean:.5g}")
            for place in np.searchsorted(mass.cumsum(), [0.05, 0.25, 0.5, 0.75, 0.95]):
                share, seen = mass[: place + 1].sum(), np.mean(draws < grid[place] + (grid[1] - grid[0]) / 2)
                if abs(seen - share) > 5 * math.sqrt(max(share * (1 - share), 0.01) / effective):
                    found.append(f"{seen:.3f} of {name} is below {grid[place]:.5g}, not {share:.3f}")
        grid_error = 0.01
        if (
            posterior.converged
            and not abs(posterior.log_evidence - log_evidence) < 5 * posterior.evidence_error + grid_error
        ):
            found.append(f"the log evidence is {posterior.log_evidence:.3f}, not {log_evidence:.3f}")
        return found


def normal(mean, sd, low, high):
    return dist.Normal(numbers(mean)[0], sd), low, high


def uniform(low, high):
    return dist.Uniform(numbers(low)[0], high), low, high


def angle(mean, concentration):
    return dist.VonMises(numbers(mean)[0], concentration), -PI, PI


def half_normal(scale, high):
    return dist.HalfNormal(numbers(scale)[0]), 0.0, high


def cauchy(scale):
    return lambda a: dist.Cauchy(a, scale)


def wave(times, height):
    return lambda period: dist.Normal(height * torch.sin(2 * PI * times / period), 1.0)


def rates(times, early, late):
    return lambda switch: dist.Poisson(torch.where(times < switch, numbers(early), numbers(late)))


T, X = numbers(np.arange(40)), numbers(np.linspace(0.1, 1, 10))
LONG = numbers(np.arange(200))
WINDS = numbers(3.0, -3.05, 2.8, -2.9, 3.1, -2.7, 2.6, -3.1)

CASES = {
    "far cluster": Case([normal(0, 50, -20, 70)], cauchy(0.5), numbers(around(5, 7), around(40, 8))),
    "equal clusters": Case([normal(0, 50, -60, 60)], cauchy(0.5), numbers(around(-20, 5), around(30, 5))),
    "three clusters": Case([uniform(-50, 50)], cauchy(0.3), numbers(around(-9, 4), around(0, 3), around(8, 4))),
    "clusters in thousands": Case([normal(0, 1e5, -1e4, 7e4)], cauchy(500), 1e3 * numbers(around(5, 5), around(40, 5))),
    "clusters in millionths": Case(
        [normal(0, 1e-4, -2e-5, 6e-5)], cauchy(5e-7), 1e-6 * numbers(around(5, 5), around(40, 5))
    ),
    "prior against data": Case(
        [(dist.StudentT(5.0, numbers(0)[0], 1.0), -60, 90)], lambda a: dist.StudentT(5.0, a, 0.5), numbers(30)
    ),
    "square": Case([normal(1, 3, -4, 4)], lambda a: dist.Normal(a**2, 0.5), numbers(around(9, 6))),
    "absolute value": Case([normal(2, 5, -9, 9)], lambda a: dist.Normal(a.abs(), 0.5), numbers(around(6, 6))),
    "cubic": Case([normal(0, 5, -5, 5)], lambda a: dist.Normal(a**3 - 9 * a, 1.0), numbers(around(2, 4))),
    "narrow and wide": Case(
        [normal(0, 10, -40, 5)], lambda a: dist.Normal(a.exp() ** 2 - a / 4, 0.3), numbers(4.9, 5.1)
    ),
    "cosine": Case([normal(0, 8, -45, 45)], lambda a: dist.Normal(a.cos(), 0.2), numbers(around(0.5, 5, 0.1))),
    "period": Case([uniform(5, 30)], wave(T, 3), 3 * torch.sin(2 * PI * T / 7) + noise(40)),
    "period of a long record": Case([uniform(3, 9)], wave(LONG, 1), torch.sin(2 * PI * LONG / 3.3) + noise(200)),
    "faint period": Case([uniform(3, 30)], wave(T, 0.5), 0.4 * torch.sin(2 * PI * T / 7) + noise(40)),
    "aliased frequency": Case(
        [uniform(0, 3)], lambda a: dist.Normal(torch.cos(2 * PI * a * T[:12]), 0.5), torch.cos(2 * PI * 0.2 * T[:12])
    ),
    "change point": Case([uniform(0, 40)], rates(T, 3, 9), counts([3] * 15, [9] * 25)),
    "two possible changes": Case([uniform(0, 40)], rates(T, 2, 8), numbers([2] * 8, [8] * 8, [2] * 12, [8] * 12)),
    "change with a normal prior": Case([normal(100, 40, -100, 300)], rates(LONG, 3, 5), counts([3] * 40, [5] * 160)),
    "change of unknown size": Case(
        [uniform(0, 40), normal(0, 3, -6, 6)], lambda a, b: dist.Normal(b * (a < T), 1.0), 2 * (T > 25) + noise(40)
    ),
    "rounded": Case([normal(0, 5, -12, 12)], lambda a: dist.Normal(a.floor(), 1.0), numbers(around(3.4, 6))),
    "angle near a half turn": Case([angle(0, 0.5)], lambda a: dist.VonMises(a, 4.0), WINDS),
    "vague angle": Case([angle(1, 0.2)], lambda a: dist.VonMises(a, 0.3), WINDS[:2]),
    "axis": Case([angle(0, 0.5)], lambda a: dist.VonMises(2 * a, 4.0), WINDS - 2),
    "product": Case(
        [normal(0.5, 2, -9, 9), normal(0, 2, -9, 9)], lambda a, b: dist.Normal(a * b, 1.0), numbers(around(4, 4))
    ),
    "two squares": Case(
        [normal(1, 3, -4, 4), normal(-1, 3, -4, 4)],
        lambda a, b: dist.Normal(a**2 * X + b**2 * (1 - X), 0.5),
        4 * X + 6 * (1 - X),
    ),
    "location and scale": Case([normal(0, 1, -5, 15), half_normal(3, 20)], dist.Normal, numbers(around(9, 14, 1.0))),
    "two decays": Case(
        [uniform(0, 8), uniform(0, 10)],
        lambda a, b: dist.Normal((-a * X).exp() + (-b * X).exp(), 0.05),
        (-X).exp() + (-6 * X).exp(),
    ),
    "unequal shares": Case(
        [normal(0, 10, -8, 8), normal(0, 10, -8, 8)],
        lambda a, b: mixture(0.45, a, b),
        numbers(around(-3, 8), around(4, 12)),
    ),
    "unequal bounds": Case(
        [uniform(0, 10), uniform(0, 12)], lambda a, b: (a, b), numbers(around(4, 10, 1), around(10, 10, 1)), 0.5
    ),
    "unequal priors": Case(
        [normal(-1, 4, -8, 8), normal(1, 4, -8, 8)], lambda a, b: (a, b), numbers(around(-3, 8), around(4, 8)), 0.5
    ),
    "against a bound": Case([uniform(0, 1)], lambda a: dist.Normal(a, 0.3), numbers(around(1.5, 8))),
    "both bounds": Case([uniform(-1, 1.02)], lambda a: dist.Normal(a**2, 0.3), numbers(around(1.5, 6))),
    "probability above one": Case([normal(0.5, 1, 0, 1)], dist.Bernoulli, numbers([1] * 9, 0)),
    "rate below zero": Case([normal(0, 2, 0, 6)], dist.Poisson, numbers(0, 0, 1, 0)),
}
QUICK = ["far cluster", "period", "two possible changes", "angle near a half turn", "unequal bounds"]


def outcomes(cases, seeds):
    """For each fit: its case and seed, whether it converged, and its faults."""
    for name, case in cases.items():
        for seed in seeds:
            posterior = fit(case.model, {"y": case.y}, seed=seed)
            yield name, seed, posterior.converged, case.faults(posterior)


@pytest.mark.parametrize("name", QUICK)
def test_the_posterior_is_right_and_converged(name):
    assert list(outcomes({name: CASES[name]}, [0])) == [(name, 0, True, [])]


@pytest.mark.slow
def test_nothing_is_wrong_and_converged_and_nine_in_ten_are_right():
    found = list(outcomes(CASES, range(10)))
    assert not [each for each in found if each[2] and each[3]]
    assert np.mean([converged and not faults for _, _, converged, faults in found]) >= 0.9
