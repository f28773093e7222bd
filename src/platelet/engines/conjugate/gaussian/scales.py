"""Positive latents that act as precisions or rates: which of their cells each child uses, and with what multiplier."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints

from platelet.density.factor import Factor
from platelet.engines.conjugate.probing import nearest, prior_arguments, probes
from platelet.engines.conjugate.system import Packing, Values, prior_not_conjugate
from platelet.errors import NotApplicableError
from platelet.factors.families.precision import Precisions
from platelet.factors.gaussian.batches import inverses
from platelet.factors.gaussian.regression import with_one
from platelet.ir.dependence import obstacle_to_analytic
from platelet.ir.graph import Node
from platelet.tracing import Program, Site, State
from platelet.tracing.supports import base_support

POWERS = (1, -1, -2)  # a latent raised to one of these is a precision: it is one, a variance, or a standard deviation


def is_matrix(site: Site) -> bool:
    return base_support(site.support) is constraints.positive_definite


def is_scale(site: Site) -> bool:
    support = base_support(site.support)
    is_half_line = isinstance(support, constraints.greater_than | constraints.greater_than_eq)
    return is_matrix(site) or (is_half_line and bool(torch.as_tensor(support.lower_bound == 0).all()))


class Scales:
    """Holds the latents as precisions, (cells, size, size). `free_power` is the power of those with no prior."""

    def __init__(self, program: Program, latents: list[Site], priors: Collection[str], free_power: int) -> None:
        sizes = {site.shape[-1] if is_matrix(site) else 1 for site in latents}
        if len(sizes) > 1 or (free_power == -2 and max(sizes, default=1) > 1):
            raise NotApplicableError("variances and covariance matrices of different sizes are used together")
        self.size = max(sizes, default=1)
        self.packing = Packing(latents, (self.size, self.size))
        self.count = self.packing.size
        self.powers: dict[str, int] = {}
        self.shape, self.rate = torch.zeros(self.count), torch.zeros(self.count, self.size, self.size)
        # The prior's power of the precision, in the coordinates in which the latent was declared.
        self.exponent = torch.zeros(self.count)
        for site in latents:
            place = self.packing.slices[site.name]
            self.powers[site.name] = free_power
            if site.name in priors:
                shape, rate, power = _prior(program, site)
                self.powers[site.name] = power
                self.shape[place], self.rate[place] = shape.flatten(), rate.reshape(-1, self.size, self.size)
                self.exponent[place] = self.shape[place] - power * (self.size + 1) / 2

    @property
    def prior(self) -> Precisions:
        return Precisions(self.shape, self.rate)

    @property
    def identity(self) -> Tensor:
        return torch.eye(self.size).expand(self.count, -1, -1)

    def pack(self, values: Mapping[str, Tensor]) -> Tensor:
        return self.packing.pack({name: self._raised(values[name], power) for name, power in self.powers.items()})

    def unpack(self, precisions: Tensor) -> Values:
        return {
            name: self._raised(value, 1 / self.powers[name]) for name, value in self.packing.unpack(precisions).items()
        }

    def _raised(self, value: Tensor, power: float) -> Tensor:
        return value if power == 1 else inverses(value) if self.size > 1 else value**power

    def _probes(self) -> Tensor:
        """Two sets of precisions."""
        numbers = probes(self.count, self.size + 1, self.size)
        root = (numbers[:, :, 1:] - 1) / self.size
        return root @ root.mT + numbers[:, :, :1, :1] * torch.eye(self.size)

    def locate(
        self, factor: Factor, node: Node, precision: Callable[[State, Site], Tensor]
    ) -> tuple[Tensor, Tensor | None]:
        """Prove that a child's precision is a fixed base times one cell or none. Returns both, by item."""
        name, names = factor.site.name, self.powers.keys()
        if obstacle := obstacle_to_analytic(node, names):
            raise NotApplicableError(f"the scale or rate of {name!r} goes through {obstacle}()")

        def at(precisions: Tensor) -> Tensor:
            return factor.grid.evaluate(factor.program.at(self.unpack(precisions)), precision, 2).flatten(0, 2)

        base = at(self.identity)
        if node.sites.isdisjoint(names):
            return base, None
        base = base if self.size == 1 else base[:, :1, :1]
        tried = self._probes()
        found = [at(probe) for probe in tried]
        # Where all items agree, as when the rows share their noise, one stands for them.
        few = slice(1) if all(values.stride(0) == 0 for values in (base, *found)) else slice(None)
        cell = nearest(with_one(tried[0])[:, 0, 0], (found[0][few] / base[few])[:, 0, 0].nan_to_num(1.0))
        for probe, values in zip(tried, found, strict=True):
            expected = base[few] * with_one(probe)[cell]
            is_alike = values.shape[1:] == expected.shape[1:]
            if not (is_alike and (_largest(values[few] - expected) <= 1e-11 * _largest(expected)).all()):
                raise NotApplicableError(f"the precision or rate of {name!r} is not a known multiple of one latent")
        return base, torch.where(cell == self.count, -1, cell).expand(len(base))


def _largest(matrices: Tensor) -> Tensor:
    return matrices.abs().amax((1, 2))


def _prior(program: Program, site: Site) -> tuple[Tensor, Tensor, int]:
    """The shape and rate of the precision, and the power of the latent that it is."""
    family: Any = site.spec and site.spec.family
    if family not in (dist.Gamma, dist.InverseGamma, dist.Exponential, dist.Chi2, dist.Wishart):
        raise prior_not_conjugate(site)
    given = prior_arguments(program, site)
    if family is dist.Wishart:
        return given["df"] / 2, dist.Wishart(**given).precision_matrix / 2, 1
    if family is dist.Chi2:
        return given["df"] / 2, torch.full_like(given["df"], 0.5), 1
    shape = given.get("concentration", torch.ones_like(given["rate"]))
    return shape, given["rate"], -1 if family is dist.InverseGamma else 1
