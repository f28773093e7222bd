"""Components against SciPy's, and distinct rows against NumPy's."""

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from platelet.factors.grouping import components, distinct_rows


@pytest.mark.parametrize("edges", [0, 30, 100, 400])
def test_components(edges):
    left, right = np.random.default_rng(edges).integers(200, size=(2, edges))
    expected = connected_components(coo_array((np.ones(edges), (left, right)), (200, 200)), directed=False)[1]
    assert components(200, left, right).tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64])
@pytest.mark.parametrize("width", [0, 3, 11])
def test_distinct_rows(dtype, width):
    rows = np.random.default_rng(width).integers(-1, 2, (300, width)).astype(dtype)
    first, kind = distinct_rows(rows)
    assert (rows[first][kind] == rows).all() and len(first) == len({tuple(row) for row in rows})
