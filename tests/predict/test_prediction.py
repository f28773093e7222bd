"""P(target | given, training data): what is new, what is kept, and what is conditioned together."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pytest import approx
from scipy import special, stats

from platelet import PlateletError, compare, fit, learning_curve
from platelet.models import candy, coin, gaussian_mixture, naive_bayes

X, Y = np.array([1.0, 2.0, 4.0, 5.0]), np.array([1.0, 3.0, 4.0, 8.0])


def standardised(x, y, N, noise):
    slope = pyro.sample("slope", dist.Normal(0.0, 10.0))
    mean = pyro.deterministic("mean", 4 + slope * (x - x.mean()) / x.std() + torch.zeros(N))
    with pyro.plate("rows", N):
        pyro.sample("obs", dist.Normal(mean, noise), obs=y)


def test_summaries_and_scalars_keep_their_training_values():
    posterior = fit(standardised, {"x": X, "y": Y, "N": 4, "noise": 0.5}, estimate="ml")
    line = np.poly1d(np.polyfit(X, Y, 1))
    for x in ([10.0], [0, 10], [7, 8, 9, 10]):
        predicted = posterior.predict("y", {"x": x})
        assert predicted.mean == approx(line(x))
        assert predicted.sd == approx(0.5)
        assert posterior.predict("mean", {"x": x}).mean == approx(line(x))
    assert posterior.mean("mean") == approx(line(X))
    with pytest.raises(PlateletError, match="covariate 'x'"):
        posterior.predict("y")
    with pytest.raises(PlateletError, match="Did you mean 'x'"):
        posterior.predict("y", {"xx": [1.0]})


def centred_by(centre):
    def model(x, y):
        slope = pyro.sample("slope", dist.Normal(0.0, 10.0))
        with pyro.plate("rows", len(x)):
            pyro.sample("obs", dist.Normal(slope * centre(x), 1.0), obs=y)

    return fit(model, {"x": X, "y": X - X.mean()}, estimate="ml")


@pytest.mark.parametrize(
    "centre",
    [
        lambda x: (x - x.mean()) / ((x - x.mean()) ** 2).mean().sqrt(),
        lambda x: (x - x.mean().item()) / float(x.max() - x.min()),
        lambda x: torch.tensor(np.asarray(x) - 3),
        lambda x: x - x.sum() / len(x),
        lambda x: x - np.mean(x.numpy()),
    ],
)
def test_summaries_of_summaries_keep_their_training_values(centre):
    assert centred_by(centre).predict("y", {"x": [10.0, 20.0]}).mean == approx([7, 17])


def test_a_summary_that_cannot_be_kept_is_refused():
    posterior = centred_by(lambda x: torch.from_numpy(x.numpy() - x.numpy().mean()))
    with pytest.raises(PlateletError, match=r"test_prediction.py, line \d+.*which other rows"):
        posterior.predict("y", {"x": [10.0]})


def test_an_integer_that_only_happens_to_equal_the_rows():
    def model(y, K):
        shares = pyro.sample("shares", dist.Dirichlet(torch.ones(K)))
        with pyro.plate("rows", 3):
            pyro.sample("obs", dist.Categorical(shares), obs=y)

    assert fit(model, {"y": [0, 0, 2], "K": 3}).predict("y").probs.to_numpy() == approx(np.array([[3, 1, 2]]) / 6)


def test_observations_in_a_closure_are_not_given():
    def model():
        mu = pyro.sample("mu", dist.Normal(0.0, 1.0))
        with pyro.plate("rows", 3):
            pyro.sample("y", dist.Normal(mu, 1.0), obs=torch.tensor([1.0, 2.0, 3.0]))

    predicted = fit(model).predict("y")
    assert (predicted.mean.tolist(), predicted.sd**2) == (approx([1.5]), approx([1.25]))


def test_a_scalar_argument_that_is_observed():
    def model(y):
        pyro.sample("obs", dist.Normal(pyro.sample("mu", dist.Normal(0.0, 1.0)), 1.0), obs=y)

    posterior = fit(model, {"y": 2.0})
    for y in (2.0, 5.0):
        assert posterior.log_prob({"y": y}) == approx(stats.norm(1, 1.5**0.5).logpdf(y))


def test_a_hypothesis_as_the_target_stays_a_parameter():
    table = compare(candy(), {"flavor": ["lime"] * 2}, "bag").table
    assert (table.loc["ml", "h5"], table.loc["map", "h4"]) == (1, 1)


def test_computed_observations():
    def model(x, y):
        mu = pyro.sample("mu", dist.Normal(0.0, 1.0))
        with pyro.plate("rows", len(y)):
            pyro.sample("log_y", dist.Normal(mu * x.sqrt(), 1.0), obs=y.log())

    scores = compare(model, {"x": [1, 1, 1], "y": np.exp([0, 3, np.nan])}, "log_y", test={"x": [1], "y": [1.0]}).table
    assert scores.loc["bayes", "rmse"] == approx(1)
    with pytest.raises(PlateletError, match=r"'y'.*NaN at position 2"):
        fit(model, {"x": [1, 1, 1], "y": [1.0, None, -2.0]})
    with pytest.raises(PlateletError, match=r"'x'.*NaN at position 1"):
        fit(model, {"x": [1, -1], "y": [1.0, 2.0]})


def test_cells_that_share_a_parameter_inform_each_other():
    def pairs(n):
        p = pyro.sample("p", dist.Beta(1.0, 1.0))
        with pyro.plate("rows", n):
            pyro.sample("first", dist.Bernoulli(p))
            pyro.sample("second", dist.Bernoulli(p))

    predicted = fit(pairs, {"first": [1], "second": [0]}).predict("second", {"first": [1, 0]})
    assert not predicted.exact
    assert predicted.probs[1].tolist() == approx([3 / 5, 2 / 5], abs=0.015)  # 4.5 standard errors of 20,000 draws


def documents(words):
    with pyro.plate("documents", words.shape[0], dim=-2):
        topic = pyro.sample("topic", dist.Bernoulli(0.5))
        with pyro.plate("words", words.shape[1], dim=-1):
            pyro.sample("word", dist.Bernoulli(0.2 + 0.6 * topic), obs=words)


def test_nested_plates():
    posterior = fit(documents, {"words": [[1, 1, 1], [0, 0, 1]]})
    known = np.array([64 / 65, 1 / 5])
    assert posterior.probs("topic")[1].tolist() == approx(known)
    assert posterior.predict("topic", {"words": [[1, 1, 0]]}).probs[1].item() == approx(4 / 5)
    next_words = posterior.predict("word")
    assert next_words.probs[1].tolist() == approx(0.2 + 0.6 * known, abs=4.5 * 0.24 / np.sqrt(20_000))
    assert posterior.predict("word", new=["documents", "words"]).probs[1].item() == approx(0.5)


def test_crossed_plates_need_new():
    def model(score):
        students, items = pyro.plate("students", score.shape[0], dim=-2), pyro.plate("items", score.shape[1], dim=-1)
        with students:
            ability = pyro.sample("ability", dist.Normal(0.0, 1.0))
        with items:
            ease = pyro.sample("ease", dist.Normal(0.0, 1.0))
        with students, items:
            pyro.sample("obs", dist.Normal(ability + ease, 1.0), obs=score)

    posterior = fit(model, {"score": [[1.0, 4.0, 0.0], [2.0, 6.0, 0.0]]})
    with pytest.raises(PlateletError, match="new="):
        posterior.predict("score")
    student = posterior.predict("score", new="students")
    assert student.mean.shape == (1, 3)
    assert student.mean[0] == approx(posterior.mean("ease"), abs=4.5 * 1.3 / np.sqrt(20_000))


def test_rows_of_a_new_group_are_conditioned_together():
    def model(school, pre, post):
        with pyro.plate("schools", 2):
            effect = pyro.sample("effect", dist.Normal(0.0, 1.0))
        with pyro.plate("rows", len(school)):
            pyro.sample("before", dist.Normal(effect[school], 1.0), obs=pre)
            pyro.sample("after", dist.Normal(effect[school], 1.0), obs=post)

    posterior = fit(model, {"school": ["a", "b"], "pre": [3.0, 0.0], "post": [3.0, 0.0]})
    assert list(posterior.summary().index) == ["effect[a]", "effect[b]"]
    given = {"school": ["c", "d", "c", "a"], "pre": [1.0, -1.0, 2.0, None]}
    assert posterior.predict("post", given).mean == approx([1, -0.5, 1, 2], abs=0.04)
    effects = posterior.predict("effect", {"school": ["c", "d", "c"], "pre": [1.0, -1.0, 2.0]}).table()["mean"]
    assert effects.to_dict() == approx({"c": 1, "d": -0.5}, abs=0.04)


def test_each_plate_of_data_is_scored_by_itself():
    def model(a, b):
        for name, flips in (("a", a), ("b", b)):
            p = pyro.sample(f"p_{name}", dist.Beta(1.0, 1.0))
            with pyro.plate(f"rows_{name}", len(flips)):
                pyro.sample(f"obs_{name}", dist.Bernoulli(p), obs=flips)

    posterior = fit(model, {"a": [1, 1, 0], "b": [0, 0, 0]})
    assert np.exp(posterior.log_prob({"a": [1, 0]})) == approx([3 / 5, 2 / 5])
    assert np.exp(posterior.log_prob({"b": [1, 0, 0]})) == approx([1 / 5, 4 / 5, 4 / 5])
    with pytest.raises(PlateletError, match="Score each apart"):
        posterior.log_prob({"a": [1], "b": [1]})


def test_giving_a_hypothesis_and_asking_for_one():
    posterior = fit(candy(), {"flavor": ["lime"]})
    assert posterior.predict("flavor", {"bag": "h2"}).probs["lime"].item() == approx(0.25)
    after = posterior.predict("bag", {"flavor": ["lime", "lime"]}).probs.iloc[0]
    assert after.tolist() == approx(fit(candy(), {"flavor": ["lime"] * 3}).probs("bag").tolist())


def test_missing_cells_of_the_training_rows():
    assert fit(coin(1, 1), {"flip": [1, None, 1]}).probs("flip")["heads"].tolist() == approx([1, 0.75, 1])


def test_samples_and_intervals_follow_the_mixture():
    def model(n):
        with pyro.plate("rows", n):
            pyro.sample("y", dist.Normal(5 * pyro.sample("z", dist.Bernoulli(0.3)), 1.0))

    def cdf(y):
        return 0.7 * stats.norm.cdf(y) + 0.3 * stats.norm.cdf(y - 5)

    predicted = fit(model).predict("y")
    assert cdf(np.ravel(predicted.interval(0.9))) == approx([0.05, 0.95])
    assert stats.kstest(predicted.sample(2000).ravel(), cdf).pvalue > 1e-5
    assert set(fit(coin()).predict("flip").sample(50).ravel()) == {"heads", "tails"}


def mixed_table():
    rng = np.random.default_rng(0)
    kind = rng.integers(2, size=60)
    return pd.DataFrame({"kind": np.array(["a", "b"])[kind], "x": rng.normal(3 * kind), "y": rng.normal(size=60)})


@pytest.mark.parametrize("estimate", ["ml", "map", "bayes"])
def test_units_and_offsets_do_not_matter(estimate):
    rows = mixed_table()
    moved = rows.assign(x=1e7 + 1e3 * rows["x"], y=1e-6 * rows["y"])
    one, other = (fit(naive_bayes(r, "kind"), r, estimate=estimate).predict("kind", r).probs for r in (rows, moved))
    assert one.to_numpy() == approx(other.to_numpy(), abs=1e-9)


def test_vector_site_with_columns():
    rows = mixed_table()
    posterior = fit(gaussian_mixture(rows, 1), rows, estimate="ml")
    truth = stats.multivariate_normal(rows[["x", "y"]].mean(), rows[["x", "y"]].cov(ddof=0))
    assert posterior.log_prob(rows[["y", "x"]]) == approx(truth.logpdf(rows[["x", "y"]]))
    assert posterior.log_prob({"x": [1.0]}) == approx(stats.norm(truth.mean[0], truth.cov[0, 0] ** 0.5).logpdf(1))
    assert posterior.predict("x").table()["mean"].to_dict() == approx(rows[["x", "y"]].mean().to_dict())


def test_some_columns_of_a_vector_predict_the_rest():
    rows = mixed_table().assign(y=lambda rows: rows["x"] + rows["y"])
    predicted = fit(gaussian_mixture(rows, 1), rows, estimate="ml").predict("x", {"x": [0.0, 4.0]})
    line = np.poly1d(np.polyfit(rows["x"], rows["y"], 1))
    assert predicted.mean == approx(np.c_[[0, 4], line([0, 4])], abs=1e-8 + 4.5 * predicted.error)


def test_held_out_scores():
    train, test = {"flip": [1, 1, 1]}, {"flip": [1, 0, None]}
    table = compare(coin(), train, "flip", test=test).table
    assert table["log_loss"].tolist() == approx([np.inf, -np.log(4 / 25) / 2, -np.log(10 / 49) / 2])
    assert table["accuracy"].tolist() == [0.5] * 3
    assert table["rows"].tolist() == [2] * 3


def test_held_out_scores_of_a_continuous_target():
    rows = mixed_table()
    train, test = rows[:40], rows[40:]
    scores = compare(naive_bayes(train, "kind"), train, "x", test=test[["kind", "x"]]).table.loc["ml"]
    by_kind = train.groupby("kind")["x"]
    mean, sd = test["kind"].map(by_kind.mean()), test["kind"].map(by_kind.std(ddof=0))
    assert scores["log_loss"] == approx(-stats.norm(mean, sd).logpdf(test["x"]).mean())
    assert scores["rmse"] == approx(np.sqrt(((mean - test["x"]) ** 2).mean()))
    assert compare(naive_bayes(rows, "kind"), rows, "kind", test=0.25).table["rows"].tolist() == [15] * 3


def test_an_estimate_that_does_not_exist_is_nan_in_a_comparison():
    rows = pd.DataFrame({"kind": list("aab"), "x": [0.5, 1.5, 7.0]})
    result = compare(naive_bayes(rows, "kind"), rows, "kind", given={"x": 1.0})
    assert result.table.isna().all(axis=1).tolist() == [True, False, False]
    assert "unbounded" in result.notes[0]


def test_learning_curve_of_a_regression():
    def line(x, y):
        slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
        with pyro.plate("rows", len(x)):
            pyro.sample("obs", dist.Normal(slope * x, 1.0), obs=y)

    table = learning_curve(line, {"x": X, "y": Y}, "y", given={"x": 1.0}).table
    products, squares = np.r_[0, (X * Y).cumsum()], np.r_[0, (X * X).cumsum()]
    assert table["bayes"]["mean"].tolist() == approx(products / (1 + squares))
    assert table["ml"]["mean"].tolist() == approx([np.nan, *(products[1:] / squares[1:])], nan_ok=True)


def test_logistic_prediction_averages_over_the_draws():
    def model(x, y):
        w = pyro.sample("w", dist.Normal(0.0, 2.0))
        with pyro.plate("rows", len(x)):
            pyro.sample("obs", dist.Bernoulli(logits=w * x), obs=y)

    posterior = fit(model, {"x": X, "y": [0, 1, 1, 1]})
    assert posterior.predict("y", {"x": 0.5}).probs[1].item() == approx(special.expit(posterior.draws("w") / 2).mean())
