"""Adds and removes the tags of holds from a worker's background thread.

A hold can cover thousands of tables, so that takes no place in the pool from a purge or a sweep.
"""

import logging
import threading
from collections.abc import Callable

from lifecycle.errors import IcebinError
from lifecycle.runtime import Runtime
from lifecycle.service.hold_tags import tag_due_holds

log = logging.getLogger(__name__)


class TaggingThread:
    """Works through the holds that are due, one at a time."""

    def __init__(self, runtime: Runtime, should_stop: Callable[[], bool]) -> None:
        self._runtime, self._should_stop = runtime, should_stop
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """Start on the holds that are due, unless the last such run is still going."""
        if self._thread is None or not self._thread.is_alive():
            self._thread = threading.Thread(target=self._run, name="tagging", daemon=True)
            self._thread.start()

    def _run(self) -> None:
        try:
            tag_due_holds(self._runtime, self._should_stop)
        except Exception as error:
            is_expected = isinstance(error, IcebinError)
            log.warning("The tags of holds were left for later. %s", error, exc_info=not is_expected)
