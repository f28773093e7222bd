# %% [markdown]
# # 1. The coin
#
# A coin comes up heads with an unknown probability θ. You flip it a few times. What will the next flip be?
#
# Treat θ as one more random variable, and learning becomes inference: find P(θ | flips). The model says how the
# data came about. First θ is drawn from a prior, and then every flip is drawn given θ.

# %%
import pyro
import pyro.distributions as dist

from platelet import compare, fit, learning_curve


def coin(n):
    theta = pyro.sample("theta", dist.Beta(2.0, 2.0))
    with pyro.plate("flips", n):
        pyro.sample("flip", dist.Bernoulli(theta), infer={"states": ["tails", "heads"]})


# %% [markdown]
# The data goes to the site of the same name. Beta(2, 2) is worth two heads and two tails, so after five heads and
# one tail the posterior is Beta(7, 3).

# %%
flips = ["heads", "heads", "heads", "tails", "heads", "heads"]
posterior = fit(coin, {"flip": flips})
print(posterior)

# %%
picture = posterior.plot()
picture.save("coin.png")
picture

# %% [markdown]
# The posterior is the prior times the likelihood, so it lies between them. The picture holds three answers:
#
# - **Maximum likelihood (ML)** takes the peak of the likelihood: 5/6.
# - **Maximum a posteriori (MAP)** takes the peak of the posterior: 6/8.
# - **Bayes** picks no θ at all. It averages over the whole posterior: 7/10.

# %%
print(compare(coin, {"flip": flips}, "flip"))

# %% [markdown]
# After three heads, ML says that tails is impossible. The other two keep some doubt. As flips accumulate, the
# likelihood narrows, the prior counts for less, and the three agree.

# %%
many = flips + ["tails", "heads", "heads"] * 100
curve = learning_curve(coin, {"flip": many}, "flip", sizes=[0, 1, 2, 3, 4, 6, 10, 16, 30, 60, 120, 300])
picture = curve.plot()
picture.save("coin_curve.png")
picture

# %% [markdown]
# **Try it.** Change the prior to Beta(1, 1). Which two answers now coincide? Change it to Beta(50, 50). How many
# flips does it take to overrule that?
