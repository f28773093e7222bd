"""What an intervention would do, and what would have happened: from a graph and data, a network, or a program."""

from typing import TYPE_CHECKING

from platelet.causes.answers import Counterfactual, CounterfactualBounds
from platelet.causes.effects import CausalEffect, causal_effect
from platelet.exports import on_first_use

if TYPE_CHECKING:
    from platelet.causes.counterfactuals import counterfactual

__getattr__ = on_first_use(__name__, {"counterfactual": "counterfactuals"})
__all__ = ["CausalEffect", "Counterfactual", "CounterfactualBounds", "causal_effect", "counterfactual"]
