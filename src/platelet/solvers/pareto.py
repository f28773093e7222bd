"""How heavy the tail of a set of importance ratios is."""

import numpy as np


def pareto_k(log_ratios: np.ndarray) -> float:
    """The shape of a generalised Pareto fitted to the largest ratios (Vehtari et al. 2024).

    Below 0.5 the proposal is good, and above 0.7 it misses mass.
    """
    count = int(np.ceil(min(len(log_ratios) / 5, 3 * np.sqrt(len(log_ratios)))))
    largest = np.sort(log_ratios)[-count - 1 :]
    if largest[-1] - largest[0] < 1e-6:  # equal but for rounding: the proposal is the target
        return 0.0
    ratios = np.exp(largest - largest[-1])
    return float(fit_pareto(ratios[None, 1:] - ratios[0])[0][0])


def fit_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape and the scale for each row of rising values. The shape is infinite where a quarter of them are 0.

    The estimate is Zhang and Stephens's (2009) posterior mean over a grid, with the shape drawn a little towards 0.5.
    """
    count = excess.shape[1]
    quartile, points = excess[:, int(count / 4 + 0.5) - 1, None], 30 + int(np.sqrt(count))
    with np.errstate(all="ignore"):
        rates = 1 / excess[:, -1:] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
        shapes = np.stack([np.log1p(-rate[:, None] * excess).mean(1) for rate in rates.T], 1)
        profile = count * (np.log(-rates / shapes) - shapes - 1)
        rate = np.average(rates, 1, np.exp(profile - profile.max(1, keepdims=True)))
        shape = np.log1p(-rate[:, None] * excess).mean(1)
        return np.where(quartile[:, 0] > 1e-300, (count * shape + 10 * 0.5) / (count + 10), np.inf), -shape / rate
