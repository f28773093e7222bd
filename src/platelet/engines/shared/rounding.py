"""Notice draws that lie within rounding of a bound, and densities that rounding has swamped."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from pyro.distributions import constraints
from torch import Tensor
from torch.overrides import TorchFunctionMode

from platelet.density.coordinates import Coordinates
from platelet.density.joint import Joint
from platelet.errors import listing
from platelet.ir import operations
from platelet.tracing.supports import base_support

_FAR, _OVERFLOWING = 29.0, 650.0  # logarithms, or logits
_MOST_CHECKED = 500
_SLIGHT = 0.002  # a share of the draws


def rounding_notes(coordinates: Coordinates, positions: np.ndarray) -> tuple[str, ...]:
    """For the sites whose priors are worked out from their rounded values."""
    sites = [site for site in coordinates.sites if base_support(site.support) is not constraints.real]
    places = {site.name: coordinates.slices[site.name] for site in sites if site.name not in coordinates.unrounded}
    vectors = positions.reshape(-1, coordinates.size)
    is_far = _are_far(vectors, list(places.values()))
    if is_far.mean() < _SLIGHT:
        return ()
    far = vectors[is_far][:: 1 + is_far.sum() // _MOST_CHECKED]
    is_moved = np.abs(coordinates.vectors(coordinates.samples(far)) - far) > 0.1
    is_lost = (is_moved & (np.abs(far) > _FAR)) | (np.abs(far) > _OVERFLOWING)
    if not (names := [name for name, place in places.items() if is_lost[:, place].any()]):
        return ()
    return (
        f"Some of the mass of {listing(names, 4)} lies nearer to a bound than floating point can tell, and is missed. "
        "Give it a prior with less mass there, or sample its logarithm or its logit.",
    )


def may_be_rounded(coordinates: Coordinates, positions: np.ndarray) -> bool:
    """Whether these positions, which were recovered from values, may not be those that were drawn."""
    places = [coordinates.slices[name] for name in coordinates.unrounded]
    return bool(_are_far(positions.reshape(-1, coordinates.size), places).mean() >= _SLIGHT)


def _are_far(vectors: np.ndarray, places: list[slice]) -> np.ndarray:
    return np.any([np.zeros(len(vectors), bool), *((np.abs(vectors[:, at]) > _FAR).any(1) for at in places)], axis=0)


class _Roundings(TorchFunctionMode):
    """Adds up each result's size times the density's derivative in it, which bounds the error to first order."""

    total = 0.0

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        is_computed = isinstance(result, Tensor) and result.requires_grad and result.layout == torch.strided
        if is_computed and operations.operation_name(function) not in operations.MOVES | operations.SAME_CELLS:
            result.register_hook(partial(self._add, result.detach()))
        return result

    def _add(self, value: Tensor, derivative: Tensor | None) -> None:
        if derivative is not None:
            self.total += float((value * derivative).abs().nan_to_num(0.0, 0.0).sum())


def rounding_error(joint: Joint, coordinates: Coordinates, point: np.ndarray) -> float:
    """How far rounding may have moved the log density here, as it does `lgamma(k + y) - lgamma(k)` for a huge k."""
    position, roundings = torch.tensor(point, requires_grad=True), _Roundings()
    with torch.enable_grad():
        with roundings:
            value = joint.log_density(coordinates.constrain(position)[0])
        if value.requires_grad:
            torch.autograd.grad(value, position, allow_unused=True)
    return roundings.total * float(np.finfo(float).eps)
