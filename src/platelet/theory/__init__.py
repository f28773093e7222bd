"""Learning theory: how many rows are enough, and what a learner risks."""

from importlib import import_module
from typing import Any

from platelet.theory.bounds import (
    SampleBounds,
    bootstrap_share,
    count_conjunctions,
    count_dnf,
    count_unbiased,
    failure_probability,
    majority_vote_error,
    sample_complexity,
    vc_sample_bounds,
)

# These load on first use, so that a bound needs neither PyTorch nor scikit-learn.
_HOMES = {
    "Risk": "risk",
    "bias_variance": "decomposition",
    "cross_validated_risk": "risk",
    "decide": "decisions",
    "description_length": "description",
    "empirical_risk": "risk",
    "linear_labelings": "shattering",
    "shatters": "shattering",
    "vc_dimension": "shattering",
}
__all__ = [
    "SampleBounds",
    "bootstrap_share",
    "count_conjunctions",
    "count_dnf",
    "count_unbiased",
    "failure_probability",
    "majority_vote_error",
    "sample_complexity",
    "vc_sample_bounds",
]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'platelet.theory' has no attribute {name!r}")
    return getattr(import_module(f"platelet.theory.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
