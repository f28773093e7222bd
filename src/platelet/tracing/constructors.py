"""Take a distribution apart into the constructor calls that make it, and the tensors that those are given."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from pyro.distributions import constraints, transforms
from pyro.distributions.torch_distribution import ExpandedDistribution
from torch import Tensor
from torch.distributions import Distribution, Transform
from torch.distributions.constraints import Constraint

from platelet.distributions import Censored, MarkovChain, Truncated
from platelet.ir.graph import Shape
from platelet.tracing import exact_zeros
from platelet.tracing.composites import ChainSteps, Switch


@dataclass(frozen=True, slots=True)
class Slot:
    """The place of a tensor. Slots are filled in order."""


@dataclass(frozen=True, slots=True)
class Call:
    """An argument is a Slot, a Call, a setting such as a number, or a tuple of those."""

    constructor: Callable[..., Any]
    arguments: tuple[tuple[str, Any], ...]

    def build(self, tensors: Iterator[Tensor]) -> Any:
        constructor = exact_zeros.WITH_LIMITS.get(self.constructor, self.constructor)
        return constructor(**{name: _built(argument, tensors) for name, argument in self.arguments})

    def slots(self) -> Iterator[tuple[Callable[..., Any], str]]:
        """The constructor that each tensor goes to, and the name of the parameter."""
        for name, argument in self.arguments:
            for part in argument if isinstance(argument, tuple) else (argument,):
                yield from (
                    part.slots() if isinstance(part, Call) else [(self.constructor, name)] * isinstance(part, Slot)
                )

    def slot_names(self) -> Iterator[str]:
        return (name for _, name in self.slots())

    @property
    def is_portable(self) -> bool:
        return self.constructor in CONSTRUCTOR_NAMES and all(_is_portable(part) for _, part in self.arguments)


def _built(argument: Any, tensors: Iterator[Tensor]) -> Any:
    if isinstance(argument, Slot):
        return next(tensors)
    if isinstance(argument, tuple):
        return [_built(part, tensors) for part in argument]
    return argument.build(tensors) if hasattr(argument, "build") else argument


def _is_portable(argument: Any) -> bool:
    return all(map(_is_portable, argument)) if isinstance(argument, tuple) else getattr(argument, "is_portable", True)


def inverse(transform: Transform) -> Transform:
    return transform.inv


def improper_uniform(support: Constraint, batch_shape: list[int], event_shape: list[int]) -> Distribution:
    return dist.ImproperUniform(support, torch.Size(batch_shape), torch.Size(event_shape))


def _public(module: Any, kind: type) -> dict[str, Any]:
    members = {name: member for name, member in vars(module).items() if not name.startswith("_")}
    classes = {name: member for name, member in members.items() if isinstance(member, type)}
    return {
        name: cls for name, cls in classes.items() if issubclass(cls, kind) and not issubclass(cls, torch.nn.Module)
    }


# All that a saved fit may construct. SpanningTree is left out since it can compile an extension.
CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    **{name: family for name, family in _public(dist, Distribution).items() if family is not dist.SpanningTree},
    **_public(transforms, Transform),
    **_public(constraints, Constraint),
    **{f"Exact{family.__name__}": family for family in exact_zeros.FAMILIES},
    **{
        maker.__name__: maker
        for maker in (MarkovChain, Censored, Truncated, ChainSteps, Switch, inverse, improper_uniform)
    },
}
CONSTRUCTOR_NAMES = {constructor: name for name, constructor in CONSTRUCTORS.items()}
# Such as `real`. They have no arguments to set, and are compared by identity.
FIXED_SUPPORTS = {name: member for name, member in vars(constraints).items() if isinstance(member, Constraint)}

# Families that are not plain. By argument: a tensor's event axes, or the batch axes that a distribution has beyond
# its holder's, where that is not zero. Pyro declares the wrong number for several of these.
_FURTHER_AXES: dict[type, dict[str, int]] = {
    Censored: {},
    Truncated: {},
    dist.AVFMultivariateNormal: {"loc": 1, "scale_tril": 2, "control_var": 3},
    dist.CoalescentTimes: {"leaf_times": 1},
    dist.CoalescentTimesWithRate: {"leaf_times": 1, "rate_grid": 1},
    dist.ContinuousBernoulli: {},
    dist.Delta: {},
    dist.DiscreteHMM: {"initial_logits": 1, "transition_logits": 3, "observation_dist": 2},
    dist.FoldedDistribution: {},
    dist.GaussianScaleMixture: {"coord_scale": 1, "component_logits": 1, "component_scale": 1},
    dist.Independent: {},
    dist.IndependentHMM: {"base_dist": 1},
    dist.LKJ: {},
    dist.LKJCholesky: {},
    dist.LogNormalNegativeBinomial: {},
    dist.LogisticNormal: {"loc": 1, "scale": 1},
    dist.MaskedDistribution: {},
    dist.MaskedMixture: {},
    dist.MixtureOfDiagNormals: {"locs": 2, "coord_scale": 2, "component_logits": 1},
    dist.MixtureOfDiagNormalsSharedCovariance: {"locs": 2, "coord_scale": 1, "component_logits": 1},
    dist.MixtureSameFamily: {"component_distribution": 1},
    dist.OMTMultivariateNormal: {"loc": 1, "scale_tril": 2},
    dist.OneOneMatching: {"logits": 2},
    dist.OneTwoMatching: {"logits": 2},
    dist.RelaxedBernoulli: {},
    dist.RelaxedBernoulliStraightThrough: {},
    dist.RelaxedOneHotCategorical: {"probs": 1, "logits": 1},
    dist.RelaxedOneHotCategoricalStraightThrough: {"probs": 1, "logits": 1},
    dist.Stable: {},
    dist.StableWithLogProb: {},
    dist.VonMises3D: {"concentration": 1},
    dist.ZeroInflatedDistribution: {},
    dist.ZeroInflatedNegativeBinomial: {},
    dist.ZeroInflatedPoisson: {},
}
# The axes that a transform's tensor has beyond those of what it transforms.
_TRANSFORM_AXES = {"scale_tril": 1, "anchor_point": -1}
_ATTRIBUTES = {"base_distribution": "base_dist", "tseq": "transforms", "lims": "_lims"}
_ALTERNATIVES = (("probs", "logits"), ("precision_matrix", "covariance_matrix", "scale_tril"), ("gate", "gate_logits"))
_NO_EFFECT = frozenset({"self", "validate_args", "is_sparse", "cache_size"})
INVERSE = type(transforms.ExpTransform().inv)


@cache
def pyro_family(kind: type) -> type:
    kind = vars(kind).get("stands_for", kind)  # a posterior's own class differs only in how it prints
    if kind is dist.LKJCorrCholesky:
        return dist.LKJCholesky
    if kind is dist.OrderedLogistic:  # it only computes the probabilities
        return dist.Categorical
    return getattr(dist, kind.__name__, kind) if kind.__module__.startswith("torch.") else kind


@cache
def _parameters(kind: type) -> tuple[str, ...]:
    parameters = inspect.signature(kind.__init__).parameters.values()  # type: ignore[misc]
    named = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return tuple(name for name in named if name not in _NO_EFFECT)


@cache
def _choices(family: type) -> list[list[str]]:
    groups = [[name for name in group if name in _parameters(family)] for group in _ALTERNATIVES]
    return [group for group in groups if len(group) > 1]


def _given_parameters(fn: Distribution, family: type) -> tuple[str, ...]:
    """Of alternatives, such as `probs` and `logits`, only the one that it holds. Reading another would compute it."""
    names = _parameters(family)
    for group in _choices(family):
        chosen = _held(fn, group)
        names = tuple([name for name in names if name == chosen or name not in group])
    return names


def _held(fn: Distribution, names: list[str]) -> str | None:
    if own := [name for name in names if name in vars(fn)]:
        return own[0]
    inner = (_held(part, names) for part in vars(fn).values() if isinstance(part, Distribution))
    return next(filter(None, inner), None)


def constraints_of(fn: Distribution) -> dict[str, Any]:
    return (dist.Categorical if type(fn) is dist.OrderedLogistic else fn).arg_constraints


def has_plain_form(family: type) -> bool:
    is_known = family.__module__.startswith(("torch.", "pyro.", "platelet.factors.", exact_zeros.__name__))
    return is_known and family not in _FURTHER_AXES


def constructor_arguments(fn: Distribution, family: type) -> tuple[str, ...] | None:
    """The tensors from which a plain family's constructor makes the distribution again; None for another family."""
    if not has_plain_form(family):
        return None
    names = _given_parameters(fn, family)
    if isinstance(fn, torch.distributions.Multinomial):
        names = tuple(name for name in names if name != "total_count")
    try:
        known = all(name in constraints_of(fn) and isinstance(getattr(fn, name), Tensor) for name in names)
    except (NotImplementedError, AttributeError):
        return None
    return names if names and known else None


