"""Sockets, and serving an ASGI app on one."""

import errno
import ipaddress
import signal
import socket
import threading
from datetime import timedelta

from gateway.asgi import App
from gateway.serving.server import Server
from gateway.serving.supervisor import LAST_STOP_SIGNAL
from lifecycle.errors import IcebinError
from lifecycle.settings.model import GatewaySettings

# For a server whose clients have stopped before it.
SHORT_DRAIN = timedelta(seconds=5)
_DEFAULTS = GatewaySettings()


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise IcebinError(
                f"Port {port} on {host} is already in use. Choose another with --port."
            ) from None
        raise IcebinError(f"Cannot listen on {host}, port {port}: {error}.") from None
    # Connections inherit it. Without it, an answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def local_url(listener: socket.socket) -> str:
    """The address at which this machine reaches the listener."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve_app(
    app: App,
    listener: socket.socket,
    *,
    lifespan: bool,
    client_timeout: timedelta = _DEFAULTS.client_timeout,
    drain: timedelta = SHORT_DRAIN,
) -> None:
    """Serves the app until a signal asks to stop, and then lets requests finish for as long as `drain`."""
    server = Server(
        app,
        lifespan=lifespan,
        client_seconds=client_timeout.total_seconds(),
        drain_seconds=drain.total_seconds(),
    )
    if threading.current_thread() is threading.main_thread():
        signal.signal(LAST_STOP_SIGNAL, server.handle_exit)
    server.run([listener])
