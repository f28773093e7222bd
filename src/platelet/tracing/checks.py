"""Faults in the data or the model that are caught once, before any engine runs."""

import numpy as np
import torch

from platelet.errors import DataError, ModelError, did_you_mean, listing
from platelet.ir import operations
from platelet.ir.graph import ancestors
from platelet.tracing.binding import Binding
from platelet.tracing.observations import check_support
from platelet.tracing.program import Program
from platelet.tracing.recording.tracer import Tracer
from platelet.tracing.roles import lookups
from platelet.tracing.site import Site
from platelet.tracing.supports import base_support, has_moving_bounds


def absent_argument(binding: Binding, name: str, detail: str = "") -> DataError:
    unused = [key for key in (*binding.table.columns, *binding.table.constants) if key not in binding.parameters]
    hint = did_you_mean(name, unused).replace("Expected one of", "The data has")
    return DataError(
        f"The model's argument {name!r} has no data. Supply a column or key of that name.{hint} {detail}".strip()
    )


def check_covariates(binding: Binding, sites: dict[str, Site], run: Tracer) -> None:
    """A gap can be summed out only where the model says how that cell is distributed."""
    nodes = [node for site in sites.values() for node in site.nodes]
    used = frozenset().union(*(node.arguments for node in nodes))
    escaped = frozenset().union(*(node.arguments for _, node in run.recorder.escapes))
    has_data = bool(binding.table.columns) and binding.summaries is None and binding.rows is None
    is_training = binding.summaries is None  # a prediction checks only the sites that it needs
    for name in binding.absent:
        if (
            name in escaped
            or (name in used and is_training)
            or (has_data and not any(site.data for site in sites.values()))
        ):
            raise absent_argument(binding, name)
    for name, column in binding.arrays.items():
        if name in used and (gaps := column.missing()) is not None:
            steps = ancestors(nodes, lambda node, name=name: name in node.arguments)  # type: ignore[misc]
            if not any(step.op in operations.SEES_MISSING and name in step.arguments for step in steps):
                raise DataError(
                    f"The covariate at {column.where(int(gaps.argmax()))} is missing ({int(gaps.sum())} missing in "
                    f"all). Fill it in, or give {name!r} a distribution with pyro.sample so that it can be inferred."
                )


def check_values(program: Program) -> None:
    if not program.is_empty:
        _check_indices(program)
        _check_transformed_covariates(program)
    for site in program.sites.values():
        if site.spec is not None and site.spec.is_plain and not program.opacity and not program.is_empty:
            _check_arguments(program, site)
        if site.data is not None and has_moving_bounds(site.support) and not program.opacity:
            _check_bounds(program, site)


def _check_indices(program: Program) -> None:
    for table, axis, name in lookups(program):
        codes, size = program.binding.array(name), table.shape[axis]
        if codes.max() >= size or codes.min() < 0:
            column, place = program.binding.arrays[name], int(np.argmax((codes >= size) | (codes < 0)))
            raise DataError(
                f"{column.cell(place)!r} at {column.where(place)} picks member {codes.flat[place]} of something that "
                f"has {size}, counted from 0. Make the plate or table larger, or recode the column."
            )


def _check_transformed_covariates(program: Program) -> None:
    """A NaN that the model makes from complete data, as `x.log()` can, before it meets a latent."""
    binding = program.binding
    lacking = {*binding.absent, *(name for name in binding.arrays if binding.gaps(name) is not None)}
    for site in program.sites.values():
        steps = ancestors(site.nodes, lambda node: bool(node.sites and node.arguments)) if site.mask is None else []
        if any(step.op in ("where", "masked_fill", "nan_to_num") for step in steps):
            continue
        for step in steps:
            if step.inputs and step.arguments and not step.sites and not step.arguments & lacking:
                if step.op not in operations.MOVES and (undefined := program.fixed(step).isnan().flatten()).any():
                    raise DataError(
                        f"What the model computes from {listing(sorted(step.arguments))} for site {site.name!r} is "
                        f"NaN at position {int(undefined.int().argmax())}, after {step.op}(). Correct the data."
                    )


def _check_arguments(program: Program, site: Site) -> None:
    assert site.spec is not None
    constraints = site.spec.family.arg_constraints  # type: ignore[attr-defined]
    for name, node in zip(site.spec.names, site.spec.nodes, strict=True):
        if node.sites or site.mask is not None or node.arguments & set(program.binding.absent):
            continue
        value = program.fixed(node)
        constraint = constraints.get(name) if isinstance(constraints, dict) else None
        if constraint is None or torch.distributions.constraints.is_dependent(constraint):
            continue
        if not constraint.check(value).all():
            raise ModelError(
                f"Site {site.name!r} has a {site.spec.family.__name__} whose {name} must satisfy {constraint}, "
                f"but it is {np.array2string(value.numpy(), threshold=8)}."
            )


def _check_bounds(program: Program, site: Site) -> None:
    """Bounds that the data fixes, such as a Binomial's total count."""
    assert site.spec is not None and site.data is not None
    is_count = "total_count" in site.spec.names and not site.spec.argument("total_count").sites
    if site.mask is None and (is_count or not site.sources):
        values = site.observed_values()
        fits = base_support(program.at({}).distribution(site).support).check(values)
        fits = fits if site.data.missing is None else fits | site.data.missing
        check_support(site, fits, values, lambda place: f"position {place}")
