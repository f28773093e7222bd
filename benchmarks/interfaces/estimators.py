"""The estimators, against those that they can take the place of."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sklearn.linear_model import BayesianRidge
from sklearn.naive_bayes import GaussianNB

from benchmarks.interfaces.functions import peer_hmm, peer_logistic, peer_mixture
from benchmarks.interfaces.inputs import Inputs
from benchmarks.interfaces.jobs import Jobs, Race
from platelet import estimators

JOBS = Jobs("estimator")
ONE_START = {"restarts": 1}

Arrays = Callable[[Inputs], tuple[Any, ...]]


def _fit(ours: Callable[[], Any], peer: Callable[[], Any], arrays: Arrays, inputs: Inputs) -> Race:
    data = arrays(inputs)
    return Race(len(data[0]), lambda: ours().fit(*data), {_library(peer()): lambda: peer().fit(*data)})


def _use(method: str, ours: Callable[[], Any], peer: Callable[[], Any], arrays: Arrays, inputs: Inputs) -> Race:
    data = arrays(inputs)
    mine, theirs = (getattr(make().fit(*(part[:1000] for part in data)), method) for make in (ours, peer))
    return Race(len(data[0]), partial(mine, data[0]), {_library(peer()): partial(theirs, data[0])})


def _library(estimator: Any) -> str:
    return type(estimator).__module__.partition(".")[0].replace("sklearn", "scikit-learn")


def _add(name: str, ours: Callable[[], Any], peer: Callable[[], Any], arrays: Arrays, *methods: str) -> None:
    JOBS.add(f"{name}: fit")(partial(_fit, ours, peer, arrays))
    for method in methods:
        JOBS.add(f"{name}: {method}")(partial(_use, method, ours, peer, arrays))


_add(
    "naive Bayes",
    estimators.NaiveBayes,
    GaussianNB,
    lambda inputs: (inputs.measures.to_numpy(), inputs.customers["plan"].factorize()[0]),
    "predict_proba",
)
_add(
    "linear regression",
    estimators.LinearRegression,
    BayesianRidge,
    lambda inputs: (inputs.measures.to_numpy(), inputs.outcomes["value"].to_numpy()),
    "predict",
)
_add(
    "logistic regression by MAP",
    partial(estimators.LogisticRegression, estimate="map"),
    peer_logistic,
    lambda inputs: (inputs.measures.to_numpy(), inputs.outcomes["left"].factorize()[0]),
    "predict_proba",
)
_add(
    "mixture",
    partial(estimators.GaussianMixture, 3, options=ONE_START),
    peer_mixture,
    lambda inputs: (inputs.measures[: inputs.fewer].to_numpy(),),
    "score_samples",
)
_add(
    "HMM",
    partial(estimators.HMM, 3, options=ONE_START),
    peer_hmm,
    lambda inputs: (inputs.readings.to_numpy(),),
    "predict_proba",
)
