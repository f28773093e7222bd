"""Machine code through LLVM: `assembly` writes it, `translate` writes it from Python, and `machine` loads it."""
