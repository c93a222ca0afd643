"""Asking something that may hang, such as a database that takes connections and never answers."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

T = TypeVar("T")


class Probe(Generic[T]):
    """Callers share a question that is still open, so a hang costs one thread however often they ask."""

    def __init__(self, question: Callable[[], T]) -> None:
        self._question = question
        self._open: Future[T] | None = None
        self._lock = threading.Lock()

    def ask(self) -> Future[T]:
        with self._lock:
            if self._open is None or self._open.done():
                self._open = Future()
                threading.Thread(target=self._answer, args=(self._open,), name="probe", daemon=True).start()
            return self._open

    def _answer(self, future: Future[T]) -> None:
        try:
            future.set_result(self._question())
        except Exception as error:
            future.set_exception(error)
