"""A loaded fit answers as the original does."""

import pytest

from platelet import fit
from platelet.posterior.storage import load
from tests.streams.closed_forms import CASES, assert_same_fit, part


def reloaded(posterior, path, rows=False):
    model = posterior.program.binding.model
    return load(posterior.save(path / "saved.fit", rows=rows), None if hasattr(model, "recipe") else model)


@pytest.mark.parametrize(("estimate", "rows"), [("bayes", False), ("ml", False), ("bayes", True)])
@pytest.mark.parametrize("case", CASES)
def test_closed_forms_come_back_and_still_update(case, estimate, rows, tmp_path):
    model, data = CASES[case]
    posterior = fit(model, part(data, 0, 9), estimate=estimate)
    loaded = reloaded(posterior, tmp_path, rows)
    assert loaded.has_rows == rows
    assert_same_fit(loaded, posterior, part(data, 9, 12), 1e-14)
    if not rows:
        assert_same_fit(loaded.update(part(data, 9, 12)), fit(model, data, estimate=estimate), part(data, 0, 2))
