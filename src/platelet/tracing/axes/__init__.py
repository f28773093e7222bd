"""Prove what each axis of a program runs along, and bind other members of it to the same graph."""
