"""How heavy the tail of a set of importance ratios is."""

import numpy as np


def pareto_k(log_ratios: np.ndarray) -> float:
    """The shape of a generalised Pareto fitted to the largest ratios (Vehtari et al. 2024).

    Below 0.5 the proposal is good, and above 0.7 it misses mass. The estimate is Zhang and Stephens's
    (2009) posterior mean over a grid, drawn a little towards 0.5.
    """
    count = int(np.ceil(min(len(log_ratios) / 5, 3 * np.sqrt(len(log_ratios)))))
    largest = np.sort(log_ratios)[-count - 1 :]
    if largest[-1] - largest[0] < 1e-6:  # equal but for rounding: the proposal is the target
        return 0.0
    ratios = np.exp(largest - largest[-1])
    excess = ratios[1:] - ratios[0]
    quartile = excess[int(count / 4 + 0.5) - 1]
    if not quartile > 1e-300:
        return np.inf
    points = 30 + int(np.sqrt(count))
    rates = 1 / excess[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    profile = count * (np.log(-rates / shapes) - shapes - 1)
    rate = np.average(rates, weights=np.exp(profile - profile.max()))
    return float((count * np.log1p(-rate * excess).mean() + 10 * 0.5) / (count + 10))
