"""The calls that are checked. Each check takes a case and yields comparisons; one that yields none does not apply."""

import pickle
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from platelet import PlateletError, Stream, compare, learning_curve, load, rank_models
from tests.properties.oracle import OTHER, TARGET, Truth, summarise

ROUNDING = {"bayes": 1e-5, "map": 2e-3}  # the oracle's quadrature, and an optimiser's stopping rule
SIGMAS = 6  # standard errors that a Monte Carlo estimate may be off by
DRAWS = 4000  # that a fit makes by default
EFFECTIVE_DRAWS = 400  # that MCMC must reach to count as converged
CHECKS = {}


class DeclinedError(Exception):
    """Platelet gave NaN and a note in place of a figure, which is a refusal."""


@dataclass(frozen=True)
class Comparison:
    name: str
    got: object
    expected: object
    error: object = 0.0  # the standard error of `got`

    def holds(self, rounding):
        got, expected = np.asarray(self.got, dtype=float), np.asarray(self.expected, dtype=float)
        allowed = rounding * (1 + abs(expected)) + SIGMAS * np.asarray(self.error)
        return got.shape == expected.shape and bool((abs(got - expected) <= allowed).all())


def check(name, share=1.0, mcmc=False):
    """Register a check, to run on this share of the cases, and on those that need MCMC only if `mcmc`."""

    def register(function):
        def sometimes(case):
            if case.rng(name).random() < share and (mcmc or not case.model.needs_mcmc):
                yield from function(case)

        CHECKS[name] = sometimes
        return function

    return register


def fitted(case, posterior, truth, effects=True):
    """Compare the evidence and the latents. Group effects are sorted unless their ids fix their order."""
    bayes = case.model.estimate == "bayes"
    sampled = bayes and not posterior.exact
    if bayes and posterior.evidence_kind in ("exact", "estimate"):
        yield Comparison("log_evidence", posterior.log_evidence, truth.posterior.log_evidence, posterior.evidence_error)
    for site in truth.parameters:
        if site in ("level", "switch") or (site in ("u", "v") and not effects):
            continue
        by_label = site in ("u", "v") and case.model.labels not in ("codes", "from one")
        arrange = np.sort if by_label else np.asarray
        mean, sd = truth.latent(site)
        error = sd.max() / np.sqrt(EFFECTIVE_DRAWS) if sampled else 0.0
        yield Comparison(f"mean of {site}", arrange(posterior.mean(site)), arrange(mean), error)
        if bayes:
            yield Comparison(f"sd of {site}", arrange(posterior.sd(site)), arrange(sd), error)


def predict(case, posterior, rows):
    options = {"new": "subjects"} if case.model.panel else {}
    return posterior.predict("y", case.further(rows, target=False), **options)


def predicted(case, posterior, rows, truth, positions):
    if not case.spelling.has_target:
        return
    prediction = predict(case, posterior, rows)
    mean, sd = truth.predict(positions)
    draws = DRAWS if posterior.exact or case.model.estimate == "map" else EFFECTIVE_DRAWS
    error = 0.0 if prediction.exact else np.maximum(prediction.error, sd / np.sqrt(2 * draws))
    if case.model.family == "categorical":
        yield Comparison("probs", prediction.probs, mean, error)
    elif case.model.family == "bernoulli":
        yield Comparison("probs", prediction.probs, np.c_[1 - mean, mean], np.max(error))
    else:
        yield Comparison("predicted mean", prediction.mean, mean, error)
        yield Comparison("predicted sd", prediction.sd, sd, error)


def is_sampled(case, rows):
    """Whether draws go into what the fit says of these rows, for the calls that do not report their error."""
    if case.model.estimate == "map":
        return case.model.population == "scale"
    try:
        return bool(case.model.second) or not predict(case, case.posterior, rows).exact
    except PlateletError:
        return True


def scored(case, rows, truth, positions):
    expected, variance = truth.log_ratio(positions, TARGET + OTHER)
    got = case.posterior.log_prob(case.further(rows))
    yield Comparison("log_prob", got, expected, np.sqrt(variance / DRAWS) * is_sampled(case, rows))


def unchanged(case, variant, effects=True):
    """Compare the fit of a variant with the truth about the original."""
    yield from fitted(variant, variant.posterior, case.expected[0], effects)
    if case.spelling.has_target:
        yield from predicted(variant, variant.posterior, case.data.new, *case.expected)


