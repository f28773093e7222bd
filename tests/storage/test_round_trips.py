"""A loaded fit answers as the original does, and holds no more than it was asked to."""

import copy
import functools
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from platelet import Network, fit, load, models
from platelet.errors import ModelError, NotApplicableError
from tests.posterior.closed_forms import CASES, assert_same_fit, part
from tests.storage.user_models import (
    QUICK,
    ROWS,
    SCHOOLS,
    XY,
    grouped,
    normal_mean,
    reloaded,
    schools,
    standardised,
    switched,
)

GROUPS = {"group": ["north", "nowhere"]}
BITS = pd.DataFrame(np.random.default_rng(1).integers(0, 2, (30, 2)), columns=["a", "b"]).eval("c = a * b")
POINT = {"estimate": "map", "restarts": 1}
BUILT_IN = {
    "bayes_net": (lambda: models.bayes_net(nx.DiGraph([("group", "y"), ("x", "y")]), ROWS), ROWS, {}, "y"),
    "boltzmann": (lambda: models.boltzmann(BITS), BITS, POINT, "a"),
    "candy": (models.candy, pd.DataFrame({"flavor": ["lime"] * 3}), {}, "bag"),
    "coin": (lambda: models.coin(3, 7), pd.DataFrame({"flip": ["heads"] * 3}), {}, "flip"),
    "conjunction": (lambda: models.conjunction(BITS, "c"), BITS[:2], {}, "c"),
    "dynamic_bayes_net": (lambda: models.dynamic_bayes_net([("h[t-1]", "b")], BITS[["b"]], {"h": 2}), BITS, POINT, "b"),
    "gaussian_mixture": (lambda: models.gaussian_mixture(XY, 2), XY, POINT, "cluster"),
    "glm": (lambda: models.glm("y ~ x + (1 | group)", ROWS), ROWS, QUICK, "y"),
    "hierarchical_regression": (lambda: models.hierarchical_regression(ROWS, "y", "group"), ROWS, QUICK, "y"),
    "hmm": (lambda: models.hmm(ROWS, 2, sequence="group"), ROWS.sort_values("group"), POINT, "state"),
    "latent_classes": (lambda: models.latent_classes(ROWS, 2), ROWS, QUICK, "grade"),
    "linear_regression": (lambda: models.linear_regression(ROWS, "y"), ROWS, {}, "y"),
    "logistic_regression": (lambda: models.logistic_regression(ROWS, "grade"), ROWS, POINT, "grade"),
    "naive_bayes": (lambda: models.naive_bayes(ROWS, "grade", prior=3), ROWS, {"estimate": "ml"}, "grade"),
    "polynomial_regression": (lambda: models.polynomial_regression(XY, "y", degree=2), XY, {}, "y"),
    "probabilistic_pca": (lambda: models.probabilistic_pca(XY, 1), XY, POINT, "x"),
    "topics": (lambda: models.topics(ROWS, 2, "group", "grade"), ROWS, {"method": "svi"}, "grade"),
}
OWN = {
    "exact": (standardised, XY, {}, "y", {"x": [44.0, 55.0]}),
    "exact point": (standardised, XY, {"estimate": "ml"}, "line", {"x": [44.0, 55.0]}),
    "svi": (standardised, XY, {"method": "svi"}, "y", {"x": [44.0, 55.0]}),
    "mcmc": (grouped, ROWS, QUICK, "y", GROUPS),
    "integrated locals": (grouped, ROWS, {"estimate": "map"}, "y", GROUPS),
    "a latent in each row": (schools, SCHOOLS, {}, "y", {"sigma": 3.0}),
    "a summed-out parameter": (switched, XY, QUICK, "y", None),
}


def assert_no_rows_in(content, data):
    """Neither as doubles nor as text."""
    for name in data:
        values = np.asarray(data[name])
        for value in values.ravel() if values.dtype.kind == "f" else ():
            assert value.tobytes() not in content and repr(float(value))[:12].encode() not in content
    assert b"patient-" not in content


