"""New rows come after the training rows: in positions, lags, kernels, summaries and groups."""

import math

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from pyro import factor, plate, sample
from pytest import approx
from scipy import stats

from platelet import PlateletError, Stream, compare, fit, learning_curve, load, models, rank_models
from platelet.distributions import MarkovChain

X, NEW = np.linspace(0, 5, 12), np.array([1.2, 6.0])
Y = np.sin(X)


def through_origin(feature, noise=0.01):
    """y = slope * feature(x), nearly exactly."""

    def model(x, y):
        slope = sample("slope", dist.Normal(0.0, 100.0))
        with plate("rows", len(y)):
            sample("obs", dist.Normal(slope * feature(x), noise), obs=y)

    return model


def counted(model):
    def counting(x, y):
        counting.runs += 1
        model(x, y)

    counting.runs = 0
    return counting


def before(x):
    return (x[:, None] > x[None, :]).double().sum(1)


FEATURES = {
    "origin": (lambda x: x - x[0], NEW),
    "last row": (lambda x: x - x[-1], NEW - 5),
    "mean by hand": (lambda x: x - x.sum() / len(x), NEW - 2.5),
    "builtin max": (lambda x: x / max(x), NEW / 5),
    "numpy summary": (lambda x: x - np.median(x.numpy()), NEW - 2.5),
    "row norms": (lambda x: torch.stack([x, x], 1).norm(dim=1), NEW * 2**0.5),
    "position": (lambda x: torch.arange(len(x)), np.array([12, 13])),
    "share of the way": (lambda x: torch.linspace(0, 1, len(x)), np.array([12, 13]) / 11),
    "running total": (lambda x: x.cumsum(0), X.sum() + NEW.cumsum()),
    "lag": (lambda x: torch.cat([torch.zeros(1), x[:-1]]), np.array([5, 1.2])),
}


@pytest.mark.parametrize(("feature", "expected"), FEATURES.values(), ids=FEATURES)
def test_new_rows_are_bound_to_the_graph(feature, expected, tmp_path):
    model = counted(through_origin(feature))
    posterior = fit(model, {"x": X, "y": 2 * feature(torch.tensor(X)).double().numpy()}, estimate="ml")
    runs, new = model.runs, {"x": NEW, "y": 2 * expected}
    assert posterior.predict("y", new).mean == approx(2 * expected)
    assert posterior.log_prob(new) == approx(stats.norm(0, 0.01).logpdf([0, 0]))
    assert posterior.update(new).mean("slope") == approx(2)
    assert (model.runs > runs) == bool(posterior.program.escapes)  # Python may treat the new rows otherwise
    assert load(posterior.save(tmp_path / "fit", rows=True)).predict("y", new).mean == approx(2 * expected)


def test_a_sum_over_earlier_rows_sees_the_new_ones():
    posterior = fit(through_origin(before), {"x": X, "y": 2.0 * np.arange(12)}, estimate="ml")
    assert posterior.predict("y", {"x": [6.0, 7.0]}).mean == approx([24, 26])
    with pytest.raises(PlateletError, match="which other rows"):
        posterior.predict("y", {"x": [1.0]})  # it would come before most of the training rows


def test_rows_that_pass_through_numpy():
    posterior = fit(through_origin(lambda x: torch.tensor(np.sin(x.numpy()))), {"x": X, "y": Y}, estimate="ml")
    for fitted in (posterior, posterior.without_rows()):
        assert fitted.predict("y", {"x": NEW}).mean == approx(np.sin(NEW))


def test_a_covariate_that_the_model_closes_over_is_refused():
    posterior = fit(through_origin(lambda x: torch.tensor(X)), {"x": X, "y": X})
    with pytest.raises(PlateletError, match="through its arguments"):
        posterior.predict("y", {"x": X + 1})


