"""Carrying out a purge, from its plan to its receipt."""
