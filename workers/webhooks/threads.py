"""Runs a worker's work on the feed: tidying it, and delivering it to each webhook.

Each has a thread of its own, and the Celery task returns at once. So a receiver or a store that hangs takes
no place in the pool from a purge or a sweep, and holds up no other webhook.
"""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial

from lifecycle.errors import IcebinError
from lifecycle.runtime import Runtime

log = logging.getLogger("workers.events.chores")

# Readers bring the feed up to date themselves, so this only keeps their work, and the store, small.
_TIDY_SECONDS = 60


class FeedThreads:
    """Starts each piece of work on the feed in a thread, unless its last thread is still running."""

    def __init__(self, runtime: Runtime, should_stop: Callable[[], bool]) -> None:
        self._feed, self._settings, self._should_stop = runtime.feed, runtime.settings.events, should_stop
        self._threads: dict[str, threading.Thread] = {}
        self._tidy_at = 0.0

    def tidy_if_due(self) -> None:
        """Start trimming the feed and catching it up, unless that was done recently."""
        if time.monotonic() >= self._tidy_at:
            self._tidy_at = time.monotonic() + min(_TIDY_SECONDS, self._settings.retain.total_seconds())
            self._start("Tidying the events feed", self._tidy)

    def deliver(self) -> None:
        """Start a delivery to each webhook."""
        # A worker without webhooks is spared the import of an HTTP client.
        from workers.webhooks.delivery import deliver

        for webhook in self._settings.webhooks:
            work = partial(deliver, self._feed, self._settings, webhook, self._should_stop)
            self._start(f"Webhook {webhook.name}", work)

    def _tidy(self) -> None:
        self._feed.trim()
        self._feed.catch_up()

    def _start(self, name: str, work: Callable[[], None]) -> None:
        if name not in self._threads or not self._threads[name].is_alive():
            self._threads[name] = threading.Thread(
                target=_run_logging_errors, args=(name, work), name=name, daemon=True
            )
            self._threads[name].start()


def _run_logging_errors(name: str, work: Callable[[], None]) -> None:
    try:
        work()
    except (IcebinError, OSError) as error:
        log.warning("%s was left to a later sweep. %s", name, error)
    except Exception:
        log.exception("%s failed unexpectedly.", name)
