"""Optimisers, samplers and diagnostics that work on arrays and know nothing of models."""
