"""Sampling speed, against NumPyro and PyMC with nutpie: `python -m benchmarks.sampling`."""
