"""Fit a model to a table in partitions, by passes that add up what the local engines find in each."""

from platelet.partitioned.planner import choose_partitioned
from platelet.partitioned.problem import Partitioned

__all__ = ["Partitioned", "choose_partitioned"]