def assert_same_predictions(found, expected, *question):
    pd.testing.assert_frame_equal(
        found.predict(*question).table(), expected.predict(*question).table(), check_exact=True
    )


@pytest.mark.parametrize("estimate", ["bayes", "ml"])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_closed_forms_come_back_and_still_update(case, estimate, tmp_path):
    model, data = CASES[case]
    posterior = fit(model, part(data, 0, 9), estimate=estimate)
    loaded = reloaded(posterior, tmp_path)
    assert_same_fit(loaded, posterior, part(data, 9, 12), 1e-14)
    assert_same_fit(loaded.update(part(data, 9, 12)), fit(model, data, estimate=estimate), part(data, 0, 2))


def test_every_builder_is_covered():
    needing_rows = ["gaussian_process", "state_space"]  # which tests/models/test_processes.py saves
    assert sorted([*BUILT_IN, *needing_rows]) == sorted(models.__all__)


@pytest.mark.parametrize("builder", BUILT_IN)
@pytest.mark.slow
def test_built_in_models_come_back_from_files_and_pickles(builder, tmp_path):
    build, data, options, target = BUILT_IN[builder]
    posterior = fit(build(), data, **options)
    loaded, given = reloaded(posterior, tmp_path), None if builder == "probabilistic_pca" else data[:3]
    assert_no_rows_in((tmp_path / "saved.fit").read_bytes(), data)
    assert_same_predictions(loaded, posterior, target, given)
    assert_same_predictions(pickle.loads(pickle.dumps(posterior)), posterior, target, given)
    for rows in (False, True):
        assert_same_predictions(reloaded(posterior, tmp_path, rows, build()), posterior, target, given)


@pytest.mark.parametrize("case", OWN)
@pytest.mark.slow
def test_users_models_under_every_engine(case, tmp_path):
    model, data, options, *question = OWN[case]
    posterior = fit(model, data, **options)
    bare = reloaded(posterior, tmp_path)
    assert_no_rows_in((tmp_path / "saved.fit").read_bytes(), data)
    others = [reloaded(posterior, tmp_path, *how) for how in [(True, None), (True, model), (False, model)]]
    for found in (bare, reloaded(bare, tmp_path), *others, copy.deepcopy(posterior)):
        assert_same_predictions(found, posterior, *question)
        assert (found.n_rows, found.method, found.converged) == (
            posterior.n_rows,
            posterior.method,
            posterior.converged,
        )
    pd.testing.assert_frame_equal(reloaded(posterior, tmp_path, rows=True).summary(), posterior.summary())


def test_rows_are_there_when_asked_for_but_unused_columns_never(tmp_path):
    posterior = fit(normal_mean, ROWS, weights=np.arange(41))
    loaded = reloaded(posterior, tmp_path, rows=True)
    content = (tmp_path / "saved.fit").read_bytes()
    assert ROWS.y.to_numpy().tobytes() in content and ROWS.x.iloc[0].tobytes() not in content
    pd.testing.assert_frame_equal(loaded.replicate(), posterior.replicate())
    assert loaded.mean("mean") == pytest.approx(ROWS.y @ np.arange(41) / (1 + np.arange(41).sum()))


def test_a_file_does_not_grow_with_the_rows(tmp_path):
    def size(count):
        rows = np.random.default_rng(0).normal(size=(2, count))
        return fit(standardised, dict(zip("xy", rows, strict=True))).save(tmp_path / "saved.fit").stat().st_size

    assert abs(size(20_000) - size(20)) < 50


def test_per_row_results_are_withheld_and_say_what_they_need(tmp_path):
    posterior = fit(schools, SCHOOLS, method="mcmc", **QUICK)
    loaded = reloaded(posterior, tmp_path)
    assert posterior.draws("effect")[0, 0, 0].tobytes() not in (tmp_path / "saved.fit").read_bytes()
    assert list(loaded.summary().index) == ["centre"]
    for ask in (
        lambda: loaded.mean("effect"),
        lambda: loaded.draws("y"),
        lambda: loaded.predict("y", new=[]),
        lambda: loaded.save(tmp_path / "more.fit", rows=True),
        lambda: loaded.update({"J": 1, "sigma": [2.0], "y": [1.0]}),
        loaded.replicate,
    ):
        with pytest.raises(NotApplicableError, match=r"needs the training rows.*rows=True"):
            ask()


