"""Carries out a purge, from its plan to its receipt. `steps` has the order of the work."""
