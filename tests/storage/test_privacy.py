"""No training row can be read out of a default save or pickle, and what gives one away is named."""

import copy
import io
import json
import pickle
import warnings
import zipfile

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import safetensors.numpy
import torch

from platelet import fit, load, models
from platelet.errors import NotApplicableError
from platelet.estimators import CoTraining, GaussianMixture, LinearRegression, NaiveBayes, Regressor
from tests.storage.user_models import ROWS, XY, grouped, standardised

X, Y = torch.tensor(XY.x.to_numpy()), torch.tensor(XY.y.to_numpy())


def slope():
    return pyro.sample("slope", dist.Normal(0.0, 3.0))


def observe(mean, y):
    with pyro.plate("rows", len(y)):
        pyro.sample("obs", dist.Normal(mean, 9.0), obs=y)


def closed_over():
    observe(slope() * X, Y)


def covariate_closed_over(y):
    observe(slope() * X, y)


def closed_over_in_a_loop():
    weight = slope()
    for i in pyro.plate("rows", len(X)):
        pyro.sample(f"y_{i}", dist.Normal(weight * X[i].item(), 9.0), obs=Y[i])


def closed_over_in_a_factor():
    pyro.factor("fit", dist.Normal(slope() * X, 9.0).log_prob(Y).sum())


def closed_over_and_opaque():
    weight = slope()
    observe((weight if weight < 100 else 0.0) * X, Y)


def closed_over_with_no_plate():
    pyro.sample("obs", dist.Normal(slope() * X, 9.0).to_event(1), obs=Y)


def in_a_loop(x, y):
    weight = slope()
    for i in range(len(x)):
        pyro.sample(f"y_{i}", dist.Normal(weight * x[i], 9.0), obs=y[i])


def with_a_copy(x, y):
    observe(slope() * pyro.deterministic("copy", x + 0), y)


def with_bounds(x, y):
    with pyro.plate("rows", len(x)):
        pyro.sample("floor", dist.Uniform(y, y + 100), obs=x)
    observe(slope() * x, y)


def with_a_pooled_value(x, y):
    mean = slope() * x
    pyro.deterministic("relative", mean - mean.mean())
    observe(mean, y)


def random_walk(y):
    level = slope()
    for i in range(len(y)):
        level = pyro.sample(f"level_{i}", dist.Normal(level, 9.0))
        pyro.sample(f"y_{i}", dist.Normal(level, 1.0), obs=y[i])


def lagged(y):
    observe(slope() * y[:-1], y[1:])


def numbers_in(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        found = [array.ravel() for array in safetensors.numpy.load(archive.read("arrays.bin")).values()]
        json.loads(archive.read("fit.json"), parse_float=lambda text: found.append([float(text)]))
    return np.concatenate(found)


def rows_in(content):
    return [
        value for value in XY.to_numpy().ravel() if value.tobytes() in content or value.byteswap().tobytes() in content
    ]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("model", "columns"),
    [
        (closed_over, ""),
        (covariate_closed_over, "y"),
        (closed_over_in_a_loop, ""),
        (closed_over_in_a_factor, ""),
        (closed_over_and_opaque, ""),
        (closed_over_with_no_plate, ""),
        (in_a_loop, "xy"),
        (with_a_copy, "xy"),
        (with_bounds, "xy"),
        (with_a_pooled_value, "xy"),
        (random_walk, "y"),
        (lagged, "y"),
        (standardised, "xy"),
    ],
)
def test_no_value_of_a_row_is_kept(model, columns, tmp_path):
    posterior = fit(model, {name: XY[name].to_numpy() for name in columns}, estimate="map")
    path = posterior.save(tmp_path / "saved.fit")
    assert not np.isclose(numbers_in(path.read_bytes())[:, None], XY.to_numpy().ravel(), 1e-9, 0).any()
    assert not rows_in(pickle.dumps(posterior.without_rows()))
    site = "weight" if model is standardised else "slope"
    assert load(path, model).mean(site) == posterior.mean(site)


def using(summary):
    def model(x, y):
        observe(slope() * (x - summary(x)), y)

    return model