def updated(case, posterior, rows):
    truth, positions = case.truth(case.train.then(rows), case.data.last)
    yield from fitted(case, posterior, truth)
    if not case.model.panel:
        yield from predicted(case, posterior, case.data.last, truth, positions)


def is_one_table(case):
    """Whether all the data are rows of one table, with one value of the target in each."""
    return case.model.second != "sample" and not case.model.panel


def compares_estimates(case):
    """Whether the calls that fit all three estimates apply, and need no MCMC."""
    return case.model.estimate == "bayes" and is_one_table(case)


@check("fit", mcmc=True)
def check_fit(case):
    truth = case.expected[0]
    yield from fitted(case, case.posterior, truth)
    if case.model.panel and case.data.weights is None:
        levels = truth.latent("level")[0][: case.train.count]
        yield Comparison("mean of level", case.posterior.mean("level").ravel(), levels.ravel())


@check("predict", mcmc=True)
def check_predict(case):
    if case.spelling.has_target:
        yield from predicted(case, case.posterior, case.data.new, *case.expected)


@check("predict one row", share=0.6)
def check_predict_one_row(case):
    if case.spelling.has_target:
        truth, positions = case.expected
        yield from predicted(case, case.posterior, case.data.new.take([0]), truth, positions[:1])


@check("predict new group")
def check_predict_new_group(case):
    if case.model.takes_new_groups and case.spelling.has_target:
        yield from predicted(case, case.posterior, case.data.strangers, *case.truth(case.train, case.data.strangers))


@check("log_prob")
def check_log_prob(case):
    if is_one_table(case):
        yield from scored(case, case.data.new, *case.expected)


@check("log_prob new group", share=0.5)
def check_log_prob_new_group(case):
    if case.model.takes_new_groups and is_one_table(case):
        yield from scored(case, case.data.strangers, *case.truth(case.train, case.data.strangers))


@check("update")
def check_update(case):
    if case.model.second != "sample":
        yield from updated(case, case.posterior.update(case.further(case.data.new)), case.data.new)


@check("update new group")
def check_update_new_group(case):
    if case.model.takes_new_groups and case.spelling.grows and is_one_table(case):
        yield from updated(case, case.posterior.update(case.further(case.data.strangers)), case.data.strangers)


def held_out_scores(case, comparison, rows, truth, positions):
    present = ~np.isnan(rows["y"][positions])
    positions, scores = positions[present], comparison.table.loc["bayes"]
    joint, variance = truth.log_ratio(positions, TARGET + OTHER)
    given, given_variance = truth.log_ratio(positions, OTHER)
    prediction = comparison.predictions["bayes"]
    sampled = not prediction.exact or bool(case.model.second)
    error = np.sqrt((variance + given_variance) / DRAWS).mean() * sampled
    yield Comparison("log_loss", scores["log_loss"], (given - joint).mean(), error)
    if case.model.family == "normal":
        misses = truth.predict(positions)[0] - rows["y"][positions]
        yield Comparison("rmse", scores["rmse"], np.sqrt((misses**2).mean()), prediction.error)


@check("compare fraction", share=0.5)
def check_compare_fraction(case):
    model, rows = case.model, case.data.train
    n, seed = rows.count, case.seed % 3
    order = np.arange(n)[::-1] if model.lags_target else np.random.default_rng(seed).permutation(n)
    held = np.sort(order[: round(0.34 * n)])
    summarises_a_site = model.second == "covariate" and summarise(model, rows)  # neither a covariate nor the target
    if compares_estimates(case) and not summarises_a_site and not np.isnan(rows["y"][held]).all():
        kept = ~np.isin(np.arange(n), held)
        truth = Truth(model, rows, case.data.constants, summarise(model, rows, rows.take(kept)), kept)
        comparison = compare(case.function, case.table(rows), "y", test=0.34, seed=seed)
        yield from held_out_scores(case, comparison, rows, truth, held)


@check("compare rows", share=0.2)
def check_compare_rows(case):
    if compares_estimates(case):
        data = case.data
        test = case.further(data.new)
        comparison = compare(case.function, case.table(data.train), "y", test=test, weights=data.weights)
        yield from held_out_scores(case, comparison, case.train.then(data.new), *case.expected)