def test_summaries_of_the_data_outlive_it(tmp_path):
    loaded = reloaded(fit(standardised, XY, estimate="ml"), tmp_path)
    assert loaded.mean("slope") == pytest.approx(np.polyfit(XY.x, XY.y, 1)[0])
    assert not loaded.holds("line")


def test_rows_that_the_model_closes_over_stay_out(tmp_path):
    values = XY.y.to_numpy().copy()

    def closure():
        mean = pyro.sample("mean", dist.Normal(0.0, 50.0))
        with pyro.plate("rows", 41):
            pyro.sample("obs", dist.Normal(mean, 1.0), obs=torch.tensor(values))

    posterior = fit(closure)
    assert_same_predictions(reloaded(posterior, tmp_path), posterior, "obs")
    assert_no_rows_in((tmp_path / "saved.fit").read_bytes(), XY)
    path = posterior.save(tmp_path / "saved.fit", rows=True)
    values[3] += 1
    with pytest.raises(ModelError, match="behind site 'obs' has changed"):
        load(path, closure)


def test_a_loaded_chain_continues_a_given_sequence(tmp_path):
    posterior = fit(models.hmm(XY, 2), XY, **POINT)
    loaded = reloaded(posterior, tmp_path)
    assert_array_equal(loaded.forecast("y", 2, XY[:5]).mean, posterior.forecast("y", 2, XY[:5]).mean)
    assert_array_equal(loaded.most_probable("state", XY[:5]), posterior.most_probable("state", XY[:5]))
    for ask in (lambda: loaded.forecast("y"), lambda: loaded.most_probable("state")):
        with pytest.raises(NotApplicableError, match="needs the training rows"):
            ask()


@pytest.mark.parametrize("rows", [False, True])
def test_sparse_counts(rows, tmp_path):
    counts, topics = np.random.default_rng(0).poisson(0.5, (12, 9)), np.array(["a", "b"] * 6)
    data = {"words": csr_array(counts), "topic": topics}
    loaded = reloaded(fit(models.naive_bayes(data, "topic"), data), tmp_path, rows).update(data)
    expected = 2 + 2 * counts[::2].sum(0)
    assert loaded.mean("theta_words")[0] == pytest.approx(expected / expected.sum())


def test_a_fit_with_no_rows(tmp_path):
    loaded = reloaded(fit(models.coin(3, 7)), tmp_path)
    assert loaded.update({"flip": ["heads"]}).mean("theta") == pytest.approx(4 / 11)


def test_a_network_among_a_builders_arguments(tmp_path):
    expert = Network({"grade": ["low", "high"]}, {}, {"grade": [0.9, 0.1]})
    posterior = fit(models.bayes_net(expert, ROWS, prior=(expert, 10)), ROWS)
    assert reloaded(posterior, tmp_path).mean("theta_grade")[1] == pytest.approx(
        (1 + (ROWS.grade == "high").sum()) / 51
    )


def variant(prior=1.0, family=dist.Normal, link=torch.tanh, table=(0.0, 1.0, 5.0), cap=100, name="slope"):
    def model(x, y):
        slope = pyro.sample(name, family(0.0, prior))
        kind = pyro.sample("kind", dist.Categorical(torch.ones(3)))
        with pyro.plate("rows", len(x)):
            pyro.sample("obs", dist.Normal(slope * link(x.clamp(max=cap)) + torch.tensor(table)[kind], 1.0), obs=y)

    return model


