"""Run the checks on a range of seeds, and count how they end."""

import traceback
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from platelet import PlateletError
from tests.properties.cases import draw_case
from tests.properties.checks import CHECKS, ROUNDING, DeclinedError

VERDICTS = ["right", "wrong", "refused", "traceback"]


@dataclass(frozen=True)
class Outcome:
    seed: int
    features: str
    check: str
    verdict: str
    detail: str

    def __str__(self):
        return f"{self.verdict}: seed {self.seed}, {self.check} [{self.features}] {' '.join(self.detail.split())}"


def judge(case, check):
    """A verdict and its grounds, or None if the check does not apply."""
    compared = False
    try:
        for comparison in check(case):
            compared = True
            if not comparison.holds(ROUNDING[case.model.estimate]):
                got, expected, error = map(_brief, (comparison.got, comparison.expected, comparison.error))
                return "wrong", f"{comparison.name}: got {got}, expected {expected}, standard error {error}"
    except (PlateletError, DeclinedError) as error:
        # Every case runs under plain Pyro, so a crash inside the model is Platelet's doing.
        return "traceback" if "The model raised" in str(error) else "refused", str(error)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return "traceback", f"{error!r} at {Path(frame.filename).name}:{frame.lineno}"
    return ("right", "") if compared else None


def _brief(values):
    return np.asarray(values, dtype=float).round(5).tolist()


def run(seeds):
    for seed in seeds:
        case = draw_case(seed)
        for name, check in CHECKS.items():
            with warnings.catch_warnings(action="ignore"):
                result = judge(case, check)
            if result:
                yield Outcome(seed, ", ".join(case.features()), name, *result)


def tally(outcomes):
    """The number of checks of each kind that ended in each verdict."""
    table = pd.DataFrame(0, index=[*CHECKS, "all"], columns=VERDICTS)
    for outcome in outcomes:
        table.loc[[outcome.check, "all"], outcome.verdict] += 1
    return table
