"""Progress bars that appear only when work turns out to be long."""

import sys
import time
from typing import Any, Self

PATIENCE = 1.0  # seconds before a bar appears


class Progress:
    """`show=None` draws the bar on a terminal or in a notebook, and nowhere else."""

    def __init__(self, label: str, total: int | None = None, show: bool | None = None) -> None:
        self._label, self._total = label, total
        self._show = show if show is not None else sys.stderr.isatty() or "ipykernel" in sys.modules
        self._due = time.monotonic() + (0 if show else PATIENCE)
        self._done = 0
        self._bar: Any = None

    def advance(self, steps: int = 1) -> None:
        self._done += steps
        if self._bar is not None:
            self._bar.update(steps)
        elif self._show and time.monotonic() >= self._due:
            from tqdm import tqdm

            self._bar = tqdm(desc=self._label, total=self._total, initial=self._done, leave=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
