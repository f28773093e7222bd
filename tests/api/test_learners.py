"""The stream learner and active learning, against the formulas for a coin and a normal mean."""

import math
import pickle

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
from pytest import approx
from scipy import special, stats
from scipy.sparse import csr_array

from platelet import PlateletError, Stream, fit, information_gain, models, next_to_label
from tests.posterior.closed_forms import FLIPS, X, Y, known_noise
from tests.posterior.test_other_updates import autoregression
from tests.storage.user_models import normal_mean

BATCHES = np.split(FLIPS, [1, 7, 8])


def normal_divergence(mean, variance, old_mean, old_variance):
    return (math.log(old_variance / variance) + (variance + (mean - old_mean) ** 2) / old_variance - 1) / 2


@pytest.mark.parametrize(("window", "forget"), [(None, 1), (None, 0.8), (5, 1), (5, 0.8)])
def test_old_rows_count_as_they_should(window, forget):
    stream = Stream(models.coin(), window=window, forget=forget)
    for batch in BATCHES:
        stream.learn({"flip": batch})
    weights = (forget ** np.arange(12) * (np.arange(12) < (window or 12)))[::-1]
    found = stream.posterior.distribution("theta")
    assert (found.concentration1, found.concentration0) == approx((2 + weights @ FLIPS, 2 + weights @ (1 - FLIPS)))


def test_log_probabilities_add_up_to_the_evidence():
    stream = Stream(models.coin())
    total = sum(stream.learn({"flip": batch}).log_prob for batch in BATCHES)
    assert total == approx(special.betaln(11, 5) - special.betaln(2, 2)) and stream.posterior.n_rows == 12


def test_a_window_on_a_time_series_keeps_the_latest_steps():
    stream = Stream(autoregression, window=4)
    steps = [stream.learn({"y": batch}) for batch in np.split(Y, 2)]
    assert stream.posterior.mean("slope") == approx(fit(autoregression, {"y": Y[-5:]}).mean("slope"))
    assert math.isnan(steps[1].information)


@pytest.mark.parametrize("options", [{}, {"window": 100}, {"method": "mcmc"}])
def test_information_is_the_divergence_of_the_posteriors(options):
    stream, seen = Stream(normal_mean, **options), np.zeros(0)
    batches = [[0.5], [1.0, 2.0], [0.3]] + ([] if "method" in options else [np.full(50, 4.0)])
    for batch in batches:
        before, seen = (seen.sum() / (len(seen) + 1), 1 / (len(seen) + 1)), np.r_[seen, batch]
        expected = normal_divergence(seen.sum() / (len(seen) + 1), 1 / (len(seen) + 1), *before)
        # A mean of squares of normals, over a thousand effective draws or more, is good to about sqrt(2 / 1000).
        assert stream.learn({"y": batch}).information == approx(expected, rel=4 * (2 / 1000) ** 0.5)


@pytest.mark.parametrize("options", [{"forget": 0.97}, {"window": 60}])
def test_it_follows_a_jump_in_bounded_memory(options):
    rng, stream, steps, sizes = np.random.default_rng(0), Stream(normal_mean, **options), [], []
    for level in [0] * 6 + [3] * 10:
        steps.append(stream.learn({"y": level + rng.normal(size=20)}))
        sizes.append(len(pickle.dumps(stream.posterior)))
    assert stream.posterior.mean("mean") == approx(3, abs=4 * stream.posterior.sd("mean"))
    assert steps[6].information > 5 * max(step.information for step in steps[2:6])
    assert max(sizes[8:]) <= max(sizes[:8]) + 8


def test_forgetting_with_no_closed_form_keeps_only_the_rows_that_matter():
    stream = Stream(normal_mean, forget=0.5, method="mcmc")
    stream.learn({"y": Y})
    stream.learn({"y": [1.0, 2.0]})
    weights, posterior = 0.5 ** np.arange(14)[::-1], stream.posterior
    assert posterior.n_rows == 10
    error = 3**-0.5 / posterior.diagnostics["ess_bulk"] ** 0.5
    assert posterior.mean("mean") == approx(weights @ np.r_[Y, 1, 2] / (1 + weights.sum()), abs=4 * error)


