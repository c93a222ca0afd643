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

    async def run_if(self, is_slow: bool, work: Callable[..., T], *arguments: Any) -> T:
        """Run slow work in the pool, and quick work at once, which spares it the hop to a thread."""
        return await self.run(work, *arguments) if is_slow else work(*arguments)

    def close(self) -> None:
        self._pool.shutdown(wait=False)
