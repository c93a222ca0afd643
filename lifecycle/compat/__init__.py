"""Keeps released import paths working: a `table` of moves, the `hook` that reads it, and `retired` names."""
