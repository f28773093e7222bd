"""Bayesian networks with fixed tables: queries and file formats."""

from platelet.networks.network import Network, read_network

__all__ = ["Network", "read_network"]
