"""Sockets, and serving an ASGI app on one."""

import errno
import ipaddress
import socket

import uvicorn

from gateway.asgi import App
from lifecycle.errors import IcebinError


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


def serve_app(app: App, listener: socket.socket, *, lifespan: bool) -> None:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="on" if lifespan else "off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        # Longer than clients and load balancers keep an idle connection, so it is they who close it.
        timeout_keep_alive=125,
        timeout_graceful_shutdown=5,
    )
    uvicorn.Server(config).run([listener])
