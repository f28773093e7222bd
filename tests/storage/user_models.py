"""Models that a user might write, with data whose values are easy to search for."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist

from platelet import load

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": RNG.normal(50, 3, 41), "group": RNG.choice(["north", "south", "east"], 41)})
ROWS["y"] = ROWS.x / 2 + (ROWS.group == "north") * 2 + RNG.normal(size=41)
ROWS["grade"] = np.where(ROWS.y + RNG.normal(size=41) > 25.5, "high", "low")
ROWS.index = [f"patient-{place}" for place in range(41)]
XY = ROWS[["x", "y"]]
SCHOOLS = {"J": 8, "sigma": RNG.uniform(2, 5, 8), "y": RNG.normal(size=8)}
QUICK = {"chains": 2, "draws": 300, "warmup": 200}


def standardised(x, y):
    level = pyro.sample("level", dist.Normal(y.mean(), 10.0))
    weight = pyro.sample("weight", dist.Normal(0.0, 3.0))
    pyro.deterministic("slope", weight / x.std())
    line = pyro.deterministic("line", level + weight * (x - x.mean()) / x.std())
    with pyro.plate("rows", len(x)):
        pyro.sample("obs", dist.Normal(line, 1.0), obs=y)


def grouped(group, y):
    centre = pyro.sample("centre", dist.Normal(25.0, 5.0))
    spread = pyro.sample("spread", dist.LogNormal(0.0, 0.5))
    with pyro.plate("groups", int(group.max()) + 1):
        level = pyro.sample("level", dist.Normal(centre, spread))
    with pyro.plate("rows", len(group)):
        pyro.sample("obs", dist.Normal(level[group], 1.5), obs=y)


def schools(J, sigma, y=None):
    centre = pyro.sample("centre", dist.Normal(0.0, 5.0))
    with pyro.plate("schools", J):
        effect = pyro.sample("effect", dist.Normal(centre, 3.0))
        pyro.sample("obs", dist.Normal(effect, sigma), obs=y)


def switched(y):
    level = pyro.sample("level", dist.Laplace(25.0, 0.1))
    switch = pyro.sample("switch", dist.Bernoulli(0.5))
    with pyro.plate("rows", len(y)):
        pyro.sample("obs", dist.Normal(level + switch, 6.0), obs=y)


def normal_mean(y):
    mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
    with pyro.plate("rows", len(y)):
        pyro.sample("obs", dist.Normal(mean, 1.0), obs=y)


def reloaded(posterior, folder, rows=False, model=None):
    return load(posterior.save(folder / "saved.fit", rows=rows), model)
