"""Elimination, counting and conjugate families, on arrays only."""
