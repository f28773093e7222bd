"""A program's log density and its gradient."""