def test_without_the_rows_positions_go_on_and_lags_are_refused():
    trend, lag = (through_origin(FEATURES[name][0]) for name in ("position", "lag"))
    posterior = fit(trend, {"x": X, "y": np.arange(12.0)}, estimate="ml").without_rows()
    assert posterior.predict("y", {"x": NEW}).mean == approx([12, 13])
    with pytest.raises(PlateletError, match="rows=True"):
        fit(lag, {"x": X, "y": X}, estimate="ml").without_rows().predict("y", {"x": NEW})


def test_a_lag_of_the_target_needs_the_rows_before():
    def model(y):
        slope = sample("slope", dist.Normal(0.0, 100.0))
        with plate("steps", len(y) - 1):
            sample("obs", dist.Normal(slope * y[:-1], 1.0), obs=y[1:])

    posterior = fit(model, {"y": 2.0 ** np.arange(6)}, estimate="ml")
    assert posterior.predict("y").mean == approx([64])
    assert posterior.predict("y", {"y": [10.0, None]}).mean == approx([64, 20])
    with pytest.raises(PlateletError, match="'y' for each new row"):
        posterior.predict("y", {"y": [None, None]})


def test_whole_numbers_in_training_and_fractions_later():
    posterior = fit(through_origin(lambda x: x + x.long()), {"x": [1, 2, 3], "y": [2.0, 4, 6]}, estimate="ml")
    assert posterior.predict("y", {"x": [2.5]}).mean == approx([4.5])


def test_one_training_row():
    model = through_origin(lambda x: x[:, None].sum(1) + torch.arange(len(x)))
    posterior = fit(model, {"x": [1.0], "y": [2.0]}, estimate="ml")
    assert posterior.predict("y", {"x": [1.0, 1.0]}).mean == approx([4, 6])


def kernel(a, b):
    return np.e ** (-((a[:, None] - b[None, :]) ** 2) / 2)


def marginal(x, y):
    level = sample("level", dist.Normal(0.0, 1e-9))
    covariance = kernel(x, x) + 0.01 * torch.eye(len(x))
    sample("obs", dist.MultivariateNormal(level * torch.ones(len(x)), covariance), obs=y)


def latent(x, y):
    f = sample("f", dist.MultivariateNormal(torch.zeros(len(x)), kernel(x, x) + 1e-8 * torch.eye(len(x))))
    with plate("rows", len(x)):
        sample("obs", dist.Normal(f, 0.1), obs=y)


def whitened(x, y):
    root = torch.linalg.cholesky(kernel(x, x) + 1e-8 * torch.eye(len(x)))
    with plate("rows", len(x)):
        sample("obs", dist.Normal(root @ sample("z", dist.Normal(0.0, 1.0)), 0.1), obs=y)


@pytest.mark.parametrize(("model", "estimate"), [(marginal, "map"), (latent, "bayes"), (whitened, "bayes")])
def test_a_gaussian_process_predicts_from_its_training_points(model, estimate):
    gain = np.linalg.solve(kernel(X, X) + 0.01 * np.eye(12), kernel(X, NEW)).T
    predicted = fit(model, {"x": X, "y": Y}, estimate=estimate).predict("y", {"x": NEW})
    assert predicted.mean == approx(gain @ Y, abs=1e-4 + 5 * predicted.error)
    assert predicted.sd == approx(np.sqrt(1.01 - np.diag(gain @ kernel(X, NEW))), abs=1e-4 + 5 * predicted.error)


@pytest.mark.parametrize("step", [1, 3])
def test_knots_taken_from_the_rows_stay_where_they_were(step):
    def model(x, y):
        basis = kernel(x, x[::step])
        weights = sample("weights", dist.Normal(0.0, 1.0).expand([basis.shape[1]]).to_event(1))
        with plate("rows", len(x)):
            sample("obs", dist.Normal(basis @ weights, 0.1), obs=y)

    basis = kernel(X, X[::step])
    weights = np.linalg.solve(basis.T @ basis + 0.01 * np.eye(basis.shape[1]), basis.T @ Y)
    assert fit(model, {"x": X, "y": Y}).predict("y", {"x": NEW}).mean == approx(kernel(NEW, X[::step]) @ weights)


