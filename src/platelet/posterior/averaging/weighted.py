"""The weighted average of what many samples say about a target, taken a few samples at a time."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.distributions import Distribution

from platelet.factors.logspace import exp_in_place, weighted_sum
from platelet.ir.graph import unbroadcast
from platelet.posterior.averaging.mixture import PredictiveMixture


@dataclass(frozen=True)
class Slice:
    """Some samples' part of the answer. Its tensors start with those samples."""

    log_weights: Tensor  # prior weight times likelihood, broadcasting over the target's cells
    probs: Tensor | None = None  # of a finite target, by cell and state
    components: Distribution | None = None  # of any other target; each sample has several if it has discrete parents
    shares: Tensor | None = None  # of each component within its sample, by cell


@dataclass(frozen=True)
class Average:
    log_total: Tensor  # of the weights, by cell; -inf where the evidence is impossible
    probs: Tensor | None = None
    mixture: PredictiveMixture | None = None
    exact: bool = True  # given the belief
    error: float = 0.0  # the largest Monte Carlo standard error of a probability or a mean
    effective: Tensor = field(default_factory=lambda: torch.ones(()))  # the draws that the weights are worth, by cell

    @property
    def centre(self) -> Tensor:
        if self.mixture is not None:
            return self.mixture.mean
        return self.log_total if self.probs is None else self.probs


def average_of(slices: Iterable[Slice]) -> Average:
    """Probabilities are folded in as they come, so that memory does not grow with the samples."""
    pieces = map(_within, slices)
    whole = next(pieces)
    if whole.mixture is not None:
        return merged([whole, *pieces])
    for piece in pieces:
        whole = merged([whole, piece])
    return whole


def _within(piece: Slice) -> Average:
    if len(piece.log_weights) == 1:
        log_total, shares, effective = piece.log_weights[0], None, torch.ones(())
    else:
        log_total, shares = _normalised(piece.log_weights.clone())
        effective = 1 / shares.square().sum(0)
    if piece.probs is not None:
        probs = piece.probs[0] if shares is None else weighted_sum(shares[..., None], piece.probs)
        return Average(log_total, probs, effective=effective)
    if piece.components is None or piece.shares is None:
        return Average(log_total, effective=effective)
    weights = piece.shares if shares is None else _scaled(shares[:, None], piece.shares)
    return Average(log_total, None, PredictiveMixture([piece.components], weights.flatten(0, 1)), effective=effective)


def merged(averages: Sequence[Average]) -> Average:
    """The average over all their samples."""
    if len(averages) == 1:
        return averages[0]
    log_total, shares = _normalised(torch.stack([average.log_total for average in averages]))
    pairs = list(zip(shares, averages, strict=True))
    effective = 1 / sum(((share**2 / own.effective).nan_to_num_(0.0) for share, own in pairs), torch.zeros(()))
    if parts := [own.probs for own in averages if own.probs is not None]:
        return Average(log_total, weighted_sum(shares[..., None], parts), effective=effective)
    if mixtures := [own.mixture for own in averages if own.mixture is not None]:
        weights = [_scaled(share, mixture.weights) for share, mixture in zip(shares, mixtures, strict=True)]
        mixture = PredictiveMixture([part for own in mixtures for part in own.parts], _joined(weights))
        return Average(log_total, None, mixture, effective=effective)
    return Average(log_total, effective=effective)


def _normalised(log_weights: Tensor) -> tuple[Tensor, Tensor]:
    """The log total along the first axis, and each one's share: zero if all are impossible. Overwrites its input."""
    peak = log_weights.amax(0).nan_to_num_(math.nan, math.inf, 0.0)
    total = (shares := exp_in_place(log_weights.sub_(peak))).sum(0)
    return total.log().add_(peak), shares.div_(total.clamp_(min=1e-300))


def _scaled(shares: Tensor, weights: Tensor) -> Tensor:
    """Weights that are the same in every cell stay as one number each."""
    return torch.where(shares == 0, 0.0, shares * unbroadcast(weights)).expand(weights.shape)


def _joined(weights: Sequence[Tensor]) -> Tensor:
    cells = torch.broadcast_shapes(*(unbroadcast(own).shape[1:] for own in weights))
    compact = torch.cat([unbroadcast(own).expand(len(own), *cells) for own in weights])
    return compact.expand(-1, *weights[0].shape[1:])
