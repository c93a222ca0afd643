"""Runs each service in a forked process, starts one again if it dies, and leaves none behind.

Forking after the imports, which take seconds, is what lets all of them be ready quickly.
"""

import logging
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NoReturn, Protocol

from lifecycle.errors import IcebinError
from lifecycle.process.parent_death import die_with_parent

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# A service that stops last hears only this, since the others may be sent to the whole process group.
LAST_STOP_SIGNAL = signal.SIGUSR1
# How long a service has to end, after its drain, before it is killed.
_GRACE_SECONDS = 8
# A service that dies this often in a row, each time soon after its start, will not get better.
_MOST_QUICK_DEATHS, _QUICK_SECONDS = 5, 5


class Closable(Protocol):
    def close(self) -> None: ...


@dataclass
class Service:
    """One process that the supervisor keeps running."""

    name: str
    run: Callable[[], int | None]
    # Which of the supervisor's files and sockets it uses. It closes the others.
    keeps: tuple[Closable, ...] = ()
    # Others need it while they finish their work.
    stops_last: bool = False
    started_at: float = 0
    quick_deaths: int = 0
    # How long it goes on with the requests that it has, once it is told to stop.
    drain: timedelta = timedelta(0)


class Supervisor:
    """Starts, restarts and stops the services. `handles` are the files and sockets that they inherit."""

    def __init__(self, services: list[Service], handles: Iterable[Closable]) -> None:
        self._services, self._handles = services, list(handles)
        self._running: dict[int, Service] = {}
        self._stop_requests = 0
        self._pid = os.getpid()
        self._signalled, self._signalled_end = os.pipe()

    def run(self, started: Callable[[], None]) -> None:
        """Start the services, call `started`, and keep them running until a signal asks to stop."""
        os.set_blocking(self._signalled_end, False)
        signal.set_wakeup_fd(self._signalled_end)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN or number is not signal.SIGHUP:  # nohup
                signal.signal(number, self._request_stop)
        try:
            for service in self._services:
                self._start(service)
            started()
            while not self._stop_requests:
                for service, status in self._reap():
                    self._restart(service, status)
                self._wait_for_signal(None)
        finally:
            # While the supervisor holds a port, new clients would wait in its backlog and not be refused.
            for service in self._services:
                for handle in service.keeps:
                    handle.close()
            self._stop([pid for pid, service in self._running.items() if not service.stops_last])
            self._stop(list(self._running))

    def _request_stop(self, *_: Any) -> None:
        self._stop_requests += 1

    def _wait_for_signal(self, seconds: float | None) -> None:
        if select.select([self._signalled], [], [], seconds)[0]:
            os.read(self._signalled, 512)

    def _start(self, service: Service) -> None:
        with suppress(OSError):
            sys.stdout.flush()
        service.started_at = time.monotonic()
        # Held back until the new process has dropped the supervisor's handlers.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        if (pid := os.fork()) == 0:
            self._run_in_child(service)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        self._running[pid] = service

    def _run_in_child(self, service: Service) -> NoReturn:
        """Run a service in the newly forked process, with its own signals and handles, and exit."""
        status = 1
        try:
            die_with_parent(self._pid)
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, LAST_STOP_SIGNAL):
                signal.signal(number, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, signal.SIG_IGN if service.stops_last else signal.SIG_DFL)
            for number in (signal.SIGINT, signal.SIGHUP):
                signal.signal(number, signal.SIG_IGN)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
            for end in (self._signalled, self._signalled_end):
                os.close(end)
            for handle in self._handles:
                if handle not in service.keeps:
                    handle.close()
            status = service.run() or 0
        except SystemExit as leaving:
            status = leaving.code if isinstance(leaving.code, int) else 0
        except BaseException:
            log.exception("The %s failed.", service.name)
        finally:
            os._exit(status)

    def _reap(self) -> list[tuple[Service, int]]:
        ended = [os.waitpid(pid, os.WNOHANG) for pid in self._running]
        return [(self._running.pop(pid), os.waitstatus_to_exitcode(status)) for pid, status in ended if pid]

    def _restart(self, service: Service, status: int) -> None:
        if self._stop_requests:
            return
        quick = time.monotonic() - service.started_at < _QUICK_SECONDS and status != -signal.SIGKILL
        service.quick_deaths = service.quick_deaths + 1 if quick else 0
        if service.quick_deaths >= _MOST_QUICK_DEATHS:
            raise IcebinError(f"The {service.name} keeps stopping. The log above says why.")
        log.warning("The %s stopped with status %d, and is started again.", service.name, status)
        self._start(service)

    def _stop(self, pids: list[int]) -> None:
        """Ask these services to stop, and kill each whose time runs out. A second Ctrl-C kills at once."""
        deadlines = {}
        for pid in pids:
            service = self._running[pid]
            os.kill(pid, LAST_STOP_SIGNAL if service.stops_last else signal.SIGTERM)
            deadlines[pid] = time.monotonic() + service.drain.total_seconds() + _GRACE_SECONDS
        self._reap()  # A service's end may have been signalled together with the request to stop.
        while waiting := self._running.keys() & pids:
            first = min(waiting, key=deadlines.__getitem__)
            if self._stop_requests < 2 and (left := deadlines[first] - time.monotonic()) > 0:
                self._wait_for_signal(left)
                self._reap()
            else:
                os.kill(first, signal.SIGKILL)
                os.waitpid(first, 0)
                del self._running[first]