@pytest.mark.parametrize(
    ("summary", "words"),
    [
        (lambda x: x[0], "one row of 'x'"),
        (lambda x: x.max(), r"max\(\) of 'x'"),
        (lambda x: (x.log().min() + 1) / 2, r"min\(\) of 'x'"),
        (lambda x: x.median(), r"median\(\) of 'x'"),
        (lambda x: x.sort().values[3], "one row of 'x'"),
        (lambda x: float(x.max()), r"max\(\) of 'x'"),
        (lambda x: x.numpy().max(), "outside PyTorch"),
    ],
)
def test_a_statistic_of_one_row_is_named(summary, words, tmp_path):
    posterior = fit(using(summary), XY)
    with pytest.warns(UserWarning, match=f"gives away.*{words}") as caught:
        path = posterior.save(tmp_path / "saved.fit")
    assert caught[0].filename == __file__
    assert load(path, using(summary)).mean("slope") == posterior.mean("slope")
    with warnings.catch_warnings(action="error"):
        posterior.save(tmp_path / "saved.fit", rows=True)


def test_it_is_still_named_after_the_rows_have_gone(tmp_path):
    with pytest.warns(UserWarning, match=r"through max\(\)"):
        fit(using(torch.max), XY[:30]).update(XY[30:]).save(tmp_path / "saved.fit")


RARE = ROWS.assign(group=["west", *ROWS.group[1:]])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: fit(grouped, RARE, estimate="map"), "the one row with group='west'$"),
        (lambda: fit(models.linear_regression(RARE, "y"), RARE), "the one row with group='west'$"),
        (lambda: fit(models.naive_bayes(RARE, "group"), RARE), "the one row with group='west'$"),
        (lambda: fit(models.naive_bayes(RARE, "group"), RARE).without_rows(), "an entry of 'theta_group'$"),
        (lambda: fit(models.coin(), {"flip": ["heads"]}), "its only row$"),
    ],
)
def test_a_group_with_one_row_is_named(make, words, tmp_path):
    with pytest.warns(UserWarning, match=words.replace("$", r"\.$")):
        make().save(tmp_path / "saved.fit")


def with_knots(knots):
    def model(x, y):
        centres = knots(x)
        weights = pyro.sample("weights", dist.Normal(torch.zeros(len(centres)), 30.0).to_event(1))
        observe((-(x[:, None] - centres).square()).exp() @ weights, y)

    return model


def test_rows_that_serve_as_knots(tmp_path):
    with pytest.warns(UserWarning, match="some rows of 'x'"):
        fit(with_knots(lambda x: x[:3]), XY).save(tmp_path / "saved.fit")
    with pytest.raises(NotApplicableError, match=r"only with rows=True.*every row of 'x'"):
        fit(with_knots(lambda x: x), XY).save(tmp_path / "saved.fit")


def test_rows_that_cannot_be_left_out_are_not_saved_by_default(tmp_path):
    def pooled(x, y):
        mean = slope() * x
        observe(mean - mean.mean(), y)

    def walk_closed_over():
        random_walk(Y)

    for posterior in (fit(pooled, XY), fit(walk_closed_over)):
        with pytest.raises(NotApplicableError, match="only with rows=True"):
            posterior.save(tmp_path / "saved.fit")


def test_a_value_that_pools_the_rows_needs_them(tmp_path):
    loaded = load(fit(with_a_pooled_value, XY).save(tmp_path / "saved.fit"))
    assert loaded.predict("y", {"x": 2.0}).mean == pytest.approx(2 * loaded.mean("slope"))
    with pytest.raises(NotApplicableError, match="training rows"):
        loaded.predict("relative", {"x": [2.0]})


def test_pickled_co_training_holds_no_labels():
    fitted = CoTraining(NaiveBayes(), [["x"], ["y"]], rounds=1).fit(XY, ROWS.grade.where(np.arange(41) < 30))
    content = pickle.dumps(fitted)
    assert not rows_in(content) and not hasattr(pickle.loads(content), "transduction_")
    assert pickle.loads(content).predict_proba(XY) == pytest.approx(fitted.predict_proba(XY))


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (NaiveBayes(), ROWS.grade),
        (LinearRegression(), ROWS.y),
        (GaussianMixture(options={"restarts": 1}), None),
        (Regressor(with_a_copy, "y"), ROWS.y),
    ],
)
def test_a_pickled_estimator_holds_no_rows(estimator, y):
    rows = XY[["x"]]
    fitted = estimator.fit(rows, y)
    content = pickle.dumps(fitted)
    assert not rows_in(content) and b"patient-" not in content
    assert pd.Series(pickle.loads(content).predict(rows)).tolist() == pytest.approx(fitted.predict(rows).tolist())
    assert fitted.posterior_.has_rows and copy.deepcopy(fitted).posterior_.has_rows
    fitted.pickles_rows = True
    assert rows_in(pickle.dumps(fitted)) and pickle.loads(pickle.dumps(fitted)).posterior_.has_rows
