"""Builds the Celery app and sends through it. A message holds a job's id, and only wakes a worker."""

import logging
import re
import socket
import ssl
from typing import Any
from urllib.parse import parse_qs, urlsplit

from celery import Celery

from lifecycle.errors import BadInput, Unavailable
from lifecycle.settings.model import Settings
from workers import folder_broker

log = logging.getLogger(__name__)

PURGE_TASK = "icebin.purge"
SWEEP_TASK = "icebin.sweep"
WEBHOOKS_TASK = "icebin.webhooks"
_PURGE_QUEUE, _SWEEP_QUEUE = "icebin", "icebin-sweep"
# Sweeps that piled up while no worker ran are of no use.
_SWEEP_OPTIONS = {"queue": _SWEEP_QUEUE, "expires": 120}
# A worker that waits for a message sends nothing, so only these tell it that Redis's machine has vanished.
_KEEPALIVE = {
    getattr(socket, name): value
    for name, value in {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}.items()
    if hasattr(socket, name)
}
_CERT_REQS = {"required", "optional", "none", "CERT_REQUIRED", "CERT_OPTIONAL", "CERT_NONE"}


def create_app(settings: Settings) -> Celery:
    """Return the Celery app for the configured broker: Redis, or else a folder in Icebin's home."""
    app = Celery("icebin", set_as_current=False)
    every = settings.jobs.sweep_every.total_seconds()
    app.conf.update(
        task_default_queue=_PURGE_QUEUE,
        task_ignore_result=True,
        accept_content=["json"],
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        task_publish_retry=False,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
        # This concerns only tasks that are acknowledged late, and none is. While it is off, Celery warns.
        worker_cancel_long_running_tasks_on_connection_loss=True,
        # A task has no result to wait for, and until this has passed a killed process counts as busy.
        worker_lost_wait=1,
        worker_concurrency=settings.jobs.concurrency,
        beat_schedule={"sweep": {"task": SWEEP_TASK, "schedule": every, "options": _SWEEP_OPTIONS}},
        # A queue of its own, so that a sweep does not wait behind every purge.
        task_queues={name: {"exchange": name, "routing_key": name} for name in (_PURGE_QUEUE, _SWEEP_QUEUE)},
        **(
            _redis_options(settings.broker_url.get_secret_value())
            if settings.broker_url
            else _folder_options(settings)
        ),
    )
    return app


def _redis_options(url: str) -> dict[str, Any]:
    if not url.startswith(("redis://", "rediss://", "redis+socket://")):
        raise BadInput("The setting broker_url must start with redis://, rediss:// or redis+socket://.")
    if not _is_unambiguous(url):
        raise BadInput(
            "The setting broker_url must look like redis://[USER]:PASSWORD@HOST:PORT/NUMBER, with any "
            "punctuation in the password percent-encoded."
        )
    return {
        "broker_read_url": url,
        "broker_write_url": url,
        "broker_use_ssl": _tls_options(url),
        "broker_transport_options": {
            "socket_timeout": 5,
            "socket_connect_timeout": 2,
            "socket_keepalive": True,
            "socket_keepalive_options": _KEEPALIVE,
            "max_retries": 0,
        },
        # A slice is long, so a worker takes no message that it cannot start at once.
        "worker_prefetch_multiplier": 1,
        "worker_disable_prefetch": True,
    }


def _tls_options(url: str) -> dict[str, Any] | None:
    """Return the TLS options for a URL that gives none, which kombu would take as leave to verify nothing.

    Options in the URL replace these, and Redis's client verifies unless one of them says otherwise.
    """
    parts = urlsplit(url)
    if not _CERT_REQS.issuperset(parse_qs(parts.query).get("ssl_cert_reqs", ())):
        raise BadInput("In the setting broker_url, ssl_cert_reqs must be required, optional or none.")
    verified = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
    return verified if parts.scheme == "rediss" else None


def _is_unambiguous(url: str) -> bool:
    """Return whether the URL can be split in only one way.

    Otherwise part of the password is taken for the user, host or port, which Celery's errors quote.
    """
    try:
        parts = urlsplit(url)
        return (
            parts.port != 0
            and ";" not in url  # Celery splits a list of brokers there.
            and url.count("@") == parts.netloc.count("@")
            and not (parts.username and parts.password is None)
            and "password" not in parse_qs(parts.query)
            and (parts.scheme == "redis+socket" or re.fullmatch("/?[0-9]*", parts.path) is not None)
        )
    except ValueError:
        return False


def _folder_options(settings: Settings) -> dict[str, Any]:
    folder = str(settings.home / "broker")
    return {
        "broker_read_url": "filesystem://localhost",
        "broker_write_url": "filesystem://localhost",
        "broker_transport": "workers.folder_broker:Transport",
        "broker_transport_options": {
            "data_folder_in": folder,
            "data_folder_out": folder,
            # Half of this starts a purge a little sooner, and takes an idle service past 2% of a core.
            "polling_interval": 0.1,
        },
        # On this transport Celery acknowledges only every two seconds, and a limit would stall it that long.
        "worker_prefetch_multiplier": 0,
    }


def require_reachable(settings: Settings) -> None:
    """Raise `Unavailable` unless a connection to the broker can be opened."""
    try:
        with create_app(settings) as app, app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0).channel().close()
    except Exception as error:
        distrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
        advice = " To trust a private authority, add ?ssl_ca_certs=FILE to broker_url." if distrusted else ""
        raise Unavailable(f"The broker is not available: {error}{advice}") from error


def oldest_message(connection: Any, queue: str) -> bytes | str | None:
    """Return something that identifies the message which a worker would take next, or None if none waits."""
    channel = connection.default_channel
    if isinstance(channel, folder_broker.Channel):
        return channel.oldest(queue)
    message: bytes | None = channel.client.lindex(queue, -1)
    return message


def wake(app: Celery, job_id: str) -> None:
    """Ask some worker to run the job. A failure is only logged, since a later sweep sends it again."""
    try:
        app.send_task(PURGE_TASK, args=[job_id])
    except Exception as error:  # Each transport has errors of its own.
        log.warning("Job %s was not sent, and waits for a later sweep: %s", job_id, error)


def send_webhooks_task(app: Celery) -> None:
    """Ask some worker to deliver the webhooks. A failure is only logged, since the next sweep asks again."""
    try:
        app.send_task(WEBHOOKS_TASK, **_SWEEP_OPTIONS)
    except Exception as error:
        log.warning("The webhooks wait for a later sweep: %s", error)