@pytest.mark.parametrize("rows", [False, True])
def test_a_changed_model_is_refused(rows, tmp_path):
    path = fit(variant(), XY).save(tmp_path / "saved.fit", rows=rows)
    assert_array_equal(load(path, variant()).probs("kind"), fit(variant(), XY).probs("kind"))
    for change, message in [
        ({"prior": 1.000001}, "constant behind site 'slope'"),
        ({"family": dist.Laplace}, "'slope' has another"),
        ({"link": torch.sin}, "'obs' has another"),
        ({"table": (0.0, 5.0, 1.0)}, "constant behind site 'obs'"),
        ({"cap": 200}, "constant behind site 'obs'"),
        ({"name": "tilt"}, "no site 'slope'"),
    ]:
        with pytest.raises(ModelError, match=f"not the model that was fitted.*{message}"):
            load(path, variant(**change))
    assert_array_equal(load(path).probs("kind"), fit(variant(), XY).probs("kind"))


def test_a_wrapper_around_a_built_in_model_is_another_model(tmp_path):
    coin = models.coin()

    @functools.wraps(coin)
    def doubled(n):
        with pyro.poutine.scale(scale=2.0):
            coin(n)

    path = fit(doubled, {"flip": [1, 0, 1]}, estimate="map").save(tmp_path / "saved.fit")
    with pytest.raises(ModelError, match="not the model that was fitted"):
        load(path, coin)
    for model in (None, doubled):
        assert load(path, model).mean("theta") == pytest.approx(3 / 5, abs=1e-5)


def using(formula):
    def model(x, y):
        level = pyro.sample("level", dist.Normal(formula(x, y), 10.0))
        with pyro.plate("rows", len(x)):
            pyro.sample("obs", dist.Normal(level + (x - formula(x, y)) / 2, 1.0), obs=y)

    return model


@pytest.mark.filterwarnings("ignore:The saved fit")
@pytest.mark.parametrize(
    "formula",
    [
        lambda x, y: x.sum() / len(x),
        lambda x, y: float(x.mean()) + y.std().item(),
        lambda x, y: x.numpy().mean() / y.numpy().std(),
        lambda x, y: (x - x.mean()).abs().max() + x[0],
        lambda x, y: len(x) ** 0.5,
    ],
)
def test_what_a_model_took_from_its_rows_does_not_count_as_a_change(formula, tmp_path):
    posterior = fit(using(formula), XY)
    for rows in (False, True):
        for model in (None, using(formula)):
            assert_same_predictions(reloaded(posterior, tmp_path, rows, model), posterior, "y", {"x": [44.0, 55.0]})


class Tilted(dist.Normal):
    tilt = 0.1

    def log_prob(self, value):
        return dist.Normal(self.loc + self.tilt, self.scale).log_prob(value)


def own_class(x, y):
    level = pyro.sample("level", dist.Normal(0.0, 10.0))
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", Tilted(level + x - x.mean(), 1.0), obs=y)


def logged(x, y=None):
    weight = pyro.sample("weight", dist.Normal(0.0, 2.0))
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.Normal(weight * np.log(x), 1.0), obs=y)


def opaque(x, y):
    level = pyro.sample("level", dist.Normal(0.0, 10.0))
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.Normal(level + x - x.mean(), 1.0 if level > 0 else 2.0), obs=y)


def unlisted(x, y):
    level = pyro.sample("level", dist.Normal(0.0, 10.0))
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.Normal(torch.special.bessel_j0(x.mean() + level.round()) + level + x, 1.0), obs=y)


@pytest.mark.parametrize("rows", [False, True])
@pytest.mark.parametrize(
    ("model", "why"), [(own_class, "only its code"), (opaque, "leaves PyTorch"), (unlisted, r"bessel_j0\(\)")]
)
@pytest.mark.slow
def test_a_model_that_is_more_than_its_graph_must_be_passed(model, why, rows, tmp_path):
    posterior = fit(model, XY, estimate="map", weights=np.arange(41) % 3)
    path = posterior.save(tmp_path / "saved.fit", rows=rows)
    with pytest.raises(ModelError, match=f"needs the model that was fitted, since .*{why}"):
        load(path)
    with pytest.raises(ModelError, match="not the model that was fitted"):
        load(path, using(lambda x, y: 0.0))
    for found in (load(path, model), pickle.loads(pickle.dumps(load(path, model)))):
        assert_array_equal(found.log_prob(XY[:3]), posterior.log_prob(XY[:3]))
        assert found.log_likelihood == posterior.log_likelihood


