# %% [markdown]
# # 6. Hidden variables and EM
#
# If every row came with its cluster, fitting a mixture would be counting and averaging. If the clusters' shapes
# were known, assigning rows would be Bayes' rule. Neither is known, so expectation-maximisation takes turns:
#
# - **E-step:** given the parameters, find each cluster's responsibility for each row.
# - **M-step:** fit each cluster to all the rows, weighted by those responsibilities.
#
# Here are petals from three species of iris, with the species withheld.

# %%
import numpy as np
import pandas as pd
from sklearn.datasets import load_iris

from platelet import diagram, fit
from platelet.models import gaussian_mixture

iris = load_iris()
petals = pd.DataFrame(iris.data[:, 2:], columns=["length", "width"])
mixture = gaussian_mixture(petals, components=3)
picture = diagram(mixture, petals)
picture.save("mixture.svg")
picture

# %% [markdown]
# `cluster` is unshaded and inside the plate of rows: a hidden variable for each row. Start from a poor guess, and
# watch the steps. A dot's colour blends the clusters by their responsibilities.

# %%
guess = {"weights": np.ones(3) / 3, "means": [[2.0, 2.0], [4.0, 0.5], [6.0, 1.5]], "precisions": 2 * np.eye(2)}
posterior = fit(mixture, petals, estimate="ml", init=guess)
picture = posterior.plot(kind="mixture", steps=[0, 1, 5, 40])
picture.save("em_steps.png")
picture

# %% [markdown]
# No step lowers the likelihood. But EM only climbs the hill that it starts on, so without `init=` Platelet tries
# several starts and keeps the best.

# %%
picture = posterior.plot(kind="trace")
picture.save("em_climb.png")
picture

# %% [markdown]
# How well do the clusters match the species that EM never saw? Their numbers are arbitrary: swapping two clusters
# gives the same likelihood.

# %%
clusters = posterior.probs("cluster").idxmax(axis=1).rename("cluster")
print(pd.crosstab(pd.Series(iris.target_names[iris.target], name="species"), clusters))

# %% [markdown]
# A missing cell is one more hidden variable. Given a length alone, the width is integrated out, and a flower on
# the border could belong to either cluster.

# %%
print(posterior.predict("cluster", {"length": [4.9]}))

# %% [markdown]
# **Try it.** Fit eight components by ML, and read `.notes`. A cluster that shrinks onto a few points has an
# unbounded likelihood. Why does `estimate="map"` not suffer from that?
