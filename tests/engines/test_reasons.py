"""`explain` says why a correct model has no closed form, without calling it wrong."""

import pyro
import pyro.distributions as dist
import pytest
import torch

from platelet import explain, models

DATA = {"x": [0.0, 1.0, 2.0], "y": [1, 0, 1]}


@pytest.mark.parametrize(
    ("likelihood", "why"),
    [
        (lambda eta: dist.Poisson(eta.exp()), "the Normal prior of 'base' is not conjugate to its use in the Poisson"),
        (lambda eta: dist.Bernoulli(logits=eta), "the prior is not conjugate to the Bernoulli site 'obs'"),
        (lambda eta: dist.Normal(torch.tanh(eta), 1.0), "the mean of 'obs' is not linear, since it goes through tanh"),
    ],
)
def test_why_a_regression_is_not_exact(likelihood, why):
    def regression(x, y):
        base = pyro.sample("base", dist.Normal(0.0, 1.0))
        with pyro.plate("rows", len(x)):
            pyro.sample("obs", likelihood(base + x), obs=y)

    assert f"Why not exact: there is no closed form for 'base': {why}" in str(explain(regression, DATA))


def test_maximum_likelihood_blames_no_prior():
    *_, why = explain(models.logistic_regression(DATA, "y"), DATA, estimate="ml").reasons
    assert why.endswith("no formula maximises the likelihood of the Bernoulli site 'y'.")


@pytest.mark.parametrize("estimate", ["ml", "bayes"])
def test_missing_predictors_are_named_as_the_cause(estimate):
    data = {"x": [0.0, 1.0, None, 3.0, 4.0], "y": [0.1, 1.2, 1.9, 3.3, 3.8]}
    *_, why = explain(models.linear_regression(data, "y"), data, estimate=estimate).reasons
    assert "missing cells of 'x'" in why and "prior" not in why


def test_every_gap_is_counted():
    def model(y, pairs):
        mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
        for i, family in enumerate([dist.Normal, dist.Laplace, dist.Cauchy]):
            pyro.sample(f"y_{i}", family(mean, 1.0), obs=y[i])
        with pyro.plate("rows", 3):
            pyro.sample("pair", dist.MultivariateNormal(mean.expand(2), torch.eye(2)), obs=pairs)

    data = {"y": [1.0, None, 2.0], "pairs": torch.tensor([[1.0, torch.nan], [torch.nan, 2.0], [0.0, 0.0]])}
    assert explain(model, data).sites["missing"].to_dict() == {"mean": 0, "y_0": 0, "y_1": 1, "y_2": 0, "pair": 2}