@pytest.mark.parametrize("prior", [Tilted, dist.Normal])
def test_a_model_that_is_read_again_keeps_its_count_of_rows(prior, tmp_path):
    def model(x, y):
        level = pyro.sample("level", prior(0.0, 10.0))
        level = level if prior is Tilted else level + torch.special.bessel_j0(level)
        with pyro.plate("rows", len(x)):
            pyro.sample("obs", dist.Normal(level + x - x.sum() / len(x), 1.0), obs=y)

    posterior = fit(model, XY, estimate="map")
    assert_same_predictions(reloaded(posterior, tmp_path, prior is not Tilted, model), posterior, "y", {"x": 50.0})
    if prior is not Tilted:
        with pytest.raises(NotApplicableError, match=r"cannot hold the operation bessel_j0.*rows=True"):
            posterior.save(tmp_path / "saved.fit")


def test_a_change_inside_a_users_own_distribution_is_seen(tmp_path, monkeypatch):
    path = fit(own_class, XY, estimate="map").save(tmp_path / "saved.fit")
    monkeypatch.setattr(Tilted, "tilt", 0.2)
    with pytest.raises(ModelError, match="behind site 'obs' has changed"):
        load(path, own_class)


def test_the_model_is_not_run_to_save_or_to_load(tmp_path):
    runs = []

    def counted(x, y):
        runs.append(len(x))
        standardised(x, y)

    posterior = fit(counted, XY)
    runs.clear()
    for rows in (False, True):
        reloaded(posterior, tmp_path, rows).update(XY[:3]).predict("y", {"x": 1.0})
    assert_same_predictions(pickle.loads(pickle.dumps(posterior)), posterior, "y", {"x": 1.0})
    assert not runs


@pytest.mark.filterwarnings("ignore:The saved fit", "ignore::DeprecationWarning")
def test_a_model_that_computes_on_its_rows_in_numpy(tmp_path):
    posterior = fit(logged, XY)
    for found in (reloaded(posterior, tmp_path, model=logged), pickle.loads(pickle.dumps(posterior))):
        assert found.predict("y", {"x": [4.0]}).mean == pytest.approx(posterior.mean("weight") * np.log([4.0]))
    with pytest.raises(NotApplicableError, match=r"load\(path, model\)"):
        reloaded(posterior, tmp_path).predict("y", {"x": [4.0]})


def test_a_changed_argument_asks_for_the_model(tmp_path):
    def noisy(y, noise):
        level = pyro.sample("level", dist.Normal(0.0, 10.0))
        with pyro.plate("rows", len(y)):
            pyro.sample("obs", dist.Normal(level, noise), obs=y)

    posterior = fit(noisy, {"y": [1.0, 2.0, 4.0], "noise": 1.0}, estimate="ml")
    with pytest.raises(NotApplicableError, match=r"load\(path, model\)"):
        reloaded(posterior, tmp_path).predict("y", {"noise": 3.0})
    assert reloaded(posterior, tmp_path, model=noisy).predict("y", {"noise": 3.0}).sd == pytest.approx(3)


@pytest.mark.parametrize("builder", BUILT_IN)
def test_a_built_in_fit_with_rows_is_updated_without_its_model(builder, tmp_path):
    build, data, options, target = BUILT_IN[builder]
    posterior, more = fit(build(), data, **options), data[:2]
    given = None if builder == "probabilistic_pca" else more
    found, expected = (
        each.update(more).predict(target, given) for each in (reloaded(posterior, tmp_path, True), posterior)
    )
    assert found.mean == pytest.approx(expected.mean, rel=1e-6, abs=5 * expected.error + 1e-9)


def test_an_argument_that_is_code_is_named(tmp_path):
    def linked(y, link):
        normal_mean(link(y))

    with pytest.raises(NotApplicableError, match=r"'link' is a .*functools.partial"):
        fit(linked, {"y": [1.0, 2.0], "link": torch.log}).save(tmp_path / "saved.fit")
    assert not list(tmp_path.iterdir())
