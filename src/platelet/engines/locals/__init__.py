"""Integrate continuous locals out, for point estimates and for predictions.

`terms` splits the log density into cells; `blocks` finds the locals that are independent; `peaks` fits a Gaussian to
each block; `integral` and `conjugate` give the marginal density of the parameters, and `posterior` the locals' own.
"""
