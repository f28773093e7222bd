import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest

from platelet import fit, models
from platelet.errors import NotApplicableError, PlateletError


@pytest.fixture
def rows(birds):
    return birds[::40].set_axis([f"bird {k}" for k in range(150)])


def test_probabilities_and_densities_equal_those_in_memory(birds, rows, split, monkeypatch):
    monkeypatch.setattr("platelet.predict.lazy._MOST_CELLS", 150)
    posterior = fit(models.naive_bayes(birds, "kind"), birds)
    parts = split(rows, 3).map_partitions(lambda part: part[: 0 if "bird 0" in part.index else None])
    found = posterior.predict("kind", parts).probs.compute()
    pd.testing.assert_frame_equal(found, posterior.predict("kind", rows[50:]).probs, check_index_type=False)
    np.testing.assert_allclose(posterior.log_prob(parts).compute(), posterior.log_prob(rows[50:]))


def test_moments_and_intervals(birds, rows, split):
    posterior = fit(models.linear_regression(birds, "mass"), split(birds))
    found, expected = (posterior.predict("mass", given) for given in (split(rows, 2), rows))
    for lazy, array in zip(
        (found.mean, found.sd, *found.interval(0.8)), (expected.mean, expected.sd, *expected.interval(0.8)), strict=True
    ):
        np.testing.assert_allclose(lazy.compute(), array)
    assert list(found.table().columns) == ["mean", "sd", "5%", "95%"]
    with pytest.raises(PlateletError, match="no states"):
        found.probs  # noqa: B018


def test_a_vector_has_a_column_for_each_entry(birds, rows, split):
    posterior = fit(models.gaussian_mixture(birds[["span", "mass"]], 2), birds, estimate="map", restarts=1)
    spans = rows[["span"]].dropna()
    found, expected = (posterior.predict("x", given) for given in (split(spans, 2), spans))
    np.testing.assert_allclose(found.mean.compute()["mass"], expected.mean[:, 1])
    np.testing.assert_allclose(found.table().compute()["mass sd"], expected.sd[:, 1])


def test_a_sequence_is_not_cut_at_the_partitions(rows, split):
    posterior = fit(models.hmm(rows[["mass"]], 2), rows, estimate="map", restarts=1)
    with pytest.raises(NotApplicableError, match="by partition"):
        posterior.predict("state", split(rows))


def test_rows_that_inform_one_another_are_not_answered_apart(split):
    def model(farm, hay, crop):
        with pyro.plate("farms", 2):
            soil = pyro.sample("soil", dist.Normal(0.0, 1.0))
        with pyro.plate("fields", len(farm)):
            pyro.sample("first", dist.Normal(soil[farm], 1.0), obs=hay)
            pyro.sample("second", dist.Normal(soil[farm], 1.0), obs=crop)

    posterior = fit(model, {"farm": ["hill", "vale"], "hay": [3.0, 0.0], "crop": [3.0, 0.0]})
    rows = pd.DataFrame({"farm": ["hill", "hill", "moor", "moor"], "hay": 5.0})
    means = posterior.predict("crop", split(rows[["farm"]], 2)).mean.compute()
    np.testing.assert_allclose(means, [2, 2, 0, 0], atol=0.1)
    with pytest.raises(NotApplicableError, match="inform one another"):
        posterior.predict("crop", split(rows, 2)).mean.compute()
