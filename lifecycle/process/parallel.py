"""Overlaps waits for storage and the upstream, without reading far ahead."""

from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# More hides more latency, and holds more whole files in memory at once.
IN_FLIGHT = 4
_ROUNDS_AHEAD = 4


def map_in_threads(
    work: Callable[[T], R], items: Collection[T], width: int = IN_FLIGHT, *, is_small: bool = False
) -> Iterator[tuple[T, R]]:
    """Run `work` on `width` items at a time, and yield each item with its result, in order.

    If each result `is_small`, several rounds of them may wait behind a slow item, which so idles no thread.
    """
    if len(items) < 2:
        yield from ((item, work(item)) for item in items)
        return
    with ThreadPoolExecutor(width) as pool:
        running: deque[tuple[T, Future[R]]] = deque()
        for item in items:
            running.append((item, pool.submit(work, item)))
            if len(running) > (width * _ROUNDS_AHEAD if is_small else width):
                oldest, future = running.popleft()
                yield oldest, future.result()
        yield from ((item, future.result()) for item, future in running)
