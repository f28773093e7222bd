"""Update draws by weighting each with the likelihood of the new rows."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor

from platelet.density.joint import Joint, Samples
from platelet.engines.result import Draws, FitDiagnostics, Result
from platelet.errors import NotApplicableError
from platelet.solvers.pareto import pareto_k
from platelet.tracing import Program

LEAST_SHARE = 0.25  # of the draws that must stay effective
MOST_PARETO_K = 0.7


@dataclass(frozen=True, eq=False)
class Particles:
    """The draws that an engine made, with the log likelihood of all rows since.

    Each update resamples these, and not the last resampling, so that no noise builds up.
    """

    samples: Samples
    log_weights: Tensor
    ess: dict[str, float]  # the engine's own effective sample sizes


def log_likelihoods(program: Program, samples: Samples, count: int, omit: Collection[str]) -> Tensor:
    """The log density of the other sites in each sample, with the discrete latents that it lacks summed out."""
    joint = Joint(program, given=samples, omit=omit)
    for site in joint.valued:
        if site.name not in samples or samples[site.name].shape[1:] != site.shape:
            raise NotApplicableError(f"the new rows bring new values of {site.name!r}")
    if not joint.sites:
        return torch.zeros(count)
    parts = [joint.eliminate(chunk).log_total.flatten().expand(size) for chunk, size in joint.chunks(samples, count)]
    return torch.cat(parts)


def particles_of(result: Result) -> Particles:
    ess = {name: cast(float, value) for name, value in result.diagnostics.items() if name.startswith("ess_")}
    return Particles(dict(result.belief.samples), torch.zeros_like(result.belief.weights), ess)


def reweighted(result: Result, old: Particles, gain: Tensor) -> tuple[Result, Particles]:
    """Raises NotApplicableError if the weights degenerate."""
    new = replace(old, log_weights=old.log_weights + gain)
    weights, count = new.log_weights.softmax(0), len(gain)
    share = float((1 / weights.square().sum() / count).nan_to_num(0.0))
    if share < LEAST_SHARE:
        raise NotApplicableError(f"the new rows leave only {share * count:.0f} of the {count} draws effective")
    # With weights this even, a heavy tail is no threat, and its shape cannot be estimated.
    if share < 0.5 and (tail := pareto_k(new.log_weights.numpy())) > MOST_PARETO_K:
        raise NotApplicableError(f"the new rows pull beyond the draws (Pareto k {tail:.2f})")
    # Systematic resampling keeps the draws in their order, and so chain after chain.
    picks = torch.searchsorted(weights.cumsum(0), (torch.arange(count) + 0.5) / count).clamp(max=count - 1)
    samples = {name: value[picks] for name, value in new.samples.items()}
    scalars = {name: value for name, value in result.diagnostics.items() if isinstance(value, int | float | str)}
    scalars |= {name: share * ess for name, ess in new.ess.items()} | {"effective_share": share}
    if (error := result.diagnostics.get("evidence_error")) is not None:
        scalars["evidence_error"] = (error**2 + (1 / share - 1) / count) ** 0.5
    diagnostics = cast(FitDiagnostics, scalars)
    belief = Draws(samples, torch.full((count,), 1 / count), chains=result.belief.chains)
    if result.log_evidence is None or result.evidence_kind == "lower bound":
        return Result(belief, False, result.converged, diagnostics, result.notes), new
    step = float(new.log_weights.logsumexp(0) - old.log_weights.logsumexp(0))
    earlier = result.log_evidence
    evidence = (
        replace(earlier, step=earlier.step + step) if isinstance(earlier, _Evidence) else _Evidence(earlier, step)
    )
    return Result(belief, False, result.converged, diagnostics, result.notes, evidence, "estimate"), new


@dataclass(frozen=True)
class _Evidence:
    """Put off until it is asked for, without a chain of closures that would keep every earlier fit alive."""

    first: Callable[[], float]
    step: float

    def __call__(self) -> float:
        return self.first() + self.step
