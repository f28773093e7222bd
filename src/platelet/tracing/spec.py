"""A site's distribution as plain data: the nodes that it is made from, and how to make it from their values."""

import copy
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import pyro.distributions as dist
import torch
from pyro.distributions.torch_distribution import ExpandedDistribution
from torch import Tensor
from torch.distributions import Distribution
from torch.distributions.constraints import Constraint

from platelet.ir.graph import Node
from platelet.tracing.constructors import (
    Call,
    Dismantler,
    Slot,
    UnknownPartError,
    constructor_arguments,
    pyro_family,
)
from platelet.tracing.exact_zeros import REPLACEMENTS, Poisson
from platelet.tracing.recording.interner import hashable
from platelet.tracing.recording.recorder import Recorder


@dataclass(frozen=True, slots=True)
class Copy:
    """For a distribution that is not known by its constructor: the traced object, to be copied with other tensors."""

    template: Distribution = field(compare=False)
    settings: tuple[Any, ...]
    is_portable = False

    def build(self, tensors: Iterator[Tensor]) -> Distribution:
        return _copy(self.template, lambda _: next(tensors), lambda _: None, {})


@dataclass(frozen=True)
class DistributionSpec:
    """The distribution inside any `to_event` and `mask` wrappers.

    A plain spec is a flat family, and `names` are its constructor's arguments. Any other has a `construction`.
    Unless that is a copy, the values of the nodes may have any batch shape.
    """

    family: type
    nodes: tuple[Node, ...]
    event_dim: int
    names: tuple[str, ...] = ()
    event_dims: tuple[int, ...] = ()  # of each node, how many trailing axes are not the site's cells; none for a copy
    options: tuple[tuple[str, Any], ...] = ()  # of a plain spec, the arguments that are not tensors
    construction: Call | Copy | None = None

    @property
    def is_plain(self) -> bool:
        return self.construction is None

    @property
    def is_portable(self) -> bool:
        """Whether it can be made again without the model's code."""
        return self.call.is_portable

    @property
    def form(self) -> tuple[Any, ...]:
        """What two specs must share to differ in their nodes alone."""
        return self.family, self.names, self.options, self.construction, len(self.nodes)

    @property
    def call(self) -> Call | Copy:
        return self.construction or Call(self._exact_family, (*((name, Slot()) for name in self.names), *self.options))

    @property
    def _exact_family(self) -> type:
        may_vanish = self.family is dist.Poisson and self.nodes[0].op != "exp"
        return Poisson if may_vanish else REPLACEMENTS.get(self.family, self.family)

    def argument(self, name: str) -> Node:
        return self.nodes[self.names.index(name)]

    def with_nodes(self, nodes: Sequence[Node]) -> "DistributionSpec":
        return replace(self, nodes=tuple(nodes))

    def build(self, tensors: Sequence[Tensor]) -> Distribution:
        if self.construction is None:
            return self._exact_family(**dict(zip(self.names, tensors, strict=True)), **dict(self.options))
        built = self.construction.build(iter(tensors))
        # A mixture, for one, does not broadcast its parts against each other.
        cells = [tensor.shape[: -dims or None] for tensor, dims in zip(tensors, self.event_dims, strict=False)]
        batch_shape = np.broadcast_shapes(built.batch_shape, *cells)
        return built if batch_shape == built.batch_shape else built.expand(torch.Size(batch_shape))


def unwrap(fn: Distribution, mask: Tensor | bool | None) -> tuple[Distribution, Tensor | bool]:
    """The distribution inside the wrappers, and one mask over its batch shape."""
    mask = True if mask is None else mask
    while True:
        if isinstance(fn, dist.MaskedDistribution):
            if mask is True or fn._mask is False:
                mask = fn._mask
            elif mask is not False and fn._mask is not True:
                mask = mask & fn._mask
        elif isinstance(fn, torch.distributions.Independent):
            if isinstance(mask, Tensor):
                mask = mask.reshape(mask.shape + (1,) * fn.reinterpreted_batch_ndims)
        elif not isinstance(fn, ExpandedDistribution):
            return fn, mask
        fn = fn.base_dist


class Pieces(NamedTuple):
    """A distribution taken apart: its tensors, and their `names` if it is plain, or else the `call` that takes them."""

    tensors: Sequence[Tensor]
    event_dims: Sequence[int]
    names: tuple[str, ...] = ()
    call: Call | None = None


