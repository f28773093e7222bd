# %% [markdown]
# # 8. Why likelihood alone picks the complete graph
#
# So far the graph was given. To learn it, give every graph a score and search for the best. The obvious score is
# the likelihood. Try it on 200 rows from a chain of five variables, which has four edges.

# %%
import itertools

import numpy as np
import pandas as pd

from platelet import fit, learn_structure, score_structure
from platelet.draw.plots import Plot
from platelet.models import bayes_net

random = np.random.default_rng(0)


def chain(count):
    """Each variable copies the one before it, but errs one time in five."""
    errors = random.random((count, 5)) < [0.5, 0.2, 0.2, 0.2, 0.2]
    return pd.DataFrame(errors.cumsum(axis=1) % 2, columns=list("ABCDE"))


rows = chain(200)
greedy = learn_structure(rows, score="loglik")
print(greedy)
picture = greedy.draw()
picture.save("complete_graph.svg")
picture

# %% [markdown]
# It takes all ten edges. A table with one more parent can ignore that parent, so an edge never lowers the maximum
# likelihood. In a finite sample it nearly always raises it, because chance leaves some dependence to fit.
#
# Add the four true edges and then the six false ones, and score each graph in three ways. BIC charges half of
# ln(rows) for each parameter. The third line is what we really want: the likelihood of rows that are still to come.

# %%
true_edges = list(itertools.pairwise("ABCDE"))
edges = true_edges + [edge for edge in itertools.combinations("ABCDE", 2) if edge not in true_edges]
fresh = chain(5000)
scores = {}
for count in range(4, 11):
    fitted = fit(bayes_net(edges[:count], rows), rows, estimate="map")
    scores[count] = {
        "log-likelihood": score_structure(edges[:count], rows, score="loglik"),
        "BIC": score_structure(edges[:count], rows, score="bic"),
        "log-likelihood of 200 new rows": 200 * fitted.log_prob(fresh).mean(),
    }
table = pd.DataFrame(scores).T.rename_axis("edges")
print(table.round(1))

picture = Plot.of()
for name, values in (table - table.loc[4]).items():
    picture.axes[0].plot(values, marker="o", label=name)
picture.axes[0].set(xlabel="edges", ylabel="gain over the true graph")
picture.finished().save("scores.png")
picture

# %% [markdown]
# The false edges help on the training rows and hurt on new ones. BIC sees this from the training rows alone.
#
# The Bayesian score needs no added penalty. It averages the likelihood over the tables' prior, and a graph with
# needless parameters spreads that prior over many tables that fit badly. BIC approximates it for large samples.

# %%
for score in ("bic", "bdeu"):
    found = learn_structure(rows, score=score)
    print(score, sorted("".join(sorted(edge)) for edge in found.graph.edges))
picture = found.draw()
picture.save("chain.svg")
picture

# %% [markdown]
# The edges have no arrowheads. A → B → C, A ← B → C and A ← B ← C allow the same distributions, so no amount of
# observation can tell them apart.
#
# **Try it.** Use 20 rows, and then 20,000. Which way does BIC err when rows are few? Does the likelihood ever stop
# choosing the complete graph?
