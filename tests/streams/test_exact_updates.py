"""Updating a closed form in pieces equals one fit on all the rows."""

import pytest

from platelet import fit
from tests.streams.closed_forms import CASES, assert_same_fit, part


@pytest.mark.parametrize("estimate", ["bayes", "map", "ml"])
@pytest.mark.parametrize("case", CASES)
def test_pieces_equal_the_whole_in_any_column_order(case, estimate):
    model, data = CASES[case]
    posterior = fit(model, part(data, 0, 8), estimate=estimate).update(part(data, 8, 9)).update(part(data, 9, 12))
    assert not posterior.has_rows
    assert_same_fit(posterior, fit(model, data, estimate=estimate), part(data, 0, 2))
