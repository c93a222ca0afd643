"""A webhook follows the feed: in order, at least once, and on one worker at a time."""

import logging
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from sqlalchemy import Row

from lifecycle.events.event import now_us
from lifecycle.events.feed import Feed
from lifecycle.events.pages import Gone, Page
from lifecycle.events.selection import Filters, Selection
from lifecycle.events.tables import WEBHOOKS
from lifecycle.ledger.changes import new_id
from lifecycle.scopes import Scope
from lifecycle.settings.events import EventSettings, Webhook
from workers.webhooks.receivers import NotDelivered, Receiver

log = logging.getLogger("workers.events.webhooks")

# A new webhook is not sent the feed's history, only what may have happened while it was being set up.
_LOOK_BACK = timedelta(minutes=5)
_LONGEST_BACKOFF, _LONGEST_RETRY_AFTER = timedelta(minutes=5), timedelta(hours=1)
# Beyond one delivery's timeout. Shorter takes over from a dead worker sooner, and also from a slow one.
_LEASE_MARGIN = timedelta(seconds=15)
_PAGE = 100


def backoff(first: timedelta, failures: int, asked: timedelta) -> timedelta:
    doubled = min(min(first, _LONGEST_BACKOFF) * (1 << min(failures - 1, 20)), _LONGEST_BACKOFF)
    return max(doubled * random.uniform(0.5, 1), min(asked, _LONGEST_RETRY_AFTER))


def deliver(
    feed: Feed, settings: EventSettings, webhook: Webhook, should_stop: Callable[[], bool] = lambda: False
) -> None:
    """Until it has caught up or fails. Nothing if another worker is at it, or a failure is too recent."""
    turn = _Turn(feed, settings, webhook)
    if state := turn.take():
        try:
            with Receiver(webhook, settings.webhook_timeout) as receiver:
                turn.follow(state, receiver, should_stop)
        finally:
            turn.give_up()


@dataclass
class _Turn:
    feed: Feed
    settings: EventSettings
    webhook: Webhook
    holder: str = field(default_factory=new_id)

    def take(self) -> Row[Any] | None:
        store, name = self.feed.store, self.webhook.name
        new = store.insert(WEBHOOKS).values(name=name, since_ms=_ms_from_now(-_LOOK_BACK))
        free = WEBHOOKS.update().where(WEBHOOKS.c.name == name, WEBHOOKS.c.free_at_ms <= _ms_from_now())
        with store.transaction() as connection:
            connection.execute(new.on_conflict_do_nothing())
            taking = free.values(holder=self.holder, free_at_ms=self._lease_end()).returning(WEBHOOKS)
            return connection.execute(taking).first()

    def follow(self, state: Row[Any], receiver: Receiver, should_stop: Callable[[], bool]) -> None:
        filters = Filters(since_ms=state.since_ms, types=self.webhook.types)
        names = self.feed.names_of(self.webhook.warehouse)
        selection = Selection(filters, tuple(Scope(name, self.webhook.namespace) for name in names))
        after, failures = state.position, state.failures
        while True:
            page = self._page(selection, after)
            # Reading may have taken longer than the lease.
            if page.events and not self._write():
                return None
            for position, event in page.events.items():
                if should_stop():
                    return None
                try:
                    receiver.send(event)
                except NotDelivered as failure:
                    return self._fail(failure, failures + 1, event["timestamp-ms"])
                failures = 0
                if not self._advance(position, delivered=WEBHOOKS.c.delivered + 1):
                    return None
            if (page.end != after and not self._advance(page.end)) or not page.more:
                return None
            after = page.end

    def give_up(self) -> None:
        self._write(holder=None, free_at_ms=0)

    def _page(self, selection: Selection, after: int | None) -> Page:
        try:
            return self.feed.read(selection, after, _PAGE)
        except Gone:
            log.error("Webhook %s has missed events that are past their retention.", self.webhook.name)
            oldest = self.feed.store.head().trimmed_position
            self._advance(oldest, gaps=WEBHOOKS.c.gaps + 1)
            return self.feed.read(selection, oldest, _PAGE)

    def _advance(self, position: int, **values: Any) -> bool:
        return self._write(position=position, failures=0, stuck_at_ms=None, **values)

    def _fail(self, failure: NotDelivered, failures: int, event_ms: int) -> None:
        wait = backoff(self.settings.webhook_backoff, failures, failure.retry_after)
        self._write(holder=None, free_at_ms=_ms_from_now(wait), failures=failures, stuck_at_ms=event_ms)
        seconds = math.ceil(wait.total_seconds())
        log.warning("Webhook %s failed: %s. Trying again in %d s.", self.webhook.name, failure, seconds)

    def _write(self, **values: Any) -> bool:
        """Also renews the lease. False, with nothing written, if another worker has taken over."""
        held = WEBHOOKS.update().where(WEBHOOKS.c.name == self.webhook.name, WEBHOOKS.c.holder == self.holder)
        with self.feed.store.transaction() as connection:
            return connection.execute(held.values({"free_at_ms": self._lease_end()} | values)).rowcount == 1

    def _lease_end(self) -> int:
        return _ms_from_now(self.settings.webhook_timeout + _LEASE_MARGIN)


def _ms_from_now(span: timedelta = timedelta(0)) -> int:
    return now_us() // 1000 + span // timedelta(milliseconds=1)
