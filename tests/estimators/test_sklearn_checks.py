"""scikit-learn's own estimator checks: a few by default, and all of them under `-m slow`."""

import pyro
import pyro.distributions as dist
import pytest
import torch
from sklearn.utils.estimator_checks import estimator_checks_generator

from platelet import estimators


def star(data):
    return [("y", name) for name in data.columns if name != "y"]


def linear(x, y):
    weights = pyro.sample("weights", dist.Normal(torch.zeros(x.shape[1]), 10.0).to_event(1))
    with pyro.plate("rows", len(x)):
        pyro.sample("y", dist.Normal(x.double() @ weights, 1.0), obs=y)


# The checks fit mixtures to noise, where EM crawls, and they do not ask that it converge.
BRIEF = {"restarts": 1, "max_iter": 5}
ESTIMATORS = {
    "naive_bayes": estimators.NaiveBayes(),
    "naive_bayes_map": estimators.NaiveBayes(estimate="map"),
    "bayes_net": estimators.BayesNetClassifier(star),
    "logistic": estimators.LogisticRegression(options={"chains": 1, "draws": 100, "warmup": 100}),
    "logistic_map": estimators.LogisticRegression(estimate="map"),
    "linear": estimators.LinearRegression(),
    "ridge": estimators.PenalizedRegression(),
    "lasso": estimators.PenalizedRegression(0.01, "lasso"),
    "one_gaussian": estimators.GaussianMixture(1),
    "gaussian_mixture": estimators.GaussianMixture(options=BRIEF),
    "latent_classes": estimators.LatentClasses(options=BRIEF),
    "hmm": estimators.HMM(options=BRIEF),
    "committee": estimators.Committee(estimators.NaiveBayes(), 2),
    "regressor": estimators.Regressor(linear, inputs="x"),
}
WEIGHTS = "check_sample_weight_equivalence_on_dense_data"
EXPECTED_FAILURES = {
    "logistic": {WEIGHTS: "MCMC agrees to Monte Carlo error, not to seven digits"},
    "gaussian_mixture": {WEIGHTS: "random starts differ when rows are repeated"},
    "latent_classes": {WEIGHTS: "random starts differ when rows are repeated"},
    "hmm": dict.fromkeys(
        ["check_methods_sample_order_invariance", "check_methods_subset_invariance"], "the rows are a sequence"
    ),
}
QUICK = ("check_no_attributes_set_in_init", "check_estimators_unfitted", "check_dont_overwrite_parameters")
QUICK_ON = ("naive_bayes", "bayes_net", "logistic_map", "linear", "ridge", "latent_classes", "hmm")


def cases():
    for label, estimator in ESTIMATORS.items():
        for instance, check in estimator_checks_generator(estimator):
            name = check.func.__name__
            marks = [] if name in QUICK and label in QUICK_ON else [pytest.mark.slow]
            if reason := EXPECTED_FAILURES.get(label, {}).get(name):
                marks.append(pytest.mark.xfail(reason=reason, raises=AssertionError))
            yield pytest.param(instance, check, marks=marks, id=f"{label}-{name}")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("estimator", "check"), list(cases()))
def test_check(estimator, check):
    check(estimator)
