"""Run a model under Pyro's handlers, and record its sites and the operations between them."""
