"""Paces many reads of the upstream: repeats those that fail in passing, and finds how many may overlap."""

import random
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

from lifecycle.backoff import backoff_delay
from lifecycle.process.parallel import map_in_threads
from lifecycle.upstream.http import UpstreamDown, UpstreamRefused

T = TypeVar("T")
R = TypeVar("R")

_TRIES = 4
FIRST_PAUSE = timedelta(milliseconds=50)
# A longer Retry-After ends the tries instead, and the caller's own backoff takes over.
_LONGEST_PAUSE_SECONDS = 30
# The upper one stays below the size of the client's pool of connections.
_MIN_WIDTH, _MAX_WIDTH = 2, 32
# The share of a batch's requests that may be throttled before fewer are sent at once.
_TOLERATED = 0.05


def is_passing(error: Exception) -> bool:
    """Tell whether the same request may well succeed later: after a 5xx, a 429 or no answer."""
    return isinstance(error, UpstreamDown) or (isinstance(error, UpstreamRefused) and error.status == 429)


def pause_after(error: Exception, failures: int) -> float | None:
    """Return the seconds to wait before repeating a request, or None if it should not be repeated now."""
    if failures >= _TRIES or not is_passing(error) or getattr(error, "timed_out", False):
        return None
    asked = getattr(error, "retry_after", None) or 0
    own = backoff_delay(failures, FIRST_PAUSE).total_seconds() * (1 + random.random())
    return max(asked, own) if asked <= _LONGEST_PAUSE_SECONDS else None


@dataclass
class Pace:
    """How many requests run at once. It doubles after a batch that went well, and halves after throttling."""

    # Counts the requests that the upstream has throttled or failed so far.
    setbacks: Callable[[], int]
    width: int = 16

    def map(self, work: Callable[[T], R], items: Collection[T]) -> Iterator[tuple[T, R]]:
        """Run `work` on one batch of items, and yield each item with its result, in order."""
        before = self.setbacks()
        yield from map_in_threads(work, items, self.width, is_small=True)
        if self.setbacks() - before > _TOLERATED * len(items):
            self.width = max(self.width // 2, _MIN_WIDTH)
        elif len(items) >= self.width:
            self.width = min(self.width * 2, _MAX_WIDTH)


def with_retries(request: Callable[[], R], on_failure: Callable[[], None] = lambda: None) -> R:
    """Send a request that is safe to repeat, and repeat it a few times while it fails in passing."""
    failures = 0
    while True:
        try:
            return request()
        except (UpstreamDown, UpstreamRefused) as error:
            failures += 1
            if is_passing(error):
                on_failure()
            if (pause := pause_after(error, failures)) is None:
                raise
        time.sleep(pause)
