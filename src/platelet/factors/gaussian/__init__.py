"""Normal vectors and least squares."""
