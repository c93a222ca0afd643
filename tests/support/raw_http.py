"""A client that sends exactly the bytes that a test gives it, when it gives them."""

import fcntl
import http.client
import json
import select
import socket
import termios
import time

HALF_HEADERS = b"GET /v1/config HTTP/1.1\r\nhost: icebin\r\nx-padding: "


def head(method, path, length=0, *more):
    lines = [f"{method} {path} HTTP/1.1", "host: icebin", f"content-length: {length}", *more]
    return "\r\n".join([*lines, "", ""]).encode()


class RawClient(socket.socket):
    def __init__(self, port, first=b""):
        super().__init__()
        self.settimeout(60)
        try:
            self.connect(("127.0.0.1", port))
        except OSError:
            self.close()
            raise
        self.sendall(first)

    @property
    def has_news(self):
        """Tells whether the server has sent something or has closed."""
        poll = select.poll()
        poll.register(self, select.POLLIN)
        return bool(poll.poll(0))

    def answer(self):
        """Reads one answer, and returns its status and its body."""
        with http.client.HTTPResponse(self) as answer:
            answer.begin()
            return answer.status, answer.read()

    def error(self):
        """Reads an error in the REST protocol's shape, and returns its status, type and message."""
        status, body = self.answer()
        error = json.loads(body)["error"]
        assert error["code"] == status
        return status, error["type"], error["message"]

    def buffer_is_full(self):
        """Whether nothing more has arrived during a wait that outlasts a delayed acknowledgement."""
        before = fcntl.ioctl(self, termios.FIONREAD, bytes(4))
        time.sleep(0.3)
        return fcntl.ioctl(self, termios.FIONREAD, bytes(4)) == before

    def rest(self):
        """Returns all that comes until the server closes."""
        received = bytearray()
        try:
            while chunk := self.recv(1 << 20):
                received += chunk
        except ConnectionResetError:
            pass
        return bytes(received)


def is_refused(port):
    try:
        RawClient(port).close()
    except ConnectionError:
        return True
    return False
