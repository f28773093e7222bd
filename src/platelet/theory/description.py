"""Learning as compression: the bits that it takes to send a hypothesis, and then the data with its help."""

import math
from typing import NamedTuple

from platelet.api.posterior import Posterior
from platelet.errors import NotApplicableError
from platelet.tracing import isolated


class DescriptionLength(NamedTuple):
    hypothesis: float
    data: float
    total: float


def description_length(posterior: Posterior) -> DescriptionLength:
    """In bits. Under ML and MAP the code has two parts, and the data takes -log₂ of its likelihood.

    A discrete parameter takes -log₂ of its prior, or under ML of a uniform one. A continuous one takes ½ log₂(rows),
    which is the precision that the rows justify. Under Bayes no hypothesis is sent, and the data takes -log₂ of the
    evidence. Continuous data is coded to a precision of one unit, so only differences between models mean anything.
    """
    is_bayes = posterior.estimate == "bayes"
    log_data = posterior.log_evidence if is_bayes else posterior.log_likelihood
    if log_data is None:
        needed = "evidence" if is_bayes else "likelihood"
        raise NotApplicableError(f"A description length needs the {needed}, and {posterior.method!r} gives none here.")
    hypothesis = 0.0 if is_bayes else _hypothesis_nats(posterior) / math.log(2)
    data = (0 - log_data) / math.log(2)  # never -0.0
    return DescriptionLength(hypothesis, data, hypothesis + data)


def _hypothesis_nats(posterior: Posterior) -> float:
    posterior.require_rows("A two-part description length")
    program = posterior.program
    point = {name: values[0] for name, values in posterior.result.belief.samples.items()}
    discrete = [site for name, site in program.sites.items() if name in point and site.is_discrete]
    cells = [math.prod(site.cell_shape) for site in discrete]
    rows = program.n_rows if program.weights is None else float(program.weights.sum())
    nats = (posterior.n_parameters - sum(cells)) / 2 * math.log(max(rows, 1))
    if posterior.estimate == "ml":
        return nats + sum(count * math.log(site.n_states or 1) for site, count in zip(discrete, cells, strict=True))
    with isolated():
        return nats - sum(float(program.at(point).log_prob(site, point[site.name]).sum()) for site in discrete)
