import numpy as np
import pytest

from platelet import Network


@pytest.fixture(scope="session")
def garden():
    """A loop, so that gaps join into blocks of several cells."""
    return Network(
        {"cloudy": ["no", "yes"], "sprinkler": ["off", "on"], "rain": ["none", "light", "heavy"], "wet": ["no", "yes"]},
        {"sprinkler": ["cloudy"], "rain": ["cloudy"], "wet": ["sprinkler", "rain"]},
        {
            "cloudy": [0.5, 0.5],
            "sprinkler": [[0.5, 0.5], [0.9, 0.1]],
            "rain": [[0.8, 0.15, 0.05], [0.2, 0.4, 0.4]],
            "wet": [[[0.95, 0.05], [0.4, 0.6], [0.1, 0.9]], [[0.2, 0.8], [0.1, 0.9], [0.02, 0.98]]],
        },
    )


@pytest.fixture
def with_gaps():
    return lambda rows, share, seed=0: rows.mask(np.random.default_rng(seed).random(rows.shape) < share)
