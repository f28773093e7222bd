"""Conjugate structure, recognised in the user's own code."""

from platelet.engines.conjugate.recognition import FAMILIES, Conjugacy, recognise
from platelet.engines.conjugate.statistics import Statistics
from platelet.engines.conjugate.system import ClosedForm, System

__all__ = ["FAMILIES", "ClosedForm", "Conjugacy", "Statistics", "System", "recognise"]
