"""Fetches files from object storage before they are asked for, within one budget of bytes for the process.

Each fetch gets a share of the budget as its size limit. So the budget holds although sizes are not known
beforehand: a file that is larger than its share, or finds no room, is read in its turn instead.
"""

import os
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress

from lifecycle.storage.interface import TooLarge
from lifecycle.storage.registry import Storage
from lifecycle.storage.s3.connection import MAX_READS_AHEAD

BUDGET_BYTES = 64 * 2**20
# No share is smaller, so that the budget bounds the requests and threads too.
_MIN_SHARE = BUDGET_BYTES // MAX_READS_AHEAD
# With larger files the wait is for bytes rather than for round trips.
_MAX_SHARE = BUDGET_BYTES // 4
# For one set of files. At 30 ms a request, the upper number keeps a core busy.
_MIN_WIDTH, _MAX_WIDTH = 8, MAX_READS_AHEAD // 2
# A new connection costs a few round trips, so each further one must have this many files to fetch.
_FILES_PER_CONNECTION = 5


class _Budget:
    """Counts the bytes that fetches may hold. Nobody ever waits for room."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock, self._free = threading.Lock(), BUDGET_BYTES

    def take(self, share: int) -> bool:
        with self._lock:
            if share > self._free:
                return False
            self._free -= share
            return True

    def give_back(self, share: int) -> None:
        with self._lock:
            self._free += share


_budget = _Budget()
# A child has none of the threads that would give their shares back.
os.register_at_fork(after_in_child=_budget.reset)


class ReadAhead:
    """Serves reads of files that are asked for in roughly the order given. Thread-safe."""

    def __init__(self, storage: Storage, sizes: Mapping[str, int | None], pool: Executor, width: int) -> None:
        self._storage, self._sizes, self._pool, self._width = storage, sizes, pool, width
        self._waiting, self._unread = deque(sizes), set(sizes)
        # Each with its share, which it keeps until the file is asked for.
        self._fetches: dict[str, tuple[int, Future[bytes]]] = {}
        # Stands in for an unknown size, since a table's neighbouring files are alike.
        self._last_size = 0
        self._lock = threading.Lock()

    def expects(self, path: str) -> bool:
        return path in self._unread

    def read(self, path: str, limit: int) -> bytes:
        """Return or raise what `Storage.read` does."""
        with self._lock:
            self._start_fetches()
            self._unread.discard(path)
            share, fetch = self._fetches.pop(path, (0, None))
        _budget.give_back(share)
        content = None
        if fetch:
            with suppress(TooLarge):
                content = fetch.result()
        if content is None or len(content) > limit:
            content = self._storage.read(path, limit)
        with self._lock:
            self._last_size = len(content)
            self._start_fetches()
        return content

    def close(self) -> None:
        """Wait for the fetches that nobody has asked for, and discard them."""
        with self._lock:
            self._waiting.clear()
            unused, self._fetches = self._fetches, {}
        try:
            self._pool.shutdown()
        finally:
            _budget.give_back(sum(share for share, _ in unused.values()))

    def _start_fetches(self) -> None:
        while self._waiting and len(self._fetches) < self._width:
            if (path := self._waiting[0]) in self._unread:
                # Doubled, since even a known size may be wrong: tools that copy a table leave the old ones.
                share = max(2 * (self._sizes[path] or self._last_size), _MIN_SHARE)
                if share > _MAX_SHARE or not _budget.take(share):
                    return
                try:
                    self._fetches[path] = share, self._pool.submit(self._storage.read, path, share)
                except BaseException:
                    _budget.give_back(share)
                    raise
            self._waiting.popleft()


@contextmanager
def read_ahead(storage: Storage, sizes: Mapping[str, int | None]) -> Iterator[ReadAhead]:
    """Yield a `ReadAhead` for these paths, each with its size if that is known.

    Local files are left out, since threads would cost more than the waits that they hide.
    """
    remote = {path: size for path, size in sizes.items() if not path.startswith("/")}
    width = min(max(len(remote) // _FILES_PER_CONNECTION, _MIN_WIDTH), _MAX_WIDTH)
    ahead = ReadAhead(storage, remote, ThreadPoolExecutor(width), width)
    try:
        yield ahead
    finally:
        ahead.close()
