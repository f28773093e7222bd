"""`python -m benchmarks.targets [names]` measures what has a target of its own. With no names it measures all.

A ratio is Platelet's time over the yardstick's, so above 1 is a loss. It compares repeated calls, each side's
shortest. The first call of a job is shown too: that of a prediction compiles its kernel, and that of a fit may compile
its density. The first job of a run also pays for imports.
"""

import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
from sklearn.linear_model import BayesianRidge
from torch import Tensor

from benchmarks.interfaces import estimators, functions
from benchmarks.interfaces.inputs import Inputs
from benchmarks.interfaces.jobs import Race, Work, seconds, shortest, shown
from platelet import compare, fit, learning_curve, load, models, theory
from platelet.estimators import Committee, LinearRegression, Regressor

SMALL, LARGE = 200, 1_000_000
COLUMNS = (100, 1000, 2000)
Named = tuple[str, str, Race]  # the work, its interface, and the race


def _races(inputs: Inputs, *starts: str) -> Iterable[Named]:
    """The jobs of `benchmarks.interfaces` whose action starts with one of these."""
    for jobs in (functions.JOBS, estimators.JOBS):
        for name, prepare in jobs.by_name.items():
            if name.partition(": ")[2].startswith(starts) or name in starts:
                yield name, jobs.interface, prepare(inputs)


def _print_races(races: Iterable[Named], runs: int) -> list[tuple[str, float]]:
    """Returns each one's yardstick and ratio."""
    print(
        "| work | interface | first call | repeated | yardstick | first call | repeated | ratio |\n" + "|---" * 8 + "|"
    )
    ratios = []
    for name, interface, race in races:
        ((yardstick, peer),) = race.yardsticks.items()
        ours, theirs = ((seconds(work), shortest(work, runs)) for work in (race.ours, peer))
        ratios.append((yardstick, ours[1] / theirs[1]))
        cells = [name, interface, *map(shown, ours), yardstick, *map(shown, theirs), f"{ratios[-1][1]:.2f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
    return ratios


def predictions(folder: Path) -> None:
    """Predictions and log densities of 200 rows"""
    ratios = _print_races(_races(Inputs("tiny", SMALL, 6, folder), "predict", "log_prob", "score_samples"), 50)
    against = geometric_mean(ratio for yardstick, ratio in ratios if yardstick == "scikit-learn")
    overall = geometric_mean(ratio for _, ratio in ratios)
    print(f"\nThe geometric mean is {against:.2f} against scikit-learn, and {overall:.2f} over all the jobs.")


def fits(folder: Path) -> None:
    """Fits of 200 rows"""
    races = (race for race in _races(Inputs("tiny", SMALL, 6, folder), "fit") if not race[0].startswith("network"))
    print(f"\nThe geometric mean is {geometric_mean(ratio for _, ratio in _print_races(races, 7)):.2f}.")


def regression(folder: Path) -> None:
    """Linear regression on a million rows"""
    inputs = Inputs("large", LARGE, 6, folder)

    def races() -> Iterable[Named]:
        name = "linear regression: "
        yield from _races(inputs, f"{name}fit", f"{name}predict", f"{name}predict mean and sd")
        (ours, peer), new = functions.regressions(inputs), inputs.measures
        yardstick = {"scikit-learn": partial(peer.predict, new)}
        yield f"{name}predict", "function", Race(LARGE, lambda: ours.predict("value", new).mean, yardstick)
        X, y = np.ascontiguousarray(new), inputs.outcomes["value"].to_numpy()
        for work, return_std in (("predict, rows contiguous", False), ("predict mean and sd, rows contiguous", True)):
            mine, theirs = (
                partial(make().fit(X, y).predict, X, return_std) for make in (LinearRegression, BayesianRidge)
            )
            yield name + work, "estimator", Race(LARGE, mine, {"scikit-learn": theirs})

    _print_races(races(), 5)


def saving(folder: Path) -> None:
    """Saving and loading naive Bayes, half of whose columns are labels"""
    print("| columns | save | for each column | load | for each column |\n" + "|---" * 5 + "|")
    rng = np.random.default_rng(0)
    for count in COLUMNS:
        numbers = {f"x{place}": rng.normal(size=SMALL) for place in range(count // 2)}
        labels = {f"c{place}": rng.choice(["no", "yes"], SMALL) for place in range(count // 2)}
        rows = pd.DataFrame(numbers | labels | {"plan": rng.choice(["a", "b", "c"], SMALL)})
        model, path = models.naive_bayes(rows, "plan"), folder / "wide.fit"
        # A fit keeps what it works out for its first save, so each save is of a new one.
        save = min(seconds(partial(fit(model, rows).save, path)) for _ in range(2))
        back = shortest(partial(load, path))
        print(f"| {count:,} | {' | '.join(map(shown, (save, save / count, back, back / count)))} |", flush=True)


def readings(folder: Path) -> None:
    """How often the model's function runs. One reading takes several runs, however many folds or sizes use it"""
    runs = []

    def model(age: Tensor, value: Tensor) -> None:
        runs.append(None)
        slope = pyro.sample("slope", dist.Normal(0.0, 10.0))
        with pyro.plate("rows", len(age)):
            pyro.sample("value", dist.Normal(slope * (age - age.mean()), 1.0), obs=value)

    rows = Inputs("tiny", SMALL, 6, folder).outcomes[["age", "value"]]
    X, y, posterior = rows[["age"]], rows["value"], fit(model, rows)
    calls: dict[str, Work] = {
        "fit": lambda: fit(model, rows),
        "predict and log_prob": lambda: (posterior.predict("value", X).mean, posterior.log_prob(rows)),
        "compare": lambda: compare(model, rows, "value", test=0.25),
        "learning_curve, 20 sizes": lambda: learning_curve(model, rows, "value", given=X[:1], sizes=range(10, 201, 10)),
        "cross_validated_risk, 10 folds": lambda: theory.cross_validated_risk(Regressor(model, "value"), X, y, cv=10),
        "Committee, 10 folds": lambda: Committee(Regressor(model, "value"), 10).fit(X, y).predict(X),
    }
    print("| call | runs |\n|---|---|")
    for name, call in calls.items():
        runs.clear()
        call()
        print(f"| {name} | {len(runs)} |", flush=True)


SECTIONS: dict[str, Callable[[Path], Any]] = {
    section.__name__: section for section in (predictions, fits, regression, saving, readings)
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - SECTIONS.keys():
        sys.exit(f"There is no {min(unknown)!r}. The names are: {', '.join(SECTIONS)}.")
    warnings.filterwarnings("ignore", "The saved fit holds no rows")
    with tempfile.TemporaryDirectory() as scratch:
        for chosen in sys.argv[1:] or SECTIONS:
            print(f"\n{SECTIONS[chosen].__doc__}.\n", flush=True)
            SECTIONS[chosen](Path(scratch))
