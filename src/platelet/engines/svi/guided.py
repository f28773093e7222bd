"""Fit a guide that is written in Pyro. The guide runs under Pyro; the model's side of the ELBO is its Joint.

So there is no ELBO class to choose: discrete latents are summed out exactly, missing cells and row weights count as in
every other engine, and a site that cannot be reparameterised gets the score-function gradient.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyro
import torch
from pyro.distributions import Delta
from pyro.distributions.util import scale_and_mask
from torch import Tensor

from platelet.density.joint import Samples
from platelet.density.target import Target
from platelet.engines.problem import Problem
from platelet.engines.result import FitDiagnostics
from platelet.engines.shared.batches import Batches
from platelet.engines.svi.pyro_guide import Guide, Message
from platelet.errors import ModelError, NotApplicableError, did_you_mean
from platelet.progress import Progress
from platelet.solvers.pareto import pareto_k
from platelet.solvers.quasi_newton import maximize
from platelet.solvers.stochastic import Estimate, NoisyOptimum, ascend
from platelet.tracing import Site
from platelet.tracing.pyro_hooks import MODULE_DIVIDER

MAX_ITER = 20_000
_RATE, _NETWORK_RATE = 0.1, 0.01
_SMALL_GUIDE, _FIXED_DRAWS = 40, 8
_ELBO_DRAWS = 400
_BASELINE_MEMORY = 0.9


@dataclass(frozen=True)
class Trained:
    samples: Samples
    converged: bool
    diagnostics: FitDiagnostics


def is_network_weight(site: Site) -> bool:
    return site.kind == "param" and MODULE_DIVIDER in site.name


class Training:
    """`batching` says which rows a step uses, as a clause."""

    def __init__(self, problem: Problem, guide: Any) -> None:
        self._problem, self._guide = problem, Guide(problem, guide)
        self._batches: Batches | None = None
        self._baseline = math.nan
        opacity = problem.program.opacity
        if opacity and opacity.loses_gradient:
            raise NotApplicableError(f"{opacity.reason}, so a guide gets no gradient. Leave guide= out")
        with self._guide.borrowing():
            self._check(self._begin())
        self.batching = self._plan_batches()

    def _begin(self) -> dict[str, Message]:
        """Fill the store. The guide goes before the model's networks, so that those it shares are trained in place."""
        sites = self._problem.maximised
        for site in sites:
            if not is_network_weight(site):
                pyro.param(site.name, self._problem.initial[site.name].clone(), constraint=site.support)
        drawn = self._guide()
        for site in sites:
            pyro.param(site.name, self._problem.initial[site.name].clone(), constraint=site.support)
        return drawn

    def _check(self, drawn: dict[str, Message]) -> None:
        program = self._problem.program
        for name, msg in drawn.items():
            if name not in program.sites and not msg["infer"].get("is_auxiliary"):
                raise ModelError(
                    f"The guide samples {name!r}, but the model does not.{did_you_mean(name, program.sites)}"
                )
        for site in self._problem.integrated:
            if site.data is not None:
                raise NotApplicableError(f"other sites need the missing cells of {site.name!r}. Leave guide= out")
            if site.name not in drawn:
                raise ModelError(f"The guide must sample {site.name!r}, which is a continuous latent of the model.")
            shape = tuple(drawn[site.name]["value"].shape)
            if shape[max(len(shape) - len(site.shape), 0) :] != site.shape or math.prod(shape) != math.prod(site.shape):
                raise ModelError(
                    f"The guide gives {site.name!r} shape {shape}, but in the model it has shape {site.shape}."
                )
        if discrete := [name for name, msg in drawn.items() if _is_discrete(msg)]:
            continuous = {name: msg["value"] for name, msg in drawn.items() if name not in discrete}
            repeats = [self._log_guide(self._guide(replayed=continuous))[0] for _ in range(20)]
            if not all(torch.isclose(repeat, repeats[0]) for repeat in repeats):
                raise ModelError(
                    f"The guide's continuous sites depend on its draw of {discrete[0]!r}. Discrete latents are summed "
                    "out exactly, so write the guide for the continuous ones alone."
                )

    def _plan_batches(self) -> str:
        problem, declared = self._problem, self._guide.subsample_size
        if (count := problem.options.batch_size or declared) is None:
            return ""
        if not declared and any(problem.program.rows in site.plates for site in problem.integrated):
            return ", with all rows in each step, since the guide's plate of rows has no subsample_size"
        try:
            self._batches = Batches(problem, count)
        except NotApplicableError as why:
            return f", with all rows in each step, since {why}"
        return f", in batches of {count} rows"

    def _log_guide(self, drawn: dict[str, Message]) -> tuple[Tensor, Tensor]:
        """The guide's log density, and the part of it from sites that cannot be reparameterised."""
        total, scored = torch.zeros(()), torch.zeros(())
        for name, msg in drawn.items():
            if not _is_discrete(msg) and (name in self._problem.coordinates.slices or msg["infer"].get("is_auxiliary")):
                log_prob = msg["fn"].log_prob(msg["value"])
                total = total + scale_and_mask(log_prob, msg["scale"], msg["mask"]).sum()
                scored = scored + log_prob.sum() if _is_scored(msg) else scored
        return total, scored

    def _values(self, drawn: dict[str, Message]) -> dict[str, Tensor]:
        values = {site.name: pyro.param(site.name) for site in self._problem.maximised}
        for site in self._problem.integrated:
            value = drawn[site.name]["value"].double()
            values[site.name] = value.reshape(value.shape[value.dim() - len(site.shape) :])
        return values

    def _elbo(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """An estimate, and a surrogate whose gradient estimates the ELBO's."""
        joint, rows = self._problem.joint, None
        if self._batches:
            chosen = self._batches.choose(rng)
            joint, rows = self._batches.joint(self._batches.data(chosen)), torch.from_numpy(chosen)
        drawn = self._guide(rows)
        log_guide, scored = self._log_guide(drawn)
        elbo = joint.log_density(joint.program.at(self._values(drawn))) - log_guide
        if not scored.requires_grad or not math.isfinite(value := float(elbo.detach())):
            return elbo, elbo
        baseline = value if math.isnan(self._baseline) else self._baseline
        self._baseline = _BASELINE_MEMORY * baseline + (1 - _BASELINE_MEMORY) * value
        return elbo, elbo + scored * (value - baseline + 1)

    def _objective(self, leaves: list[Tensor], point: Tensor) -> Estimate:
        rng = np.random.default_rng(self._problem.options.seed)

        def estimate(vector: np.ndarray) -> tuple[float, np.ndarray]:
            point.numpy()[:] = vector
            try:
                with torch.enable_grad():
                    elbo, surrogate = self._elbo(rng)
            except torch.linalg.LinAlgError:
                return -math.inf, np.zeros(len(vector))
            gradients = torch.autograd.grad(surrogate, leaves, materialize_grads=True)
            return float(elbo.detach()), torch.cat([gradient.flatten() for gradient in gradients]).numpy()

        return estimate

    def _climb(self, estimate: Estimate, start: np.ndarray, is_weight: np.ndarray, progress: Progress) -> NoisyOptimum:
        """A small guide first climbs by quasi-Newton on fixed draws: first-order steps only crawl along a ridge."""
        limit = MAX_ITER if self._problem.options.max_iter is None else self._problem.options.max_iter
        random_state, is_near = torch.get_rng_state(), False

        def on_fixed_draws(vector: np.ndarray) -> tuple[float, np.ndarray]:
            torch.set_rng_state(random_state)
            values, gradients = zip(*(estimate(vector) for _ in range(_FIXED_DRAWS)), strict=True)
            return float(np.mean(values)), np.mean(gradients, axis=0)

        is_smooth = self._batches is None and not any(map(_is_scored, self._guide().values()))
        if is_smooth and len(start) <= _SMALL_GUIDE and not is_weight.any():
            found = maximize(Target(len(start), on_fixed_draws), start, max_iter=min(limit, 300), tol=0.01)
            start, is_near = (found.point, True) if found.converged else (start, False)
        return ascend(estimate, start, np.where(is_weight, _NETWORK_RATE, _RATE), ~is_weight, limit, progress, is_near)

    def run(self, count: int, progress: Progress) -> Trained:
        converged, iterations = True, 0
        with self._guide.borrowing():
            self._begin()
            store = pyro.get_param_store()
            if leaves := dict(store.named_parameters()):
                sizes = [leaf.numel() for leaf in leaves.values()]
                point = torch.cat([leaf.flatten() for leaf in leaves.values()])
                for leaf, part in zip(leaves.values(), point.split(sizes), strict=True):
                    leaf.data = part.view(leaf.shape)
                are_weights = [id(x) in self._guide.weights or MODULE_DIVIDER in n for n, x in leaves.items()]
                estimate = self._objective(list(leaves.values()), point)
                point.numpy()[:], converged, iterations = self._climb(
                    estimate, point.numpy().copy(), np.repeat(are_weights, sizes), progress
                )
            samples, diagnostics = self._draw(count)
            own = {name: value.detach().numpy().copy() for name, value in store.items() if name not in samples}
        converged &= math.isfinite(diagnostics["elbo"])
        return Trained(samples, converged, diagnostics | {"iterations": iterations, "guide_parameters": own})

    def _draw(self, count: int) -> tuple[Samples, FitDiagnostics]:
        problem, draws = self._problem, []
        ratios: list[float] = []
        for _ in range(max(count, _ELBO_DRAWS)):
            draws.append(values := self._values(drawn := self._guide()))
            if len(ratios) < _ELBO_DRAWS:
                ratios.append(float(problem.joint.log_density(problem.program.at(values)) - self._log_guide(drawn)[0]))
        samples = {site.name: torch.stack([draw[site.name] for draw in draws[:count]]) for site in problem.integrated}
        samples |= {
            site.name: values[site.name].detach().clone().expand(count, *site.shape) for site in problem.maximised
        }
        log_ratios = np.array(ratios)
        is_finite = np.isfinite(log_ratios).all()
        points = [
            site.name
            for site in problem.integrated
            if isinstance(drawn[site.name]["fn"], Delta) and torch.equal(draws[0][site.name], values[site.name])
        ]
        return samples, {
            "elbo": float(log_ratios.mean()) if is_finite else -math.inf,
            "elbo_error": float(log_ratios.std() / math.sqrt(len(ratios))) if is_finite else math.inf,
            "pareto_k": pareto_k(log_ratios) if is_finite and not points else math.inf,
            "point_masses": points,
        }


def _is_discrete(msg: Message) -> bool:
    return not isinstance(msg["fn"], Delta) and getattr(msg["fn"].support, "is_discrete", False)


def _is_scored(msg: Message) -> bool:
    return not msg["fn"].has_rsample and not _is_discrete(msg)
