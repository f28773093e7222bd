"""Fitting, predicting and asking, through the functions. Both sides start from a DataFrame."""

import copy
from typing import Any

import numpy as np
import pyagrum
from hmmlearn.hmm import GaussianHMM
from scipy.special import expit
from sklearn.linear_model import BayesianRidge, LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.interfaces import peers
from benchmarks.interfaces.inputs import MEASURES, Inputs
from benchmarks.interfaces.jobs import Jobs, Race
from benchmarks.interfaces.peers import MixedNaiveBayes
from platelet import Posterior, compare, fit, learn_structure, learning_curve, models

JOBS = Jobs("function")
TIGHT = 1e-6  # the peers' EM stops far from the optimum by default


def naive_bayes(rows: Any) -> Posterior:
    return fit(models.naive_bayes(rows, "plan"), rows)


def mixture(rows: Any) -> Posterior:
    return fit(models.gaussian_mixture(rows, 3), rows, estimate="map", restarts=1)


def peer_mixture() -> GaussianMixture:
    return GaussianMixture(3, tol=TIGHT, random_state=0)


def peer_hmm() -> GaussianHMM:
    return GaussianHMM(3, n_iter=500, tol=1e-4, random_state=0, implementation="scaling")


def peer_logistic() -> Any:
    return make_pipeline(StandardScaler(), LogisticRegression(tol=TIGHT, solver="newton-cholesky"))


@JOBS.add("naive Bayes: fit")
def _(inputs: Inputs) -> Race:
    rows = inputs.customers
    return Race(len(rows), lambda: naive_bayes(rows), {"scikit-learn": lambda: MixedNaiveBayes().fit(rows)})


@JOBS.add("naive Bayes: predict")
def _(inputs: Inputs) -> Race:
    ours, peer, new = naive_bayes(inputs.customers), MixedNaiveBayes().fit(inputs.customers), inputs.features
    return Race(len(new), lambda: ours.predict("plan", new).probs, {"scikit-learn": lambda: peer.predict(new)})


@JOBS.add("naive Bayes: log_prob")
def _(inputs: Inputs) -> Race:
    rows = inputs.customers
    ours, peer = naive_bayes(rows), MixedNaiveBayes().fit(rows)
    return Race(len(rows), lambda: ours.log_prob(rows), {"scikit-learn": lambda: peer.log_prob(rows)})


@JOBS.add("naive Bayes: update")
def _(inputs: Inputs) -> Race:
    rows = inputs.customers
    ours, peer = naive_bayes(rows[:1000]), MixedNaiveBayes().fit(rows[:1000])
    return Race(len(rows), lambda: ours.update(rows), {"scikit-learn": lambda: copy.deepcopy(peer).update(rows)})


@JOBS.add("naive Bayes: compare")
def _(inputs: Inputs) -> Race:
    rows = inputs.customers
    return Race(
        len(rows),
        lambda: compare(models.naive_bayes(rows, "plan"), rows, "plan", test=0.25).table,
        {"scikit-learn": lambda: peers.compare(rows)},
    )


@JOBS.add("naive Bayes: learning_curve")
def _(inputs: Inputs) -> Race:
    rows, case = inputs.customers[: inputs.fewer], inputs.features[:1]
    sizes = np.geomspace(100, len(rows), 10).round().astype(int).tolist()
    return Race(
        len(rows),
        lambda: learning_curve(models.naive_bayes(rows, "plan"), rows, "plan", given=case, sizes=sizes).table,
        {"scikit-learn": lambda: [MixedNaiveBayes(a).fit(rows[:n]).predict(case) for n in sizes for a in (1e-9, 1, 2)]},
    )


@JOBS.add("linear regression: fit")
def _(inputs: Inputs) -> Race:
    rows = inputs.outcomes.drop(columns="left")
    return Race(
        len(rows),
        lambda: fit(models.linear_regression(rows, "value"), rows),
        {"scikit-learn": lambda: BayesianRidge().fit(rows[MEASURES], rows["value"])},
    )


def regressions(inputs: Inputs) -> tuple[Posterior, BayesianRidge]:
    rows = inputs.outcomes.drop(columns="left")
    return fit(models.linear_regression(rows, "value"), rows), BayesianRidge().fit(inputs.measures, rows["value"])


