"""An engine from outside: draws at the quantiles of a grid. It is this file, and one line to list it."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import integrate, stats

from platelet import explain, fit
from platelet.engines.problem import Plan
from platelet.engines.registry import ENGINES, Engine
from platelet.engines.result import Draws, Result
from platelet.errors import NotApplicableError


def prepare(problem):
    if problem.coordinates.size != 1:
        raise NotApplicableError("a grid has one axis")

    def run():
        points = np.linspace(-6, 6, 241)[:, None]
        log_density = problem.coordinates.log_density(problem.joint.log_density, jacobian=True)
        weights = torch.stack([log_density(point) for point in torch.from_numpy(points)]).softmax(0)
        picks = torch.searchsorted(weights.cumsum(0), (torch.arange(4000) + 0.5) / 4000).numpy()
        return Result(Draws.of(problem.coordinates.samples(points[picks]), 1, 4000), exact=False, converged=True)

    return Plan("one latent fits on a grid", run)


@pytest.fixture(autouse=True)
def listed():
    ENGINES.insert(1, Engine("grid", __name__, "grid", lambda problem: problem.options.estimate == "bayes"))
    yield
    del ENGINES[1]


def located(count):
    def model(y):
        centre = pyro.sample("centre", dist.Normal(torch.zeros(count), 1.0).to_event(1))
        pyro.sample("obs", dist.Cauchy(centre.sum(), 1.0), obs=y)

    return model


def test_the_planner_chooses_it():
    def moment(power):
        return integrate.quad(lambda c: c**power * stats.norm.pdf(c) * stats.cauchy.pdf(2.0, c), -10, 10)[0]

    posterior = fit(located(1), {"y": 2.0})
    assert posterior.method == "grid" and posterior.mean("centre") == pytest.approx(
        moment(1) / moment(0), abs=12 / 4000
    )


def test_the_planner_goes_on_where_it_does_not_apply():
    plan = explain(located(2), {"y": 2.0})
    assert plan.method == "mcmc" and plan.rejected["grid"] == "a grid has one axis"
