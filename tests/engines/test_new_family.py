"""A conjugate family from outside: Beta latents with Geometric children. It is this file, and one line to list it."""

from dataclasses import dataclass

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pytest import approx
from scipy import special, stats

from platelet import fit, load
from platelet.engines.conjugate import FAMILIES, ClosedForm, System
from platelet.engines.conjugate.probing import prior_arguments
from platelet.engines.conjugate.statistics import Sums
from platelet.engines.conjugate.system import MStep, table_of
from platelet.errors import NotApplicableError


class Waits(System[Sums]):
    """Its statistics are the successes and the failures."""

    family, statistics_type, description = "beta-geometric", Sums, "Beta-Geometric"

    def __init__(self, component):
        super().__init__(component)
        (site, *others), self.children = self.latents, component.children
        self.name, self.prior = site.name, torch.ones(2)
        if others or site.shape or site.spec.family is not dist.Beta:
            raise NotApplicableError("it is not one Beta number")
        for spec in (child.site.spec for child in self.children):
            if spec.family is not dist.Geometric or spec.names != ("probs",) or spec.nodes[0].op != "site":
                raise NotApplicableError("it is not the chance of a Geometric")
        if site.name in self.priors:
            given = prior_arguments(self.program, site)
            self.prior = torch.stack([given["concentration1"], given["concentration0"]])

    @staticmethod
    def supports(site):
        return site.support == dist.constraints.unit_interval

    def statistics(self, marginals, values=None):
        totals = torch.zeros(2)
        for child in self.children:
            weights = child.responsibilities(marginals.get(child.site.name, torch.ones(())))
            totals += torch.stack([weights.sum(), (weights * child.grid.by_row(child.site.observed_values())).sum()])
        return Sums(totals)

    def maximise(self, statistics, current, spare):
        excess = statistics.totals + self.prior - 1
        return MStep({self.name: excess[0] / excess.sum()})

    def posterior(self, statistics):
        return WaitsPosterior(self, dist.Beta(*(self.prior + statistics.totals)))

    def restored(self, arrays):
        return WaitsPosterior(self, dist.Beta(arrays["successes"], arrays["failures"]))

    def log_kernel(self, statistics, values):
        return torch.xlogy(statistics.totals, torch.stack([values[self.name], 1 - values[self.name]])).sum()

    def reference(self, statistics):
        return {self.name: (statistics.totals[0] + 1) / (statistics.totals.sum() + 2)}


@dataclass(frozen=True, eq=False)
class WaitsPosterior(ClosedForm):
    system: Waits
    beta: dist.Beta

    def moments(self):
        return {self.system.name: self.beta.mean}, {self.system.name: self.beta.variance}

    def sample(self, count):
        return {self.system.name: self.beta.sample((count,))}

    def log_density(self, values):
        return self.beta.log_prob(values[self.system.name])

    def expected_logs(self):
        shapes = torch.stack([self.beta.concentration1, self.beta.concentration0])
        win, loss = shapes.digamma() - shapes.sum().digamma() - (shapes / shapes.sum()).log()
        hidden = [child for child in self.system.children if child.variables]
        return {child.site.name: table_of(child, lambda wait: (win + wait * loss)[None]) for child in hidden}

    def serialised(self):
        return {"successes": self.beta.concentration1, "failures": self.beta.concentration0}


@pytest.fixture(autouse=True)
def listed():
    FAMILIES.append(Waits)
    yield
    FAMILIES.remove(Waits)


def waiting(wait=None, n=None):
    chance = pyro.sample("chance", dist.Beta(2.0, 3.0))
    with pyro.plate("rows", len(wait) if wait is not None else n):
        pyro.sample("wait", dist.Geometric(chance), obs=wait)


WAITS = np.array([0.0, 3, 1, 7, 2, 2, 0, 4])
SUCCESSES, FAILURES = len(WAITS), WAITS.sum()
EXACT = stats.beta(2 + SUCCESSES, 3 + FAILURES)


def test_the_posterior_and_the_evidence_are_exact():
    posterior = fit(waiting, {"wait": WAITS})
    assert posterior.method == "exact" and "Beta-Geometric" in posterior.reason
    assert (posterior.mean("chance"), posterior.sd("chance")) == approx((EXACT.mean(), EXACT.std()))
    assert posterior.log_evidence == approx(special.betaln(*EXACT.args) - special.betaln(2, 3))


@pytest.mark.parametrize("method", ["exact", "em"])
def test_the_point_estimates(method):
    best = SUCCESSES / (SUCCESSES + FAILURES)
    assert fit(waiting, {"wait": WAITS}, estimate="ml", method=method).mean("chance") == approx(best)
    mode = (SUCCESSES + 1) / (SUCCESSES + FAILURES + 3)
    assert fit(waiting, {"wait": WAITS}, estimate="map", method=method).mean("chance") == approx(mode)


@pytest.mark.parametrize("method", ["gibbs", "cavi"])
def test_the_conjugate_samplers_take_it(method):
    posterior = fit(waiting, {"wait": WAITS}, method=method, draws=250)
    assert posterior.mean("chance") == approx(EXACT.mean(), abs=4 * EXACT.std() / 1000**0.5)


def test_a_saved_fit_is_updated_exactly(tmp_path):
    fit(waiting, {"wait": WAITS[:5]}).save(tmp_path / "waits.fit")
    posterior = load(tmp_path / "waits.fit", waiting).update({"wait": WAITS[5:]})
    assert posterior.exact and posterior.mean("chance") == approx(EXACT.mean())
    assert posterior.log_evidence == approx(special.betaln(*EXACT.args) - special.betaln(2, 3))
