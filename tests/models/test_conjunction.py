from itertools import product

import numpy as np
import pandas as pd
import pytest

from platelet import PlateletError, fit, theory
from platelet.models import conjunction

CUBE = pd.DataFrame(product((0, 1), repeat=4), columns=list("abcd"))


def holds(hypothesis, rows):
    literals = [] if hypothesis == "always" else hypothesis.split(" ∧ ")
    return np.all([np.ones(len(rows)), *(rows[literal[-1]] == (literal[0] != "¬") for literal in literals)], 0)


def sample(rows, seed):
    return CUBE.sample(rows, replace=True, random_state=seed).assign(y=lambda d: holds("a ∧ ¬c", d).astype(int))


def test_the_posterior_is_the_version_space():
    data = sample(5, 1)
    posterior = fit(conjunction(data, "y"), data)
    probs = posterior.probs("hypothesis")
    consistent = [h for h in probs.index if (holds(h, data) == data.y).all()]
    assert posterior.exact and len(probs) == 81 and len(consistent) > 1
    assert probs[probs > 0].to_dict() == pytest.approx(dict.fromkeys(consistent, 1 / len(consistent)))
    votes = np.mean([holds(h, CUBE) for h in consistent], 0)
    assert posterior.predict("y", CUBE).probs[1].to_numpy() == pytest.approx(votes)


def test_labels_and_gaps():
    data = pd.DataFrame({"warm": ["yes", "no", None], "windy": ["no", "no", "yes"], "play": ["yes", "no", "yes"]})
    assert fit(conjunction(data, "play"), data).probs("hypothesis")["warm"] == pytest.approx(1)


def test_the_pac_bound_holds():
    epsilon, delta, trials = 0.1, 0.001, 12
    rows = theory.sample_complexity(theory.count_conjunctions(4), epsilon, delta)
    failures = 0
    for seed in range(trials):
        data = sample(rows, seed)
        probs = fit(conjunction(data, "y"), data).probs("hypothesis")
        failures += any((holds(h, CUBE) != holds("a ∧ ¬c", CUBE)).mean() > epsilon for h in probs.index[probs > 0])
    assert failures <= 1  # under the bound, two failures have a chance below one in ten thousand


def test_refusals():
    xor = CUBE.assign(y=CUBE.a ^ CUBE.b)
    with pytest.raises(PlateletError, match="impossible"):
        fit(conjunction(xor, "y"), xor)
    with pytest.raises(PlateletError, match="1,594,323 conjunctions"):
        conjunction(pd.DataFrame(np.eye(14, dtype=int)), "0")
    with pytest.raises(PlateletError, match="two labels"):
        conjunction(xor.assign(a=range(16)), "y")
