"""Regression: the target's distribution depends on a weighted sum of its row's predictors.

    linear, polynomial   P(precision) P(weights | precision) ∏ₙ Normal(yₙ | weights · xₙ, precision)
    logistic             P(weights) ∏ₙ Categorical(yₙ | softmax(weights · xₙ))

The predictors are standardised, so that one prior suits them all. The normal models' priors are conjugate, so their
posteriors, predictions and evidence are exact.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from platelet.data import Table
from platelet.errors import DataError, listing, whole_number
from platelet.models.columns import positive, read_table
from platelet.models.predictors import Design, one_feature, read_design
from platelet.models.priors import PILOT_ROWS, SHAPE, NormalGamma, Pilot, regression_prior
from platelet.models.weighting import scaled_to_data

MOST_CLASSES = 100


Basis = Callable[[Mapping[str, Tensor], int], Tensor]  # from the columns and their length to a design, ones first


def _prior(table: Table, design: Design, basis: Basis, size: int, worth: float | None) -> NormalGamma:
    """One that is `worth` so many rows as wide as the target. By default, one scaled to the least-squares noise."""
    if worth is not None:
        return NormalGamma(positive("prior", worth) * design.target.variance / 2, worth)
    pilot = Pilot.of(table, design.target, max(PILOT_ROWS, 4 * size))
    columns = {feature.name: torch.from_numpy(pilot.values(feature)) for feature in design.features}
    return regression_prior(pilot, design.target, basis(columns, len(pilot.places)).double().numpy())


def _normal_rows(design: Design, x: Tensor, names: Sequence[str], prior: NormalGamma) -> Tensor:
    """The priors and the plate."""
    y = design.target
    precision = pyro.sample(design.own("precision"), dist.Gamma(SHAPE, float(prior.rate)))
    belief = dist.Normal(torch.zeros(len(names)), (float(prior.worth) * precision) ** -0.5)
    weights = pyro.sample(design.own("weights"), belief.to_event(1), infer={"axes": [names]})
    noise = pyro.deterministic(design.own("noise"), precision**-0.5)
    with pyro.plate("rows", len(x)):
        pyro.sample(y.name, dist.Normal(y.centre + x @ weights, noise))
    return weights


@scaled_to_data
def linear_regression(
    data: Any,
    target: str,
    predictors: Sequence[str] | None = None,
    prior: float | None = None,
    types: Mapping[str, str] | None = None,
) -> Callable[..., None]:
    """By default every other column is a predictor. `intercept`, `slopes` and `noise` are in the data's units."""
    table = read_table(data)
    y = one_feature(table, target, "gaussian")
    design = read_design(table, y, predictors, types)
    basis, names = partial(design.matrix, with_level=True), ["level", *design.names]
    belief = _prior(table, design, basis, len(names), prior)

    def model(n: int, /, **columns: Tensor) -> None:
        weights = _normal_rows(design, basis(columns, n), names, belief)
        slopes = design.slopes(weights[1:])
        pyro.deterministic(design.own("intercept"), y.centre + weights[0] - (slopes * design.centres).sum())

    return design.attach(model, table)


@scaled_to_data
def polynomial_regression(
    data: Any, target: str, degree: int, predictor: str | None = None, prior: float | None = None
) -> Callable[..., None]:
    """The weights are those of Legendre polynomials, which stay apart where plain powers would look alike."""
    degree = whole_number("degree", degree, 0)
    table = read_table(data)
    y = one_feature(table, target, "gaussian")
    others = [predictor] if predictor else [name for name in table.columns if name != y.name]
    if len(others) != 1:
        raise DataError(
            f"A polynomial has one predictor, but the other columns are [{listing(others)}]. Pass predictor=."
        )
    design = read_design(table, y, others, {others[0]: "gaussian"})

    def basis(columns: Mapping[str, Tensor], n: int) -> Tensor:
        u = design.matrix(columns, n)[:, 0] / math.sqrt(3)  # evenly spread values now run from -1 to 1
        legendre = [torch.ones(n), u]
        for k in range(1, degree):
            legendre.append(((2 * k + 1) * u * legendre[k] - k * legendre[k - 1]) / (k + 1))
        return torch.stack([math.sqrt(2 * k + 1) * legendre[k] for k in range(degree + 1)], 1)

    belief = _prior(table, design, basis, degree + 1, prior)

    def model(n: int, /, **columns: Tensor) -> None:
        _normal_rows(design, basis(columns, n), [f"degree {k}" for k in range(degree + 1)], belief)

    return design.attach(model, table)


@scaled_to_data
def logistic_regression(
    data: Any,
    target: str,
    predictors: Sequence[str] | None = None,
    prior: float = 2.5,
    types: Mapping[str, str] | None = None,
) -> Callable[..., None]:
    """`intercept` and `slopes` give each class's log odds against the first. `prior` is the weights' sd."""
    table, prior = read_table(data), positive("prior", prior)
    y = one_feature(table, target, "categorical")
    if not 2 <= len(y.states) <= MOST_CLASSES:
        found = "1 class" if len(y.states) == 1 else len(y.states)
        raise DataError(f"Logistic regression needs 2 to {MOST_CLASSES} classes, but {y.name!r} has {found}.")
    design = read_design(table, y, predictors, types)
    names, rivals = ["level", *design.names], y.states[1:]

    def model(n: int, /, **columns: Tensor) -> None:
        x = design.matrix(columns, n, with_level=True)
        belief = dist.Normal(torch.zeros(len(rivals), len(names)), prior)
        weights = pyro.sample(design.own("weights"), belief.to_event(2), infer={"axes": [rivals, names]})
        with pyro.plate("rows", n):
            if len(rivals) == 1:
                outcome = dist.Bernoulli(logits=x @ weights[0])
            else:
                outcome = dist.Categorical(logits=torch.cat([torch.zeros(n, 1), x @ weights.T], 1))
            pyro.sample(y.name, outcome, infer={"states": y.states})
        slopes = design.slopes(weights[:, 1:], rivals)
        pyro.deterministic(design.own("intercept"), weights[:, 0] - (slopes * design.centres).sum(1))

    return design.attach(model, table)
