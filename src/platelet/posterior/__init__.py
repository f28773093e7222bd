"""A fit's results."""
