"""Carry the gaps in the data through what a model computes from it before `obs=`."""

from collections.abc import Mapping

import torch
from torch import Tensor

from platelet.errors import DataError, listing
from platelet.ir import operations
from platelet.ir.axes import carried_axes
from platelet.ir.graph import Node, Replay, ancestors, swap

_KEEP_GAPS = operations.MOVES | {"diff", "cumsum", "cumprod"}  # what they make of a gap is really unknown


def with_gaps(root: Node, replay: Replay, arguments: Mapping[str, Tensor]) -> Tensor:
    """A node's value, with NaN wherever it depends on a NaN in these arguments.

    Arithmetic does that by itself, but `y > 0` or `y.long()` would turn a gap into a value.
    """

    def is_affected(node: Node) -> bool:
        return not node.arguments.isdisjoint(arguments)

    steps = [step for step in ancestors([root], is_affected) if is_affected(step)]
    if not steps or any(step.op in operations.SEES_MISSING for step in steps):  # the model deals with them
        return replay.given({}, arguments)(root)
    known: dict[Node, Tensor] = {}  # in floats, whatever the node's type
    for step in steps:
        known[step] = _perform(step, replay, known) if step.inputs else arguments[step.name].double()
    return known[root]


def _perform(step: Node, replay: Replay, known: Mapping[Node, Tensor]) -> Tensor:
    assert step.function is not None
    is_pointwise = step.op in operations.POINTWISE
    # The inputs whose NaN the operation would lose.
    lost = [
        source
        for source in step.inputs
        if source in known and not (source.dtype.is_floating_point and step.dtype.is_floating_point)
    ]
    if not is_pointwise and step.op in operations.MOVES:  # it can move floats in their place, but not index by them
        lost = [source for source in lost if source.dtype != step.dtype or _is_index(step, source)]

    def value(source: Node) -> Tensor:
        if source in lost:
            return known[source].nan_to_num(0.0, torch.inf, -torch.inf).to(source.dtype)
        return known[source] if source in known else replay(source)

    if not is_pointwise and step.op not in _KEEP_GAPS:
        _refuse_spreading(step, known)
    args, kwargs = swap(Node, value, (step.args, step.kwargs))
    result = step.function(*args, **kwargs).double()
    for gaps in (known[source].isnan() for source in lost):
        if is_pointwise:
            result = torch.where(gaps, torch.nan, result)
        elif gaps.any():
            raise DataError(
                f"A missing cell of {listing(sorted(step.arguments))} passes through {step.op}() on its way to obs=, "
                "which would make it a value. Do that step before the fit, and leave the result missing there."
            )
    return result


def _refuse_spreading(step: Node, known: Mapping[Node, Tensor]) -> None:
    """A summary of rows that have a gap would make every row that uses it missing."""
    for source, carried in zip(step.inputs, carried_axes(step), strict=True):
        if source in known and source.shape and -len(source.shape) not in carried and known[source].isnan().any():
            place = int(known[source].isnan().flatten().int().argmax())
            raise DataError(
                f"The missing cell at position {place} of {listing(sorted(source.arguments))} reaches {step.op}(), "
                "which would leave every row missing. Use a summary that skips gaps, such as nanmean()."
            )


def _is_index(step: Node, source: Node) -> bool:
    return step.op not in ("cat", "stack") and source in step.inputs[1:]
