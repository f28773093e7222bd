"""Every kind of naive Bayes column, against scikit-learn and SciPy."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose

from platelet import PlateletError, fit, load
from platelet.models import naive_bayes

peers = pytest.importorskip("sklearn.naive_bayes")
sparse = pytest.importorskip("scipy.sparse")
stats = pytest.importorskip("scipy.stats")
special = pytest.importorskip("scipy.special")

SIZES = [60, 120_000]  # the larger runs through the compiled loops


def labelled(rows, draw):
    random = np.random.default_rng(rows)
    label = random.integers(3, size=rows)
    x = pd.DataFrame(draw(random, label[:, None] + np.arange(3)), columns=["a", "b", "c"])
    return x, label, x.assign(label=label)


def documents(rows, words=40):
    random = np.random.default_rng(1)
    label = random.integers(3, size=rows)
    return random.poisson(random.gamma(0.5, 0.5, (3, words))[label] * random.integers(0, 4, (rows, 1))), label


@pytest.mark.parametrize("rows", SIZES)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_gaussian_columns(rows, is_weighted):
    x, label, data = labelled(rows, lambda random, shift: random.normal(shift, 1 + shift))
    weights = np.arange(rows) % 4 if is_weighted else None
    peer = peers.GaussianNB(var_smoothing=0).fit(x, label, sample_weight=weights)
    posterior = fit(naive_bayes(data, "label"), data, estimate="ml", weights=weights)
    assert_allclose(posterior.predict("label", x).probs, peer.predict_proba(x), atol=1e-10)


@pytest.mark.parametrize("rows", SIZES)
@pytest.mark.parametrize(
    ("kind", "states", "peer"), [("categorical", 4, "CategoricalNB"), ("bernoulli", 2, "BernoulliNB")]
)
@pytest.mark.parametrize(("estimate", "extra"), [("map", 1), ("bayes", 2)])
def test_tables_are_additive_smoothing(rows, kind, states, peer, estimate, extra):
    x, label, data = labelled(rows, lambda random, shift: random.binomial(states - 1, (1 + shift) / 6))
    shares = (np.bincount(label) + extra) / (rows + 3 * extra)
    expected = getattr(peers, peer)(alpha=extra, class_prior=shares).fit(x, label).predict_proba(x)
    posterior = fit(naive_bayes(data, "label", types=dict.fromkeys(x, kind)), data, estimate=estimate)
    assert_allclose(posterior.predict("label", x).probs, expected, atol=1e-10)


def test_poisson_columns():
    x, label, data = labelled(200, lambda random, shift: random.poisson(1 + shift))
    rates = x.groupby(label).mean().to_numpy()
    joint = np.log(np.bincount(label)) + stats.poisson.logpmf(x.to_numpy()[:, None], rates).sum(-1)
    posterior = fit(naive_bayes(data, "label", types=dict.fromkeys(x, "poisson")), data, estimate="ml")
    assert_allclose(posterior.predict("label", x).probs, special.softmax(joint, 1), atol=1e-10)


@pytest.mark.parametrize("estimate", ["ml", "bayes"])
def test_many_rows_with_gaps_are_predicted_as_few_are(estimate):
    x, _, data = labelled(60_000, lambda random, shift: random.normal(shift, 1 + shift))
    x["c"] = data["c"] = (x["c"] > 3).astype(float)
    x = x.mask(np.random.default_rng(0).random(x.shape) < 0.3)
    posterior = fit(naive_bayes(data[:50], "label"), data[:50], estimate=estimate)
    assert_allclose(posterior.predict("label", x).probs[-300:], posterior.predict("label", x[-300:]).probs, atol=1e-12)


@pytest.mark.parametrize("rows", [50, 5000])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.coo_array])
def test_multinomial_rows_of_any_total(rows, form):
    counts, label = documents(rows)
    data, weights = {"words": form(counts), "label": label}, 1 + np.arange(rows) % 3
    shares = (np.bincount(label, weights) + 1) / (weights.sum() + 3)
    peer = peers.MultinomialNB(alpha=1, class_prior=shares).fit(counts, label, sample_weight=weights)
    posterior = fit(naive_bayes(data, "label", types={"words": "multinomial"}), data, estimate="map", weights=weights)
    assert posterior.exact
    assert_allclose(
        posterior.predict("label", {"words": form(3 * counts)}).probs, peer.predict_proba(3 * counts), atol=1e-10
    )
    each = stats.multinomial.logpmf(counts, counts.sum(1), np.exp(peer.feature_log_prob_)[label]) + np.log(
        shares[label]
    )
    assert posterior.log_likelihood == pytest.approx(weights @ each)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_bayes_predicts_counts_by_the_dirichlet_multinomial(form, tmp_path):
    counts, label = documents(50)
    data = {"words": form(counts), "label": label}
    posterior = fit(naive_bayes(data, "label", types={"words": "multinomial"}), data)
    alpha, joint, full = 2 + np.eye(3)[label].T @ counts, np.zeros((50, 3)), counts[counts.any(1)]
    # A document with no words is certain, and old SciPy refuses it.
    joint[counts.any(1)] = np.stack([stats.dirichlet_multinomial.logpmf(full, own, full.sum(1)) for own in alpha], 1)
    joint += np.log((np.bincount(label) + 2) / 56)
    assert_allclose(posterior.log_prob(data), joint[np.arange(50), label])
    posterior.save(tmp_path / "fit")
    for fitted in (posterior, load(tmp_path / "fit")):
        assert_allclose(fitted.predict("label", {"words": data["words"]}).probs, special.softmax(joint, 1), atol=1e-10)


def by_hand(words, label):
    shares = pyro.sample("shares", dist.Dirichlet(torch.ones(3)))
    topics = pyro.sample("topics", dist.Dirichlet(torch.full((3, words.shape[1]), 2.0)).to_event(1))
    with pyro.plate("documents", len(words)):
        topic = pyro.sample("topic", dist.Categorical(shares), obs=label)
        pyro.sample("bag", dist.Multinomial(1, topics[topic], validate_args=False), obs=words)


def on_few_rows(make_dense):
    def checked(matrix):
        assert matrix.shape[0] < 100
        return make_dense(matrix)

    return checked


@pytest.mark.parametrize("is_built", [True, False])
def test_sparse_counts_are_never_made_dense(is_built, monkeypatch):
    rows, words = 3999, 20_000
    random = np.random.default_rng(0)
    places = random.integers(rows, size=20_000), random.integers(words, size=20_000)
    data = {"words": sparse.csr_array((np.ones(20_000), places), (rows, words)), "label": np.arange(rows) % 3}
    model = naive_bayes(data, "label") if is_built else by_hand
    with monkeypatch.context() as patch:
        for owner, name in ((sparse.csr_array, "toarray"), (torch.Tensor, "to_dense")):
            patch.setattr(owner, name, on_few_rows(getattr(owner, name)))
        probs = fit(model, data, estimate="map").predict("label", {"words": data["words"]}).probs
    assert_allclose(probs, peers.MultinomialNB().fit(*data.values()).predict_proba(data["words"]), atol=1e-10)


def test_sparse_counts_serve_a_model_with_no_closed_form():
    def model(words):
        logits = pyro.sample("logits", dist.Normal(torch.zeros(6), 1.0).to_event(1))
        with pyro.plate("documents", len(words)):
            pyro.sample("bag", dist.Multinomial(1, logits=logits, validate_args=False), obs=words)

    counts = documents(80, 6)[0]
    logits = fit(model, {"words": sparse.csr_array(counts)}, estimate="map").mean("logits")
    assert_allclose(counts.sum(0) - counts.sum() * special.softmax(logits), logits, atol=1e-4)  # a gradient of zero


@pytest.mark.parametrize("wrong", [-1, 0.5])
def test_a_sparse_cell_that_is_no_count_is_named(wrong):
    counts, label = documents(20)
    counts = counts.astype(float)
    counts[7, 3] = wrong
    data = {"words": sparse.csr_array(counts), "label": label}
    with pytest.raises(PlateletError, match=r"row 7, column 'words', entry \[3\]"):
        fit(naive_bayes(data, "label"), data)


def test_a_multinomial_column_needs_a_matrix():
    with pytest.raises(PlateletError, match="Pass a matrix"):
        naive_bayes({"words": [1, 2], "label": [0, 1]}, "label", types={"words": "multinomial"})


@pytest.mark.parametrize("rows", SIZES)
@pytest.mark.parametrize("estimate", ["ml", "map", "bayes"])
def test_units_and_offsets_do_not_matter(rows, estimate):
    x, label, _ = labelled(rows, lambda random, shift: random.normal(shift, 1 + shift))

    def predicted(x):
        data = x.assign(label=label)
        return fit(naive_bayes(data, "label"), data, estimate=estimate).predict("label", x[:50]).probs

    assert_allclose(predicted(x * [1e-9, 1, 1e9] + [0, 1e8, 0]), predicted(x), atol=1e-7)


@pytest.mark.parametrize("restarts", [1, 3])
def test_a_few_labelled_rows_name_the_classes(restarts):
    label = np.arange(600) % 6
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 6)) + 4 * np.eye(6)[label], columns=list("abcdef"))
    data = x.assign(label=np.where(np.arange(600) < 18, label, np.nan))
    probs = fit(naive_bayes(data, "label"), data, estimate="map", restarts=restarts).predict("label", x).probs
    assert (probs.to_numpy().argmax(1) == label).mean() > 0.97  # the best rule errs at most 5 Φ(-4 / √2) = 1.2%


def test_an_empty_target_is_named():
    with pytest.raises(PlateletError, match="'label' has no values"):
        naive_bayes({"a": [1.5, 2.5], "label": [None, None]}, "label")


def test_editing_the_data_later_leaves_the_fit_alone():
    x, label, data = labelled(60, lambda random, shift: random.normal(shift))
    arrays = {name: np.array(column) for name, column in data.items()}
    by_class = x.groupby(label)
    each = stats.norm.logpdf(x, by_class.transform("mean"), by_class.transform("std", ddof=0)).sum()
    fits = [fit(naive_bayes(source, "label"), source, estimate="ml") for source in (data, arrays)]
    data.loc[:, "a"] = arrays["a"][:] = 0.0
    for posterior in fits:
        assert posterior.log_likelihood == pytest.approx(each + np.log(np.bincount(label)[label] / 60).sum())


@pytest.mark.parametrize("gap", [np.nan, 1000.0])
@pytest.mark.parametrize("estimate", ["ml", "bayes"])
def test_densities_of_many_labelled_rows(estimate, gap):
    """Enough rows for the compiled loops, and a class that the new rows never show."""
    random = np.random.default_rng(0)
    label = random.integers(3, size=150_000)
    data = {"x": 1e3 + random.normal(label, 1 + label), "label": label}
    posterior = fit(naive_bayes(data, "label"), {key: values[:90] for key, values in data.items()}, estimate=estimate)
    new = {"x": np.where(np.arange(150_000) % 7, data["x"], gap), "label": np.maximum(label, 1)}
    mean, tau, shares = (posterior.mean(name) for name in ("mu_x", "tau_x", "theta_label"))
    if estimate == "ml":
        each = stats.norm(mean[new["label"]], tau[new["label"]] ** -0.5)
    else:
        counts = np.bincount(label[:90])
        scale = np.sqrt((1 + 1 / (counts + 0.01)) / tau)
        each = stats.t((3 + counts)[new["label"]], mean[new["label"]], scale[new["label"]])
    assert_allclose(posterior.log_prob(new), np.nan_to_num(each.logpdf(new["x"])) + np.log(shares[new["label"]]))
