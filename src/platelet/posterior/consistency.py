"""Catch a model whose meaning for one row depends on which other rows it is run with.

Summaries that it takes with PyTorch keep their training values. One that it takes in Python or NumPy, or a division
by `len(x)`, would be taken again from the new rows, and would quietly change what the parameters mean.
"""

from dataclasses import replace
from typing import Any

import torch

from platelet.density.variables import row_axes
from platelet.errors import ModelError
from platelet.ir.axes import has_rows
from platelet.ir.graph import Node, ancestors, find
from platelet.tracing import Program, Site, isolated
from platelet.tracing.reader import first_rows

_SIZED = ("expand", "reshape", "arange", "getitem", "narrow", "repeat", "unflatten")


def require_same_meaning(training: Program, new: Program) -> None:
    """Free when the two readings recorded the same numbers; otherwise the training rows are read again in part."""
    rows = training.rows
    if rows is None or training.n_rows < 2 or new.rows is None or training.opacity or new.opacity:
        return
    sites = [site for site in training.sites.values() if rows in site.plates and site.name in new.sites]
    if changed := [site for site in sites if not site.is_chain and _numbers(site) != _numbers(new.sites[site.name])]:
        with isolated():
            _compare_rows(training, changed)


def _numbers(site: Site) -> list[Any]:
    """The constants in a site's computation, less those that are sizes."""
    found: list[Any] = []
    for node in ancestors(site.nodes):
        if node.constant is not None and node.constant.numel():
            found += [float(bound) for bound in torch.aminmax(node.constant.double())]
        elif node.op not in _SIZED:
            found += find(float, node.args)
            found += find(int, node.args)
    return sorted(found)


def _compare_rows(training: Program, sites: list[Site]) -> None:
    assert training.rows is not None
    count = min(training.n_rows // 2, 100)
    labels = {name: found for name in training.binding.arrays if (found := training.binding.labels_of(name))}
    part = first_rows(
        replace(training, binding=replace(training.binding, summaries=training.summaries, labels=labels)), count
    )

    def start(node: Node, axis: int, program: Program, values: dict[str, torch.Tensor]) -> torch.Tensor:
        value = program.at(values).replay(node)
        return value.narrow(axis, 0, count) if has_rows(node, axis) else value

    whole = {name: site.example for name, site in training.sites.items() if site.is_latent}
    few = {
        name: value.narrow(site.axis(training.rows), 0, count) if training.rows in site.plates else value
        for name, value in whole.items()
        for site in [training.sites[name]]
    }
    for site in sites:
        pairs = zip(row_axes(site, training.rows), part.sites[site.name].nodes, strict=False)
        for (node, axis), other in pairs:
            before, after = start(node, axis, training, whole), start(other, axis, part, few)
            if not torch.allclose(before.double(), after.double(), 1e-9, 1e-12, equal_nan=True):
                raise ModelError(
                    f"The distribution of {site.name!r} in one row depends on which other rows there are, so new rows "
                    "would change what the parameters mean. Take summaries with PyTorch, as in `x - x.mean()`, and "
                    "not with NumPy or `len(x)`; or compute them before the fit."
                )
