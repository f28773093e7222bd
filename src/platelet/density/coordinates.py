"""Lay continuous latents out as one unconstrained vector, and make a solver's target from a density over it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Transform

from platelet.density.joint import Worlds
from platelet.density.target import LogDensity, Target, eager_target
from platelet.errors import NotApplicableError
from platelet.program import Program, Site, State
from platelet.program.graph import for_each
from platelet.program.supports import has_moving_bounds, onto


class Coordinates:
    """Of a partly observed site, only the missing cells are coordinates."""

    def __init__(self, program: Program, sites: Sequence[Site]) -> None:
        self.program, self.sites = program, list(sites)
        self.slices: dict[str, slice] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        self.size = 0
        for site in sites:
            shape = self._shapes[site.name] = tuple(self._fixed_transform(site).inverse_shape(torch.Size(site.shape)))
            missing = site.missing
            count = math.prod(shape) if missing is None else int(missing.sum())
            self.slices[site.name] = slice(self.size, self.size + count)
            self.size += count

    def _fixed_transform(self, site: Site) -> Transform:
        try:
            transform = onto(site.support)
        except NotImplementedError:
            raise NotApplicableError(
                f"Site {site.name!r} has the support {site.support}, which no unconstrained vector maps onto. "
                "Sample something simpler, and compute it with pyro.deterministic."
            ) from None
        sources = [self.program.sites[name] for name in site.sources]
        if has_moving_bounds(site.support) and any(source.is_discrete and source.is_latent for source in sources):
            raise NotApplicableError(
                f"The bounds of site {site.name!r} depend on a discrete latent. Sample it between 0 and 1, and "
                "rescale it with pyro.deterministic."
            )
        if site.missing is not None and transform.codomain.event_dim:
            raise NotApplicableError(
                f"Site {site.name!r} is a constrained vector with missing rows, and other sites depend on it."
            )
        return transform

    def _transform(self, site: Site, state: State) -> Transform:
        moves = site.law is not None and has_moving_bounds(site.support)
        return onto(state.distribution(site).support if moves else site.support)

    def constrain(self, vector: Tensor, others: Mapping[str, Tensor] | None = None) -> tuple[State, Tensor]:
        """The program at this vector, and the log Jacobian of the map."""
        state, log_jacobian = self.program.at(others or {}), torch.zeros(())
        for site in self.sites:
            free, missing = vector[self.slices[site.name]], site.missing
            if missing is not None:
                free = free[(missing.flatten().cumsum(0) - 1).clamp(min=0)]
            free, transform = free.reshape(self._shapes[site.name]), self._transform(site, state)
            value = transform(free)
            volume = transform.log_abs_det_jacobian(free, value)
            if missing is not None:
                value, volume = torch.where(missing, value, site.observed_values()), volume * missing
            state.set(site.name, value)
            log_jacobian = log_jacobian + volume.sum()
        return state, log_jacobian

    def values(self, vector: np.ndarray, others: Mapping[str, Tensor] | None = None) -> dict[str, Tensor]:
        return self.constrain(torch.as_tensor(vector), others)[0].values

    def worlds(self, vectors: np.ndarray) -> Worlds:
        def values(given: dict[str, Tensor]) -> dict[str, Tensor]:
            state = self.constrain(given["vector"])[0]
            return {site.name: state.values[site.name] for site in self.sites}

        return for_each(values, {"vector": torch.as_tensor(vectors)}, loop=bool(self.program.opacity))

    def vector(self, values: Mapping[str, Tensor], start: np.ndarray | None = None) -> np.ndarray:
        """The vector of these values. Sites that they leave out keep their part of `start`, or are zero."""
        vector = np.zeros(self.size) if start is None else start.copy()
        state = self.program.at(self.values(vector) | dict(values))
        for site in self.sites:
            if site.name in values:
                free, missing = self._transform(site, state).inv(values[site.name]), site.missing
                vector[self.slices[site.name]] = (free.flatten() if missing is None else free[missing]).numpy()
        return np.nan_to_num(vector, posinf=30.0, neginf=-30.0)  # a value on the boundary

    def target(self, density: Callable[[State], Tensor], jacobian: bool) -> Target:
        def log_density(vector: Tensor) -> Tensor:
            state, log_jacobian = self.constrain(vector)
            return density(state) + log_jacobian if jacobian else density(state)

        return make_target(self.program, log_density, self.size)


def make_target(program: Program, log_density: LogDensity, size: int) -> Target:
    from platelet.density.compiler import compile_density

    opacity = program.opacity
    if opacity is not None and opacity.leaves_torch:
        target = eager_target(log_density, size, opacity.reason)
        return replace(target, value_and_gradient=_differences(log_density)) if opacity.loses_gradient else target
    example = torch.linspace(-0.1, 0.1, size)
    log_density(example)  # fills the caches of what depends on the data alone
    with torch.enable_grad():
        return compile_density(log_density, example)


def _differences(log_density: LogDensity) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
    """Central differences, for a model whose values pass through Python floats and lose their gradient."""

    def value(point: np.ndarray) -> float:
        try:
            with torch.no_grad():
                return float(log_density(torch.tensor(point)))
        except torch.linalg.LinAlgError:
            return -math.inf

    def value_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        steps = np.diag(1e-5 * np.maximum(1, abs(point)))
        return value(point), np.array([(value(point + s) - value(point - s)) / (2 * s.sum()) for s in steps])

    return value_and_gradient
