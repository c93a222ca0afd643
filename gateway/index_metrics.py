"""The Prometheus metrics of the reference index."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric

from lifecycle.ledger.transaction import utc_now
from lifecycle.references.status import IndexStatus, ProblemKind

_EFFECTS = ("blocking", "passing", "excused")


def index_metrics(status: IndexStatus) -> Iterator[Metric]:
    """Yield the gauges of the index's status. No label names a table, since anyone may scrape them."""
    last, running = status.last_scan, status.running_scan
    age = max((utc_now() - last.ended_at).total_seconds(), 0) if last and last.ended_at else float("inf")
    gauges = (
        ("ready", "Whether a scan has ended that purges can rely on.", status.ready),
        ("scan_overdue", "Whether a scan should have ended by now.", status.overdue),
        ("scan_age_seconds", "Time since the last scan ended.", age),
        ("tables", "Tables that the last scan listed.", last.tables_listed if last else 0),
        ("scanning", "Whether a scan is under way.", status.is_scanning),
        (
            "scan_tables_read",
            "Tables that the unfinished scan has read.",
            running.tables_read if running else 0,
        ),
        ("marks_waiting", "Changed tables that are yet to be read again.", status.marks_waiting),
        ("marks_failed", "Changed tables whose last read failed.", status.marks_failed),
        (
            "bypassed",
            "Whether a change has bypassed Icebin in the last week.",
            status.bypassed_at is not None,
        ),
    )
    for name, meaning, value in gauges:
        yield GaugeMetricFamily(f"icebin_index_{name}", meaning, value)
    counts = Counter(
        (each.kind, "excused" if each.excused else "passing" if each.is_passing else "blocking")
        for each in status.problems
    )
    problems = GaugeMetricFamily(
        "icebin_index_problems", "Tables and namespaces that cannot be read.", labels=["kind", "effect"]
    )
    for kind in ProblemKind:
        for effect in _EFFECTS:
            problems.add_metric([kind.value, effect], counts[kind, effect])
    yield problems
