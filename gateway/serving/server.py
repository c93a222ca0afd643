"""The HTTP server of one process: its socket, and uvicorn with limits on clients and a drain at its end."""

import asyncio
import errno
import ipaddress
import logging
import resource
import signal
import socket
import sys
import threading
from contextlib import suppress
from datetime import timedelta
from functools import partial
from types import FrameType

import uvicorn

from gateway.asgi import App, Receive, Scope, Send
from gateway.serving.connections import IDLE_SECONDS, ConnectionLimits, LimitedConnection
from gateway.serving.supervisor import LAST_STOP_SIGNAL
from lifecycle.errors import IcebinError
from lifecycle.settings.model import GatewaySettings

log = logging.getLogger(__name__)
_WANTED_DESCRIPTORS = 65_536
# For the databases, the broker, the storage and the calls that threads make to the upstream.
_RESERVED_DESCRIPTORS = 256
# For a server whose clients have stopped before it.
SHORT_DRAIN = timedelta(seconds=5)
# Beside a thread that computes, the event loop waits this long after each system call. Python's own is 5 ms.
_SWITCH_SECONDS = 0.001
_DEFAULTS = GatewaySettings()


class Server(uvicorn.Server):
    """Uvicorn's server, with limits on its clients and on the time that it takes to stop."""

    def __init__(self, app: App, *, lifespan: bool, client_seconds: float, drain_seconds: float) -> None:
        self._app, self._drain_seconds = app, drain_seconds
        self.limits = ConnectionLimits(client_seconds, _max_connections())
        # Uvicorn would listen to these even where the supervisor has chosen to keep them from this process.
        stop_signals = (signal.SIGINT, signal.SIGTERM)
        self._ignored = {number for number in stop_signals if signal.getsignal(number) is signal.SIG_IGN}
        config = uvicorn.Config(
            self._call_app,
            interface="asgi3",
            http=partial(LimitedConnection, self.limits),  # type: ignore[arg-type]
            lifespan="on" if lifespan else "off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=IDLE_SECONDS,
        )
        super().__init__(config)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if sig not in self._ignored:
            super().handle_exit(sig, frame)

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        enforcing = asyncio.create_task(self.limits.enforce())
        try:
            await super().serve(sockets)
        finally:
            enforcing.cancel()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Take no more requests, and give those under way the time of the drain."""
        end_of_drain = asyncio.get_running_loop().call_later(self._drain_seconds, self._cut_off)
        try:
            await super().shutdown(sockets)
        finally:
            end_of_drain.cancel()

    def _cut_off(self) -> None:
        for connection in list(self.limits.connections):
            connection.cut_off()
        if tasks := self.server_state.tasks:
            log.warning(
                "Requests cut off %g s after the signal to stop: %d.", self._drain_seconds, len(tasks)
            )
        for task in tasks:
            task.cancel()
        tasks.clear()  # One that waits for a thread as it unwinds must not hold up the rest of the shutdown.

    async def _call_app(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(asyncio.CancelledError):  # `_cut_off` has answered and logged it.
            await self._app(scope, receive, send)


def listen(host: str, port: int) -> socket.socket:
    """Return a socket that listens on this address, or raise an error that says why it cannot."""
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
    """Return the URL at which this machine reaches the listener."""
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
    """Serve the app until a signal asks to stop, and then let requests finish for as long as `drain`."""
    server = Server(
        app,
        lifespan=lifespan,
        client_seconds=client_timeout.total_seconds(),
        drain_seconds=drain.total_seconds(),
    )
    if threading.current_thread() is threading.main_thread():
        signal.signal(LAST_STOP_SIGNAL, server.handle_exit)
    sys.setswitchinterval(_SWITCH_SECONDS)
    server.run([listener])


def _max_connections() -> int:
    """Raise the limit on descriptors as far as allowed, and return how many clients fit under it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _WANTED_DESCRIPTORS)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        soft = wanted
    else:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            soft = wanted
    # Each client may need a connection to the upstream too.
    return max(soft - _RESERVED_DESCRIPTORS, soft // 2) // 2
