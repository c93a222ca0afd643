"""The HTTP server of one process: uvicorn, with limits on its clients and a drain when it stops."""

import asyncio
import logging
import resource
import signal
import socket
from contextlib import suppress
from functools import partial
from types import FrameType

import uvicorn

from gateway.asgi import App, Receive, Scope, Send
from gateway.serving.connections import IDLE_SECONDS, ConnectionLimits, LimitedConnection

log = logging.getLogger(__name__)

_WANTED_DESCRIPTORS = 65_536
# For the databases, the broker, the storage and the calls that threads make to the upstream.
_RESERVED_DESCRIPTORS = 256


class Server(uvicorn.Server):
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
        """Takes no more requests, and gives those under way the time of the drain."""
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


def _max_connections() -> int:
    """Raises the limit on descriptors as far as it may, and returns how many clients fit under it."""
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
