"""Runs what blocks without holding up the event loop, and without waiting long for a ledger that hangs."""

import asyncio
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from time import monotonic
from typing import Any, TypeVar

from lifecycle.ledger.store import LedgerDown

T = TypeVar("T")

# How long a request waits for the ledger before it goes on without its key.
LEDGER_SECONDS = 2.0
# How long commits then leave the ledger alone, so that they do not each wait as long.
REST_SECONDS = 5.0
# How long after a key went unrecorded its repeat is to be expected. Java's pauses add up to 31 seconds.
WARY_SECONDS = 120.0


class ThreadPool:
    """A pool for one kind of work, so that whatever hangs takes no thread from the other kinds."""

    def __init__(self, name: str, size: int) -> None:
        self._pool = ThreadPoolExecutor(size, name)

    async def run(self, blocking: Callable[..., T], *arguments: Any) -> T:
        # The context holds the request's id, for the log.
        return await asyncio.get_running_loop().run_in_executor(
            self._pool, copy_context().run, blocking, *arguments
        )

    async def run_if(self, is_slow: bool, work: Callable[..., T], *arguments: Any) -> T:
        """Run slow work in the pool, and quick work at once, which spares it the hop to a thread."""
        return await self.run(work, *arguments) if is_slow else work(*arguments)

    def close(self) -> None:
        self._pool.shutdown(wait=False)


class LedgerBreaker:
    """A circuit breaker for work that can go on without a ledger that is slow or down."""

    def __init__(self, on_ledger: ThreadPool) -> None:
        self._on_ledger = on_ledger
        self._hung_at: float | None = None
        self._missed_at = -math.inf

    async def run_with_timeout(self, blocking: Callable[..., T], *arguments: Any) -> T:
        """Run a call to the ledger in a thread. If it takes too long, trip the breaker and raise."""
        try:
            async with asyncio.timeout(LEDGER_SECONDS):
                result = await self._on_ledger.run(blocking, *arguments)
        except TimeoutError:
            self._hung_at = monotonic()
            raise LedgerDown("The ledger is not available: it did not answer in time.") from None
        self._hung_at = None
        return result

    def fail_if_tripped(self) -> None:
        """Raise if the ledger hung just now. After each rest, one request is let through to try it."""
        if self._hung_at is not None:
            if monotonic() < self._hung_at + REST_SECONDS:
                raise LedgerDown("The ledger is not available: it did not answer in time a moment ago.")
            self._hung_at = monotonic()

    def note_missed(self) -> None:
        """Note that a request went on without its key being stored."""
        self._missed_at = monotonic()

    @property
    def is_wary(self) -> bool:
        """Whether a key that is new to the ledger may be a repeat all the same."""
        return monotonic() < self._missed_at + WARY_SECONDS