def take_apart(fn: Distribution) -> Pieces | None:
    """None if it must be copied. Reading an attribute may compute, so the recorder must be watching."""
    if names := constructor_arguments(fn, pyro_family(type(fn))):  # type: ignore[arg-type]
        return Pieces([getattr(fn, n) for n in names], [fn.arg_constraints[n].event_dim for n in names], names)
    dismantler = Dismantler()
    try:
        call = dismantler.distribution(fn)
    except UnknownPartError:
        return None
    return Pieces(dismantler.tensors, dismantler.event_dims, call=call)


def read_spec(fn: Distribution, pieces: Pieces | None, recorder: Recorder) -> DistributionSpec:
    if pieces is None:
        return _copied_spec(fn, recorder.node)
    family, event_dims = pyro_family(type(fn)), tuple(pieces.event_dims)  # type: ignore[arg-type]
    options = (("total_count", vars(fn)["total_count"]),) if family is dist.Multinomial else ()
    nodes = [_unexpanded(recorder.node(t), dims, recorder) for t, dims in zip(pieces.tensors, event_dims, strict=True)]
    if pieces.call is None:
        nodes = [_in_float64(node, recorder) for node in nodes]
    else:  # masks and permutations keep their types
        kept = [name in ("mask", "permutation") for name in pieces.call.slot_names()]
        nodes = [node if is_kept else _in_float64(node, recorder) for node, is_kept in zip(nodes, kept, strict=True)]
    return DistributionSpec(family, tuple(nodes), len(fn.event_shape), pieces.names, event_dims, options, pieces.call)


def _unexpanded(node: Node, event_dim: int, recorder: Recorder) -> Node:
    """Without the plates' broadcasting, so that a matrix is factored once and not once a row."""
    source = node
    while source.op == "expand":
        source = source.inputs[0]
    event_shape = node.shape[-event_dim:] if event_dim else ()
    if source.shape[len(source.shape) - len(event_shape) :] == event_shape:
        return source
    shape = source.shape[:-event_dim] + event_shape
    make = recorder.interner.node if recorder.interner else Node
    return make("expand", shape, source.dtype, function=Tensor.expand, args=(source, shape))


def _in_float64(node: Node, recorder: Recorder) -> Node:
    if node.dtype == torch.float64:
        return node
    make = recorder.interner.node if recorder.interner else Node
    return make("to", node.shape, torch.float64, function=Tensor.to, args=(node, torch.float64))


def _copied_spec(fn: Distribution, node_of: Callable[[Tensor], Node]) -> DistributionSpec:
    nodes: list[Node] = []
    settings: list[Any] = []

    def note(tensor: Tensor) -> Tensor:
        nodes.append(node_of(tensor))
        return tensor

    template = _copy(fn, note, settings.append, {})
    return DistributionSpec(
        type(fn), tuple(nodes), len(fn.event_shape), construction=Copy(template, hashable(settings))
    )


def _copy(item: Any, change: Callable[[Tensor], Tensor], note: Callable[[Any], None], copies: dict[int, Any]) -> Any:
    """A copy of a distribution with its tensors changed, down through its parts and transforms."""
    if isinstance(item, Tensor):
        return change(item)
    if isinstance(item, Constraint) and not any(isinstance(part, Tensor | Constraint) for part in vars(item).values()):
        return item  # such as `constraints.real`, which is compared by identity
    if type(item) in (list, tuple):
        return type(item)([_copy(part, change, note, copies) for part in item])
    if isinstance(item, dict):
        return {key: _copy(part, change, note, copies) for key, part in item.items()}
    if not hasattr(item, "__dict__") or isinstance(
        item, torch.nn.Module | type | FunctionType | MethodType | ModuleType
    ):
        note(item if isinstance(item, int | float | str) else type(item))
        return item
    if id(item) not in copies:
        copies[id(item)] = twin = copy.copy(item)
        note(type(item))
        for name, part in vars(item).items():
            is_cache = isinstance(part, weakref.ref)  # a transform keeps one to its inverse
            vars(twin)[name] = None if is_cache else _copy(part, change, note, copies)
    return copies[id(item)]
