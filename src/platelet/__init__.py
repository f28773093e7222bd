"""Learning is inference over parameters: one driver for plain Pyro models."""

from importlib import import_module
from typing import Any

from platelet.collector import collector_paused

# Names load on first use, so that `import platelet` does not import torch.
_HOMES = {
    "Network": "platelet.networks",
    "PlateletError": "platelet.errors",
    "Posterior": "platelet.api.posterior",
    "Prediction": "platelet.predict.prediction",
    "Stream": "platelet.api.streams",
    "compare": "platelet.api.comparison",
    "diagram": "platelet.api.diagram",
    "edge_probabilities": "platelet.structure",
    "equivalence_class": "platelet.structure",
    "explain": "platelet.api.fitting",
    "fit": "platelet.api.fitting",
    "hamming_distance": "platelet.structure",
    "information_gain": "platelet.api.active",
    "learn_structure": "platelet.structure",
    "learning_curve": "platelet.api.comparison",
    "load": "platelet.api.posterior",
    "next_to_label": "platelet.api.active",
    "predict_over_graphs": "platelet.structure",
    "rank_models": "platelet.api.ranking",
    "read_network": "platelet.networks",
    "score_structure": "platelet.structure",
    "simulate": "platelet.api.fitting",
}
_PACKAGES = ("estimators", "models", "theory")
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return _imported(f"platelet.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'platelet' has no attribute {name!r}")
    return getattr(_imported(_HOMES[name]), name)


def _imported(module: str) -> Any:
    """The collector would search PyTorch's heap again and again while modules load, and find nothing."""
    with collector_paused():
        return import_module(module)


def __dir__() -> list[str]:
    return __all__
