# %% [markdown]
# # 2. The candy
#
# This example is Russell and Norvig's. Candy comes in cherry and lime, in wrappers that look alike. There are five
# kinds of bag, h1 to h5, which hold 0, 25, 50, 75 and 100% lime. You have one bag, and do not know which kind.
#
# The unknown is now one of five hypotheses, so Bayes' rule is a short sum.

# %%
import pyro
import pyro.distributions as dist
import torch

from platelet import fit, learning_curve


def candy(n):
    prior = torch.tensor([0.1, 0.2, 0.4, 0.2, 0.1])
    lime_share = torch.tensor([0.0, 0.25, 0.5, 0.75, 1.0])
    bag = pyro.sample("bag", dist.Categorical(prior), infer={"states": ["h1", "h2", "h3", "h4", "h5"]})
    with pyro.plate("candies", n):
        pyro.sample("flavor", dist.Bernoulli(lime_share[bag]), infer={"states": ["cherry", "lime"]})


# %% [markdown]
# Unwrap two limes. The prior favours h3 and the likelihood h5; their product favours h4.

# %%
picture = fit(candy, {"flavor": ["lime", "lime"]}).plot()
picture.save("candy_bags.png")
picture

# %% [markdown]
# Keep unwrapping limes. The first one rules out h1, and h5 takes the lead at the third.

# %%
limes = {"flavor": ["lime"] * 10}
picture = learning_curve(candy, limes, "bag").plot(estimate="bayes")
picture.save("candy_hypotheses.png")
picture

# %% [markdown]
# What is the next candy? ML and MAP each bet on one bag, so their predictions jump. Bayes lets every bag vote,
# weighted by its posterior. After three limes MAP is certain of lime, while Bayes gives it 0.8.

# %%
curve = learning_curve(candy, limes, "flavor")
print(curve)
picture = curve.plot()
picture.save("candy_predictions.png")
picture

# %% [markdown]
# Before any candy, all bags are equally likely to have given the data, so ML has no answer.
#
# Certainty has a price. One cherry after 150 limes makes h5 impossible, exactly, and h4 takes its place.

# %%
print(fit(candy, {"flavor": ["lime"] * 150 + ["cherry"]}).probs("bag"))

# %% [markdown]
# **Try it.** Suppose that the bag really holds 90% lime, which is none of the five. Where does the posterior go
# after 300 candies, and how good is the prediction?
