"""Everything that `icebin serve` starts, and the checks that come before."""

import fcntl
import gc
import logging
import secrets
import socket
from collections.abc import Callable
from contextlib import ExitStack, closing
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import IO

from gateway.app import Gateway
from gateway.serving.listeners import is_loopback, listen, local_url, serve_app
from gateway.serving.supervisor import Closable, Service, Supervisor
from lifecycle.errors import IcebinError
from lifecycle.ledger import schema
from lifecycle.ledger.store import Ledger
from lifecycle.settings.home import ADDRESS, ADMIN_TOKEN, read_note, write_note
from lifecycle.settings.model import Root, Settings
from lifecycle.upstream.client import Upstream
from workers import broker
from workers.logs import set_up_logging
from workers.runtime import Runtime
from workers.storage.router import Storage
from workers.tasks import run_beat, run_worker

log = logging.getLogger(__name__)

_PROBE_TIMEOUT = timedelta(seconds=2)


def serve(settings: Settings, announce: Callable[[str], None]) -> None:
    """Run until a signal asks to stop. `announce` is given the address once the port takes connections."""
    set_up_logging()
    with ExitStack() as stack:
        lock = stack.enter_context(_lock_home(settings.home))
        listener = stack.enter_context(listen(settings.host, settings.port))
        handles: list[Closable] = [lock, listener]
        services = []
        if settings.upstream.url is None:
            private = stack.enter_context(listen("127.0.0.1", 0))
            settings = _with_embedded_catalog(settings, local_url(private))
            handles.append(private)
            services.append(
                Service("catalog", partial(_run_catalog, settings, private), (private,), stops_last=True)
            )
            if not is_loopback(listener):
                log.warning(
                    "Icebin listens beyond loopback, and its embedded catalog has no authentication: whoever "
                    "reaches %s can read, change and drop every table.",
                    settings.host,
                )
        else:
            _warn_of_outside_upstream(settings)
        with closing(Ledger(settings.ledger_url)) as ledger:
            schema.upgrade(ledger)
        token = _admin_token(settings)
        services += [
            Service("gateway", partial(_run_gateway, settings, listener, token), (listener,)),
            Service("worker", partial(run_worker, settings)),
            Service("beat", partial(run_beat, settings)),
        ]
        write_note(settings.home, ADDRESS, local_url(listener))
        stack.callback((settings.home / ADDRESS).unlink, missing_ok=True)
        # What has been imported lives for good. Unscanned, it costs no time and stays shared after the fork.
        gc.freeze()
        Supervisor(services, handles).run(lambda: announce(local_url(listener)))


def _lock_home(home: Path) -> IO[str]:
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (home / "serve.lock").open("a")
    except OSError as error:
        raise IcebinError(f"Cannot use {home} as ICEBIN_HOME: {error.strerror}.") from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        where = read_note(home, ADDRESS) or "an address it has yet to note"
        raise IcebinError(
            f"Another icebin serve is already running on {home}, at {where}. "
            "Stop it, or set ICEBIN_HOME to another folder."
        ) from None
    return lock


def _with_embedded_catalog(settings: Settings, url: str) -> Settings:
    warehouse = settings.embedded.warehouse or f"{settings.home / 'warehouse'}/"
    roots = settings.storage.roots
    if not any(warehouse.startswith(root.url) for root in roots):
        roots += (Root(url=warehouse),)
    if warehouse.startswith("/"):
        try:
            Path(warehouse).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise IcebinError(f"Cannot use {warehouse} as the warehouse: {error.strerror}.") from None
    return settings.model_copy(
        update={
            "upstream": settings.upstream.model_copy(update={"url": url, "credential": None}),
            "embedded": settings.embedded.model_copy(update={"warehouse": warehouse}),
            "storage": settings.storage.model_copy(update={"roots": roots}),
        }
    )


def _warn_of_outside_upstream(settings: Settings) -> None:
    if not settings.storage.roots:
        log.warning("storage.roots is not set, so no purge will delete a file.")
    try:
        quick = settings.upstream.model_copy(
            update={"timeout": min(settings.upstream.timeout, _PROBE_TIMEOUT)}
        )
        Upstream(quick).prefix_of(next(iter(quick.warehouses), None))
    except IcebinError as error:
        log.warning("%s Icebin starts all the same; see /readyz.", error)


def _admin_token(settings: Settings) -> str:
    if settings.token:
        return settings.token.get_secret_value()
    token = read_note(settings.home, ADMIN_TOKEN) or secrets.token_urlsafe(32)
    write_note(settings.home, ADMIN_TOKEN, token)
    return token


def _run_gateway(settings: Settings, listener: socket.socket, token: str) -> None:
    runtime = Runtime.open(settings, partial(broker.wake, broker.create_app(settings)))
    serve_app(Gateway(runtime, token), listener, lifespan=True)


def _run_catalog(settings: Settings, listener: socket.socket) -> None:
    # Only this process needs PyIceberg, so it imports that while the others start.
    from gateway.embedded.app import create_catalog_app

    warehouse, storage = str(settings.embedded.warehouse), Storage(settings.storage)
    app = create_catalog_app(
        settings.home / "catalog.db", warehouse, storage, client_config=_client_config(settings, warehouse)
    )
    serve_app(app, listener, lifespan=False)


def _client_config(settings: Settings, warehouse: str) -> dict[str, str]:
    """Where clients find the warehouse's S3 server. They bring their own credentials."""
    roots = [root for root in settings.storage.roots if warehouse.startswith(root.url)]
    root, shared = max(roots, key=lambda root: len(root.url)), settings.storage.s3
    endpoint, region = root.endpoint or shared.endpoint, root.region or shared.region
    config = {"s3.endpoint": endpoint, "s3.path-style-access": endpoint and "true", "s3.region": region}
    return {name: value for name, value in config.items() if value and warehouse.startswith("s3://")}
