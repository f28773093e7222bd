"""Rows with a known noise for each builder. A signal is the spread of the means, in sds of the noise."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import ndtr

from platelet import fit, models


@dataclass(frozen=True)
class Case:
    """The column `y` is normal about `mean`, given the others and the hidden states. Its sd is 1."""

    draw: Callable  # (rng, rows, signal) -> a frame with those two columns
    build: Callable
    noise: Callable  # of a posterior
    few: int  # rows
    is_exact: bool = False
    site: str = "y"
    new: int = 40  # rows

    def fit(self, rows, **options):
        rows = rows.drop(columns="mean")
        sampling = {} if self.is_exact or "estimate" in options else {"chains": 1, "draws": 150, "warmup": 150}
        return fit(self.build(rows), rows, progress=False, **sampling, **options)

    def coverage(self, rng, count, signal):
        """The chance that a new row falls in its 90% interval, after one data set."""
        rows = self.draw(rng, count + self.new, signal)
        new = rows[count:]
        ends = self.fit(rows[:count]).predict(self.site, new.drop(columns=["y", "mean"])).interval(0.9)
        low, high = (end.reshape(self.new, -1)[:, -1] - new["mean"].to_numpy() for end in ends)
        return np.mean(ndtr(high) - ndtr(low))


def frame(rng, mean, **columns):
    return pd.DataFrame(columns | {"y": mean + rng.normal(size=len(mean)), "mean": mean})


def line(rng, rows, signal, size=7):
    x = rng.normal(size=(rows, size))
    return frame(rng, x @ rng.normal(0, signal / size**0.5, size), **{f"x{j}": x[:, j] for j in range(size)})


def curve(rng, rows, signal):
    x = rng.uniform(-1, 1, rows)
    return frame(rng, np.polynomial.legendre.legval(x, rng.normal(0, signal, 5)), x=x)


def classes(rng, rows, signal):
    codes = np.arange(rows) % 3
    return frame(rng, rng.normal(0, signal, 3)[codes], g=np.array(["a", "b", "c"])[codes])


def switched_lines(rng, rows, signal):
    codes, x = np.arange(rows) % 2, rng.normal(size=rows)
    level, slope = rng.normal(0, signal, (2, 2))[:, codes]
    return frame(rng, level + slope * x, g=np.array(["a", "b"])[codes], x=x)


def groups(rng, rows, signal):
    codes, x = np.arange(rows) % 4, rng.normal(size=(2, rows))
    mean = rng.normal(0, signal, 4)[codes] + rng.normal(0, signal, 2) @ x
    return frame(rng, mean, g=np.array(list("abcd"))[codes], u=x[0], v=x[1])


def clusters(rng, rows, signal, stay=0.5):
    side = 2 * (np.cumsum(rng.random(rows) > stay) % 2) - 1
    return frame(rng, signal * side, x=signal * side + rng.normal(size=rows))


def factor(rng, rows, signal):
    score = signal * rng.normal(size=rows)
    return frame(rng, score, u=score + rng.normal(size=rows), v=rng.normal(size=rows) - score)


def site(name, power=1.0):
    return lambda posterior: np.sort(np.ravel(posterior.mean(name)) ** power)


def widths(name):
    return lambda posterior: np.sort(np.linalg.eigvalsh(posterior.mean(name)).ravel() ** -0.5)


def mixture(covariance, noise):
    return Case(clusters, lambda rows: models.gaussian_mixture(rows, 2, covariance), noise, 20, site="x")


NOISE, TAU = site("noise"), site("tau_y", -0.5)
CASES = {
    "linear": Case(line, lambda rows: models.linear_regression(rows, "y"), NOISE, 12, True),
    "polynomial": Case(curve, lambda rows: models.polynomial_regression(rows, "y", 4), NOISE, 10, True),
    "naive_bayes": Case(classes, lambda rows: models.naive_bayes(rows, "g"), TAU, 12, True),
    "bayes_net": Case(switched_lines, lambda rows: models.bayes_net([("g", "y"), ("x", "y")], rows), TAU, 12, True),
    "hierarchical": Case(groups, lambda rows: models.hierarchical_regression(rows, "y", "g"), NOISE, 12),
    "latent_classes": Case(clusters, lambda rows: models.latent_classes(rows, 2), TAU, 20),
    "hmm": Case(partial(clusters, stay=0.7), lambda rows: models.hmm(rows, 2), TAU, 20),
    "full": mixture("full", widths("precisions")),
    "tied": mixture("tied", widths("precision")),
    "diagonal": mixture("diagonal", site("precisions", -0.5)),
    "spherical": mixture("spherical", site("precisions", -0.5)),
    "pca": Case(factor, lambda rows: models.probabilistic_pca(rows, 1), NOISE, 12, site="x", new=8),
}
