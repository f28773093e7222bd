"""All that a saved fit may hold besides plain values. These names and fields are the format of the file."""

import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions.constraints import Constraint

from platelet.engines.likelihood_summary import LikelihoodSummary
from platelet.ir.functions import function_named, name_of
from platelet.ir.graph import Node
from platelet.ir.sizes import Size
from platelet.posterior.memory import Memory
from platelet.posterior.stored_locals import StoredLocals
from platelet.posterior.updating.reweighting import Particles
from platelet.storage.codec import Fields, Kind, UnwritableError, record
from platelet.storage.programs import StoredProgram
from platelet.storage.snapshot import Snapshot
from platelet.tracing.axes.columns import Cells
from platelet.tracing.constructors import CONSTRUCTORS, FIXED_SUPPORTS, Call, Dismantler, Slot, UnknownPartError
from platelet.tracing.program import Axis, Opacity
from platelet.tracing.site import Loop, Observations, Plate, Site
from platelet.tracing.spec import DistributionSpec

_TENSOR_TYPES = {"float64": "Double", "float32": "Float", "int64": "Long", "int32": "Int", "bool": "Bool"}
_DTYPES = (*_TENSOR_TYPES, "int16", "int8", "uint8", "float16", "bfloat16", "complex64", "complex128")

NAMED: dict[str, object] = {
    **CONSTRUCTORS,
    **FIXED_SUPPORTS,
    **{f"torch.{name}": getattr(torch, name) for name in (*_DTYPES, "strided", "contiguous_format", "preserve_format")},
    **{f"torch.{name}Tensor": getattr(torch, f"{name}Tensor") for name in _TENSOR_TYPES.values()},
    **{f"python.{kind.__name__}": kind for kind in (bool, int, float)},  # as in `x.to(float)`
}
_node_fields = record("step", Node).fields


def _of_node(node: Node) -> Fields:
    fields = _node_fields(node)
    if node.function is not None:
        fields["function"] = name_of(node.function)
        if fields["function"] is None:
            raise UnwritableError(f"the operation {node.op}()")
    return {name: part for name, part in fields.items() if name != "kwargs" or part}


def _node(function: str | None = None, **fields: Any) -> Node:
    return Node(function=None if function is None else function_named(str(function)), **fields)


def _of_support(support: Constraint) -> Fields:
    dismantler = Dismantler()
    try:
        return {"call": dismantler.support(support), "tensors": dismantler.tensors}
    except UnknownPartError:
        raise UnwritableError(f"the constraint {support}") from None


def _support(call: Call | Constraint, tensors: Iterable[Tensor]) -> Constraint:
    return call if isinstance(call, Constraint) else call.build(iter(tensors))


def _of_parameter(parameter: inspect.Parameter) -> Fields:
    fields: Fields = {"name": parameter.name, "kind": parameter.kind.name}
    if parameter.default is not parameter.empty:  # one that is an object only has to differ from what is given later
        fields["default"] = parameter.default if isinstance(parameter.default, int | float | str | None) else ...
    return fields | ({"annotation": "int"} if parameter.annotation in (int, "int") else {})


def _parameter(name: str, kind: str, **optional: Any) -> inspect.Parameter:
    return inspect.Parameter(name, getattr(inspect.Parameter, kind), **optional)


def _likelihood(**parts: Any) -> LikelihoodSummary:
    return LikelihoodSummary.restored(parts)  # type: ignore[arg-type]


_RECORDS = (Snapshot, StoredProgram, Memory, Particles, StoredLocals, Cells, Axis, Opacity)
_OF_SITES = (Site, Plate, Loop, Observations, DistributionSpec, Call, Slot)
KINDS = (
    *(record(cls.__name__, cls) for cls in (*_RECORDS, *_OF_SITES)),
    Kind("Node", Node, _of_node, _node),
    Kind("Size", Size, lambda size: {"value": int(size), "slope": size.slope}, Size),
    Kind("Support", Constraint, _of_support, _support),
    Kind("Parameter", inspect.Parameter, _of_parameter, _parameter),
    Kind("Likelihood", LikelihoodSummary, lambda own: dict(own.serialised()), _likelihood),
    Kind("dtype", np.dtype, lambda dtype: {"name": dtype.name}, lambda name: np.dtype(name)),
    Kind("device", torch.device, lambda _: {}, lambda: torch.device("cpu")),
)
