"""A site's distribution as a recipe: the nodes that it is made from, and how to make it from their values."""

import copy
import inspect
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from types import FunctionType, MethodType, ModuleType
from typing import Any

import pyro.distributions as dist
import torch
from pyro.distributions.torch_distribution import ExpandedDistribution
from torch import Tensor
from torch.distributions import Distribution
from torch.distributions.constraints import Constraint

from platelet.ir.graph import Node
from platelet.tracing.exact_zeros import REPLACEMENTS, Poisson
from platelet.tracing.recording.interner import hashable
from platelet.tracing.recording.recorder import Recorder


@dataclass(frozen=True)
class DistributionSpec:
    """The distribution inside any `to_event` and `mask` wrappers.

    A plain spec is rebuilt by its constructor: `names` are the constructor's arguments, and their values may have
    any batch shape. Any other spec is rebuilt as a copy of the traced object, and keeps its shape.
    """

    family: type
    nodes: tuple[Node, ...]
    event_dim: int
    names: tuple[str, ...] = ()
    event_dims: tuple[int, ...] = ()  # of each node of a plain spec
    options: tuple[tuple[str, Any], ...] = ()
    rebuild: Callable[[Sequence[Tensor]], Distribution] | None = None

    @property
    def is_plain(self) -> bool:
        return self.rebuild is None

    @property
    def form(self) -> tuple[Any, ...]:
        """What two specs must share to differ in their nodes alone."""
        return self.family, self.names, self.options, len(self.nodes)

    def argument(self, name: str) -> Node:
        return self.nodes[self.names.index(name)]

    def with_nodes(self, nodes: Sequence[Node]) -> "DistributionSpec":
        return replace(self, nodes=tuple(nodes))

    def build(self, tensors: Sequence[Tensor]) -> Distribution:
        if self.rebuild is not None:
            return self.rebuild(tensors)
        may_vanish = self.family is dist.Poisson and self.nodes[0].op != "exp"
        family = Poisson if may_vanish else REPLACEMENTS.get(self.family, self.family)
        return family(**dict(zip(self.names, tensors, strict=True)), **dict(self.options))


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


def plain_arguments(fn: Distribution) -> dict[str, Tensor] | None:
    names = constructor_arguments(fn, _pyro_family(type(fn)))  # type: ignore[arg-type]
    return None if names is None else {name: getattr(fn, name) for name in names}


def read_spec(fn: Distribution, arguments: dict[str, Tensor] | None, recorder: Recorder) -> DistributionSpec:
    if arguments is None:
        return _copied_spec(fn, recorder.node)
    family = _pyro_family(type(fn))  # type: ignore[arg-type]
    options = (("total_count", vars(fn)["total_count"]),) if family is dist.Multinomial else ()
    nodes = tuple([_plain_node(tensor, recorder) for tensor in arguments.values()])
    event_dims = tuple([fn.arg_constraints[name].event_dim for name in arguments])
    return DistributionSpec(family, nodes, len(fn.event_shape), tuple(arguments), event_dims, options)


@cache
def _pyro_family(kind: type) -> type:
    if kind is dist.OrderedLogistic:
        return dist.Categorical
    return getattr(dist, kind.__name__, kind) if kind.__module__.startswith("torch.") else kind


_ALTERNATIVES = ("probs", "logits", "precision_matrix", "covariance_matrix", "scale_tril")


@cache
def _parameters(family: type) -> tuple[str, ...]:
    if not family.__module__.startswith(("torch.", "pyro.", "platelet.factors.", "platelet.tracing.exact_zeros")):
        return ("unknown",)
    ignored = {"self", "validate_args", "is_sparse"} | (
        {"total_count"} if issubclass(family, dist.Multinomial) else set()
    )
    return tuple(name for name in inspect.signature(family.__init__).parameters if name not in ignored)  # type: ignore[misc]


def constructor_arguments(fn: Distribution, family: type) -> tuple[str, ...] | None:
    """The attributes from which the family's constructor makes the distribution again; None if there are none."""
    names = _parameters(family)
    if alternatives := [name for name in _ALTERNATIVES if name in names]:
        holder = next((part for part in vars(fn).values() if isinstance(part, torch.distributions.Categorical)), fn)
        chosen = next((name for name in alternatives if name in vars(holder)), None)
        if chosen is None:
            return None
        names = tuple([name for name in names if name not in alternatives or name == chosen])
    if not names or "gate_logits" in names:
        return None
    try:
        known = all(name in fn.arg_constraints and isinstance(getattr(fn, name), Tensor) for name in names)
    except (NotImplementedError, AttributeError):
        return None
    return names if known else None


def _plain_node(tensor: Tensor, recorder: Recorder) -> Node:
    """In float64, and without the plates' broadcasting, so that a matrix is factored once and not once a row."""
    node = recorder.node(tensor)
    while node.op == "expand":
        node = node.inputs[0]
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

    def rebuild(tensors: Sequence[Tensor]) -> Distribution:
        fresh = iter(tensors)
        return _copy(template, lambda _: next(fresh), lambda _: None, {})

    return DistributionSpec(
        type(fn), tuple(nodes), len(fn.event_shape), options=hashable([("settings", settings)]), rebuild=rebuild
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
