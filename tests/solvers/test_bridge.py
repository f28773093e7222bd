import numpy as np
import pytest
from scipy import special

from platelet.solvers.bridge import bridge_evidence
from platelet.solvers.nuts import sample
from tests.solvers import densities


def evidence_from_exact_draws(shapes, draws, seed):
    positions = np.log(np.random.default_rng([1, seed]).gamma(shapes, size=(2, draws, len(shapes))))
    log_density = positions @ shapes - np.exp(positions).sum(axis=-1)
    return bridge_evidence(densities.log_gamma(shapes), positions, log_density, seed=seed)


def test_the_stated_error_is_the_real_one():
    shapes = np.array([0.5, 1, 3, 200])
    results = [evidence_from_exact_draws(shapes, 300, seed) for seed in range(100)]
    z = np.array([(found.log_evidence - special.gammaln(shapes).sum()) / found.error for found in results])
    assert z.mean() == pytest.approx(0, abs=4 / np.sqrt(100))
    assert z.std() == pytest.approx(1, abs=4 / np.sqrt(200))


def test_a_normalised_density_integrates_to_one_from_its_chains():
    target = densities.gaussian(np.ones(6), densities.awkward_factor(6))
    chains = sample(target, np.zeros((4, 6)), draws=400)
    found = bridge_evidence(target, chains.positions, chains.log_density)
    assert found.reliable
    assert found.log_evidence == pytest.approx(0, abs=4 * found.error)
    assert found.error < 0.02


def test_too_little_overlap_is_reported():
    assert not evidence_from_exact_draws(np.full(500, 0.3), 100, seed=0).reliable
