"""What a job is, and how it is timed."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from benchmarks.interfaces.inputs import Inputs

Work = Callable[[], Any]


@dataclass(frozen=True)
class Race:
    """Our work, and the yardsticks by name, of which the fastest counts."""

    rows: int | str
    ours: Work
    yardsticks: dict[str, Work]


@dataclass
class Jobs:
    """The jobs of one interface. Each is a function that prepares a race, outside the timing."""

    interface: str
    by_name: dict[str, Callable[[Inputs], Race]] = field(default_factory=dict)

    def add(self, name: str) -> Callable[[Callable[[Inputs], Race]], Callable[[Inputs], Race]]:
        return lambda prepare: self.by_name.setdefault(name, prepare)


def seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def shortest(work: Work, runs: int = 2) -> float:
    """The best of at least `runs`, and of up to seven if they are quick."""
    times = [seconds(work) for _ in range(runs)]
    while len(times) < 7 and sum(times) < 0.3:
        times.append(seconds(work))
    return min(times)


def shown(duration: float) -> str:
    return f"{duration:.2f} s" if duration >= 0.1 else f"{duration * 1000:#.3g} ms"
