"""Faults in the data or the model that are caught once, before any engine runs."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch

from platelet.errors import DataError, ModelError, did_you_mean, listing
from platelet.ir import operations
from platelet.ir.graph import Node, ancestors
from platelet.ir.relations import Lookup, cells_from, lookups, subscripts
from platelet.tracing.binding import Binding
from platelet.tracing.observations import check_support
from platelet.tracing.program import Program
from platelet.tracing.site import Site
from platelet.tracing.supports import contains, has_moving_bounds


def absent_argument(binding: Binding, name: str, detail: str = "") -> DataError:
    unused = [key for key in (*binding.table.columns, *binding.table.constants) if key not in binding.parameters]
    hint = did_you_mean(name, unused).replace("Expected one of", "The data has")
    return DataError(
        f"The model's argument {name!r} has no data. Supply a column or key of that name.{hint} {detail}".strip()
    )


def check_covariates(binding: Binding, sites: Mapping[str, Site], escapes: Sequence[Node] = ()) -> None:
    """A gap can be summed out only where the model says how that cell is distributed."""
    nodes = [node for site in sites.values() for node in site.nodes]
    used = frozenset().union(*(node.arguments for node in nodes))
    escaped = frozenset().union(*(node.arguments for node in escapes if 0 not in node.shape))
    has_data = bool(binding.table.columns) and binding.is_training and binding.rows is None
    lacks_evidence = has_data and not any(site.data for site in sites.values())
    for name in binding.absent:  # a prediction checks only the sites that it needs
        if name in escaped or (name in used and binding.is_training) or lacks_evidence:
            raise absent_argument(binding, name)
    spoiled = [node for node in escapes if 0 not in node.shape and _needs_every_cell(node)]
    used = used.union(*(node.arguments for node in spoiled))
    for name, column in binding.arrays.items():
        if name in used and (gaps := binding.gaps(name)) is not None and not sees_gaps([*nodes, *escapes], name):
            raise DataError(
                f"The covariate at {column.where(int(gaps.argmax()))} is missing ({int(gaps.sum())} missing in "
                f"all). Fill it in, or give {name!r} a distribution with pyro.sample so that it can be inferred."
            )


def refuse_ignored_data(program: Program) -> None:
    """If nothing is observed while columns go unused, the fit would pass the prior off as what they taught."""
    binding = program.binding
    if program.has_evidence or program.opacity or program.reads_rows or binding.columns is not None:
        return
    used = {column.name for name, column in binding.arrays.items() if any(name in n.arguments for n in program.nodes)}
    if binding.n_rows and (unused := [name for name in binding.table.columns if name not in used]):
        lacking = [name for name, p in binding.parameters.items() if p.default is None and name not in binding.arrays]
        hint = f" No column is called {listing(lacking)}." if lacking else ""
        raise DataError(
            f"No site has data, and the model does not use the values of {listing(unused)}.{hint} Pass the outcome as "
            "obs=, or give its column the name of a site. For the prior alone, leave those columns out."
        )


def refuse_inverted_integers(program: Program) -> None:
    """A file's true and false arrive as 1 and 0, as two labels do, and `~` makes those -2 and -1."""
    binding = program.binding
    roots = [*program.nodes, *program.escapes]
    steps = ancestors(roots, lambda node: bool(node.arguments))
    used = [source for step in steps if step.op not in ("and", "bitwise_and") for source in step.inputs]
    for node in (*roots, *used):
        if node.op in ("invert", "bitwise_not") and node.dtype != torch.bool:
            if (name := cells_from(node.inputs[0])) in binding.arrays and np.isin(binding.array(name), (0, 1)).all():
                assert name is not None
                first = (binding.labels_of(name) or (0,))[0]
                raise DataError(
                    f"The model gets {name!r} as the integers 0 and 1, so ~{name} is -1 or -2. Write "
                    f"({name} == {first!r})."
                )


def refuse_truths_as_places(program: Program) -> None:
    """A file's true and false are integers, so `x[flag]` is no selection."""
    arrays = program.binding.arrays
    for node in ancestors([*program.nodes, *program.escapes], lambda node: bool(node.arguments)):
        if node.op not in ("getitem", "setitem_"):
            continue
        for size, term in zip(node.inputs[0].shape, subscripts(node), strict=False):
            if not (size > 2 and isinstance(term, Node) and term.dtype != torch.bool and term.shape[:1] == (size,)):
                continue
            if (
                (name := cells_from(term) or "") in arrays
                and not arrays[name].is_text
                and arrays[name].has_truth_values
            ):
                raise DataError(
                    f"The model gets {name!r} as the integers 0 and 1, so [{name}] picks the first two rows. To select "
                    f"the true ones, write [{name} == 1]."
                )