@check("learning_curve", share=0.35)
def check_learning_curve(case):
    if not compares_estimates(case):
        return
    train, row = case.data.train, case.data.new.take([0])
    sizes = [train.count // 2 + 1, train.count]
    curve = learning_curve(case.function, case.table(train), "y", given=case.further(row, target=False), sizes=sizes)
    for size in sizes:
        first, got = train.take(np.arange(size)), curve.table["bayes"].loc[size]
        truth, positions = case.truth(first, row, summarise(case.model, first))
        (mean,), (sd,) = truth.predict(positions)
        error = np.max(sd) / np.sqrt(DRAWS) * is_sampled(case, row)
        if case.model.family in ("normal", "poisson"):
            yield Comparison(f"mean and sd after {size}", got[["mean", "sd"]], [mean, sd], error)
        elif case.model.family == "categorical":
            yield Comparison(f"probs after {size}", got, mean, error)
        else:
            yield Comparison(f"mean after {size}", got @ np.arange(len(got)), mean, error)


@check("loo", share=0.3)
def check_loo(case):
    if not compares_estimates(case) or case.model.lags_target:
        return
    data = case.data
    ranking = rank_models({"model": case.function}, case.table(data.train), weights=data.weights, bic=False)
    if np.isnan(ranking["loo"].iloc[0]) and ranking.notes:
        raise DeclinedError(" ".join(ranking.notes))
    ratios, variance = case.expected[0].log_ratio(range(case.train.count), -(TARGET + OTHER))
    # A row whose importance weights vary more than this has a heavy tail, so it is smoothed or refitted.
    error = np.sqrt(np.minimum(variance, 10) / DRAWS)
    copies = 1 if data.weights is None else np.repeat(data.weights, data.weights)  # which share their error
    yield Comparison("loo", ranking["loo"].iloc[0], -ratios.sum(), np.sqrt((copies * error**2).sum()))


@check("stream", share=0.5)
def check_stream(case):
    if case.model.estimate != "bayes" or case.model.second == "sample":
        return
    case, model = case.with_data(weights=None), case.model
    train, new = case.train, case.data.new
    age = np.arange(train.count + new.count)[::-1]
    options = [({}, age >= 0)]
    if not (model.ordered or model.panel or summarise(model, train)):
        options.append(({"forget": 0.875}, 0.875**age))
        if not model.groups:
            options.append(({"window": train.count}, age < train.count))
    settings, counts = case.rng("forgetting").choice(options)
    stream = Stream(case.function, **settings)
    stream.learn(case.table(train))
    step = stream.learn(case.further(new))
    truth = Truth(model, train.then(new), case.data.constants, summarise(model, train), counts)
    for comparison in fitted(case, stream.posterior, truth):
        if not settings or comparison.name != "log_evidence":
            yield replace(comparison, name=f"{comparison.name} {settings}")
    if not settings and stream.posterior.exact and not np.isnan(step.log_prob):
        gain = truth.posterior.log_evidence - case.expected[0].posterior.log_evidence
        yield Comparison("log_prob of the step", step.log_prob, gain)


def reloaded(case, rows):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.fit"
        case.posterior.save(path, rows=rows)
        return load(path, case.function) if case.model.noise == "through python" else load(path)


@check("save", share=0.7, mcmc=True)
def check_save(case):
    posterior = reloaded(case, rows=False)
    yield from fitted(case, posterior, case.expected[0])
    yield from predicted(case, posterior, case.data.new, *case.expected)


@check("save and update", share=0.25)
def check_save_and_update(case):
    if case.model.second != "sample":
        yield from updated(case, reloaded(case, rows=True).update(case.further(case.data.new)), case.data.new)


@check("pickle", share=0.3)
def check_pickle(case):
    posterior = pickle.loads(pickle.dumps(case.posterior))
    yield from fitted(case, posterior, case.expected[0])
    yield from predicted(case, posterior, case.data.new, *case.expected)


@check("respelled")
def check_respelled(case):
    yield from unchanged(case, case.respelled(), effects=False)


@check("permuted rows", share=0.5)
def check_permuted_rows(case):
    if not case.model.ordered and case.model.covariate != "origin":
        data = case.data
        order = np.random.default_rng(case.seed).permutation(data.train.count)
        weights = None if data.weights is None else data.weights[order]
        yield from unchanged(case, case.with_data(train=data.train.take(order), weights=weights))


@check("renamed labels")
def check_renamed_labels(case):
    if case.model.labels in ("text", "digits", "codes"):
        yield from unchanged(case, replace(case, model=replace(case.model, labels="renamed")))


@check("repeated rows")
def check_repeated_rows(case):
    if case.data.weights is not None:
        yield from unchanged(case, case.with_data(train=case.train, weights=None))
