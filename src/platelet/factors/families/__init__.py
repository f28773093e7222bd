"""Conjugate families."""
