"""Running the embedded catalog, and the settings that make it the upstream."""

import logging
import socket
from datetime import timedelta
from pathlib import Path

from gateway.serving.listeners import SHORT_DRAIN, is_loopback, serve_app
from lifecycle.errors import IcebinError
from lifecycle.settings.model import Root, Settings
from lifecycle.storage.router import Storage

log = logging.getLogger(__name__)


def with_embedded_catalog(settings: Settings, url: str) -> Settings:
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


def warn_if_exposed(listener: socket.socket, host: str) -> None:
    if not is_loopback(listener):
        log.warning(
            "Icebin listens beyond loopback, and its embedded catalog has no authentication: whoever "
            "reaches %s can read, change and drop every table.",
            host,
        )


def run_catalog(settings: Settings, listener: socket.socket, drain: timedelta = SHORT_DRAIN) -> None:
    # Only this process needs PyIceberg, so it imports that while the others start.
    from gateway.embedded.app import create_catalog_app

    warehouse, storage = str(settings.embedded.warehouse), Storage(settings.storage)
    config = _client_config(settings, warehouse)
    app = create_catalog_app(settings.home / "catalog.db", warehouse, storage, client_config=config)
    serve_app(app, listener, lifespan=False, client_timeout=settings.gateway.client_timeout, drain=drain)


def _client_config(settings: Settings, warehouse: str) -> dict[str, str]:
    """Where clients find the warehouse's S3 server. They bring their own credentials."""
    roots = [root for root in settings.storage.roots if warehouse.startswith(root.url)]
    root, shared = max(roots, key=lambda root: len(root.url)), settings.storage.s3
    endpoint = settings.embedded.client_s3_endpoint or root.endpoint or shared.endpoint
    region = root.region or shared.region
    config = {"s3.endpoint": endpoint, "s3.path-style-access": endpoint and "true", "s3.region": region}
    return {name: value for name, value in config.items() if value and warehouse.startswith("s3://")}
