"""Timed comparisons with peers. docs/benchmarks.md has the figures."""
