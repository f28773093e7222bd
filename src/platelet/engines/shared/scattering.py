"""Points to start from and places to look, on the prior's own scale and on the data's."""

import itertools
import math
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache, cached_property, partial

import numpy as np
import torch
from pyro.distributions import constraints

from platelet.density.forward import draw_missing
from platelet.density.target import Target
from platelet.engines.problem import Problem
from platelet.engines.shared.landscape import angles, hierarchy_scales, is_log_concave, noise_scales, stepped_sites
from platelet.engines.shared.rounding import rounding_error
from platelet.errors import UndefinedError
from platelet.solvers.lines import values_at
from platelet.solvers.members import Members
from platelet.solvers.quasi_newton import SATURATED
from platelet.solvers.search import MOST_LINES, Terrain
from platelet.tracing import Site
from platelet.tracing.supports import base_support

# The budget counts work and not time, so that a seed always gives the same result.
_CELLS_A_SURVEY = 2_000_000  # cells times evaluations, for a first look at a density
_EAGER_CELLS = 30_000  # what PyTorch's overhead is worth
_MOST_POINTS, _FEWEST_POINTS = 256, 16
_MOST_NUMBERS = 100_000  # in the scattered points


class Scatter:
    def __init__(self, problem: Problem, target: Target) -> None:
        self.problem, self.target = problem, target
        self.random = np.random.default_rng([problem.options.seed, 1])
        joint, coordinates = problem.joint, problem.coordinates
        cells = joint.summed.cost + sum(math.prod(site.shape) for site in joint.sites)
        self.affordable = _CELLS_A_SURVEY // (cells + (0 if target.native else _EAGER_CELLS))  # evaluations
        if problem.whole is not problem:  # an integral over locals, whose few coordinates are all scanned
            self.affordable = max(self.affordable, 4 * _FEWEST_POINTS * min(target.size, MOST_LINES))
        real = [site.name for site in coordinates.sites if base_support(site.support) is constraints.real]
        self.stepped, self.circular, self.is_real = map(self.mask, (stepped_sites(joint), angles(joint), real))

    def mask(self, names: Collection[str]) -> np.ndarray:
        return np.repeat([name in names for name in self.problem.coordinates.slices], self._site_sizes)

    @property
    def _site_sizes(self) -> list[int]:
        return [place.stop - place.start for place in self.problem.coordinates.slices.values()]

    @cached_property
    def _arrays(self) -> list[torch.Tensor]:
        arrays = [site.data.values for site in self.problem.joint.sites if site.data and not site.n_states]
        arrays += self.problem.program.arguments.values()
        return [array.flatten() for array in arrays if not array.is_sparse and array.numel()]

    @cached_property
    def _numbers(self) -> np.ndarray:
        """Some of the data's values, since a latent is often a place among them or a distance between them."""
        picks = [array[self.random.integers(len(array), size=_MOST_POINTS)].cpu().numpy() for array in self._arrays]
        return np.nan_to_num(np.concatenate([np.ones(1), *picks]), posinf=0, neginf=0)

    def _on_any_scale(self, count: int) -> np.ndarray:
        shape = count, self.target.size
        numbers = self.random.choice(self._numbers, shape)
        sizes = np.abs(np.where(numbers == 0, 0.01, numbers))
        from_data = np.where(self.is_real, numbers, np.log(sizes) - self.random.exponential(size=shape))
        plain = self.random.normal(size=shape) * np.where(self.is_real, 10 ** self.random.uniform(-2, 2, shape), 2)
        return np.where(self.random.random(shape) < 0.5, from_data, plain)

    @cached_property
    def points(self) -> np.ndarray:
        """Draws from the prior. A site that has none to draw from is given values of many sizes."""
        program, coordinates = self.problem.program, self.problem.coordinates
        most = _MOST_POINTS if self.problem.whole is self.problem else 2 * _FEWEST_POINTS
        count = max(min(self.affordable // 2, most, _MOST_NUMBERS // self.target.size), _FEWEST_POINTS)
        points = self._on_any_scale(count)
        free = [site.name for site in coordinates.sites if site.is_flat or site.kind == "param"]
        if len(free) == len(coordinates.sites):
            return points
        given = {name: value for name, value in coordinates.samples(points).items() if name in free} if free else {}
        try:
            with warnings.catch_warnings():  # PyTorch's Wishart calls sound draws singular
                warnings.filterwarnings("ignore", "Singular sample")
                samples = draw_missing(program, program.ancestry(coordinates.slices, stop=free), given, count)
        except (NotImplementedError, UndefinedError, torch.linalg.LinAlgError):  # a user's own family may only score
            return points
        points = coordinates.vectors({name: value.expand(count, *value.shape[1:]) for name, value in samples.items()})
        return np.where(self.is_real, points, points.clip(-SATURATED + 5, SATURATED - 5))

    def starts(self) -> Iterator[np.ndarray]:
        """The likeliest points and, since those may all lie on one hill, any others, in turn."""
        is_swapped = self.random.random(self.points.shape) < 0.4  # the prior may be in other units than the data
        points = np.concatenate([self.points, np.where(is_swapped, self._on_any_scale(len(self.points)), self.points)])
        values = values_at(self.target, points)
        likeliest = np.argsort(-values)[: max(int((values > -np.inf).sum()), 1)]
        plain = np.resize(likeliest[likeliest < len(self.points)], len(likeliest))
        order = np.column_stack([likeliest, self.random.permutation(plain)]).ravel()
        return itertools.cycle(points[list(dict.fromkeys(order))])

    def _has_one_peak(self, *names: str) -> bool:
        """Whether that is proved of these sites, with the other coordinates held. Integration keeps log-concavity."""
        joint = self.problem.joint
        return is_log_concave(joint, {*names, *(joint.valued_names - self.problem.coordinates.slices.keys())})

    @cached_property
    def terrain(self) -> Terrain:
        """Stepped coordinates are scanned first, and then those of the smallest sites, which are seldom effects."""
        sizes = np.repeat(self._site_sizes, self._site_sizes)
        affordable = max(self.affordable // (2 * len(self.points)), int(self.stepped.sum()), 1)
        site_at, has_one_peak = self.problem.coordinates.site_at, cache(self._has_one_peak)
        doubtful = (index for index in np.lexsort((sizes, ~self.stepped)).tolist() if not has_one_peak(site_at(index)))
        scanned = itertools.islice(doubtful, min(MOST_LINES, affordable))
        places = np.concatenate([self.points, self._on_any_scale(len(self.points) // 2)])
        places[:, self.circular] = self.random.uniform(-math.pi, math.pi, (len(places), 1))
        finest = int(np.clip(4 * self.affordable, 256, 32_768))
        noise = self.mask(noise_scales(self.problem.joint)) & ~self.is_real
        grids = {int(index): places[:, index] for index in scanned}
        problem = self.problem
        rounding = partial(rounding_error, problem.joint, problem.coordinates) if problem.whole is problem else None
        return Terrain(self.target, grids, finest, self.stepped, self.circular, noise, rounding)

    @cached_property
    def plates(self) -> list[np.ndarray]:
        """For each set of members that may have several peaks each: every coordinate's member, or -1."""
        joint, coordinates = self.problem.joint, self.problem.coordinates
        held, by_plates = hierarchy_scales(joint), defaultdict(list)
        for site, size in zip(coordinates.sites, self._site_sizes, strict=True):
            if size > 1 and site.name not in held:
                is_by_member = site.plates and site.missing is None
                by_plates[site.plates if is_by_member else site.shape].append(site)
        doubtful = [sites for sites in by_plates.values() if not self._has_one_peak(*(site.name for site in sites))]
        found = [np.full(self.target.size, -1) for _ in doubtful]
        for labels, sites in zip(found, doubtful, strict=True):
            for site in sites:
                place = coordinates.slices[site.name]
                labels[place] = _members(site, place.stop - place.start)
        return found

    def members(self, point: np.ndarray, labels: np.ndarray) -> Members:
        """A real latent may lie anywhere among the data or under its prior."""
        arrays = [np.nan_to_num(array.cpu().numpy(), posinf=0, neginf=0) for array in self._arrays]
        largest = max([1.0, *(max(float(array.max()), -float(array.min())) for array in arrays)])
        wide = 4 * (largest + np.abs(point) + np.quantile(np.abs(self.points), 0.9, axis=0))
        return Members(self.target, point, labels, np.where(self.is_real, wide, SATURATED / 2))


def _members(site: Site, size: int) -> np.ndarray:
    """For each of a site's coordinates, its place in the site's plates; or its own place, if there are none."""
    if not site.plates or site.missing is not None:
        return np.arange(size)
    in_plates = {site.cell_axis(plate) for plate in site.plates}
    shape = [length if axis in in_plates else 1 for axis, length in enumerate(site.cell_shape, -len(site.cell_shape))]
    cells = np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), site.cell_shape).ravel()
    return cells[np.arange(size) * len(cells) // size]
