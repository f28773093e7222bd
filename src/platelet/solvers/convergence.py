"""R-hat, effective sample sizes and Monte Carlo error, for many quantities at once.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021). ArviZ computes the
same numbers, but importing it takes longer than a small fit.
"""

from typing import NamedTuple

import numpy as np
import torch

from platelet.solvers.threads import thread_pool

FEWEST_DRAWS = 4
BLOCK = 60_000  # numbers handled at a time, to stay in the processor's cache
FIRST_LAGS = 12


class Diagnostics(NamedTuple):
    """Each field has the quantities' shape. It is NaN for one that is constant or not finite."""

    r_hat: np.ndarray  # rank-normalised and split; the larger of those for location and for spread
    ess_bulk: np.ndarray
    ess_tail: np.ndarray  # the smaller of those for the 5% and 95% quantiles
    mcse: np.ndarray  # standard error of the mean


def diagnose(draws: np.ndarray) -> Diagnostics:
    """`draws` is (chains, draws, *shape)."""
    chains, length, *shape = draws.shape
    columns = draws.reshape(chains, length, int(np.prod(shape)))
    results = np.full((len(Diagnostics._fields), columns.shape[-1]), np.nan)
    if length >= FEWEST_DRAWS:
        count = chains * (length // 2) * 2
        # Indexed by twice the rank, since ties share half-integer ranks.
        ranks = np.arange(2 * count - 1) / 2 + 1
        scores = torch.special.ndtri(torch.from_numpy((ranks - 0.375) / (count + 0.25))).numpy()
        width = max(BLOCK // count, 1)

        def fill(start: int) -> None:
            block = np.moveaxis(columns[..., start : start + width], -1, 0).astype(np.float64, order="C")
            usable = np.isfinite(block).all(axis=(1, 2)) & (block != block[:, :1, :1]).any(axis=(1, 2))
            if usable.any():
                with np.errstate(all="ignore"):
                    results[:, start + np.flatnonzero(usable)] = _diagnose_block(block[usable], scores)

        with thread_pool() as pool:
            list(pool.map(fill, range(0, columns.shape[-1], width)))
    return Diagnostics(*(row.reshape(shape) for row in results))


def _diagnose_block(draws: np.ndarray, scores: np.ndarray) -> Diagnostics:
    """Here and below the axes are (quantities, chains, draws)."""
    half = draws.shape[-1] // 2
    split = np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)
    normal, ordered = _normal_scores(split, scores)
    folded, _ = _normal_scores(np.abs(split - _quantile(ordered, 0.5)), scores)
    tails = [_ess((split <= _quantile(ordered, p)).astype(np.float64)) for p in (0.05, 0.95)]
    return Diagnostics(
        r_hat=np.fmax(_r_hat(normal), _r_hat(folded)),
        ess_bulk=_ess(normal),
        ess_tail=np.fmin(*tails),
        mcse=draws.std(axis=(1, 2), ddof=1) / np.sqrt(_ess(split)),
    )


def _quantile(ordered: np.ndarray, probability: float) -> np.ndarray:
    index, fraction = divmod(probability * (ordered.shape[1] - 1), 1)
    below, above = ordered[:, int(index)], ordered[:, int(index) + 1]
    return (below + fraction * (above - below))[:, None, None]


def _normal_scores(draws: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The normal quantile of each draw's rank over all chains, and the draws in order."""
    count = draws[0].size
    order = np.argsort(draws.reshape(-1, count), axis=1)
    order = (order + count * np.arange(len(draws))[:, None]).ravel()
    ordered = draws.ravel()[order]
    starts_run = np.concatenate([[True], ordered[1:] != ordered[:-1], [True]])
    starts_run[::count] = True
    edges = np.flatnonzero(starts_run)
    lengths = np.diff(edges)
    normal = np.empty(draws.size)
    normal[order] = np.repeat(scores[2 * (edges[:-1] % count) + lengths - 1], lengths)
    return normal.reshape(draws.shape), ordered.reshape(-1, count)


def _r_hat(draws: np.ndarray) -> np.ndarray:
    length = draws.shape[-1]
    within = draws.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt((length - 1) / length + draws.mean(axis=2).var(axis=1, ddof=1) / within)


def _ess(draws: np.ndarray) -> np.ndarray:
    _, chains, length = draws.shape
    means = draws.mean(axis=2)
    centred, between = draws - means[..., None], means.var(axis=1, ddof=1)
    # The sum usually ends within a few lags, and those are cheaper one by one than all by FFT.
    lags = range(min(FIRST_LAGS, length))
    products = np.stack([np.vecdot(centred[..., lag:], centred[..., : length - lag]) for lag in lags], axis=-1)
    time, ended = _autocorrelation_time(products.mean(axis=1) / length, between, length)
    if not ended.all():
        padded = 1 << (2 * length - 1).bit_length()
        spectrum = np.fft.rfft(centred[~ended], padded)
        power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
        covariance = np.fft.irfft(power, padded)[:, :length] / length
        time[~ended], _ = _autocorrelation_time(covariance, between[~ended], length)
    total = chains * length
    return total / np.maximum(time, 1 / np.log10(total))


def _autocorrelation_time(covariance: np.ndarray, between: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Geyer's initial monotone sequence estimate, and whether the sequence ended within these lags."""
    variance = covariance[:, :1]
    correlation = 1 - (variance * length / (length - 1) - covariance) / (variance + between[:, None])
    correlation[:, 0] = 1
    usable = 2 * max((covariance.shape[1] - 1) // 2, 1)
    even = correlation[:, 0:usable:2]
    pairs = even + correlation[:, 1:usable:2]
    stops = ~(pairs > 0)
    ended = stops.any(axis=1)
    last = np.where(ended, stops.argmax(axis=1), pairs.shape[1] - 1)[:, None]
    kept = np.minimum.accumulate(pairs, axis=1) * (np.arange(pairs.shape[1]) < last)
    return 2 * kept.sum(axis=1) - 1 + np.maximum(np.take_along_axis(even, last, axis=1)[:, 0], 0), ended
