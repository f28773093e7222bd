"""The first run after installing: a fresh process with empty caches, beside the same once they are filled."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.interfaces.commands import python
from benchmarks.interfaces.inputs import Inputs
from benchmarks.interfaces.jobs import seconds, shortest, shown
from platelet.codegen.machine import CACHE

README = Path(__file__).resolve().parents[2] / "README.md"
HELP, COIN = "platelet --help", "the README's coin"
HELP_TARGET, COIN_ALLOWANCE = 0.2, 0.7
ROUNDS = 5  # for what has a target, and for the import that it is set against


def _fit(model: str, data: str, *words: str) -> Callable[[Inputs], list[str]]:
    return lambda inputs: ["-m", "platelet", "fit", model, inputs.file(data), *words]


def _coin(inputs: Inputs) -> list[str]:
    code = re.findall(r"```python\n(.*?)```", README.read_text(encoding="utf-8"), re.DOTALL)[0]
    return ["-c", f"import os; os.chdir({str(inputs.folder)!r})\n{code}"]


def _query(inputs: Inputs) -> list[str]:
    return ["-m", "platelet", "query", inputs.file("network.bif"), "--given", f"v{inputs.nodes - 1}=high"]


def _learn(inputs: Inputs) -> list[str]:
    return ["-m", "platelet", "learn", inputs.file("poll.csv")]


_LOGISTIC = ("logistic_regression", "outcomes.csv", "--target", "left")
_MIXTURE = ("gaussian_mixture", "measures.csv", "--components", "3")
_ONE_START = ("--estimate", "map", "--restarts", "1")
# Each has the sizes to run at. Small problems are meant to stay clear of compiled kernels, and large ones need them.
RUNS: dict[str, tuple[Callable[[Inputs], list[str]], tuple[str, ...]]] = {
    HELP: (lambda _: ["-m", "platelet", "--help"], ("tiny",)),
    COIN: (_coin, ("tiny",)),
    "closed form, naive Bayes": (_fit("naive_bayes", "customers.csv", "--target", "plan"), ("tiny",)),
    "EM, mixture": (_fit(*_MIXTURE, *_ONE_START), ("tiny", "large")),
    "EM, HMM": (_fit("hmm", "readings.csv", "--states", "3", *_ONE_START), ("tiny", "large")),
    "optimisation, logistic regression": (_fit(*_LOGISTIC, "--estimate", "map"), ("tiny",)),
    "NUTS, logistic regression": (_fit(*_LOGISTIC), ("tiny",)),
    "SVI, logistic regression": (_fit(*_LOGISTIC, "--method", "svi"), ("tiny",)),
    "Gibbs, mixture": (_fit(*_MIXTURE, "--method", "gibbs", "--draws", "50", "--warmup", "50"), ("tiny",)),
    "coordinate ascent, mixture": (_fit(*_MIXTURE, "--method", "cavi"), ("tiny",)),
    "query": (_query, ("tiny", "large")),
    "structure search": (_learn, ("tiny", "large")),
}


def _cold_and_warm(words: list[str]) -> tuple[float, float]:
    for kernel in CACHE.glob("*.o"):
        kernel.unlink()
    with tempfile.TemporaryDirectory() as cache:
        run = python(*words, NUMBA_CACHE_DIR=cache, MPLCONFIGDIR=cache, XDG_CACHE_HOME=cache)
        return seconds(run), seconds(run)


def print_first_runs(sizes: list[Inputs], is_wanted: Callable[[str], bool]) -> None:
    chosen = [
        (name, inputs, words)
        for name, (words, at) in RUNS.items()
        for inputs in sizes
        if inputs.size in at and is_wanted(f"{name}, first run, {inputs.size}")
    ]
    if not chosen:
        return
    bare = shortest(python("-c", "import pyro"), runs=ROUNDS)
    targets = {HELP: HELP_TARGET, COIN: bare + COIN_ALLOWANCE}
    print(f"\nA bare `import pyro` takes {shown(bare)}.\n")
    print("| first run | input | empty caches | warm caches | target |\n|---|---|---|---|---|")
    for name, inputs, words in chosen:
        rounds = [_cold_and_warm(words(inputs)) for _ in range(ROUNDS if name in targets else 1)]
        times = map(min, zip(*rounds, strict=True))
        target = targets.get(name)
        cells = [f"**{shown(time)}**" if target and time > target else shown(time) for time in times]
        print(f"| {name} | {inputs.size} | {' | '.join(cells)} | {shown(target) if target else ''} |", flush=True)
