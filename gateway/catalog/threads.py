"""Running what blocks without holding up the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

T = TypeVar("T")


class Threads:
    """A pool for one kind of work, so that whatever hangs takes no thread from the other kinds."""

    def __init__(self, name: str, size: int) -> None:
        self._pool = ThreadPoolExecutor(size, name)

    async def run(self, blocking: Callable[..., T], *arguments: Any) -> T:
        # The context holds the request's id, for the log.
        return await asyncio.get_running_loop().run_in_executor(
            self._pool, copy_context().run, blocking, *arguments
        )

    def close(self) -> None:
        self._pool.shutdown(wait=False)
