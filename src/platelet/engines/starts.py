"""Where a search starts. With hidden discrete sites that is a guess at their states, followed by an M-step."""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from platelet.density.coordinates import Coordinates
from platelet.density.joint import Joint
from platelet.density.target import Target, eager_target
from platelet.density.variables import Variable
from platelet.engines.conjugate.system import Values
from platelet.engines.problem import Problem
from platelet.program import Site
from platelet.solvers.quasi_newton import maximize

_CLUSTERED_ROWS = 2000
_ATTEMPTS = 100


def closed_step(
    problem: Problem, marginals: Mapping[str, Tensor], current: Values, with_rivals: bool = False
) -> tuple[Values, list[Values]]:
    """The M-step of every conjugate system, and other values that do as well where the data leaves some open."""
    values, rivals = dict(current), []
    for system in problem.conjugacy.systems:
        statistics = system.statistics(marginals)
        step = system.maximise(statistics, current, current)
        values |= step.values
        if with_rivals and step.undetermined:
            coordinates = Coordinates(problem.program, system.latents)
            rivals.append(
                system.maximise(statistics, current, coordinates.values(torch.randn(coordinates.size).numpy())).values
            )
    return values, [reduce(dict.__or__, rivals, values)] if rivals else []


def has_hidden_states(joint: Joint) -> bool:
    """Whether some discrete site is seen so seldom that its states could mean anything."""
    seen = [0.0 if v.site.gaps is None else 1 - float(v.site.gaps.double().mean()) for v in joint.variables.values()]
    return any(share < 0.2 for share in seen)


def seeded_values(problem: Problem) -> Values:
    """The continuous latents fitted to a random guess at the discrete ones; `init=` overrides them."""
    joint, coordinates = problem.joint, problem.coordinates
    if all(site.name in (problem.options.init or {}) for site in joint.valued):
        return dict(problem.initial)
    guesses = _guess_states(joint)
    marginals = {name: _outer([guesses[v] for v in factor.scope]) for name, factor in joint.factors.items()}
    for name in joint.chains:  # a chain starts out with no habits, so that its emissions decide
        for part in (f"{name}.initial", f"{name}.transition"):
            marginals[part] = marginals[part].mean(-1, keepdim=True)
    values = closed_step(problem, marginals, coordinates.values(coordinates.vector(problem.initial)))[0]
    if others := problem.conjugacy.others:
        part = Coordinates(problem.program, others)

        def expected(vector: Tensor) -> Tensor:
            return joint.expected_log_density(part.constrain(vector, values)[0], marginals)

        start = part.vector(problem.initial)
        values = part.values(maximize(eager_target(expected, part.size, ""), start, max_iter=15, tol=0.1).point, values)
    return values | {name: value for name, value in problem.initial.items() if name in (problem.options.init or {})}


def finite_start(problem: Problem, target: Target, rng: np.random.Generator, spread: float) -> np.ndarray:
    """A point of positive density: the initial values, with the rest random up to `spread` or as far as it takes."""
    coordinates = problem.coordinates
    for attempt in range(_ATTEMPTS):
        reach = spread if attempt == 0 else 2.0 ** rng.uniform(-3, 1 + attempt / 20)
        start = rng.uniform(-reach, reach, coordinates.size)
        start = coordinates.vector(problem.initial, start) if problem.initial else start
        value, gradient = target.value_and_gradient(start)
        if np.isfinite(value) and np.isfinite(gradient).all():
            return start
    raise problem.joint.impossible(problem.program.at(coordinates.values(coordinates.vector(problem.initial))))


def _outer(guesses: Sequence[Tensor]) -> Tensor:
    product = torch.ones(())
    for guess in reversed(guesses):
        product = guess.reshape(len(guess), *[1] * max(product.dim() - guess.dim() + 1, 0), *guess.shape[1:]) * product
    return product


