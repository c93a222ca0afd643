"""Checks that purging goes on: the broker, the workers, the beat and the jobs."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from sqlmodel import col, func, select

from gateway.doctor.checks import CannotCheck, CheckContext, Findings, failed, ok, warning
from lifecycle.errors import IcebinError
from lifecycle.ledger.transaction import utc_now
from lifecycle.rules import overdue
from lifecycle.rules.pausing import current_pause
from lifecycle.text.formatting import format_time
from workers import broker as brokers
from workers.jobs import last_runs
from workers.jobs.job import Job
from workers.jobs.states import STUCK, JobState

# For a worker to take a message, and for the first sweep of a service that has only just started.
WAIT_SECONDS = 8.0


def broker(patient: CheckContext) -> Findings:
    """Check that the broker can be reached."""
    _require_broker(patient)
    brokers.require_reachable(patient.settings)
    yield ok(
        "Redis answers." if patient.settings.broker_url else f"It is a folder in {patient.settings.home}."
    )


def workers(patient: CheckContext) -> Findings:
    """Check that a worker takes a message from the broker."""
    _require_broker(patient)
    patient.require_probes()
    try:
        brokers.require_reachable(patient.settings)
    except IcebinError:
        raise CannotCheck("This needs the broker.") from None
    if _is_consumed(patient):
        yield ok("A worker took a message from the broker.")
    elif _purges_under_way(patient):
        yield warning(
            f"No worker was free to take a message within {WAIT_SECONDS:g} s. Purges are under way.",
            "If that lasts, add workers or raise jobs.concurrency.",
        )
    else:
        yield (failed if _has_started(patient) else warning)(
            f"No worker took a message within {WAIT_SECONDS:g} s, so nothing is purged.",
            "Start one, with the same broker_url: icebin worker",
        )


def beat(patient: CheckContext) -> Findings:
    """Check that a sweep has run recently."""
    _require_broker(patient)
    every = patient.settings.jobs.sweep_every
    fix = "A sweep needs the beat, the broker and a worker. If the other two are well, run: icebin beat"
    with patient.ledger() as ledger:
        expected = patient.serving and not patient.dry_run and every.total_seconds() < WAIT_SECONDS
        if expected:
            _wait_until(lambda: last_runs.last_run(ledger, last_runs.SWEEP) is not None)
        swept = last_runs.last_run(ledger, last_runs.SWEEP)
    if swept is None:
        yield (failed if expected else warning)("No sweep has run yet.", fix)
    elif (age := utc_now() - swept) > last_runs.MAX_SWEEP_GAP + 2 * every:
        yield failed(f"No sweep has run since {format_time(swept)}, so nothing expires.", fix)
    else:
        yield ok(f"A sweep ran {max(age.total_seconds(), 0):,.0f} s ago.")


def purging(patient: CheckContext) -> Findings:
    """Check that purging is not paused, that no job is stuck, and that no erasure is overdue."""
    with patient.ledger() as ledger:
        paused = current_pause(ledger)
        [stuck] = ledger.all(select(func.count()).where(col(Job.state).in_(STUCK)))
        late = overdue.count_overdue(ledger, utc_now())
    if paused:
        yield warning(
            f"Purging has been paused since {format_time(paused.since)}, by {paused.paused_by}.",
            "When it may go on: icebin resume",
        )
    if stuck:
        yield warning(
            f"Jobs that are blocked or have failed: {stuck:,}.",
            "See why with icebin jobs list, put that right, and run: icebin jobs retry --all",
        )
    if late:
        yield failed(
            f"Deletions whose erase-within has run out while their files remain: {late:,}.",
            "Find them with icebin list --overdue. For what keeps each one: icebin show REF",
        )
    if not (paused or stuck or late):
        yield ok("It is on. No job is stuck, and no erasure is overdue.")


def _require_broker(context: CheckContext) -> None:
    if not (context.serving or context.settings.broker_url):
        raise CannotCheck("It runs inside icebin serve, which is not running.")


def _is_consumed(context: CheckContext) -> bool:
    """Send a message for a job that does not exist, and tell whether a worker takes it or an older one.

    The queue need never be empty: the beat keeps adding to it, and sweeps pile up while no worker runs.
    """
    with brokers.create_app(context.settings) as app, app.connection_for_write() as connection:
        # The sweeps' queue, where it does not wait behind every purge.
        options = app.conf.beat_schedule["sweep"]["options"]
        app.send_task(brokers.PURGE_TASK, args=[context.probe], connection=connection, **options)
        oldest = partial(brokers.oldest_message, connection, options["queue"])
        first = oldest()
        return first is None or _wait_until(lambda: oldest() != first)


def _purges_under_way(context: CheckContext) -> bool:
    with suppress(CannotCheck), context.ledger() as ledger:
        leased = select(Job.id).where(Job.state == JobState.RUNNING, col(Job.lease_until) > utc_now())
        return ledger.first(leased) is not None
    return False


def _has_started(context: CheckContext) -> bool:
    """Tell whether this installation has ever run. Until then, a missing worker is only the next step."""
    if not context.serving:
        with suppress(CannotCheck), context.ledger() as ledger:
            return last_runs.last_run(ledger, last_runs.SWEEP) is not None
    return context.serving


def _wait_until(condition: Callable[[], bool]) -> bool:
    give_up_at = time.monotonic() + WAIT_SECONDS
    while not (true := condition()) and time.monotonic() < give_up_at:
        time.sleep(0.05)
    return true
