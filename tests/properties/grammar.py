"""What a generated model means, and its data. Each feature is about as frequent as in models that people write."""

from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd

LABELS = {  # the last of each is kept for a group that training did not have
    "codes": [0, 1, 2, 3, 4, 5],
    "from one": [1, 2, 3, 4, 5, 6],
    "text": ["ash", "elm", "fir", "oak", "yew", "box"],
    "renamed": ["west", "south", "north", "up", "east", "down"],
    "digits": ["2", "5", "10", "11", "30", "1"],
}
KINDS_OF_FLOWER = ["rose", "iris", "lily"]


def pick(rng, odds):
    """Draw a key of `odds`, in proportion to its value."""
    return rng.choices(list(odds), list(odds.values()))[0]


@dataclass(frozen=True)
class Model:
    """The features of a model. The fields before `n_groups` name it in reports."""

    family: str
    estimate: str = "bayes"
    link: bool = False  # a linear predictor under a link, in place of a conjugate prior
    noise: str | None = None
    prior_from_target: bool = False
    covariate: str | None = None
    matrix: str | None = None
    position: str | None = None
    lag: str | None = None
    groups: str | None = None
    population: str | None = None  # what the group effects share: nothing, a latent mean or a latent scale
    noncentred: bool = False
    labels: str | None = None
    second: str | None = None  # a second observed site
    panel: bool = False
    trials: str | None = None
    n_groups: int = 0
    n_columns: int = 0
    n_visits: int = 0
    n_switches: int = 0

    @property
    def linear(self):
        return self.family == "normal" or self.link

    @property
    def ordered(self):
        """Whether a row's distribution depends on where it stands."""
        return bool(self.position or self.lag)

    @property
    def lags_target(self):
        return self.lag in ("target", "target sliced")

    @property
    def needs_mcmc(self):
        return self.estimate == "bayes" and self.noise == "latent"

    @property
    def takes_new_groups(self):
        return bool(self.groups) and self.linear and (self.estimate == "bayes" or self.population == "scale")

    @property
    def columns(self):
        """The columns that the model reads, with the target last."""
        uses = {
            "g": self.groups,
            "h": self.groups in ("crossed", "pairs"),
            "x": self.covariate or self.groups == "slopes" or self.lag in ("covariate", "change", "running total"),
            "X": self.matrix,
            "trials": self.trials,
            "w": self.second == "column",
            "y": True,
        }
        return [name for name, used in uses.items() if used]

    def features(self):
        values = {field.name: getattr(self, field.name) for field in fields(self) if not field.name.startswith("n_")}
        return [name if value is True else f"{name}={value}" for name, value in values.items() if value]


def draw_model(rng, n):
    """Draw a model for `n` rows. Its other sizes are often `n` too, by coincidence."""
    draw = pick(rng, {_regression: 66, _generalised: 11, _conjugate: 16, _panel: 7})
    model = draw(rng)
    if model.groups:
        labels = pick(rng, {"text": 50, "codes": 32, "from one": 10, "digits": 8})
        model = replace(model, labels=labels, n_groups=rng.randint(3, 5) if model.linear else 2)
    if model.family == "binomial":
        model = replace(model, trials=pick(rng, {"scalar": 1, "column": 1}))
    return replace(
        model,
        n_columns=n if n <= 6 and rng.random() < 0.6 else rng.randint(2, 3),
        n_visits=n if n <= 6 and rng.random() < 0.6 else rng.randint(2, 4),
        n_switches=n if rng.random() < 0.4 else 4,
    )


def _predictors(rng):
    covariate = {None: 25, "raw": 25, "centred": 14, "standardised": 12, "origin": 5, "range": 3, "median": 3}
    covariate |= {"log": 4, "square": 3, "hinge": 2, "above mean": 2, "share": 2}
    return {
        "covariate": pick(rng, covariate),
        "matrix": pick(rng, {None: 78, "raw": 13, "standardised": 6, "unit rows": 3}),
        "position": pick(rng, {None: 88, "trend": 6, "fraction": 2, "centred": 1, "season": 3}),
        "groups": pick(rng, {None: 55, "intercepts": 26, "slopes": 8, "crossed": 5, "pairs": 6}),
    }


def _regression(rng):
    model = Model("normal", **_predictors(rng))
    estimate = pick(rng, {"bayes": 82, "map": 18})
    if estimate == "bayes":
        noise = pick(rng, {"constant": 76, "argument": 12, "precision": 11.5, "latent": 0.5})
        population = "mean" if noise != "precision" and rng.random() < 0.5 else None
    else:
        noise = pick(rng, {"constant": 50, "latent": 42, "through python": 8})
        population = "scale" if noise == "constant" and rng.random() < 0.8 else None
    if model.groups:
        noncentred = (estimate == "bayes" or population == "scale") and rng.random() < 0.35
        model = replace(model, population=population, noncentred=noncentred)
    if estimate == "bayes" and noise == "constant" and rng.random() < 0.04:
        model = replace(model, position="switch")
    lag = {None: 87, "target": 3, "target sliced": 4, "covariate": 3, "change": 1, "running total": 2}
    model = replace(model, estimate=estimate, noise=noise, lag=pick(rng, lag), prior_from_target=rng.random() < 0.08)
    second = pick(rng, {None: 86, "column": 9, "covariate": 3, "sample": 2})
    if noise not in ("constant", "argument") or model.lags_target or (second == "covariate" and not model.covariate):
        second = None
    return replace(model, second=second)


def _generalised(rng):
    family = pick(rng, {"bernoulli": 5, "poisson": 3, "binomial": 2})
    return Model(family, estimate="map", link=True, **_predictors(rng))


