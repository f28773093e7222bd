"""Draw rows from a network, parents first."""

from collections.abc import Collection, Mapping

import numpy as np

from platelet.networks.definition import Definition


def draw_rows(
    definition: Definition,
    nodes: Collection[str],
    n: int,
    random: np.random.Generator,
    likelihoods: Mapping[str, np.ndarray],
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Codes by node, and each row's log weight.

    A node with evidence is drawn from its table times its likelihood, and the row's weight takes up that
    product's total. For an observed state this is likelihood weighting.
    """
    codes: dict[str, np.ndarray] = {}
    log_weights = np.zeros(n)
    for node in definition.order:
        if node not in nodes:
            continue
        table = definition.tables[node]
        row = np.zeros(n, np.intp)
        for parent, size in zip(definition.parents[node], table.shape, strict=False):
            row *= size
            row += codes[parent]
        bounds = (table * likelihoods.get(node, 1.0)).reshape(-1, table.shape[-1]).cumsum(-1)
        totals = bounds[:, -1]
        if node in likelihoods:
            with np.errstate(divide="ignore"):
                log_weights += np.log(totals)[row]
        # After the division the last possible state ends at exactly 1, so no impossible state is drawn.
        bounds = bounds / np.where(totals > 0, totals, 1.0)[:, None]
        uniform = random.random(n)
        codes[node] = np.zeros(n, np.min_scalar_type(-table.shape[-1]))
        for bound in bounds.T[:-1]:
            codes[node] += uniform >= bound[row]
    return codes, log_weights