class UnknownPartError(Exception):
    """Something in a distribution is not known by its constructor."""


class Dismantler:
    """Gives calls, and collects their tensors, each with the number of its trailing axes that are not cells.

    `inner` is the shape of a part's batch axes that are not cells, such as the components of a mixture.
    """

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.event_dims: list[int] = []

    def distribution(self, fn: Any, inner: Shape = ()) -> Call:
        family = pyro_family(type(fn))  # type: ignore[arg-type]
        if family is ExpandedDistribution:
            return self.distribution(fn.base_dist, inner)
        if family is dist.ImproperUniform:
            support = self.support(fn.support, len(inner) + fn.event_dim)
            return _call(improper_uniform, support=support, batch_shape=inner, event_shape=tuple(fn.event_shape))
        if family is dist.TransformedDistribution:
            base = self.distribution(fn.base_dist, inner)
            steps = self._in_turn(fn.transforms, len(inner) + len(fn.base_dist.event_shape))
            return _call(family, base_distribution=base, transforms=steps)
        axes = _further_axes(fn, family)
        names = _given_parameters(fn, family)
        return _call(family, **{name: self._part(_attribute(fn, name), inner, axes.get(name, 0)) for name in names})

    def _part(self, value: Any, inner: Shape, further: int) -> Any:
        if isinstance(value, Distribution):
            return self.distribution(value, inner + _trailing(value.batch_shape, further))
        if not isinstance(value, Tensor):
            return _setting(value)
        if inner:  # a distribution may have been expanded without its tensors
            value = value.expand(np.broadcast_shapes(value.shape, inner + _trailing(value.shape, further)))
        return self._slot(value, len(inner) + further)

    def _slot(self, tensor: Tensor, event_dim: int) -> Slot:
        self.tensors.append(tensor)
        self.event_dims.append(event_dim)
        return Slot()

    def _in_turn(self, steps: list[Transform], depth: int) -> tuple[Call, ...]:
        calls = []
        for step in steps:
            calls.append(self._transform(step, depth))
            depth += step.codomain.event_dim - step.domain.event_dim
        return tuple(calls)

    def _transform(self, step: Any, depth: int) -> Call:
        """`depth` is the number of trailing axes of its input that are not cells."""
        kind: Any = type(step)
        if kind is INVERSE:
            depth += step.codomain.event_dim - step.domain.event_dim
            return _call(inverse, transform=self._transform(step.inv, depth))
        if kind is transforms.ComposeTransform:
            return _call(kind, parts=self._in_turn(step.parts, depth))
        is_along_cells = hasattr(step, "dim") and not -depth <= step.dim < 0
        if kind not in CONSTRUCTOR_NAMES or is_along_cells:
            raise UnknownPartError
        depth -= kind is transforms.StackTransform
        return _call(
            kind, **{name: self._of_transform(name, _attribute(step, name), depth) for name in _parameters(kind)}
        )

    def _of_transform(self, name: str, value: Any, depth: int) -> Any:
        if name == "tseq":
            return tuple(self._transform(step, depth) for step in value)
        if isinstance(value, Transform):
            return self._transform(value, depth)
        if isinstance(value, Distribution):
            return self.distribution(value, _trailing(value.batch_shape, depth))
        if isinstance(value, Tensor):
            return self._slot(value, 1 if name == "permutation" else depth + _TRANSFORM_AXES.get(name, 0))
        return _setting(value)

    def support(self, value: Any, depth: int = 0) -> Any:
        """A constraint, or one of its arguments. A fixed one stands for itself."""
        if isinstance(value, Tensor):
            return self._slot(value, depth)
        if isinstance(value, list | tuple):
            return tuple(self.support(part, depth) for part in value)
        if not isinstance(value, Constraint):
            return _setting(value)
        for fixed in FIXED_SUPPORTS.values():
            if value is fixed or (type(value) is type(fixed) and not vars(value)):  # a pickle holds copies
                return fixed
        kind: Any = type(value)
        if kind not in CONSTRUCTOR_NAMES:
            raise UnknownPartError
        return _call(kind, **{name: self.support(_attribute(value, name), depth) for name in _parameters(kind)})


def _trailing(shape: Shape, count: int) -> Shape:
    """The last axes of a shape, which broadcasting fills up with ones."""
    return ((1,) * count + tuple(shape))[len(shape) :]


def _call(constructor: Callable[..., Any], **arguments: Any) -> Call:
    return Call(constructor, tuple(arguments.items()))


def _further_axes(fn: Any, family: type) -> dict[str, int]:
    if family is dist.Independent:
        return {"base_distribution": fn.reinterpreted_batch_ndims}
    if family is dist.Delta:
        return {"v": fn.event_dim}
    if family in _FURTHER_AXES:
        return _FURTHER_AXES[family]
    if (names := constructor_arguments(fn, family)) is None:
        raise UnknownPartError
    return {name: fn.arg_constraints[name].event_dim for name in names}


def _attribute(holder: Any, name: str) -> Any:
    if name == "mask" and isinstance(holder, dist.MaskedDistribution):
        return holder._mask
    try:
        return getattr(holder, _ATTRIBUTES.get(name, name))
    except AttributeError:
        raise UnknownPartError from None


def _setting(value: Any) -> Any:
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, list | tuple):
        return tuple(map(_setting, value))
    raise UnknownPartError
