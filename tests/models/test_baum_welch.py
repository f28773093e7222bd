"""Hidden Markov models with each kind of emission and many sequences, against hmmlearn and the literature."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from platelet import fit
from platelet.models import hmm

INITIAL, TRANSITION = np.array([0.5, 0.3, 0.2]), 0.1 + 0.7 * np.eye(3)
TABLE = np.array([[0.5, 0.3, 0.1, 0.1], [0.1, 0.4, 0.4, 0.1], [0.1, 0.1, 0.3, 0.5]])
LEVELS = np.array([1.0, 2.0, 4.0])


def sequences(steps, emission):
    random = np.random.default_rng(0)
    state = (random.integers(3, size=steps) * (random.random(steps) < 0.2)).cumsum() % 3
    draws = {
        "gaussian": random.normal(2 * state),
        "poisson": random.poisson(1 + 3 * state),
        "categorical": random.binomial(3, 0.15 + 0.35 * state),
    }
    return pd.DataFrame({"y": draws[emission], "run": np.sort(random.integers(12, size=steps))})


def peer_and_start(emission):
    peers = pytest.importorskip("hmmlearn.hmm")
    options = {"n_iter": 4, "tol": -np.inf, "init_params": ""}
    if emission == "gaussian":
        peer, start = peers.GaussianHMM(3, covars_prior=0, **options), {"mu_y": LEVELS, "tau_y": np.ones(3)}
        peer.means_, peer.covars_ = LEVELS[:, None], np.ones((3, 1))
    elif emission == "poisson":
        peer, start = peers.PoissonHMM(3, **options), {"lambda_y": LEVELS}
        peer.lambdas_ = LEVELS[:, None]
    else:
        peer, start = peers.CategoricalHMM(3, **options), {"theta_y": TABLE}
        peer.emissionprob_ = TABLE
    peer.startprob_, peer.transmat_ = INITIAL, TRANSITION
    return peer, start | {"initial": INITIAL, "transition": TRANSITION}


@pytest.mark.parametrize("steps", [100, 3000, 25_000])  # by tensors, by the compiled loop, and by its unrolled form
@pytest.mark.parametrize("emission", ["gaussian", "poisson", "categorical"])
def test_each_step_is_that_of_hmmlearn(steps, emission):
    data, (peer, init) = sequences(steps, emission), peer_and_start(emission)
    y, lengths = data[["y"]].to_numpy(), data.groupby("run").size().to_numpy()
    peer.fit(y, lengths)
    posterior = fit(hmm(data, 3, emission, sequence="run"), data, estimate="ml", init=init, max_iter=4)
    assert_allclose(posterior.mean("transition"), peer.transmat_, atol=1e-8)
    assert_allclose(posterior.probs("state"), peer.predict_proba(y, lengths), atol=1e-7)
    assert posterior.log_likelihood == pytest.approx(peer.score(y, lengths), rel=1e-9)


def test_units_and_offsets_do_not_matter():
    data = sequences(150, "gaussian")

    def smoothed(data):
        return fit(hmm(data, 3, sequence="run"), data, estimate="map", restarts=1).probs("state")

    assert_allclose(smoothed(data.assign(y=1e-7 * (data["y"] + 1e6))), smoothed(data), atol=1e-4)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 10))])
@pytest.mark.parametrize(("states", "best"), [(2, -341.8787), (3, -328.5275)])
def test_a11_the_default_fit_finds_the_published_chains(shared, states, best, seed):
    data = pd.read_csv(shared("data/tables/earthquakes.csv"))[["count"]]
    posterior = fit(hmm(data, states, "poisson"), data, estimate="ml", seed=seed)
    assert posterior.log_likelihood == pytest.approx(best, abs=1e-3)