def test_a_random_walk_goes_on_from_its_last_step():
    def model(y):
        with plate("steps", len(y)):
            sample("obs", dist.Normal(sample("step", dist.Normal(0.0, 1.0)).cumsum(0), 1e-3), obs=y)

    predicted = fit(model, {"y": [1.0, 2.0, 5.0]}).predict("y", {"y": [None] * 3})
    assert predicted.mean == approx(5, abs=5 * predicted.error)
    assert predicted.sd == approx(np.sqrt([1, 2, 3]), abs=5 * predicted.error)


def test_a_change_point_may_lie_among_the_further_rows():
    def model(y):
        when = sample("when", dist.Uniform(0.0, len(y)))
        with plate("rows", len(y)):
            sample("obs", dist.Normal(torch.sigmoid(torch.arange(len(y)) - when), 0.1), obs=y)

    y = 1 / (1 + np.exp(9.5 - np.arange(14)))
    for estimate in ("map", "bayes"):
        posterior = fit(model, {"y": y[:6]}, estimate=estimate).update({"y": y[6:]})
        assert posterior.mean("when") == approx(9.5, abs=0.05)  # a fifth of its sd


def test_a_forecast_keeps_the_steps_positions():
    def model(y):
        slope = sample("slope", dist.Normal(0.0, 10.0))
        sample("state", MarkovChain(torch.ones(2), torch.ones(2, 2), len(y)))
        with plate("steps", len(y)) as step:
            sample("obs", dist.Normal(slope * step, 0.1), obs=y)

    assert fit(model, {"y": 2.0 * np.arange(6)}, estimate="ml").forecast("y", 2).mean == approx([12, 14])


def test_a_model_that_passes_a_latent_through_python_keeps_its_summaries():
    def model(x, y):
        slope, log_noise = sample("slope", dist.Normal(0.0, 100.0)), sample("log_noise", dist.Normal(-4.0, 0.01))
        with plate("rows", len(x)):
            sample("obs", dist.Normal(slope * (x - x.mean()), math.exp(log_noise)), obs=y)

    posterior = fit(model, {"x": X, "y": X - 2.5}, estimate="map")
    assert posterior.predict("y", {"x": NEW}).mean == approx(NEW - 2.5, abs=1e-4)


def test_a_factor_that_follows_the_number_of_rows():
    def truncated(y):
        mu = sample("mu", dist.Normal(0.0, 10.0))
        with plate("rows", len(y)):
            sample("obs", dist.Normal(mu, 1.0), obs=y)
        factor("normaliser", -len(y) * torch.special.log_ndtr(mu))

    posterior = fit(truncated, {"y": X[1:6]}, estimate="ml")
    assert stats.truncnorm(-(mu := posterior.update({"y": X[6:]}).mean("mu")), np.inf, mu).mean() == approx(
        X[1:].mean()
    )
    with pytest.raises(PlateletError, match="'normaliser'"):
        posterior.log_prob({"y": [1.0]})


