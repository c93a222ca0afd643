"""The Celery worker and beat, and the tasks that they run."""

import logging
import mmap
from functools import cache, partial
from typing import Any

from celery import signals

from lifecycle.errors import IcebinError
from lifecycle.settings.model import Settings
from workers import broker
from workers.jobs.sweep import send_due, sweep
from workers.purge.attempt import run_job
from workers.purge.spools import remove_stale_spools
from workers.reconciler import reconcile
from workers.runtime import Runtime

log = logging.getLogger(__name__)


def run_worker(settings: Settings) -> int:
    app = broker.create_app(settings)
    # Shared with the pool's processes, which get no signal of their own on a warm shutdown.
    stopping = mmap.mmap(-1, 1)

    @cache
    def runtime() -> Runtime:
        return Runtime.open(settings, partial(broker.wake, app))

    def purge_task(job_id: str) -> None:
        if run_job(runtime(), job_id, should_stop=lambda: bool(stopping[0])):
            send_due(runtime())

    def sweep_task() -> None:
        sweep(runtime())
        reconcile(runtime())
        remove_stale_spools(runtime())

    def stop(**_: Any) -> None:
        stopping[0] = 1

    app.task(name=broker.PURGE_TASK, throws=(IcebinError,), shared=False)(purge_task)
    app.task(name=broker.SWEEP_TASK, throws=(IcebinError,), shared=False)(sweep_task)
    signals.worker_shutting_down.connect(stop)
    signals.task_failure.connect(_log_expected_failure)
    signals.setup_logging.connect(_leave_logging_alone)
    worker = app.Worker(
        pool="prefork", quiet=True, without_gossip=True, without_mingle=True, without_heartbeat=True
    )
    worker.start()
    return int(worker.exitcode or 0)


def run_beat(settings: Settings) -> int:
    signals.setup_logging.connect(_leave_logging_alone)
    # The plain scheduler keeps no file: when the last sweep ran does not matter.
    broker.create_app(settings).Beat(scheduler="celery.beat:Scheduler", quiet=True, socket_timeout=5).run()
    return 0


def _log_expected_failure(exception: Exception, **_: Any) -> None:
    if isinstance(exception, IcebinError):
        log.warning("%s", exception)


def _leave_logging_alone(**_: Any) -> None:
    """Celery sets up its own logging unless something listens to this signal."""
