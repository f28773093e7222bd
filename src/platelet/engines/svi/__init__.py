"""Variational inference by gradient steps."""
