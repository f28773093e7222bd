"""Held-out log loss of naive Bayes under ML, MAP and Bayes, and of ensembles of its MAP fit, on real tables.

    python benchmarks/held_out.py [--splits 10] [--tables FOLDER]

Prints the Markdown table in docs/learning-theory.md. It measures no time, so the machine need not be quiet.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import sem
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, StackingClassifier
from sklearn.model_selection import train_test_split

from platelet.errors import UndefinedError
from platelet.estimators import Committee, NaiveBayes
from platelet.theory import empirical_risk

TABLES = {"house_votes_84": ("Class", []), "penguins": ("species", ["year"]), "titanic": ("Survived", [])}
SIZES = (10, 30, 100, None)
HELD_OUT = 0.3
MEMBERS, FOLDS = 5, 3


def learners(features: pd.DataFrame, seed: int) -> dict:
    kinds = {name: "gaussian" if values.dtype.kind in "if" else "categorical" for name, values in features.items()}

    def naive_bayes(estimate="map", without=()):
        types = kinds | dict.fromkeys(without, "ignore")
        return NaiveBayes(estimate=estimate, types=types, inputs=list(kinds), unknown="missing")

    halves = [(name, naive_bayes(without=list(kinds)[start::2])) for start, name in enumerate(["odd", "even"])]
    return {
        "ML": naive_bayes("ml"),
        "MAP": naive_bayes(),
        "Bayes": naive_bayes("bayes"),
        "committee": Committee(naive_bayes(), FOLDS, seed),
        "bagging": BaggingClassifier(naive_bayes(), MEMBERS, random_state=seed),
        "boosting": AdaBoostClassifier(naive_bayes(), n_estimators=MEMBERS, random_state=seed),
        "stacking": StackingClassifier(halves, cv=FOLDS),
    }


def losses(features: pd.DataFrame, y: np.ndarray, size: int | None, seed: int) -> dict[str, float]:
    X = features.astype(object).where(features.notna(), None).to_numpy()  # boosting refuses NaN, but passes None on
    train, test = train_test_split(np.arange(len(y)), test_size=HELD_OUT, stratify=y, random_state=seed)
    if size is not None:
        train = train_test_split(train, train_size=size, stratify=y[train], random_state=seed)[0]
    found = {"rows": len(train)}
    for name, learner in learners(features, seed).items():
        try:
            found[name] = empirical_risk(learner.fit(X[train], y[train]), X[test], y[test]).mean
        except UndefinedError:
            found[name] = np.nan
    return found


def cell(values: pd.Series) -> str:
    failed = int((~np.isfinite(values)).sum())
    return f"fails in {failed}" if failed else f"{values.mean():.3f} ± {sem(values):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--tables", type=Path, default=Path(__file__).resolve().parents[2] / "shared/data/tables")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".*predictions are undefined|The least populated class")
    columns = ["table", "rows", *learners(pd.DataFrame(), 0), "Bayes − MAP"]
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    for name, (target, unused) in TABLES.items():
        features = pd.read_csv(arguments.tables / f"{name}.csv").drop(columns=unused)
        y = features.pop(target).to_numpy()
        for size in SIZES:
            table = pd.DataFrame([losses(features, y, size, seed) for seed in range(arguments.splits)])
            rows = table.pop("rows")[0]
            cells = [*(cell(values) for _, values in table.items()), cell(table["Bayes"] - table["MAP"])]
            print("| " + " | ".join([name, str(rows), *cells]) + " |", flush=True)


if __name__ == "__main__":
    main()
