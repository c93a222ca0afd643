"""A process's writers queue here. Whoever finds the way free serves all who wait, with one commit."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Turns(Generic[T]):
    def __init__(self, serve: Callable[[list[T]], None]) -> None:
        self._serve = serve
        self._changed = threading.Condition()
        self._waiting: list[T] = []
        self._being_served: list[T] = []

    def take(self, turn: T, patience: float) -> bool:
        """Returns once it has been served, by this thread or another. False if it never will be."""
        with self._changed:
            self._waiting.append(turn)
            self._changed.wait_for(lambda: not self._being_served or turn not in self._waiting, patience)
            if turn not in self._waiting:
                return self._changed.wait_for(lambda: turn not in self._being_served)
            if self._being_served:
                self._waiting.remove(turn)
                return False
            self._being_served, self._waiting = self._waiting, []
        try:
            self._serve(self._being_served)
        finally:
            with self._changed:
                self._being_served = []
                self._changed.notify_all()
        return True
