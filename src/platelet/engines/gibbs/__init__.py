"""Blocked Gibbs sampling."""
