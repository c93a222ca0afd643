"""Purge jobs: the work that a deletion gives rise to. A job can be lost without losing anything."""
