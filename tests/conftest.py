from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture
def shared():
    """Locate a reference file kept beside the checkout, or skip the test."""

    def locate(relative):
        if not (SHARED / relative).exists():
            pytest.skip(f"reference file {relative} is absent")
        return SHARED / relative

    return locate
