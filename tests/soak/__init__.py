"""Drops, restores and purges on a real cluster while its parts are killed: `python -m tests.soak`."""
