"""Draw the pictures in docs/images: `python docs/make_gallery.py`."""

from pathlib import Path

import pyro
import pyro.distributions as dist
import torch

from platelet import diagram
from platelet.models import bayes_net, candy, coin, gaussian_mixture, naive_bayes


def plate_of_three():
    theta = pyro.sample("theta", dist.Normal(0.0, 1.0))
    with pyro.plate("rows", 3):
        x = pyro.sample("x", dist.Normal(0.0, 1.0))
        pyro.sample("y", dist.Normal(x, 1.0))
        pyro.sample("z", dist.Normal(x + theta, 1.0))


def lda(topics=5, documents=100, words=200, vocabulary=1000):
    with pyro.plate("topics", topics):
        phi = pyro.sample("phi", dist.Dirichlet(torch.full((vocabulary,), 0.1)))
    with pyro.plate("documents", documents):
        theta = pyro.sample("theta", dist.Dirichlet(torch.full((topics,), 0.5)))
        with pyro.plate("words", words):
            z = pyro.sample("z", dist.Categorical(theta))
            pyro.sample("w", dist.Categorical(phi[z]))


def item_response():
    students, items = pyro.plate("students", 30, dim=-2), pyro.plate("items", 12, dim=-1)
    sigma = pyro.sample("sigma", dist.HalfNormal(1.0))
    with students:
        ability = pyro.sample("ability", dist.Normal(0.0, 1.0))
    with items:
        difficulty = pyro.sample("difficulty", dist.Normal(0.0, sigma))
    with students, items:
        pyro.sample("correct", dist.Bernoulli(logits=ability - difficulty))


def hierarchical_regression(group, x, y):
    mu = pyro.sample("mu", dist.Normal(0.0, 5.0))
    tau = pyro.sample("tau", dist.HalfNormal(1.0))
    beta = pyro.sample("beta", dist.Normal(0.0, 5.0))
    sigma = pyro.param("sigma", torch.tensor(1.0), constraint=dist.constraints.positive)
    with pyro.plate("groups", int(group.max()) + 1):
        alpha = pyro.sample("alpha", dist.Normal(mu, tau))
    with pyro.plate("rows", len(y)):
        eta = pyro.deterministic("eta", alpha[group] + beta * x)
        pyro.sample("y", dist.Normal(eta, sigma), obs=y)


def varying_intercepts(group, y):
    mu = pyro.sample("mu", dist.Normal(0.0, 5.0))
    with pyro.plate("groups", int(group.max()) + 1):
        alpha = pyro.sample("alpha", dist.Normal(mu, 1.0))
    with pyro.plate("rows", len(y)):
        pyro.sample("y", dist.Normal(alpha[group], 1.0), obs=y)


def hidden_markov(x, states=3):
    start = pyro.sample("pi", dist.Dirichlet(torch.ones(states)))
    with pyro.plate("hidden states", states):
        transition = pyro.sample("A", dist.Dirichlet(torch.ones(states)))
        mu = pyro.sample("mu", dist.Normal(0.0, 5.0))
    probabilities = start
    for t in pyro.markov(range(len(x))):
        z = pyro.sample(f"z_{t}", dist.Categorical(probabilities))
        pyro.sample(f"x_{t}", dist.Normal(mu[z], 1.0), obs=x[t])
        probabilities = transition[z]


def pictures():
    rows = {"group": [0, 0, 1, 1, 2], "y": [0.2, 0.4, None, 1.1, 2.0]}
    flips = {"flip": ["heads"] * 9 + ["tails"] * 11}
    birds = {
        "species": ["Adelie", "Gentoo", "Adelie", "Chinstrap"] * 5,
        "island": ["Dream", "Biscoe", "Biscoe", "Dream"] * 5,
        "mass": [3.7 + row / 13 for row in range(20)],
        "sex": ["female", "male", None, "female"] * 5,
    }
    classifier = diagram(naive_bayes(birds, "species"), birds)
    alarms = [("burglary", "alarm"), ("quake", "alarm"), ("alarm", "John"), ("alarm", "Mary")]
    nights = {name: ["no", "yes"] * 10 for name in ("burglary", "quake", "John", "Mary")}
    points = {"width": [row / 7 for row in range(20)], "height": [row % 3 + row / 9 for row in range(20)]}
    mixture = diagram(gaussian_mixture(points, 3), points)
    return {
        "coin": diagram(coin(), flips),
        "coin-learning": diagram(coin(), flips).learning(),
        "candy": diagram(candy(), {"flavor": ["lime"] * 10}, unroll="both"),
        "naive-bayes": classifier,
        "naive-bayes-learning": classifier.learning("species"),
        "bayes-net": diagram(bayes_net(alarms, nights, hidden={"alarm": 2}), nights),
        "mixture": mixture,
        "mixture-learning": mixture.learning("cluster"),
        "plates": diagram(plate_of_three, unroll="both"),
        "lda": diagram(lda, observed="w", hyperparameters=True),
        "item-response": diagram(item_response, observed="correct"),
        "hierarchical-regression": diagram(hierarchical_regression),
        "distributions": diagram(hierarchical_regression, distributions=True),
        "groups": diagram(varying_intercepts, rows, unroll="both"),
        "hmm": diagram(hidden_markov, n=50),
        "hmm-unrolled": diagram(hidden_markov, n=50, unroll=True),
    }


if __name__ == "__main__":
    for name, picture in pictures().items():
        picture.save(Path(__file__).parent / "images" / f"{name}.svg")