def test_a_window_of_sparse_counts():
    counts = np.random.default_rng(0).poisson(0.5, (6, 9))
    data = {"words": csr_array(counts), "topic": ["a", "b"] * 3}
    stream = Stream(models.naive_bayes(data, "topic"), window=8)
    stream.learn(data)
    stream.learn(data)
    expected = 2 + counts[4] + counts[::2].sum(0)
    assert stream.posterior.mean("theta_words")[0] == approx(expected / expected.sum())


def test_refused_rows_leave_a_stream_as_it_was():
    stream = Stream(models.coin(), forget=0.9)
    stream.learn({"flip": ["heads"]})
    with pytest.raises(PlateletError, match="edge"):
        stream.learn({"flip": ["edge"]})
    assert stream.posterior.mean("theta") == approx(3 / 5)


@pytest.mark.parametrize("options", [{"window": 0}, {"forget": 1.5}, {"forget": 0}, {"estimate": "ml"}, {"windw": 3}])
def test_bad_options(options):
    with pytest.raises(PlateletError):
        Stream(models.coin(), **options)


def test_gain_for_coins_of_known_and_unknown_bias():
    def coins(which, flip):
        with pyro.plate("coins", 2):
            bias = pyro.sample("bias", dist.Beta(1.0, 1.0))
        with pyro.plate("rows", len(which)):
            pyro.sample("obs", dist.Bernoulli(bias[which]), obs=flip)

    posterior = fit(coins, {"which": ["worn"] * 20 + ["new"], "flip": [0, 1] * 10 + [1]})
    candidates = {"which": ["worn", "new"]}

    def expected(a, b):
        noise = stats.beta(a, b).expect(lambda p: special.entr(p) + special.entr(1 - p))
        return stats.bernoulli(a / (a + b)).entropy() - noise

    gains = information_gain(posterior, "flip", candidates, draws=20_000)
    assert gains == approx([expected(11, 11), expected(2, 1)], rel=4 * (2 / 20_000) ** 0.5)
    assert next_to_label(posterior, "flip", candidates) == 1  # though the worn coin's flip is the less certain


def test_gain_for_a_regression():
    posterior, design = fit(known_noise, {"x": X, "y": Y}), np.c_[X, np.ones(12)]
    covariance = np.linalg.inv(np.diag([1 / 4, 1 / 4, 1 / 9]) + 4 * design.T @ design)
    candidates = np.array([[0, 0, 1.0], [5, -5, 1], [1, 1, 1]])
    expected = np.log1p(4 * np.einsum("ni,ij,nj->n", candidates, covariance, candidates)) / 2
    gains = information_gain(posterior, "y", {"x": candidates[:, :2]}, draws=20_000)
    assert gains == approx(expected, rel=4 * (2 / 20_000) ** 0.5)


def test_a_point_estimate_has_nothing_to_gain():
    with pytest.raises(PlateletError, match="estimate='bayes'"):
        information_gain(fit(known_noise, {"x": X, "y": Y}, estimate="map"), "y", {"x": X})


@pytest.mark.parametrize("options", [{}, {"window": 100}])
def test_a_surprising_batch_without_a_closed_form(options):
    def model(y):
        mean = pyro.sample("mean", dist.Normal(0.0, 10.0))
        with pyro.plate("rows", len(y)):
            pyro.sample("obs", dist.Normal(mean, 1.0), obs=y)

    stream, mean, variance = Stream(model, method="mcmc", **options), 0.0, 100.0
    for y in (np.zeros(10), np.full(10, 6.0)):
        step = stream.learn({"y": y})
        new_variance = 1 / (1 / variance + len(y))
        new_mean = new_variance * (mean / variance + y.sum())
        # The log likelihood's sd over the draws is about 7, and they are worth 1,000 or more.
        assert step.information == approx(normal_divergence(new_mean, new_variance, mean, variance), abs=1)
        assert step.log_prob == approx(stats.multivariate_normal.logpdf(y - mean, cov=variance + np.eye(10)), abs=0.1)
        mean, variance = new_mean, new_variance
