"""How the index learns of commits: gateways note them, and a purge waits until all have been flushed.

No clock is compared. Whoever needs the gateways' notes raises a barrier, which is a counter. Each gateway
polls it, and answers by writing all that it has noted, with that number as its watermark.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from weakref import WeakSet

from sqlalchemy import select as select_columns
from sqlmodel import select

from lifecycle.ledger.changes import new_id
from lifecycle.ledger.store import Ledger, translate_outages
from lifecycle.references import index
from lifecycle.references.index import STATE, WATERMARKS, GatewayWatermark, TableAddress

log = logging.getLogger(__name__)

# How often a gateway flushes and looks for a barrier. Shorter costs idle CPU, and longer delays each purge.
POLL_SECONDS = 0.5
# One barrier is usually followed by more, so for a while after it a gateway looks this often.
_ALERT_POLL_SECONDS, _ALERT_POLLS = 0.01, 200
# A gateway that has not answered a barrier after this long is taken to have ended.
PATIENCE_SECONDS = 10.0
_REGISTER_SECONDS = 2

# Those of this process, which are woken rather than waited for.
_LOCAL: WeakSet["ChangeLog"] = WeakSet()


class ChangeLog:
    """The tables that one gateway process has forwarded a commit for. A thread flushes them to the index."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._id = ledger, new_id()
        self._noted: set[TableAddress] = set()
        self._lock = threading.Lock()
        self._woken, self._tried = threading.Event(), threading.Event()
        self._closing = False
        own_watermark = select_columns(WATERMARKS.c.barrier).where(WATERMARKS.c.id == self._id)
        self._positions = select_columns(STATE.c.barrier, own_watermark.scalar_subquery())
        self._thread = threading.Thread(target=self._run, name="changes", daemon=True)

    def start(self) -> None:
        """Begin to flush. Unless the ledger is down, purges wait for this gateway once this has returned."""
        _LOCAL.add(self)
        self._thread.start()
        self._tried.wait(_REGISTER_SECONDS)

    def note(self, addresses: Iterable[TableAddress]) -> None:
        """Note tables that may have changed. Call it between the upstream's answer and the client's."""
        with self._lock:
            self._noted.update(addresses)

    def wake(self) -> None:
        self._woken.set()

    def close(self) -> None:
        """Flush what is left and sign off. If that fails, the gateway counts as one that was killed."""
        self._closing = True
        self.wake()
        self._thread.join(PATIENCE_SECONDS)

    def _run(self) -> None:
        alert, is_failing, is_last, is_woken = 0, False, False, False
        while not is_last:
            is_last = self._closing
            try:
                answered = self._poll(is_idle=not alert, is_last=is_last)
                # Whoever has woken it will do so again, so only another process's barrier alerts it.
                alert, is_failing = _ALERT_POLLS if answered and not is_woken else max(alert - 1, 0), False
            except Exception as error:
                if not is_failing:
                    log.warning("Commits cannot be reported to the reference index for now. %s", error)
                alert, is_failing = 0, True
            self._tried.set()
            if is_woken := not is_last and self._woken.wait(_ALERT_POLL_SECONDS if alert else POLL_SECONDS):
                self._woken.clear()

    def _poll(self, *, is_idle: bool, is_last: bool) -> bool:
        """Flush if there is a reason to, and return whether a new barrier was answered."""
        with translate_outages(), self._ledger.engine.connect() as connection:
            barrier, watermark = connection.execute(self._positions).one()
        if barrier == watermark and not is_last and not (is_idle and self._noted):
            return False
        # Taken after the barrier was read, so that it holds all that was acknowledged before that was raised.
        with self._lock:
            noted, self._noted = self._noted, set()
        try:
            with index.writing(self._ledger) as connection:
                index.mark_changed(connection, noted)
                if is_last:
                    connection.execute(WATERMARKS.delete().where(WATERMARKS.c.id == self._id))
                else:
                    index.upsert(connection, WATERMARKS, [{"id": self._id, "barrier": barrier}], "barrier")
        except BaseException:
            self.note(noted)
            raise
        return watermark is not None and barrier != watermark


def raise_barrier(ledger: Ledger) -> int:
    """Ask every gateway to flush, and return the barrier's number."""
    with index.writing(ledger) as connection:
        raised = STATE.update().values(barrier=STATE.c.barrier + 1).returning(STATE.c.barrier)
        barrier = int(connection.execute(raised).scalar_one())
    for change_log in list(_LOCAL):
        change_log.wake()
    return barrier


def wait_for_gateways(ledger: Ledger, pulse: Callable[[], None]) -> None:
    """Return once every commit that has been acknowledged so far is marked in the index, or a scan is due.

    A gateway that does not answer may have ended with changes unflushed, and only a full scan finds those.
    """
    is_behind = GatewayWatermark.barrier < (barrier := raise_barrier(ledger))
    waited, pause = 0.0, 0.001
    while ledger.first(select(GatewayWatermark.id).where(is_behind)):
        if waited >= PATIENCE_SECONDS:
            return _give_up_on_gateways(ledger, barrier)
        pulse()
        time.sleep(pause)
        waited, pause = waited + pause, min(pause * 1.5, 0.05)
    return None


def _give_up_on_gateways(ledger: Ledger, barrier: int) -> None:
    with index.writing(ledger) as connection:
        index.take_ticket(connection)  # Every writer locks the counters first, or three could deadlock.
        if lost := connection.execute(WATERMARKS.delete().where(WATERMARKS.c.barrier < barrier)).rowcount:
            index.require_rescan(connection)
    if lost:
        log.warning("%d gateway processes ended without reporting their last commits. A scan is due.", lost)
