"""Conjugate structure, recognised in the user's own code."""

from platelet.engines.conjugate.recognition import Conjugacy, recognise
from platelet.engines.conjugate.system import ClosedForm, Step, System

__all__ = ["ClosedForm", "Conjugacy", "Step", "System", "recognise"]
