"""Concept learning: the target is true exactly when a conjunction of Boolean columns is.

    P(hypothesis) ∏ₙ P(xₙ) [targetₙ = hypothesis(xₙ)]

Each column is left out, required or forbidden, so d columns give 3ᵈ hypotheses. The prior is uniform and the labels
have no noise, so the posterior is uniform over the hypotheses that agree with every row: the version space.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

import pyro
import pyro.distributions as dist
import torch

from platelet.errors import LimitError
from platelet.models.columns import avoiding, binary_states, find_column, read_table, taking

MOST_COLUMNS = 11


def conjunction(data: Any, target: str) -> Callable[[int], None]:
    """Every column has two states, of which the second counts as true: 1, True, "yes"."""
    table = read_table(data)
    target = find_column(table, target).name
    columns = [name for name in table.columns if name != target]
    if len(columns) > MOST_COLUMNS:
        raise LimitError(
            f"{len(columns)} columns have {3 ** len(columns):,} conjunctions, and the posterior lists them all. "
            f"Keep {MOST_COLUMNS} columns at most."
        )
    states = {name: binary_states(table, name) for name in table.columns}
    literals = product(*((None, name, f"¬{name}") for name in columns))
    hypotheses = [" ∧ ".join(filter(None, chosen)) or "always" for chosen in literals]
    # Column j has two bits: 4ʲ stands for false and 2·4ʲ for true. A hypothesis is the set of values that it rules out.
    ruled_out = [sum(bits) for bits in product(*((0, 4**j, 2 * 4**j) for j in range(len(columns))))]
    own = avoiding(states)

    def model(n: int) -> None:
        uniform = dist.Categorical(torch.ones(len(hypotheses)))
        hypothesis = pyro.sample(own("hypothesis"), uniform, infer={"states": hypotheses})
        with pyro.plate("rows", n):
            row = torch.zeros(())
            for j, name in enumerate(columns):
                x = pyro.sample(name, dist.Bernoulli(0.5), infer={"states": states[name]})
                row = row + (1 + x) * 4**j
            holds = (torch.tensor(ruled_out)[hypothesis] & row.long()) == 0
            pyro.sample(target, dist.Bernoulli(holds.double()), infer={"states": states[target]})

    return taking(model, table, states, target=target)
