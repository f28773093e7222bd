# %% [markdown]
# # 5. Write your own model
#
# A model is a plain Pyro function. Write the priors, open a plate for the rows, and say how one row comes about.
#
# Suppose that a shop counts its customers each day, and thinks that warm days bring more.

# %%
import numpy as np
import pyro
import pyro.distributions as dist
import torch

from platelet import explain, fit, simulate


def shop(warmth, customers):
    base = pyro.sample("base", dist.Normal(2.0, 1.0))
    slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
    with pyro.plate("days", len(warmth)):
        pyro.sample("count", dist.Poisson(torch.exp(base + slope * warmth)), obs=customers)


# %% [markdown]
# Test a new model on data whose answer you know. `simulate` runs it forwards, here with both parameters fixed.
# Columns go to the function's arguments by name.

# %%
days = simulate(shop, {"warmth": np.linspace(-2, 2, 40), "base": 2.0, "slope": 0.5})
print(days.head())

# %% [markdown]
# `explain` says how Platelet reads the function, and what it will do. A normal prior and a Poisson count have no
# closed form together, so it will sample.

# %%
print(explain(shop, days))

# %%
posterior = fit(shop, days)
print(posterior)

# %% [markdown]
# The estimates should lie within a couple of sd of 2 and 0.5. An `r_hat` near 1 says that the sampler's chains
# agree. Had they not, the heading would say so.
#
# A prediction carries both kinds of doubt: about the parameters, and about the day itself.

# %%
print(posterior.predict("count", {"warmth": [-1.0, 0.0, 3.0]}))
picture = posterior.plot(kind="bands")
picture.save("shop_bands.png")
picture

# %% [markdown]
# A fit can converge even though the model is wrong. So draw the data again from the fit, and see whether the real
# data looks like one of the copies. Suppose that the shop had been shut on every fourth day.

# %%
shut = days.assign(customers=days["customers"].where(days.index % 4 != 0, 0))
picture = fit(shop, shut, estimate="map").plot(kind="check", replicates=15)
picture.save("shop_check.png")
picture

# %% [markdown]
# The real data has far more zeros than any copy, so the model lacks something.
#
# **Try it.** Give each day a hidden `is_open`, drawn from a Bernoulli whose probability has a Beta prior, and a
# rate of 0.01 when it is shut. Platelet sums it out for you. Does the check pass now?
