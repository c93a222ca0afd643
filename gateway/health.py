"""Checks whether this gateway and the rest of Icebin can do their work, without hanging if a part does."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from datetime import timedelta
from functools import partial
from typing import Generic, TypeVar

from gateway.asgi import Answer, json_answer
from lifecycle.errors import IcebinError, Unavailable
from lifecycle.ledger import schema
from lifecycle.ledger.store import Ledger
from lifecycle.ledger.transaction import utc_now
from lifecycle.rules.pausing import current_pause
from lifecycle.runtime import Runtime
from lifecycle.settings.model import UpstreamSettings
from lifecycle.text.formatting import format_time
from lifecycle.upstream.client import Upstream
from lifecycle.upstream.http import UpstreamRefused
from workers import broker
from workers.jobs import last_runs

T = TypeVar("T")
ALIVE = json_answer(200, {"status": "ok"})
_OK = "ok"
_PROBE_TIMEOUT = timedelta(seconds=3)
_TIMEOUT_SECONDS = 5
# Over all gateways. Anyone may ask for a check, and each write takes the ledger's lock.
_WRITE_EVERY = timedelta(seconds=10)


class Probe(Generic[T]):
    """Runs in a thread a call that may hang, such as a query of a database that never answers.

    Callers share a call that is still running, so a hang costs one thread however often they ask.
    """

    def __init__(self, question: Callable[[], T]) -> None:
        self._question = question
        self._open: Future[T] | None = None
        self._lock = threading.Lock()

    def ask(self) -> Future[T]:
        """Return the future of the running call, and start one if there is none."""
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


class Health:
    """Runs the checks behind `/readyz`."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._upstream = short_timeout_upstream(runtime.settings.upstream)
        checks = {"ledger": self._ledger, "broker": self._broker, "workers": self._workers}
        self._probes = {name: Probe(partial(_outcome, check)) for name, check in checks.items()}

    def readiness(self, *, strict: bool) -> Answer:
        """Check every part, and answer 200 if this gateway can serve engines, or else 503.

        Engines need neither broker nor workers, so trouble there fails only a strict check.
        """
        asked = {name: probe.ask() for name, probe in self._probes.items()}
        upstream, credential = self._upstream_and_credential()
        wait(asked.values(), _TIMEOUT_SECONDS)
        silent = f"No answer within {_TIMEOUT_SECONDS} s."
        found = {name: answer.result() if answer.done() else silent for name, answer in asked.items()}
        needed = {"ledger": found.pop("ledger"), "upstream": upstream}
        wanted = {"credential": credential} | found
        status = _OK if set(wanted.values()) == {_OK} else "degraded"
        if set(needed.values()) != {_OK}:
            status = "unavailable"
        ready = status == _OK or (status == "degraded" and not strict)
        return json_answer(200 if ready else 503, {"status": status, "checks": needed | wanted})

    def _upstream_and_credential(self) -> tuple[str, str]:
        try:
            ping_upstream(self._upstream)
        except UpstreamRefused as refusal:
            # A refusal is an answer, and clients bring their own credentials and warehouses.
            if refusal.status in (401, 403):
                return _OK, "The upstream refuses Icebin's service credential."
        except Unavailable as outage:
            return str(outage), "Not checked."
        return _OK, _OK

    def _ledger(self) -> None:
        require_writable(self._runtime.ledger)

    def _broker(self) -> None:
        broker.require_reachable(self._runtime.settings)

    def _workers(self) -> None:
        ledger, every = self._runtime.ledger, self._runtime.settings.jobs.sweep_every
        if (swept := last_runs.last_run(ledger, last_runs.SWEEP)) is None:
            raise Unavailable("No worker has swept yet.")
        if utc_now() - swept > last_runs.MAX_SWEEP_GAP + 2 * every:
            raise Unavailable(f"No worker has swept since {format_time(swept)}.")
        if paused := current_pause(ledger):
            raise Unavailable(f"Purging has been paused since {format_time(paused.since)}.")


def short_timeout_upstream(settings: UpstreamSettings) -> Upstream:
    """Return a client of the upstream that gives up soon enough for a health check."""
    return Upstream(settings.model_copy(update={"timeout": min(settings.timeout, _PROBE_TIMEOUT)}))


def ping_upstream(upstream: Upstream) -> None:
    """Ask the upstream for its config. Raise if it refuses or does not answer."""
    upstream.prefix_of(next(iter(upstream.settings.warehouses), None))


def require_writable(ledger: Ledger) -> None:
    """Raise unless the ledger is at the newest revision and takes writes.

    A standby, or a database on a full disk, answers every read and takes no drop.
    """
    schema.require_current(ledger)
    last_runs.record_run_if_due(ledger, "write-check", _WRITE_EVERY)


def _outcome(check: Callable[[], object]) -> str:
    try:
        check()
    except IcebinError as error:
        return str(error)
    return _OK