def _conjugate(rng):
    family = pick(rng, {"bernoulli": 3, "binomial": 3, "poisson": 3, "categorical": 1})
    if family == "categorical":
        return Model(family)
    exposure = pick(rng, {None: 4, "raw": 4, "share": 2}) if family == "poisson" else None
    if rng.random() < 0.4:
        return Model(family, covariate=exposure, groups="intercepts")
    return Model(family, covariate=exposure, estimate=pick(rng, {"bayes": 4, "map": 1}))


def _panel(rng):
    covariate = pick(rng, {"raw": 2, "centred": 1, "standardised": 1})
    return Model("normal", noise="constant", panel=True, covariate=covariate, noncentred=rng.random() < 0.25)


class Rows(dict):
    """Columns of equal length, with labels as codes and gaps as NaN."""

    @property
    def count(self):
        return len(self["y"])

    def take(self, index):
        return Rows({name: column[index] for name, column in self.items()})

    def then(self, other):
        return Rows({name: np.concatenate([column, other[name]]) for name, column in self.items()})

    def repeated(self, weights):
        return self if weights is None else self.take(np.repeat(np.arange(self.count), weights))


@dataclass(frozen=True)
class Data:
    train: Rows
    new: Rows  # further rows of known groups
    strangers: Rows  # the same, with the last in a new group
    last: Rows  # one row to predict after an update
    weights: np.ndarray | None
    constants: dict  # arguments that do not vary by row
    container: str

    @property
    def gaps(self):
        return bool(np.isnan(self.train["y"]).any())

    def features(self):
        flags = {"weights": self.weights is not None, "gaps": self.gaps, self.container: True}
        return [name for name, present in flags.items() if present] + [f"rows={self.train.count}+{self.new.count}"]


def draw_data(rng, model, n):
    numbers = np.random.default_rng(rng.getrandbits(32))
    m = pick(rng, {2: 3, 3: 4, model.n_groups or 4: 2, min(n, 6): 2})
    rows = _draw_rows(rng, numbers, model, n, m + 1)
    train, new = rows.take(np.arange(n)), rows.take(np.arange(n, n + m))
    if not (model.lags_target or model.prior_from_target) and rng.random() < 0.15:
        train["y"].flat[numbers.choice(train["y"].size, 1 + (n > 8), replace=False)] = np.nan
    strangers = new.take(np.arange(m))
    if model.takes_new_groups:
        strangers["g"][-1] = model.n_groups
    weights = numbers.permutation(np.arange(n) % 3 + 1) if not model.ordered and rng.random() < 0.16 else None
    constants = {}
    if model.noise == "argument":
        constants["sigma"] = rng.choice([0.75, 2, n])
    if model.second == "sample":
        constants["controls"] = numbers.normal(1, 1, 7).round(2)  # a length that the rows never have
    container = pick(rng, {"arrays": 4, "lists": 2, "frame": 4})
    return Data(train, new, strangers, rows.take([n + m]), weights, constants, container)


def _draw_rows(rng, numbers, model, n, further):
    """Draw `n` training rows, which show every group, and `further` rows whose covariates have drifted."""
    total, size = n + further, model.n_groups or 1
    drift = np.arange(total) >= n

    def codes(size):
        return np.r_[numbers.permutation(np.arange(n) % size), numbers.integers(size, size=further)]

    g = codes(size)
    h = codes(3)
    if model.groups == "pairs":  # the first team never plays away
        h = np.array([rng.choice([team for team in range(1, size) if team != home]) for home in g])
    x = (numbers.uniform(0.5, 4, total) + drift).round(3)
    matrix = (numbers.normal(0.5, 1, (total, model.n_columns)) + drift[:, None] / 2).round(3)
    trials = numbers.integers(3, 12, total)
    if model.trials == "scalar":
        first = n if rng.random() < 0.5 else 8
        trials = np.where(drift, first + 3 * (rng.random() < 0.3), first)
    signal = 0.6 * (x - 2) * ("x" in model.columns) + numbers.normal(0, 1, size)[g]
    chance = 1 / (1 + np.exp(-signal))
    y = {
        "normal": (1 + signal + numbers.normal(0, 1, total)).round(3),
        "bernoulli": numbers.binomial(1, chance),
        "binomial": numbers.binomial(trials, chance),
        "poisson": numbers.poisson(4 * chance),
        "categorical": numbers.integers(3, size=total),
    }[model.family].astype(float)
    if model.panel:
        y = (y[:, None] + numbers.normal(0, 1, (total, model.n_visits))).round(3)
    drawn = {"g": g, "h": h, "x": x, "X": matrix, "trials": trials, "w": numbers.normal(1, 1, total).round(3), "y": y}
    return Rows({name: drawn[name] for name in model.columns})


def present(model, rows, constants, container):
    """The rows as a user holds them: with labels, scalars, and None or NaN in the gaps."""
    columns = dict(rows)
    for name in {"g", "h"} & set(rows):
        columns[name] = np.array(LABELS[model.labels])[rows[name]]
    if "y" in rows and model.family == "categorical":
        columns["y"] = np.array([None if np.isnan(code) else KINDS_OF_FLOWER[int(code)] for code in rows["y"]])
    elif "y" in rows and model.family != "normal" and not np.isnan(rows["y"]).any():
        columns["y"] = rows["y"].astype(int)
    if model.trials == "scalar" and "trials" in rows:
        constants = constants | {"trials": int(columns.pop("trials")[0])}
    if container == "frame" and not constants and all(column.ndim == 1 for column in columns.values()):
        return pd.DataFrame(columns)
    if container == "lists":
        columns = {name: column if column.ndim > 1 else _as_list(column) for name, column in columns.items()}
    return columns | constants


def _as_list(column):
    return [None if pd.isna(cell) else cell for cell in column.tolist()]
