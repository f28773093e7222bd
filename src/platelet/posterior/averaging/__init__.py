"""Condition on some evidence in each sample of a posterior, and average what follows."""
