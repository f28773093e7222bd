import os
import signal
from pathlib import Path

import pytest

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers fill the cores, and further threads would spin on them
    os.environ.setdefault("OMP_NUM_THREADS", "1")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture
def shared():
    """Locate a reference file kept beside the checkout, or skip the test."""

    def locate(relative):
        if not (SHARED / relative).exists():
            pytest.skip(f"reference file {relative} is absent")
        return SHARED / relative

    return locate


@pytest.fixture
def interruptible():
    """Let Ctrl-C raise, which a process started in the background otherwise ignores."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)
