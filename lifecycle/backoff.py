"""Exponential backoff, for everything that retries with growing pauses."""

from datetime import timedelta

# Keeps the product within a timedelta's range, however long an outage lasts.
_MAX_DOUBLINGS = 20


def backoff_delay(failures: int, first: timedelta, longest: timedelta = timedelta.max) -> timedelta:
    """Return the pause after so many failures in a row: `first`, doubled each time, up to `longest`.

    Callers add their own jitter.
    """
    doublings = min(max(failures - 1, 0), _MAX_DOUBLINGS)
    return min(min(first, longest) * (1 << doublings), longest)
