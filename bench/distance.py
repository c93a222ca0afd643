"""A loopback port that leads to another, as if that were some milliseconds away."""

import queue
import socket
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial


class Traffic:
    """Counts the HTTP requests that pass through one or more relays."""

    def __init__(self):
        self._lock = threading.Lock()
        self.reset()

    def reset(self):
        with self._lock:
            # By the port that the relay leads to.
            self.requests, self.bytes_read = {}, {}
            # The longest chain of requests in which each was sent after the answer to the one before.
            self.round_trips = 0
            self._unanswered = {}

    def note_sent(self, port, connection, chunk):
        if count := chunk.count(b" HTTP/1.1\r\n"):
            with self._lock:
                self.requests[port] = self.requests.get(port, 0) + count
                self._unanswered[connection] = self.round_trips + 1

    def note_answered(self, port, connection, chunk):
        with self._lock:
            self.bytes_read[port] = self.bytes_read.get(port, 0) + len(chunk)
            self.round_trips = max(self.round_trips, self._unanswered.pop(connection, 0))


@contextmanager
def at_a_distance(port, round_trip_ms, traffic=None):
    """Gives the port to connect to."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _spawn(_accept, listener, port, round_trip_ms / 1000, traffic or Traffic())
        yield listener.getsockname()[1] if round_trip_ms or traffic else port


def _accept(listener, port, seconds, traffic):
    with suppress(OSError):
        while True:
            near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            directions = (near, far, seconds, traffic.note_sent), (far, near, 0, traffic.note_answered)
            for source, target, delay, note in directions:
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                under_way = queue.SimpleQueue()
                _spawn(_take, source, under_way, delay, partial(note, port, near))
                _spawn(_hand_over, under_way, target)


def _take(source, under_way, delay, note):
    with suppress(OSError):
        while chunk := source.recv(1 << 20):
            note(chunk)
            under_way.put((time.monotonic() + delay, chunk))
    under_way.put(None)


def _hand_over(under_way, target):
    with target, suppress(OSError):
        for due, chunk in iter(under_way.get, None):
            if (wait := due - time.monotonic()) > 0:
                time.sleep(wait)
            target.sendall(chunk)
        # Closing alone sends nothing while the other direction's thread is reading.
        target.shutdown(socket.SHUT_RDWR)


def _spawn(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()