def _needs_every_cell(node: Node) -> bool:
    """Whether it would change if a gap were papered over with another cell's value, as a maximum would not."""
    steps = {step.op for step in ancestors([node])}
    return bool(steps & (operations.REDUCTIONS - operations.PICKS)) or (bool(node.shape) and "unique" not in steps)


def searched_for_gaps(nodes: Sequence[Node]) -> frozenset[str]:
    """The arguments whose gaps these nodes deal with."""
    steps = ancestors(nodes, lambda node: bool(node.arguments))
    return frozenset().union(*(step.arguments for step in steps if step.op in operations.SEES_MISSING))


def sees_gaps(nodes: Sequence[Node], name: str) -> bool:
    return name in searched_for_gaps(nodes)


def check_values(program: Program, names: Iterable[str]) -> None:
    sites = [program.sites[name] for name in names]
    if not program.is_empty:
        _check_transformed_covariates(program, sites)
    for site in sites:
        if site.spec is not None and site.spec.is_plain and not program.opacity and not program.is_empty:
            _check_arguments(program, site)
        if site.data is not None and has_moving_bounds(site.support) and not program.opacity:
            _check_bounds(program, site)


class NoSuchMemberError(DataError):
    """An id lies beyond its table, which a model that is read again may size by the data."""


def check_indices(program: Program) -> None:
    binding = program.binding
    if program.is_empty:
        return
    for lookup in lookups(node for site in program.sites.values() for node in site.nodes):
        if not lookup.index.arguments <= binding.arrays.keys():
            continue
        codes, size, name = program.fixed(lookup.index), lookup.table.shape[lookup.axis], min(lookup.index.arguments)
        column = binding.arrays[name]
        if codes.is_floating_point():
            raise DataError(f"{column.name!r} picks members, so it needs whole numbers or labels.")
        refuse_missing_group(program, lookup, codes)
        least = 0 if lookup.column else -size
        if codes.numel() and (codes.max() >= size or codes.min() < least):
            place = int(((codes >= size) | (codes < least)).flatten().int().argmax())
            is_aligned = codes.numel() == math.prod(column.shape)
            cell = f"{column.cell(place)!r} at {column.where(place)}" if is_aligned else f"Column {column.name!r}"
            if is_aligned and binding.fixes_labels(name):
                raise NoSuchMemberError(
                    f"{cell} is a new label, but the model has a value of its own for each of the {size} that it was "
                    "built on, and none for another. Leave that row out, or build the model on rows that have it."
                )
            raise NoSuchMemberError(
                f"{cell} picks member {int(codes.flatten()[place])} of something that has {size}, counted from 0. "
                "Make the plate or table larger, or give the column as text, and Platelet numbers its groups."
            )


def _check_transformed_covariates(program: Program, sites: list[Site]) -> None:
    """A NaN that the model makes from complete data, as `x.log()` can, before it meets a latent."""
    binding = program.binding
    lacking = {*binding.absent, *(name for name in binding.arrays if binding.gaps(name) is not None)}
    for site in sites:
        steps = ancestors(site.nodes, lambda node: bool(node.sites and node.arguments)) if site.mask is None else []
        if any(step.op in ("where", "masked_fill", "nan_to_num") for step in steps):
            continue
        for step in steps:
            if step.inputs and step.arguments and not step.sites and not step.arguments & lacking:
                is_suspect = step.op not in operations.MOVES and program.fixed(step).sum().isnan()  # a quicker pass
                if is_suspect and (undefined := program.fixed(step).isnan().flatten()).any():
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
        fits = contains(program.at({}).distribution(site).support, values)
        fits = fits if site.gaps is None else fits | site.gaps
        check_support(site, fits, values, lambda place: f"position {place}")


def refuse_missing_group(program: Program, lookup: Lookup, codes: torch.Tensor) -> None:
    column = program.binding.arrays.get(min(lookup.index.arguments)) if lookup.column else None
    if column is not None and (codes < 0).any() and (gaps := column.missing()) is not None:
        raise DataError(f"The group at {column.where(int(gaps.argmax()))} is missing. Fill it in, or drop the row.")
