"""The No-U-Turn sampler: its trajectories, its warm-up, and when to trust its draws."""

from platelet.solvers.nuts.sampler import Chains, sample
from platelet.solvers.nuts.trust import NutsVerdict, Reparameterisation, sample_until_trusted

__all__ = ["Chains", "NutsVerdict", "Reparameterisation", "sample", "sample_until_trusted"]
