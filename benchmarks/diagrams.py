"""The time to read a model and draw it as SVG, by the number of rows."""

import time

import numpy as np

from platelet import diagram, models


def seconds(rows: int) -> float:
    rng = np.random.default_rng(0)
    data = {"label": np.arange(rows) % 2, "colour": np.arange(rows) % 3, "size": rng.normal(size=rows)}
    start = time.perf_counter()
    assert diagram(models.naive_bayes(data, "label"), data).svg
    return time.perf_counter() - start


if __name__ == "__main__":
    print(f"| rows | seconds | target |\n|---|---|---|\n| 3, first drawing in the process | {seconds(3):.2f} | |")
    for rows in (3, 1_000_000):
        print(f"| {rows:,} | {seconds(rows):.2f} | under 1 |")
