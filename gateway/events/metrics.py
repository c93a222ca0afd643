"""Reports the metrics of the feed and the webhooks. All but those of the buffer come from the store."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gateway.health import Probe
from gateway.metrics import SharedCounters
from lifecycle.errors import Unavailable
from lifecycle.events import buffer
from lifecycle.events.event import now_us
from lifecycle.events.store import HEAD, WEBHOOKS, head_of
from lifecycle.runtime import Runtime

# A scrape may already have waited for the ledger, and Prometheus gives up after 10 s.
_TIMEOUT_SECONDS = 1.5
# A failing webhook that has not been tried for this long is no longer in the settings, and raises no alert.
_FORGOTTEN_MS = 30 * 60_000
_LOSSES = ("buffer-full", "disk", "unreadable")


class EventMetrics:
    def __init__(self, runtime: Runtime, tallies: SharedCounters) -> None:
        self._feed, self._counters = runtime.feed, tallies
        self._probe = Probe(lambda: list(self._from_store()))

    def count_loss(self, reason: str) -> None:
        """Count a request whose events reached no buffer."""
        self._counters.add(("lost", reason))

    def collect(self) -> Iterator[Metric]:
        try:
            found = self._probe.ask().result(_TIMEOUT_SECONDS)
        except (Unavailable, TimeoutError):
            found = []
        yield GaugeMetricFamily("icebin_event_store_up", "Whether the event store takes writes.", bool(found))
        size = buffer.size_of(self._feed.folder)
        yield GaugeMetricFamily("icebin_event_buffer_bytes", "Events waiting for the store.", size)
        yield self._losses()
        yield from found

    def _losses(self) -> Metric:
        family = CounterMetricFamily(
            "icebin_events_lost", "Requests whose events reached no buffer.", labels=["reason"]
        )
        lost = self._counters.sums("lost")
        for reason in _LOSSES:
            family.add_metric([reason], sum(lost.get((reason,), ())))
        return family

    def _from_store(self) -> Iterator[Metric]:
        with self._feed.store.transaction() as connection:
            head, webhooks = head_of(connection), connection.execute(WEBHOOKS.select()).all()
            connection.execute(HEAD.update().values(version=HEAD.c.version))  # A standby refuses it.
        yield CounterMetricFamily(
            "icebin_event_records_damaged", "Records of a buffer that were skipped.", head.damaged_records
        )
        for kind, name, column, meaning in (
            (CounterMetricFamily, "deliveries", "delivered", "Events that its receiver accepted."),
            (CounterMetricFamily, "gaps", "gaps", "Times that it fell behind retention."),
            (GaugeMetricFamily, "failures", "failures", "Failures since its last delivery."),
        ):
            family = kind(f"icebin_webhook_{name}", meaning, labels=["webhook"])
            for webhook in webhooks:
                family.add_metric([webhook.name], getattr(webhook, column))
            yield family
        now = now_us() // 1000
        stuck = [
            each.stuck_at_ms for each in webhooks if each.failures and each.free_at_ms > now - _FORGOTTEN_MS
        ]
        yield GaugeMetricFamily(
            "icebin_oldest_refused_event_seconds",
            "Age of the oldest event that a webhook's receiver does not accept.",
            (now - min([now, *stuck])) / 1000,
        )
