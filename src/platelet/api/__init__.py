"""`fit`, `compare` and their kin."""
