"""A proxy that holds a chosen request, so that a test can act while a worker is at a known step."""

import http.client
import threading
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import psutil

from tests.support.services import wait_for


@dataclass
class Hold:
    """Catches one request. With `landed` the server has carried it out, and only the answer is held.

    With `retries` it also catches each like request until it ends, for a hold that may outlast a timeout.
    """

    method: str
    texts: tuple[str, ...]
    landed: bool
    retries: bool = False
    client_port: int | None = None
    _arrived: threading.Event = field(default_factory=threading.Event)
    _ended: threading.Event = field(default_factory=threading.Event)
    _goes_on: bool = False

    def wait(self):
        wait_for(self._arrived.is_set, f"a {self.method} with {self.texts[0]}")

    def catches(self, method, content):
        is_open = self.client_port is None or (self.retries and not self._ended.is_set())
        return is_open and method == self.method and any(text in content for text in self.texts)

    def release(self):
        self._goes_on = True
        self._ended.set()

    def cut(self):
        """Close the connection, and pass nothing on."""
        self._ended.set()

    def sender(self, processes):
        """Which of the processes is waiting here."""
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                if any(each.laddr.port == self.client_port for each in process.net_connections("tcp")):
                    return process
        raise AssertionError("None of the processes sent the request.")

    def keep(self):
        """Blocks the request, and returns whether it goes on."""
        self._arrived.set()
        self._ended.wait()
        return self._goes_on


class HoldingProxy(ThreadingHTTPServer):
    """Use it in a `with`. Headers pass unchanged, so S3's signatures stay valid."""

    request_queue_size = 128

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.target, self.url = urlsplit(target).netloc, f"http://127.0.0.1:{self.server_port}"
        self._seen, self._holds, self._lock = [], [], threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.cut_all()
        self.shutdown()
        self.server_close()

    def hold(self, method, *texts, landed=False):
        """Hold the next request of this method with one of the texts in its URL or body."""
        with self._lock:
            self._holds.append(hold := Hold(method, texts, landed))
        return hold

    def count(self, method, *texts):
        with self._lock:
            return sum(method == seen and any(t in content for t in texts) for seen, content in self._seen)

    def cut_all(self):
        with self._lock:
            for hold in self._holds:
                hold.cut()
            self._holds.clear()

    def notice(self, method, content, client_port):
        """The hold that catches this request, if any."""
        with self._lock:
            self._seen.append((method, content))
            for hold in self._holds:
                if hold.catches(method, content):
                    hold.client_port = client_port
                    return hold
        return None


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # Its clients get killed.
            super().handle()

    def forward(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        content = f"{unquote(self.path)} {body.decode(errors='replace')}"
        hold = self.server.notice(self.command, content, self.client_address[1])
        self.close_connection = True
        if hold and not hold.landed and not hold.keep():
            return
        with closing(http.client.HTTPConnection(self.server.target, timeout=60)) as connection:
            connection.request(self.command, self.path, body, dict(self.headers))
            answer = connection.getresponse()
            answered = answer.read()
        if hold and hold.landed and not hold.keep():
            return
        self.close_connection = False
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        if "content-length" not in answer.headers:
            self.send_header("content-length", len(answered))
        self.end_headers()
        self.wfile.write(answered)

    do_GET = do_HEAD = do_POST = do_DELETE = forward
