"""Keeps the issuer's keys for a while, and decides when to ask for them again."""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from gateway.access.jwks import FETCH_SECONDS, IssuerDown, Key

log = logging.getLogger(__name__)

# Between fetches that a stranger can cause, by naming unknown keys or by calling during an outage.
PAUSE_SECONDS = 5.0
# A waiting request holds a thread that drops need too, so it waits little for an issuer that just failed.
_RETRY_WAIT_SECONDS = 0.5


@dataclass
class _Fetch:
    began: float
    wait_until: float
    keys: list[Key] | None = None
    over: threading.Event = field(default_factory=threading.Event)

    def matching(self, key_id: str | None) -> list[Key]:
        return [key for key in self.keys or () if key_id in (None, key.id)]


class Keyring:
    """Keys are renewed in the background from half of `keep_seconds` on, and never used past all of it."""

    def __init__(
        self, fetch: Callable[[], list[Key]], keep_seconds: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._fetch, self._keep_seconds, self._clock = fetch, keep_seconds, clock
        self._lock = threading.Lock()
        # The newest fetch, and the newest that succeeded.
        self._latest = self._held = _Fetch(-math.inf, -math.inf, [])
        self._last_search = -math.inf

    def find(self, key_id: str | None) -> list[Key]:
        """The keys with this id, or all for None. Raises IssuerDown if that cannot be known."""
        with self._lock:
            now = self._clock()
            age = now - self._held.began
            found = self._held.matching(key_id) if age < self._keep_seconds else []
            if age >= self._keep_seconds / 2:
                self._begin_fetch(now)
            elif not found and now - self._last_search >= PAUSE_SECONDS:
                self._last_search = now
                self._begin_fetch(now)
            latest = self._latest
        if found:
            return found
        latest.over.wait(max(0, latest.wait_until - now))
        if latest.keys is None:
            raise IssuerDown(
                "The token cannot be checked, because the OIDC issuer's keys cannot be fetched. "
                "The server's log says why."
            )
        return latest.matching(key_id)

    def _begin_fetch(self, now: float) -> None:
        in_trouble = self._latest.keys is None
        if in_trouble and now - self._latest.began < max(FETCH_SECONDS, PAUSE_SECONDS):
            return
        self._latest = _Fetch(now, now + (_RETRY_WAIT_SECONDS if in_trouble else FETCH_SECONDS))
        threading.Thread(target=self._run, args=(self._latest,), name="oidc-keys", daemon=True).start()

    def _run(self, fetch: _Fetch) -> None:
        try:
            keys = self._fetch()
            with self._lock:
                fetch.keys = keys
                # A slow answer must not bring back a key that a later one has withdrawn.
                if fetch.began >= self._held.began:
                    self._held = fetch
        except IssuerDown as error:
            log.warning("Cannot fetch the OIDC issuer's keys: %s.", error)
        finally:
            fetch.over.set()
