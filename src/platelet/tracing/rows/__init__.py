"""Rows other than those that a program was read on. New rows come after the training rows."""
