"""A real Redis on loopback, which keeps nothing on disk."""

import shutil
import subprocess
import tempfile

import pytest

from tests.support.services import free_port, missing, wait_for


class Redis:
    def __init__(self):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"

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
