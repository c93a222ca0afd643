"""A loopback port that leads to another, as if that were some milliseconds away."""

import queue
import socket
import threading
import time
from contextlib import contextmanager, suppress


@contextmanager
def at_a_distance(port, round_trip_ms):
    """Gives the port to connect to."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _spawn(_accept, listener, port, round_trip_ms / 1000)
        yield listener.getsockname()[1] if round_trip_ms else port


def _accept(listener, port, seconds):
    with suppress(OSError):
        while True:
            near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for source, target, delay in ((near, far, seconds), (far, near, 0)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                under_way = queue.SimpleQueue()
                _spawn(_take, source, under_way, delay)
                _spawn(_hand_over, under_way, target)


def _take(source, under_way, delay):
    with suppress(OSError):
        while chunk := source.recv(1 << 20):
            under_way.put((time.monotonic() + delay, chunk))
    under_way.put(None)


def _hand_over(under_way, target):
    with target, suppress(OSError):
        for due, chunk in iter(under_way.get, None):
            time.sleep(max(due - time.monotonic(), 0))
            target.sendall(chunk)


def _spawn(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()
