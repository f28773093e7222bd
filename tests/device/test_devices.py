"""Each test runs on the stand-in of conftest.py, and on a GPU if there is one. The CPU's results are the reference."""

import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import scipy.sparse
import torch
from pyro.infer.autoguide import AutoNormal

from platelet import PlateletError, explain, fit, load, models
from platelet.tracing.placement import Device

ROWS = 1200  # enough for the CPU to use its compiled loops
RANDOM = np.random.default_rng(0)
SIDE = RANDOM.integers(2, size=ROWS)
X = RANDOM.normal(size=(ROWS, 2))
BLOBS = X + 4.0 * SIDE[:, None]
LINE = {"x": X, "y": X @ [1.0, -2.0] + RANDOM.normal(size=ROWS)}
LINES = {"x": X, "y": LINE["y"] * (2 * SIDE - 1)}
LABELS = {"x": X, "y": (LINE["y"] > 0).astype(float)}
SPELLS = pd.DataFrame({"y": RANDOM.poisson(2 + 6 * (np.arange(ROWS) // 30 % 2)), "run": np.arange(ROWS) % 2})
WORDS = {"text": scipy.sparse.csr_array(RANDOM.poisson(0.2 + 0.1 * SIDE[:, None], (ROWS, 6))), "topic": SIDE}


def with_gaps(values):
    return np.where(RANDOM.random(values.shape) < 0.2, np.nan, values)


GAPPY_BLOBS = with_gaps(BLOBS)
VOTES = pd.DataFrame(with_gaps((RANDOM.random((ROWS, 3)) < 0.2 + 0.6 * SIDE[:, None]) * 1.0), columns=list("abc"))
CLASSES = pd.DataFrame({"size": with_gaps(BLOBS[:, 0]), "vote": VOTES["a"], "side": SIDE})
BASIS, SHIFT = torch.tensor([[1.0, 0.5], [0.0, 2.0]]), torch.tensor(0.25)  # float32, and outside the model


def logistic(x, y=None):
    w = pyro.sample("w", dist.Normal(torch.zeros(2), 2.0).to_event(1))
    with pyro.plate("rows", len(x)):
        pyro.sample("y", dist.Bernoulli(logits=x @ w), obs=y)


def linear(x, y=None):
    tau = pyro.sample("tau", dist.Gamma(2.0, 2.0))
    w = pyro.sample("w", dist.Normal(torch.zeros(2), tau**-0.5).to_event(1))
    with pyro.plate("rows", len(x)):
        pyro.sample("y", dist.Normal(x @ w, tau**-0.5), obs=y)


def two_lines(x, y=None):
    w = pyro.sample("w", dist.Normal(torch.zeros(2, 2), 3.0).to_event(2))
    tau = pyro.sample("tau", dist.Gamma(2.0, 2.0))
    with pyro.plate("rows", len(x)):
        side = pyro.sample("side", dist.Categorical(torch.ones(2) / 2))
        pyro.sample("y", dist.Normal((x * w[side]).sum(-1), tau**-0.5), obs=y)


def heavy_blobs(y):
    centres = pyro.sample("centres", dist.Normal(torch.tensor([0.0, 4.0]), 1.0).to_event(1))
    with pyro.plate("rows", len(y)):
        side = pyro.sample("side", dist.Bernoulli(0.5))
        pyro.sample("y", dist.StudentT(5.0, centres[side.long()], 1.0), obs=y)


def with_constants(x, y=None):
    w = pyro.sample("w", dist.Normal(torch.zeros(2), 2.0).to_event(1))
    spread = pyro.sample("spread", dist.Uniform(torch.tensor(0.1), torch.tensor(9.0)))
    mean = ((x - x.mean(0)) @ BASIS @ w.cpu()).to(x.device) + SHIFT + torch.zeros_like(x[:, 0], device="cpu")
    with pyro.plate("rows", len(x)):
        noise = dist.Normal(0.0, 1.0).expand([len(x)])
        pyro.sample("y", dist.TransformedDistribution(noise, dist.transforms.AffineTransform(mean, spread)), obs=y)


def by_group(group, y=None):
    mean = pyro.sample("mean", dist.Normal(0.0, 3.0))
    with pyro.plate("groups", 2):
        own = pyro.sample("own", dist.Normal(mean, 1.0))
    with pyro.plate("rows", len(group)):
        pyro.sample("y", dist.Normal(own[group], 1.0), obs=y)


def through_python(y):
    mean = pyro.sample("mean", dist.Normal(0.0, 3.0))
    with pyro.plate("rows", len(y)):
        pyro.sample("y", dist.Normal(mean if mean > 0 else mean / 2, 1.0), obs=y)


EM = {"estimate": "map", "method": "em", "restarts": 1, "max_iter": 3, "tol": 0}
MODE = {"estimate": "map", "method": "optimize", "tol": 1e-12}
GUIDE = {"method": "svi", "max_iter": 3, "draws": 10}
CASES = {  # the model, its data, the options and a site to predict
    "mixture": (models.gaussian_mixture(BLOBS, 2), BLOBS, EM, "cluster"),
    "accelerated": (models.gaussian_mixture(X, 2, "diagonal"), X, EM | {"max_iter": 14, "tol": None}, "x"),
    "gaps in vectors": (models.gaussian_mixture(GAPPY_BLOBS, 2), GAPPY_BLOBS, EM, "cluster"),
    "gaps in a network": (models.bayes_net([("a", "b"), ("b", "c")], VOTES), VOTES, EM | {"weights": SIDE + 1}, "b"),
    "hmm": (models.hmm(SPELLS, 2, "poisson", "run"), SPELLS, EM, "state"),
    "mixture of regressions": (two_lines, LINES, EM, "side"),
    "gradient M-step": (heavy_blobs, {"y": BLOBS[:, 0]}, EM | {"max_iter": 1}, "side"),
    "naive Bayes": (models.naive_bayes(CLASSES, "side"), CLASSES, {}, "side"),
    "sparse counts": (models.naive_bayes(WORDS, "topic"), WORDS, {"estimate": "map"}, "topic"),
    "closed regression": (linear, LINE, {}, "y"),
    "groups": (by_group, {"group": SIDE, "y": BLOBS[:, 0]}, {}, "y"),
    "optimize": (logistic, LABELS, MODE, "y"),
    "closure constants": (with_constants, LINE, MODE, "w"),
    "svi": (logistic, LABELS, GUIDE, "y"),
    "svi in batches": (logistic, LABELS, GUIDE | {"batch_size": 100}, "y"),
    "nuts": (logistic, LABELS, {"method": "nuts", "chains": 1, "warmup": 8, "draws": 8}, "y"),
}


@pytest.fixture(autouse=True)
def short_elbo(monkeypatch):
    """The stand-in is slow, and the ELBO's estimate takes hundreds of evaluations."""
    monkeypatch.setattr("platelet.solvers.variational.ELBO_BATCH", 25)
    monkeypatch.setattr("platelet.solvers.variational.MOST_ELBO_BATCHES", 1)


def close(one, other):
    np.testing.assert_allclose(one, other, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", CASES)
def test_fits_and_predictions_equal_the_cpus(device, name):
    model, data, options, target = CASES[name]
    here, there = fit(model, data, **options), fit(model, data, device=device, **options)
    assert "runs on device" in there.reason
    for site in here.program.sites.values():
        if site.role == "parameter":
            close(there.mean(site.name), here.mean(site.name))
            close(there.sd(site.name), here.sd(site.name))
    close(there.log_likelihood or there.log_evidence or 0, here.log_likelihood or here.log_evidence or 0)
    close(there.log_prob(data), here.log_prob(data))
    if here.program.sites[target].plates:
        ours, theirs = there.predict(target, data), here.predict(target, data)
        close(ours.mean, theirs.mean)
        close(ours.sd, theirs.sd)
        close(ours.sample(2), theirs.sample(2))


@pytest.mark.slow
def test_a_pyro_guide_equals_the_cpus(device):
    options = GUIDE | {"guide": AutoNormal, "batch_size": 100}
    close(fit(logistic, LABELS, device=device, **options).mean("w"), fit(logistic, LABELS, **options).mean("w"))


def test_new_groups_and_forecasts_equal_the_cpus(device):
    given = {"group": ["far", "far", "near"], "y": [1.0, 2.0, np.nan]}
    data = {"group": np.array(["near", "next"])[SIDE], "y": BLOBS[:, 0]}
    here, there = fit(by_group, data), fit(by_group, data, device=device)
    close(there.log_prob(given), here.log_prob(given))
    close(there.predict("y", given).interval(), here.predict("y", given).interval())
    model, data, options, _ = CASES["hmm"]
    here, there = fit(model, data, **options), fit(model, data, device=device, **options)
    close(there.forecast("y", 3).mean, here.forecast("y", 3).mean)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_the_rest_of_a_vector_equals_the_cpus(device, covariance):
    frame = pd.DataFrame(BLOBS, columns=["a", "b"])
    model = models.gaussian_mixture(frame, 2, covariance)
    here, there = (fit(model, frame, device=where, **EM).predict("x", frame[["a"]]) for where in (None, device))
    close(there.interval(), here.interval())


@pytest.mark.parametrize("options", [{}, EM, GUIDE | {"batch_size": 100, "max_iter": 1}], ids=["exact", "em", "svi"])
def test_fits_by_partition_equal_the_cpus(device, traffic, options):
    frame = pd.DataFrame(BLOBS, columns=["x", "y"])
    parts = pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=2)
    model = models.gaussian_mixture(frame, 2) if options is EM else models.linear_regression(frame, "y")
    with pytest.importorskip("dask").config.set(scheduler="synchronous"):  # traffic is counted on this thread
        fits = [fit(model, parts, **options)]
        assert traffic(100, lambda: fits.append(fit(model, parts, device=device, **options)))["device"] > ROWS
    close(fits[1].summary()["mean"], fits[0].summary()["mean"])


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        *((name, "max_iter") for name in ("mixture", "gaps in vectors", "gaps in a network", "hmm")),
        *((name, "max_iter") for name in ("mixture of regressions", "optimize")),
        ("nuts", "draws"),
    ],
)
def test_further_steps_work_on_the_device_and_move_no_rows(device, traffic, name, steps):
    model, data, options, _ = CASES[name]
    few, more = (traffic(ROWS, lambda n=n: fit(model, data, device=device, **options | {steps: n})) for n in (1, 3))
    assert more.pop("device") > few.pop("device") + 2 * ROWS
    assert more == few


def test_batches_are_picked_on_the_device(device, traffic):
    options = {"method": "svi", "batch_size": 100, "draws": 1, "chains": 1, "device": device}
    moved = traffic(101, lambda: fit(logistic, LABELS, max_iter=3, **options))
    assert moved["sent"] <= 5 * ROWS  # two columns, the weights, and the site's data and example
    assert moved["device"] > 20 * ROWS


def test_closed_forms_count_on_the_device(device, traffic):
    model, data, options, _ = CASES["naive Bayes"]
    moved = traffic(ROWS, lambda: fit(model, data, device=device, **options))
    assert moved["fetched"] == 0
    assert moved["device"] > moved["sent"] >= 3 * ROWS


def test_prediction_averages_over_draws_on_the_device(device, traffic):
    posterior = fit(logistic, LABELS, device=device, **GUIDE | {"max_iter": 1})
    moved = traffic(ROWS, lambda: posterior.predict("y", {"x": X}))
    assert moved["sent"] <= 3 * ROWS  # two columns and the site's example
    assert moved["device"] > 40 * 2 * ROWS > moved["fetched"]  # a probability for each draw, state and row


def test_the_result_is_used_as_any_other(device, tmp_path):
    here, there = fit(linear, LINE), fit(linear, LINE, device=device)
    close(there.summary(), here.summary())
    assert there.distribution("w").mean.is_cpu
    updated = there.update(LINE)
    close(updated.predict("y", {"x": X}).sd, here.update(LINE).predict("y", {"x": X}).sd)
    loaded = load(there.save(tmp_path / "fit.platelet"), linear)
    assert loaded.options.device is None
    for copy in (loaded, pickle.loads(pickle.dumps(there))):
        close(copy.log_prob(LINE), here.log_prob(LINE))


def test_the_device_holds_nothing_once_the_result_is_gone(device):
    posterior = fit(linear, LINE, device=device)
    kept = posterior.options.device
    rows = weakref.ref(kept.twin(posterior.program.arguments["x"]))
    assert rows() is not None
    del posterior
    gc.collect()
    gc.collect()  # the twins become garbage only once their originals are gone
    assert rows() is None


@pytest.mark.parametrize(
    ("model", "data", "options"),
    [
        (models.gaussian_mixture(BLOBS, 2), BLOBS, {"method": "gibbs"}),
        (by_group, {"group": SIDE, "y": BLOBS[:, 0]}, {"estimate": "ml"}),
        (through_python, {"y": X[:, 0]}, {"estimate": "map"}),
    ],
)
def test_explain_says_what_stays_on_the_cpu(device, model, data, options):
    assert "runs on the CPU" in explain(model, data, device=device, **options).reason


def test_a_copy_falls_back_to_the_cpu_where_the_device_is_absent():
    assert pickle.loads(pickle.dumps(Device(torch.device("cuda:99")))) is None


def test_a_distribution_that_is_tied_to_the_cpu_is_named_as_the_cause(device):
    class Tied(dist.Normal):
        def log_prob(self, value):
            return super().log_prob(value) + BASIS[0, :1]

    def model(y):
        mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
        with pyro.plate("rows", len(y)):
            pyro.sample("y", Tied(mean, 1.0), obs=y)

    with pytest.raises(PlateletError, match="cannot run on device"):
        fit(model, {"y": X[:, 0]}, estimate="map", device=device)


def test_the_cpu_may_be_named():
    assert fit(linear, LINE, device="cpu").reason == fit(linear, LINE).reason


@pytest.mark.parametrize(
    ("device", "message"),
    [("gpu", "such as 'cuda'"), (0, "such as 'cuda'"), ("cuda:99", "not available"), ("meta", "not available")],
)
def test_a_bad_device_is_refused_before_the_model_runs(device, message):
    with pytest.raises(PlateletError, match=message):
        fit(lambda: pytest.fail("the model ran"), device=device)


def test_the_stand_in_is_as_strict_as_cuda(device):
    there = torch.ones(2, dtype=torch.float64, device=device)
    for misuse in (there.numpy, lambda: there + torch.ones(2), lambda: torch.ones(2)[there.long()]):
        with pytest.raises((RuntimeError, TypeError)):
            misuse()
    assert (there * torch.tensor(2.0))[torch.tensor([1])].tolist() == [2.0]
