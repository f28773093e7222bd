"""Saved fits: one versioned file of JSON and arrays, which runs no code when it is loaded."""

from platelet.storage.saving import load, save

__all__ = ["load", "save"]