class TestGroups:
    @staticmethod
    def league(home, away, margin):
        with plate("teams", 3):
            skill = sample("skill", dist.Normal(0.0, 3.0))
        with plate("games", len(margin)):
            sample("obs", dist.Normal(skill[home] - skill[away], 1e-3), obs=margin)

    @pytest.fixture
    def posterior(self):
        return fit(self.league, {"home": list("aab"), "away": list("bcc"), "margin": [-1.0, -2.0, -1.0]})

    def test_columns_share_the_labels_of_their_plate(self, posterior):
        assert posterior.summary()["mean"].to_dict() == approx({"skill[a]": -1, "skill[b]": 0, "skill[c]": 1}, abs=1e-5)

    def test_old_and_new_members_meet(self, posterior):
        predicted = posterior.predict("margin", {"home": list("azzy"), "away": list("ccyy")})
        assert predicted.mean == approx([-2, -1, 0, 0], abs=1e-5 + 5 * predicted.error)
        assert predicted.sd == approx(np.sqrt([0, 9 + 3, 18, 0]), abs=0.01 + 5 * predicted.error)

    def test_an_update_adds_a_member(self, posterior):
        skills = posterior.update({"home": ["d"], "away": ["a"], "margin": [5.0]}).mean("skill")
        assert skills == approx(np.array([0, 1, 2, 5]) - 2, abs=1e-5)

    def test_a_new_county_in_a_new_state(self):
        def model(county, state, uranium, y):
            with plate("states", 2):
                level = sample("level", dist.Normal(0.0, 5.0))
            with plate("counties", len(state)):
                effect = sample("effect", dist.Normal(level[state] + uranium, 1.0))
            with plate("rows", len(y)):
                sample("obs", dist.Normal(effect[county], 1e-3), obs=y)

        posterior = fit(model, {"county": list("abc"), "state": list("XXY"), "uranium": [0, 1, 2], "y": [3, 4, -1]})
        predicted = posterior.predict("y", {"county": ["d", "e"], "state": ["Y", "Z"], "uranium": [10, 20]})
        assert predicted.mean == approx([10 - 3 * 25 / 26, 20], abs=5 * predicted.error)
        assert "'Z'" in predicted.notes[1]
        with pytest.raises(PlateletError, match=r"'uranium'|'state'"):
            posterior.predict("y", {"county": ["d"]})

    @staticmethod
    def levels(group, y):
        with plate("groups", len(group.unique())):
            level = sample("level", dist.Normal(0.0, 100.0))
        with plate("rows", len(y)):
            sample("obs", dist.Normal(level[group], 0.01), obs=y)

    def test_text_made_of_digits_is_a_label(self):
        posterior = fit(self.levels, {"group": ["10", "2", "7"], "y": [1.0, 2.0, 3.0]})
        assert list(posterior.summary().index) == ["level[2]", "level[7]", "level[10]"]
        assert posterior.predict("y", {"group": "7"}).mean == approx([3])

    def test_ids_with_holes_get_advice(self):
        with pytest.raises(PlateletError, match="as text or as a pandas Categorical"):
            fit(self.levels, {"group": [1, 2, 7], "y": [1.0, 2.0, 3.0]})

    @pytest.mark.parametrize("spelling", ["centred", "scaled", "vector", "scaled vector"])
    def test_every_spelling_of_a_random_effect_is_integrated_out(self, spelling):
        def model(group, y):
            scale = sample("scale", dist.HalfNormal(10.0))
            prior = dist.Normal(0.0, 1.0 if "scaled" in spelling else scale)
            if "vector" in spelling:
                effect = sample("effect", prior.expand([4]).to_event(1))
            else:
                with plate("groups", 4):
                    effect = sample("effect", prior)
            with plate("rows", len(y)):
                sample("obs", dist.Normal(effect[group] * (scale if "scaled" in spelling else 1), 1.0), obs=y)

        y = np.array([3.0, -1.0, 2.0, -4.0])
        posterior = fit(model, {"group": [0, 1, 2, 3], "y": y}, estimate="ml")
        assert posterior.mean("scale") == approx(np.sqrt((y**2).mean() - 1), rel=1e-4)


class TestHeldOutRows:
    def test_they_keep_their_positions_and_the_model_is_read_once(self):
        model, data = counted(through_origin(FEATURES["position"][0])), {"x": X, "y": 3.0 * np.arange(12)}
        fit(model, data)
        reading, model.runs = model.runs, 0
        assert compare(model, data, "y", test=0.25).table["rmse"].tolist() == approx([0, 0, 0], abs=1e-6)
        assert model.runs == reading

    def test_no_summary_sees_their_targets(self):
        def model(y):
            mu = sample("mu", dist.Normal(y.mean(), 1e-6))
            with plate("rows", len(y)):
                sample("obs", dist.Normal(mu, 1.0), obs=y)

        comparison = compare(model, {"y": X**2}, "y", test=0.25)
        assert comparison["bayes"].mean("mu") == approx(((X**2).sum() - comparison.truth.sum()) / 9)

    def test_a_learning_curve_takes_its_summaries_from_the_rows_so_far(self):
        model = counted(through_origin(lambda x: x - x.mean()))
        table = learning_curve(model, {"x": X, "y": X}, "y", given={"x": 10.0}, sizes=range(2, 13)).table
        assert table["ml"]["mean"].tolist() == approx([10 - X[:size].mean() for size in range(2, 13)])
        assert model.runs < 6

    def test_a_window_leaves_the_rows_where_they_were(self):
        stream = Stream(through_origin(FEATURES["position"][0]), window=4)
        for rows in np.arange(12.0).reshape(4, 3):
            stream.learn({"x": rows, "y": 2 * rows})
        assert stream.posterior.predict("y", {"x": 0.0}).mean == approx([24])


