"""Held-out log loss of naive Bayes when its rows are labelled by expected information gain, and at random.

    python benchmarks/active.py [--splits 16] [--tables ../shared/data/tables]

Each split holds out a third of the rows, and offers up to 200 of the rest for labelling. Both learners start from the
same four random rows. Priors are scaled to the offered rows, which needs no labels but the classes' names.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from platelet import fit, models
from platelet.api.active import next_to_label

TARGETS = {"iris": "species", "penguins": "species", "house_votes_84": "Class", "titanic": "Survived"}
START, SIZES, POOL, DRAWS = 4, (8, 16, 24), 200, 200


def log_loss(posterior, test, target):
    probs = posterior.predict(target, test).probs
    return -np.log(probs.to_numpy()[np.arange(len(test)), probs.columns.get_indexer(test[target])]).mean()


def one_split(table, target, seed):
    order = np.random.default_rng(seed).permutation(len(table))
    test, pool = table.iloc[order[: len(table) // 3]], table.iloc[order[len(table) // 3 :][:POOL]]
    model, labelled = models.naive_bayes(pool, target), list(range(START))
    for size in range(START, SIZES[-1] + 1):
        posterior = fit(model, pool.iloc[labelled])
        if size in SIZES:
            at_random = fit(model, pool.iloc[:size])
            yield size, log_loss(posterior, test, target), log_loss(at_random, test, target)
        if size < SIZES[-1]:
            rest = np.setdiff1d(np.arange(len(pool)), labelled)
            candidates = pool.iloc[rest].drop(columns=target)
            labelled.append(rest[next_to_label(posterior, target, candidates, draws=DRAWS, seed=seed)])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--splits", type=int, default=16)
    parser.add_argument("--tables", type=Path, default=Path(__file__).resolve().parents[2] / "shared/data/tables")
    arguments = parser.parse_args()
    print("| table | labels | active | random | difference ± s.e. | splits that active wins |\n" + "|---" * 6 + "|")
    for name, target in TARGETS.items():
        table = pd.read_csv(arguments.tables / f"{name}.csv").drop(columns="year", errors="ignore")
        table = table.astype(dict.fromkeys(table.columns.difference(table.select_dtypes("number").columns), "category"))
        losses = [row for seed in range(arguments.splits) for row in one_split(table, target, seed)]
        for size, found in pd.DataFrame(losses, columns=["size", "active", "random"]).groupby("size"):
            gap = found.active - found.random
            print(
                f"| {name} | {size} | {found.active.mean():.3f} | {found.random.mean():.3f} | "
                f"{gap.mean():+.3f} ± {gap.sem():.3f} | {(gap < 0).sum()} of {len(gap)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
