"""The data of each model, as NumPy arrays that every library receives alike."""

import json
from pathlib import Path

import numpy as np

POSTERIORDB = Path(__file__).resolve().parents[3] / "shared" / "data" / "posteriordb"
FOLDERS = {
    "autoregression": "arK-arK",
    "diamonds": "diamonds-diamonds",
    "earnings": "earnings-logearn_height",
    "schools": "eight_schools-eight_schools_noncentered",
    "garch": "garch-garch11",
    "gaussian_process": "gp_pois_regr-gp_regr",
    "hmm": "hmm_example-hmm_example",
    "kid_iq": "kidiq-kidscore_momiq",
    "mixture": "low_dim_gauss_mix-low_dim_gauss_mix",
    "radon": "radon_mn-radon_hierarchical_intercept_noncentered",
    "regression": "sblrc-blr",
    "wells": "wells_data-wells_dist100ars_model",
}
UNSEEN = ("ordinal", "survival", "zero_inflated", "volatility", "varying_slopes", "item_response")


def load(name: str) -> dict:
    if name == "schools":  # Rubin (1981)
        return {"sigma": np.array([15.0, 10, 16, 11, 9, 11, 10, 18]), "y": np.array([28.0, 8, -3, 7, -1, 1, 18, 12])}
    return _from_posteriordb(name) if name in FOLDERS else _simulated(name)


def _from_posteriordb(name: str) -> dict:
    stored = json.loads((POSTERIORDB / FOLDERS[name] / "data.json").read_text())
    raw = {key: np.array(value, dtype=np.float64) for key, value in stored.items()}
    match name:
        case "autoregression":
            windows = np.lib.stride_tricks.sliding_window_view(raw["y"], stored["K"] + 1)
            return {"x": windows[:, -2::-1].copy(), "y": windows[:, -1].copy()}
        case "diamonds":
            return {"x": raw["X"][:, 1:] - raw["X"][:, 1:].mean(0), "y": raw["Y"]}
        case "earnings":
            return {"x": raw["height"], "y": np.log(raw["earn"])}
        case "gaussian_process":
            return {"x": raw["x"], "y": raw["y"]}
        case "kid_iq":
            return {"x": raw["mom_iq"], "y": raw["kid_score"]}
        case "radon":
            county = raw["county_idx"].astype(int) - 1
            return {"county": county, "uranium": raw["log_uppm"], "floor": raw["floor_measure"], "y": raw["log_radon"]}
        case "regression":
            return {"x": raw["X"], "y": raw["y"]}
        case "wells":
            return {"x": np.column_stack([raw["dist"] / 100, raw["arsenic"]]), "y": raw["switched"]}
    return {"y": raw["y"]}


def _simulated(name: str) -> dict:
    random = np.random.default_rng(0)

    def flips(logits: np.ndarray) -> np.ndarray:
        return (random.logistic(size=logits.shape) < logits).astype(np.float64)

    x = random.normal(size=(100_000, 20) if name == "logistic" else (1000, 4))
    effect = x @ random.normal(0, 0.4, x.shape[1])
    match name:
        case "logistic":
            return {"x": x, "y": flips(effect)}
        case "ordinal":
            return {"x": x, "y": np.digitize(effect + random.logistic(size=len(x)), [-1.5, -0.3, 0.6, 2.0])}
        case "survival":
            death, end = np.exp(1 + effect) * random.weibull(1.5, len(x)), random.uniform(1, 8, len(x))
            return {"x": x, "time": np.minimum(death, end), "died": (death < end).astype(np.float64)}
        case "zero_inflated":
            return {"x": x, "y": random.poisson(np.exp(1 + effect)) * flips(np.ones(len(x)))}
        case "volatility":
            return {"y": random.standard_t(8, 300) * np.exp(np.cumsum(random.normal(0, 0.1, 300)))}
        case "varying_slopes":
            group = np.arange(600) % 30
            lines = random.multivariate_normal([1.0, -0.5], [[1.0, 0.3], [0.3, 0.36]], 30)[group]
            return {"group": group, "x": x[:600, 0], "y": random.normal(lines[:, 0] + lines[:, 1] * x[:600, 0])}
        case "item_response":
            return {"y": flips(random.lognormal(0, 0.3, 15) * (random.normal(size=(150, 1)) - random.normal(size=15)))}
    raise KeyError(name)
