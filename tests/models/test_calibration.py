"""Simulation-based calibration (Talts and others 2018) of the library's models.

Draw parameters from the prior and rows from them, and fit. If the posterior is right, each true value is as likely
to fall at any rank among its draws. PLATELET_CALIBRATION_RUNS sets the number of fits for each model.
"""

import os

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from platelet import fit, models, simulate

RUNS, ROWS = int(os.environ.get("PLATELET_CALIBRATION_RUNS", 100)), 16
_rng = np.random.default_rng(0)
# The builders scale their priors to this table, which then plays no further part.
TABLE = pd.DataFrame(
    {name: _rng.normal(3, 2, ROWS) for name in "xyz"} | {name: _rng.integers(0, 2, ROWS) for name in "abc"}
)
TABLE["group"] = list("pqrs") * (ROWS // 4)

# Each model's builder, its columns, its covariates, and whether its hidden states can be renamed.
LIBRARY = {
    "coin": (lambda _: models.coin(), [], [], False),
    "candy": (lambda _: models.candy(), [], [], False),
    "conjunction": (lambda t: models.conjunction(t, "c"), ["a", "b", "c"], [], False),
    "naive_bayes": (lambda t: models.naive_bayes(t, "a"), ["a", "b", "x"], [], False),
    "bayes_net": (lambda t: models.bayes_net([("a", "b"), ("b", "x"), ("x", "y")], t), ["a", "b", "x", "y"], [], False),
    "boltzmann": (models.boltzmann, ["a", "b", "c"], [], False),
    "latent_classes": (lambda t: models.latent_classes(t, 2), ["a", "b", "c"], [], True),
    "gaussian_mixture": (lambda t: models.gaussian_mixture(t, 2), ["x", "y"], [], True),
    "hmm": (lambda t: models.hmm(t, 2), ["a"], [], True),
    "linear_regression": (lambda t: models.linear_regression(t, "y"), ["x", "z", "y"], ["x", "z"], False),
    "polynomial_regression": (lambda t: models.polynomial_regression(t, "y", 3), ["x", "y"], ["x"], False),
    "logistic_regression": (lambda t: models.logistic_regression(t, "a"), ["x", "a"], ["x"], False),
    "hierarchical_regression": (
        lambda t: models.hierarchical_regression(t, "y", "group"), ["x", "group", "y"], ["x", "group"], False,
    ),
    "probabilistic_pca": (lambda t: models.probabilistic_pca(t, 1), ["x", "y", "z"], [], False),
}  # fmt: skip


def statistics(values, is_renamable):
    """Of a site's draws, first axis first. The extremes are the same under any naming of the states."""
    flat = values.reshape(len(values), -1)
    return [flat.min(1), flat.max(1)] if is_renamable else [flat[:, 0], flat[:, -1]]


@pytest.mark.slow
@pytest.mark.parametrize("name", LIBRARY)
def test_true_values_have_uniform_ranks(name):
    build, columns, covariates, is_renamable = LIBRARY[name]
    model, rng, ranks = build(TABLE[columns]), np.random.default_rng(1), {}
    for run in range(RUNS):
        rows = simulate(model, TABLE[covariates] if covariates else None, n=ROWS, seed=run)
        seen = rows[columns] if columns else rows
        posterior = fit(model, seen, seed=RUNS + run, chains=2, draws=400, progress=False)
        for site, truth in rows.attrs["parameters"].items():
            labels, draws = posterior.program.site(site).states, posterior.draws(site)
            truth = np.array([labels.index(truth) if labels else truth])
            pairs = zip(statistics(truth, is_renamable), statistics(np.concatenate(draws), is_renamable), strict=True)
            for place, (true, drawn) in enumerate(pairs):
                rank = (drawn < true).sum() + rng.random() * ((drawn == true).sum() + 1)
                ranks.setdefault((site, place), []).append(rank / (len(drawn) + 1))

    # Folding the ranks about the middle shows a posterior that is too narrow or too wide.
    chances = {
        key: min(stats.kstest(values, "uniform").pvalue for values in (own, np.abs(2 * np.array(own) - 1)))
        for key, own in ranks.items()
    }
    worst = min(chances, key=chances.get)
    corrected = min(chances[worst] * 2 * len(chances), 1)
    print(f"{name}: {RUNS} fits, {len(chances)} statistics, corrected p = {corrected:.3f} at {worst}")
    assert corrected > 0.002
