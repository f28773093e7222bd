"""The graph of a model's tensor operations, its axes, and the proofs about it. No Pyro, and no data."""
