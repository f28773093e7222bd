"""How time and memory grow from a usual size to ten times that. Each run is a fresh process, warmed on a small job."""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch

from platelet import Network, fit, load, models, read_network
from platelet.data import read_data

Job = Callable[[], Any]


def table(rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    label = random.integers(3, size=rows)
    numbers = {f"x{place}": label + random.normal(size=rows) for place in range(5)}
    return pd.DataFrame(numbers | {"label": np.array(["a", "b", "c"])[label]})


def csv_rows(size: int, folder: Path) -> Job:
    table(size).to_csv(folder / "rows.csv", index=False)
    return lambda: read_data(folder / "rows.csv").frame()


def naive_bayes_rows(size: int, folder: Path) -> Job:
    rows = table(size)
    return lambda: fit(models.naive_bayes(rows, "label"), rows).predict("label", rows).probs


def mixture_rows(size: int, folder: Path) -> Job:
    rows = table(size)
    return lambda: fit(models.gaussian_mixture(rows, 3), rows, estimate="map", restarts=1, max_iter=20, tol=0)


def markov_loop_steps(size: int, folder: Path) -> Job:
    def model(y: torch.Tensor) -> None:
        state, sticky = 0, torch.tensor([[0.9, 0.1], [0.1, 0.9]])
        for step in pyro.markov(range(len(y))):
            state = pyro.sample(f"state_{step}", dist.Categorical(sticky[state]))
            pyro.sample(f"y_{step}", dist.Categorical(sticky[state]), obs=y[step])

    return lambda: fit(model, {"y": np.arange(size) // 7 % 2}).log_evidence


def network_file_nodes(size: int, folder: Path) -> Job:
    names = [f"n{place}" for place in range(size)]
    parents = {name: names[max(place - 2, 0) : place] for place, name in enumerate(names)}
    tables = {name: np.full([2] * (len(parents[name]) + 1), 0.5) for name in names}
    Network(dict.fromkeys(names, ("no", "yes")), parents, tables).save(folder / "chain.bif")
    return lambda: read_network(folder / "chain.bif").marginals({names[-1]: "yes"})


def saved_fit_rows(size: int, folder: Path) -> Job:
    rows = table(size)
    posterior = fit(models.naive_bayes(rows, "label"), rows)
    return lambda: load(posterior.save(folder / "rows.fit", rows=True))


USUAL = {
    csv_rows: 100_000,
    naive_bayes_rows: 500_000,
    mixture_rows: 200_000,
    markov_loop_steps: 300,
    network_file_nodes: 500,
    saved_fit_rows: 100_000,
}


def measure(name: str, size: int) -> None:
    prepare = next(job for job in USUAL if job.__name__ == name)
    with tempfile.TemporaryDirectory() as folder:
        prepare(USUAL[prepare] // 2, Path(folder))()
        job, start = prepare(size, Path(folder)), time.perf_counter()
        job()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{time.perf_counter() - start:.2f} s, {peak / 1e9:.2f} GB")


def main() -> None:
    print("| job | usual size | time, peak memory of the process | at ten times the size |\n|---|---|---|---|")
    for job, size in USUAL.items():
        commands = [[sys.executable, "-m", "benchmarks.growth", job.__name__, str(n)] for n in (size, 10 * size)]
        usual, tenfold = (subprocess.check_output(command, text=True).strip() for command in commands)
        print(f"| {job.__name__.replace('_', ' ')} | {size:,} | {usual} | {tenfold} |", flush=True)


if __name__ == "__main__":
    measure(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
