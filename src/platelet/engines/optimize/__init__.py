"""Point estimates by quasi-Newton search."""
