"""Learning theory: how many rows are enough, and what a learner risks. A bound needs no PyTorch."""

from typing import TYPE_CHECKING

from platelet.exports import on_first_use

if TYPE_CHECKING:
    from platelet.theory.bounds import SampleBounds as SampleBounds
    from platelet.theory.bounds import bootstrap_share as bootstrap_share
    from platelet.theory.bounds import count_conjunctions as count_conjunctions
    from platelet.theory.bounds import count_dnf as count_dnf
    from platelet.theory.bounds import count_unbiased as count_unbiased
    from platelet.theory.bounds import failure_probability as failure_probability
    from platelet.theory.bounds import majority_vote_error as majority_vote_error
    from platelet.theory.bounds import sample_complexity as sample_complexity
    from platelet.theory.bounds import vc_sample_bounds as vc_sample_bounds
    from platelet.theory.decisions import decide as decide
    from platelet.theory.decomposition import bias_variance as bias_variance
    from platelet.theory.description import description_length as description_length
    from platelet.theory.risk import Risk as Risk
    from platelet.theory.risk import cross_validated_risk as cross_validated_risk
    from platelet.theory.risk import empirical_risk as empirical_risk
    from platelet.theory.shattering import linear_labelings as linear_labelings
    from platelet.theory.shattering import shatters as shatters
    from platelet.theory.shattering import vc_dimension as vc_dimension
else:
    _HOMES = {
        "Risk": "risk",
        "SampleBounds": "bounds",
        "bias_variance": "decomposition",
        "bootstrap_share": "bounds",
        "count_conjunctions": "bounds",
        "count_dnf": "bounds",
        "count_unbiased": "bounds",
        "cross_validated_risk": "risk",
        "decide": "decisions",
        "description_length": "description",
        "empirical_risk": "risk",
        "failure_probability": "bounds",
        "linear_labelings": "shattering",
        "majority_vote_error": "bounds",
        "sample_complexity": "bounds",
        "shatters": "shattering",
        "vc_dimension": "shattering",
        "vc_sample_bounds": "bounds",
    }
    __all__ = list(_HOMES)
    __getattr__ = on_first_use(__name__, _HOMES)
    __dir__ = __all__.copy
