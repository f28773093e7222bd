import numpy as np
import pandas as pd
import pytest

dd = pytest.importorskip("dask.dataframe")


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    """So that the sample is a small share of these tables, as it is of large ones."""
    monkeypatch.setattr("platelet.data.survey.SAMPLE_ROWS", 600)
    monkeypatch.setattr("platelet.data.survey._last_survey", {})


@pytest.fixture
def split():
    return lambda frame, count=4: dd.from_pandas(frame, npartitions=count, sort=False)


@pytest.fixture(scope="session")
def birds():
    """Sorted by kind, so that no partition has every label. One colour occurs once, and sizes are far from zero."""
    rng, count = np.random.default_rng(0), 6000
    kind = np.sort(rng.choice(3, count, p=[0.5, 0.3, 0.2]))
    colour = np.array(["grey", "brown", "white"], object)[(kind + rng.choice(3, count, p=[0.7, 0.2, 0.1])) % 3]
    colour[4321] = "pink"
    return pd.DataFrame(
        {
            "kind": np.array(["gull", "rook", "tern"])[kind],
            "colour": colour,
            "eggs": rng.binomial(3, 0.2 + 0.2 * kind),
            "span": 1e6 + 3 * kind + rng.normal(size=count),
            "mass": 2.5 * kind**2 + rng.normal(size=count) * (1 + kind / 2),
        }
    )
