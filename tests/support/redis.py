"""A real Redis on loopback, which keeps nothing on disk."""

import shutil
import subprocess
import tempfile

import pytest

from tests.support.services import free_port, missing, wait_for


class Redis:
    """With `certificate`, a file that holds one and its key, it also speaks TLS on `tls_port`."""

    def __init__(self, certificate=None):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._certificate, self.tls_port = certificate, certificate and free_port()

    def __enter__(self):
        import redis

        self._program = shutil.which("redis-server") or missing("Redis", "apt-get install redis-server")
        self._folder = tempfile.TemporaryDirectory(prefix="icebin-redis-")
        self.client = redis.Redis("127.0.0.1", self.port, retry=None)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self.client.close()
        self._folder.cleanup()

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--dir", self._folder.name]
        if self._certificate:
            options += ["--tls-port", str(self.tls_port), "--tls-auth-clients", "no"]
            options += ["--tls-cert-file", self._certificate, "--tls-key-file", self._certificate]
        self._process = subprocess.Popen([self._program, *options], stdout=subprocess.DEVNULL)
        wait_for(self._answers, "Redis to start")

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _answers(self):
        import redis

        assert self._process.poll() is None, "Redis exited"
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False


@pytest.fixture
def redis_server():
    with Redis() as server:
        yield server
