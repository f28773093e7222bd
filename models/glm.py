"""A generalised linear model, with or without group effects, from a formula.

    P(level) P(slopes) ∏ₖ P(sdₖ) ∏ⱼ Normal(effectₖⱼ | 0, sdₖ)
        ∏ₙ Family(yₙ | level + slopes · xₙ + Σₖ effectₖ[groupₖₙ] · zₖₙ)

The builder writes the model as Python, and runs that text to define it. So `model.source` is the model itself.
"""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from platelet.data import Table
from platelet.errors import DataError, ModelError
from platelet.models.columns import Feature, find_column, labels_of, positive, read_table, taking
from platelet.models.formulas.expressions import Scope, declared_labels
from platelet.models.formulas.families import family_named
from platelet.models.formulas.parsing import Formula, columns_in, parse
from platelet.models.formulas.source import defined
from platelet.models.formulas.writing import Writer
from platelet.models.predictors import read_design
from platelet.models.weighting import scaled_to_data
from platelet.tracing import isolated


@scaled_to_data
def glm(
    formula: str, data: Any, family: str = "normal", prior: float | None = None, types: Mapping[str, str] | None = None
) -> Callable[..., None]:
    """For a formula such as "y ~ x * a + ns(age, 3) + (1 + x | group)". `intercept` and `slopes` are in raw units.

    `family` is "normal", "student", "bernoulli", "binomial", "poisson", "negative_binomial", "ordinal", "categorical",
    "weibull" or "lognormal". `prior` is the priors' scale, 2.5 by default: in sds of a normal outcome, and otherwise
    in log odds or logs.
    """
    table, kind = read_table(data), family_named(family)
    parsed, scope = parse(formula, partial(_other_columns, table, types), table.find), Scope(table, types)
    with isolated():
        predictors = _read_predictors(parsed, scope)
        outcome = kind.read(parsed.outcome.tree, scope)
        if outcome.site in predictors:
            raise ModelError(f"{outcome.column!r} is the outcome, so it cannot be a predictor or a group too.")
        writer = Writer(parsed, kind, outcome, scope, None if prior is None else positive("prior", prior))
        source = writer.source(f"{formula.strip()}, in the {family} family.")
    facts = {"features": scope.features, "target": outcome.site, "source": source}
    model = defined(source)
    vars(model).setdefault("keywords", [])
    return taking(model, table, dict.fromkeys(vars(model)["columns"]) | labels_of(scope.features.values()), **facts)


def _other_columns(table: Table, types: Mapping[str, str] | None, taken: Collection[str]) -> list[str]:
    """Those that the regression builders would use."""
    names = [find_column(table, name).name for name in taken]
    return [feature.name for feature in read_design(table, Feature("", "", ""), None, types, *names).features]


def _read_predictors(formula: Formula, scope: Scope) -> list[str]:
    """Settle which columns are labels, before any is used."""
    groups = [name for group in formula.groups for name in group.columns]
    for name in groups:
        scope.read_as_labels(name)
        scope.groups.add(find_column(scope.table, name).name)
    for declared in filter(None, (declared_labels(factor.tree) for factor in formula.factors)):
        scope.read_as_labels(*declared)
    names = [*(name for factor in formula.factors for name in columns_in(factor.tree)), *groups]
    for name in dict.fromkeys(names):
        scope.variable(name)
        if (gaps := np.flatnonzero(np.isnan(scope.cells(name)))).size:
            raise DataError(
                f"{scope.where(name, gaps[0])} is missing ({len(gaps):,} in all), and a formula does not say how a "
                "predictor is distributed. Drop or fill those rows, or use linear_regression, logistic_regression or "
                "hierarchical_regression, which integrate gaps out."
            )
    return list(scope.features)