class TestWeights:
    @pytest.mark.parametrize("weights", [np.arange(12) % 4, np.linspace(0.5, 2, 12)])
    def test_they_reach_the_summaries(self, weights):
        model = through_origin(lambda x: (x - x.mean()) / x.std())
        mean, sd = np.average(X, weights=weights), np.sqrt(np.cov(X, aweights=weights, ddof=0))
        sd *= np.sqrt(weights.sum() / (weights.sum() - 1))
        assert fit(model, {"x": X, "y": X - mean}, weights=weights, estimate="ml").mean("slope") == approx(sd)

    def test_a_weighted_row_has_no_one_position(self):
        with pytest.raises(PlateletError, match=r"cannot be weighted.*arange"):
            fit(through_origin(FEATURES["position"][0]), {"x": X, "y": X}, weights=np.arange(12))

    def test_the_export_repeats_the_rows(self):
        exported = fit(models.coin(), {"flip": ["heads", "tails"]}, weights=[3, 1]).to_arviz(tree=True)
        assert exported["observed_data"]["flip"].values.tolist() == [1, 1, 1, 0]
        assert exported["log_likelihood"]["flip"].shape[-1] == 4


def test_loo_covers_the_rows_of_every_plate():
    def arms(control, treated):
        for name, flips in {"control": control, "treated": treated}.items():
            rate = sample(f"rate_{name}", dist.Bernoulli(0.5)) * 0.6 + 0.2
            with plate(name, len(flips)):
                sample(f"obs_{name}", dist.Bernoulli(rate), obs=flips)

    def evidence(flips):
        return np.log(np.mean([stats.bernoulli(rate).pmf(flips).prod() for rate in (0.2, 0.8)]))

    data = {"control": [0, 0, 1], "treated": [1, 1, 1, 0, 1]}
    expected = sum(evidence(y) - evidence(np.delete(y, row)) for y in data.values() for row in range(len(y)))
    assert rank_models({"arms": arms}, data, bic=False)["loo"].item() == approx(expected)


def test_models_of_different_functions_of_the_data_are_not_ranked():
    def counts(y):
        with plate("rows", len(y)):
            sample("obs", dist.Poisson(2.0), obs=y)

    def events(y):
        with plate("rows", len(y)):
            sample("obs", dist.Bernoulli(0.5), obs=(y > 0).double())

    with pytest.raises(PlateletError, match="different functions"):
        rank_models({"counts": counts, "events": events}, {"y": [0, 1, 2, 3]})


def test_a_prediction_says_which_columns_were_absent():
    rows = pd.DataFrame({"kind": list("ab") * 6, "age": X, "smokes": list("yyn") * 4})
    posterior = fit(models.naive_bayes(rows, "kind"), rows)
    assert "'age'" in posterior.predict("kind", rows.rename(columns={"age": "years"})).notes[0]
    assert not posterior.predict("kind", rows).notes


def test_one_gap_does_not_make_every_row_missing():
    def model(y):
        with plate("rows", len(y)):
            sample("obs", dist.Normal(sample("mu", dist.Normal(0.0, 1.0)), 1.0), obs=y - y.mean())

    with pytest.raises(PlateletError, match=r"position 1 of 'y'.*nanmean"):
        fit(model, {"y": [1.0, None, 3.0]})
