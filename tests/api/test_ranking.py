"""Evidence, leave-one-out scores, BIC and averages, against integrals done by hand."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import special, stats

from platelet import PlateletError, fit, rank_models
from platelet.api.ranking import stacking_weights
from platelet.models import candy, coin, polynomial_regression
from platelet.posterior.pointwise import log_likelihoods

pytest.importorskip("arviz_stats")

FLIPS = {"flip": [1, 0, 0, 1, 0, 1, 0, 1, 0, 0, 0, 0, 0, 1, 0, 1, 1, 1, 0, 1]}


def fair(n):
    with pyro.plate("flips", n):
        pyro.sample("flip", dist.Bernoulli(0.5))


def test_the_coin_against_a_fair_one():
    ranking = rank_models({"bent": coin(), "fair": fair}, FLIPS)
    assert list(ranking.index) == ["fair", "bent"] and (ranking["evidence_kind"] == "exact").all()
    assert list(ranking["log_evidence"]) == pytest.approx([-13.862944, -14.723289])
    share = special.expit(14.723289 - 13.862944)
    assert ranking.loc["fair", "probability"] == pytest.approx(share)
    assert list(ranking["loo"]) == pytest.approx(
        [20 * np.log(0.5), 9 * np.log(10 / 23) + 11 * np.log(12 / 23)], abs=0.06
    )
    assert ranking.loc["bent", "bic"] == pytest.approx(9 * np.log(0.45) + 11 * np.log(0.55) - np.log(20) / 2)
    averaged = ranking.predict("flip")
    assert averaged.exact and averaged.probs.iloc[0, 1] == pytest.approx(share / 2 + (1 - share) * 11 / 24)
    assert ranking.predict("flip", by="stacking").probs.iloc[0, 1] == pytest.approx(0.5)


def test_weighted_rows_are_repeated_rows():
    whole = rank_models({"bent": coin()}, FLIPS)
    counted = rank_models({"bent": coin()}, {"flip": [1, 0]}, weights=[9, 11])
    for column in ("log_evidence", "loo", "loo_error", "bic"):
        assert counted[column].item() == pytest.approx(whole[column].item())


def test_bridge_sampling_finds_the_exact_evidence():
    found = rank_models({"bent": coin()}, FLIPS, method="mcmc").iloc[0]
    assert found["evidence_kind"] == "estimate" and 0 < found["evidence_error"] < 0.01
    assert found["log_evidence"] == pytest.approx(-14.723289, abs=5 * found["evidence_error"])


@pytest.mark.parametrize("distance", [0.3, 3.0])
def test_a_mixture_counts_every_naming_of_its_states(distance):
    def mixture(n):
        with pyro.plate("components", 2):
            means = pyro.sample("means", dist.Normal(0.0, 3.0))
        with pyro.plate("rows", n):
            pyro.sample("y", dist.Normal(means[pyro.sample("z", dist.Categorical(torch.ones(2) / 2))], 1.0))

    y, grid = np.random.default_rng(0).normal([-distance, distance] * 10), np.linspace(-12, 12, 241)
    each, prior = stats.norm.pdf(y, grid[:, None]), stats.norm.pdf(grid, 0, 3) * 0.1
    expected = np.log(prior @ ((each + each[:, None]) / 2).prod(-1) @ prior)
    found = rank_models({"mixture": mixture}, {"y": y}, bic=False).iloc[0]
    assert found["evidence_error"] < 0.03
    assert found["log_evidence"] == pytest.approx(expected, abs=5 * found["evidence_error"])


def test_a_hierarchy_has_its_locals_integrated_out_of_loo():
    def schools(sigma, y=None):
        tau = pyro.sample("tau", dist.HalfNormal(10.0))
        with pyro.plate("schools", len(sigma)):
            pyro.sample("y", dist.Normal(pyro.sample("theta", dist.Normal(0.0, tau)), sigma), obs=y)

    y, sigma = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    grid = np.arange(0.025, 70, 0.05)
    each = stats.norm.pdf(y, 0, np.hypot(grid[:, None], sigma))
    joint = stats.halfnorm.pdf(grid, 0, 10) * each.prod(1) * 0.05
    found = rank_models({"schools": schools}, {"y": y, "sigma": sigma}).iloc[0]
    assert found["log_evidence"] == pytest.approx(np.log(joint.sum()), abs=5 * found["evidence_error"])
    assert found["loo"] == pytest.approx(np.log(joint.sum() / (joint @ (1 / each))).sum(), abs=0.1)
    assert found["pareto_k"] < 0.5


def test_a_row_s_own_skewed_latent_is_integrated_out():
    def counts(n):
        rate = pyro.sample("rate", dist.Gamma(4.0, 4.0))
        with pyro.plate("rows", n):
            pyro.sample("y", dist.Poisson(pyro.sample("risk", dist.Gamma(3.0, rate))))

    y = np.array([0, 3, 9.0])
    posterior = fit(counts, {"y": y}, draws=50, chains=1)
    rate = posterior.draws("rate")[..., None]
    errors = log_likelihoods(posterior) - stats.nbinom.logpmf(y, 3, rate / (1 + rate))
    assert errors.std() < 0.08 and abs(errors.mean()) < 0.02


def test_an_improper_prior_has_no_evidence():
    def model(prior):
        def normal(n):
            mu = pyro.sample("mu", prior)
            with pyro.plate("rows", n):
                pyro.sample("y", dist.Normal(mu, 1.0))

        return normal

    flat = dist.ImproperUniform(dist.constraints.real, (), ())
    y = np.random.default_rng(0).normal(size=12)
    ranking = rank_models({"far": model(dist.Normal(9.0, 0.1)), "flat": model(flat)}, {"y": y})
    assert list(ranking.index) == ["flat", "far"] and ranking.loc["flat", "evidence_kind"] == "undefined"
    assert ranking["probability"].isna().all() and ranking.loc["flat", "stacking"] == 1
    expected = stats.norm.logpdf(y, (y.sum() - y) / 11, np.sqrt(12 / 11)).sum()
    assert ranking.loc["flat", "loo"] == pytest.approx(expected, abs=0.15)
    with pytest.raises(PlateletError, match="improper"):
        ranking.predict("y")


def test_the_evidence_picks_the_degree_while_ml_overfits():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 20)
    rows = pd.DataFrame({"x": x, "y": x**3 - 2 * x + rng.normal(0, 0.4, 20)})
    models = {degree: polynomial_regression(rows, "y", degree) for degree in (1, 3, 4, 8)}
    ranking = rank_models(models, rows)
    assert ranking.index[0] == 3 and ranking["log_likelihood"].idxmax() == 8
    refits = [fit(models[8], rows.drop(row)).log_prob(rows.loc[[row]])[0] for row in rows.index]
    assert ranking.loc[8, "loo"] == pytest.approx(sum(refits), abs=0.3)
    given = {"x": [-1.0, 3.0]}
    parts = [ranking.fits[degree].predict("y", given) for degree in ranking.index]
    shares, means = ranking["probability"].to_numpy(), np.array([part.mean for part in parts])
    averaged = ranking.predict("y", given)
    assert averaged.mean == pytest.approx(shares @ means)
    assert averaged.sd**2 == pytest.approx(shares @ ([part.sd**2 for part in parts] + (means - averaged.mean) ** 2))
    assert (averaged.interval(0.9)[0] < averaged.mean).all()


def test_stacking_matches_a_grid_search():
    densities = np.random.default_rng(0).gamma(2, size=(50, 2))
    grid = np.linspace(0, 1, 10_001)
    expected = grid[np.log(densities @ [grid, 1 - grid]).sum(0).argmax()]
    assert stacking_weights(np.log(densities), np.ones(50))[0] == pytest.approx(expected, abs=1e-4)


def test_models_of_different_data_are_refused():
    rows = pd.DataFrame({"x": [0.1, 0.5, 0.2], "y": [1.5, 2.5, 2.0]})
    models = {name: polynomial_regression(rows, name, 1) for name in "xy"}
    with pytest.raises(PlateletError, match="only on the same data"):
        rank_models(models, rows)
    with pytest.raises(PlateletError, match="dictionary of models"):
        rank_models(list(models.values()), rows)


def test_a_transformed_target_is_refused():
    def model(transform):
        def normal(y):
            with pyro.plate("rows", len(y)):
                pyro.sample("seen", dist.Normal(0.0, 1.0), obs=transform(y))

        return normal

    with pytest.raises(PlateletError, match="different functions"):
        rank_models({"plain": model(lambda y: y), "log": model(torch.log)}, {"y": [1.5, 2.5]})


def test_rows_too_many_to_refit_have_a_loo_when_draws_recur():
    shares, prior, heads, tails = np.array([0.45, 0.5, 0.55]), np.array([0.02, 0.96, 0.02]), 150, 150

    def model(n):
        which = pyro.sample("which", dist.Categorical(torch.tensor(prior)))
        with pyro.plate("flips", n):
            pyro.sample("flip", dist.Bernoulli(torch.tensor(shares)[which]))

    def log_evidence(heads, tails):
        return np.log(prior @ (shares**heads * (1 - shares) ** tails))

    found = rank_models({"three": model}, {"flip": [1] * heads + [0] * tails}).iloc[0]
    expected = (heads + tails) * (log_evidence(heads, tails) - log_evidence(heads - 1, tails))
    # 100 rows rest on draws: 1% of them move a row's score by 0.1, so 1,000 draws leave an sd of 100 * 3e-4 at most.
    assert found["loo"] == pytest.approx(expected, abs=0.12)


def test_a_discrete_hypothesis_has_an_exact_loo():
    shares, prior = np.linspace(0, 1, 5), np.array([0.1, 0.2, 0.4, 0.2, 0.1])
    found = rank_models({"candy": candy()}, {"flavor": ["lime"] * 4}).iloc[0]
    assert found["loo"] == pytest.approx(4 * np.log(prior @ shares**4 / (prior @ shares**3)))