@JOBS.add("linear regression: predict mean and sd")
def _(inputs: Inputs) -> Race:
    (ours, peer), new = regressions(inputs), inputs.measures

    def both() -> tuple[np.ndarray, np.ndarray]:
        prediction = ours.predict("value", new)
        return prediction.mean, prediction.sd

    return Race(len(new), both, {"scikit-learn": lambda: peer.predict(new, True)})


@JOBS.add("logistic regression: fit by MAP")
def _(inputs: Inputs) -> Race:
    rows = inputs.outcomes.drop(columns="value")
    return Race(
        len(rows),
        lambda: fit(models.logistic_regression(rows, "left"), rows, estimate="map"),
        {"scikit-learn": lambda: peer_logistic().fit(rows[MEASURES], rows["left"])},
    )


@JOBS.add("logistic regression: predict from draws")
def _(inputs: Inputs) -> Race:
    rows, new = inputs.outcomes.drop(columns="value")[:1000], inputs.measures[: inputs.fewer]
    ours = fit(models.logistic_regression(rows, "left"), rows, draws=250)
    draws = ours.draws("weights").reshape(1000, -1).T

    def by_hand() -> np.ndarray:
        design = np.column_stack([np.ones(len(new)), (new - rows[MEASURES].mean()) / rows[MEASURES].std()])
        return np.concatenate([expit(design[at : at + 128] @ draws).mean(1) for at in range(0, len(new), 128)])

    return Race(len(new), lambda: ours.predict("left", new).probs, {"NumPy, on the same draws": by_hand})


@JOBS.add("mixture: fit from one start")
def _(inputs: Inputs) -> Race:
    rows = inputs.measures[: inputs.fewer]
    return Race(len(rows), lambda: mixture(rows), {"scikit-learn": lambda: peer_mixture().fit(rows)})


@JOBS.add("mixture: predict")
def _(inputs: Inputs) -> Race:
    rows = inputs.measures
    ours, peer = mixture(rows[:1000]), peer_mixture().fit(rows[:1000])
    return Race(
        len(rows), lambda: ours.predict("cluster", rows).probs, {"scikit-learn": lambda: peer.predict_proba(rows)}
    )


@JOBS.add("mixture: log_prob")
def _(inputs: Inputs) -> Race:
    rows = inputs.measures
    ours, peer = mixture(rows[:1000]), peer_mixture().fit(rows[:1000])
    return Race(len(rows), lambda: ours.log_prob(rows), {"scikit-learn": lambda: peer.score_samples(rows)})


@JOBS.add("HMM: fit from one start")
def _(inputs: Inputs) -> Race:
    rows = inputs.readings
    return Race(
        len(rows),
        lambda: fit(models.hmm(rows, 3), rows, estimate="map", restarts=1),
        {"hmmlearn": lambda: peer_hmm().fit(rows)},
    )


@JOBS.add("HMM: most probable path")
def _(inputs: Inputs) -> Race:
    rows, first = inputs.readings, inputs.readings[:1000]
    ours, peer = fit(models.hmm(first, 3), first, estimate="map"), peer_hmm().fit(first)
    return Race(len(rows), lambda: ours.most_probable("state", rows), {"hmmlearn": lambda: peer.decode(rows)})


@JOBS.add("network: fit tables")
def _(inputs: Inputs) -> Race:
    rows, graph, template = inputs.survey, inputs.network.graph, pyagrum.loadBN(inputs.file("network.bif"))

    def with_agrum() -> Any:
        learner = pyagrum.BNLearner(rows, template)
        learner.useSmoothingPrior(1)
        return learner.learnParameters(template.dag())

    return Race(len(rows), lambda: fit(models.bayes_net(graph, rows), rows, estimate="map"), {"pyAgrum": with_agrum})


@JOBS.add("network: all marginals")
def _(inputs: Inputs) -> Race:
    network, template = inputs.network, pyagrum.loadBN(inputs.file("network.bif"))
    engine, given = pyagrum.LazyPropagation(template), {list(network.states)[-1]: "high"}

    def with_agrum() -> list[Any]:
        engine.setEvidence(given)
        engine.makeInference()
        return [engine.posterior(node).toarray() for node in template.names()]

    return Race(f"{inputs.nodes} nodes", lambda: network.marginals(given), {"pyAgrum": with_agrum})


@JOBS.add("network: learn structure")
def _(inputs: Inputs) -> Race:
    rows = inputs.poll
    return Race(len(rows), lambda: learn_structure(rows), {"pyAgrum": lambda: peers.hill_climb(rows)})
