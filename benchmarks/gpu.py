"""The CPU against a device: `python -m benchmarks.gpu [device] [rows]`.

Both sides start from the data in memory, so the device's time includes sending it there.
"""

import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch

from benchmarks.learning import timed
from platelet import Posterior, fit, models

Work = Callable[[str], np.ndarray]  # from a device to the numbers that are compared


def logistic(x: torch.Tensor, y: torch.Tensor | None = None) -> None:
    weights = pyro.sample("weights", dist.Normal(torch.zeros(x.shape[1]), 1.0).to_event(1))
    with pyro.plate("rows", len(x)):
        pyro.sample("y", dist.Bernoulli(logits=x @ weights), obs=y)


def works(rows: int) -> Iterator[tuple[str, Work]]:
    random = np.random.default_rng(0)
    blobs = random.normal(0, 1.5, (8, 8))[random.integers(8, size=rows)] + random.normal(size=(rows, 8))
    series = pd.DataFrame({"y": random.normal(3 * (np.arange(rows) // 20 % 5))})
    x = random.normal(size=(rows, 50))
    labelled = {"x": x, "y": (x @ random.normal(0, 0.2, 50) + random.logistic(size=rows) > 0).astype(float)}

    def mean(site: str, model: Any, data: Any, **options: Any) -> Work:
        return lambda device: fit(model, data, device=device, **options).mean(site)

    @cache
    def fitted(device: str) -> Posterior:  # in the run that warms up
        return fit(logistic, {name: values[:2000] for name, values in labelled.items()}, method="svi", device=device)

    em = partial(mean, estimate="map", restarts=1, max_iter=20, tol=0)
    yield "EM, mixture of 8 normals in 8 dimensions, 20 steps", em("means", models.gaussian_mixture(blobs, 8), blobs)
    yield "EM, HMM with 5 states, 20 steps", em("mu_y", models.hmm(series, 5, "gaussian"), series)
    regression = partial(mean, "weights", logistic, labelled)
    yield "logistic regression on 50 columns, MAP", regression(estimate="map")
    yield "the same by SVI", regression(method="svi")
    yield "the same by NUTS, 1 chain of 100 + 100", regression(method="nuts", chains=1, warmup=100, draws=100)
    yield "its prediction, averaged over draws", lambda device: fitted(device).predict("y", {"x": x}).mean


def main(device: str = "cuda", rows: str = "1000000") -> None:
    fit(models.coin(), device=device)  # refuses a device that is absent before anything is timed
    name = torch.cuda.get_device_name(device) if device.startswith("cuda") else device
    print(f"{int(rows):,} rows; {torch.get_num_threads()} CPU threads against {name}\n")
    print("| work | CPU | device | ratio | largest difference |\n|---|---|---|---|---|")
    for title, work in works(int(rows)):
        (here, expected), (there, found) = (timed(partial(work, where)) for where in ("cpu", device))
        difference = np.abs(found - expected).max()
        print(f"| {title} | {here:.2f} s | {there:.2f} s | {here / there:.1f} | {difference:.0e} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