def _guess_states(joint: Joint) -> dict[str, Tensor]:
    """Soft assignments that put alike rows in one state. The turns of a loop are clustered together."""
    children: dict[str, list[Site]] = {name: [] for name in joint.variables}
    for factor in joint.factors.values():
        for parent in factor.parents if factor.site.data else ():
            children[parent.name].append(factor.site)
    pools: dict[object, list[tuple[Variable, Tensor]]] = {}
    guesses = {}
    for name, variable in joint.variables.items():
        if (evidence := joint.factors[name].evidence()) is not None and variable.site.gaps is not None:
            if variable.site.gaps.double().mean() <= 0.8:
                allowed = evidence.exp()
                guesses[name] = allowed * torch.where(allowed.sum(0) > 1, 0.1 / variable.size, 1.0)
                continue
        features = _features(variable, children[name])
        loops = tuple(loop.name for loop in variable.site.loops)
        pools.setdefault((loops or name, variable.size, features.shape[1]), []).append((variable, features))
    for pool in pools.values():
        is_continuous = any(not child.n_states for child in children[pool[0][0].name])
        soft = _cluster(torch.cat([features for _, features in pool]), pool[0][0].size, is_continuous)
        for (variable, _), part in zip(pool, soft.split([len(features) for _, features in pool], 1), strict=True):
            batch = [1] * joint.program.depth
            for plate in variable.plates:
                batch[plate.dim] = plate.size
            guess = part.reshape(variable.size, *batch)
            if (evidence := joint.factors[variable.name].evidence()) is not None:
                guess = guess * evidence.exp() / (guess * evidence.exp()).sum(0)
            guesses[variable.name] = guess
    return guesses


def _features(variable: Variable, children: list[Site]) -> Tensor:
    """What is observed under each member of the variable's plates, with NaN for gaps."""
    members = torch.Size(plate.size for plate in variable.plates).numel()
    parts = [torch.zeros(members, 0)]
    for child in children:
        assert child.data is not None
        values, missing = child.data.values.double(), child.data.missing
        values = values if missing is None else torch.where(missing, torch.nan, values)
        axes = [len(child.shape) + child.axis(plate) for plate in variable.plates]
        values = values.movedim(axes, list(range(len(axes)))).reshape(members, -1)
        if child.n_states and 2 < child.n_states <= 20:
            values = torch.where(
                values.isnan()[..., None],
                torch.nan,
                (values[..., None] == torch.arange(child.n_states)).double(),
            )
        parts.append(values.flatten(1))
    return torch.cat(parts, 1)


def _cluster(features: Tensor, count: int, is_continuous: bool) -> Tensor:
    """k-means++ seeds, refined a little if the features are continuous: (count, members)."""
    noise = torch.distributions.Dirichlet(torch.ones(count)).sample((len(features),)).T
    if not features.shape[1] or len(features) < count or count > 1000:
        return noise
    sample = features[torch.randperm(len(features))[:_CLUSTERED_ROWS]]
    centre = sample.nanmean(0)
    spread = ((sample - centre) ** 2).nanmean(0).sqrt()
    sample, features = (((rows - centre) / spread).nan_to_num(0.0, 0.0, 0.0) for rows in (sample, features))
    seeds, distance = sample[:1], (sample - sample[0]).square().sum(1)
    for _ in range(count - 1):
        candidates = sample[torch.multinomial(distance + 1e-12, 3 if is_continuous else 1, replacement=True)]
        distances = torch.minimum(distance, torch.cdist(candidates, sample).square())
        best = distances.sum(1).argmin()
        seeds, distance = torch.cat([seeds, candidates[best][None]]), distances[best]

    def members(rows: Tensor) -> Tensor:
        nearest = ((seeds**2).sum(1) - 2 * rows @ seeds.T).argmin(1)
        return (nearest == torch.arange(count)[:, None]).double()

    for _ in range(4 if is_continuous else 0):
        seeds = ((hard := members(sample)) @ sample + 1e-6 * seeds) / (hard.sum(1, keepdim=True) + 1e-6)
    return torch.lerp(members(features), noise, 0.02 if is_continuous else 0.5)
