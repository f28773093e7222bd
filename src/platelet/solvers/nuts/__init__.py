"""The No-U-Turn sampler: its trajectories, its warm-up, and when to trust its draws."""

from platelet.solvers.nuts.sampler import Chains, sample
from platelet.solvers.nuts.trust import Attempt, Verdict, sample_until_trusted

__all__ = ["Attempt", "Chains", "Verdict", "sample", "sample_until_trusted"]
