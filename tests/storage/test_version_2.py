"""Files of format version 2, which every later Platelet must read with no model.

Each is the file of that name in `version_1/`, loaded and saved again, so it must give the same answers.
"""

from pathlib import Path

import pytest

from platelet import load
from tests.storage.test_version_1 import assert_as_recorded

FOLDER = Path(__file__).with_name("version_2")
NAMES = "branches candy_bag hmm linear_regression locals.rows nested_distributions quartiles reweighted summaries.rows"


@pytest.mark.parametrize("name", NAMES.split())
def test_a_file_answers_as_it_did(name):
    assert_as_recorded(load(FOLDER / f"{name}.fit"), f"{name}.fit")
