"""A real `icebin demo`, run by a user whose every setting points at things that it must leave alone."""

import os
import select
import socket
import subprocess
from contextlib import suppress

import psutil

from tests.support.installation import ICEBIN, search_paths


class Demo:
    def __init__(self, folder, *arguments, executable=None):
        self.user, self.temporary = folder / "user", folder / "temporary"
        self.user.mkdir(), self.temporary.mkdir()
        self._trap = socket.create_server(("127.0.0.1", 0))
        trap = f"http://127.0.0.1:{self._trap.getsockname()[1]}"
        (self.user / "icebin.toml").write_text(f'upstream = "{trap}"\nstart_paused = true\n')
        (self.user / ".pyiceberg.yaml").write_text("catalog: [not, even: valid\n")
        self._files = set(self.user.iterdir())
        addresses = ("ICEBIN_URL", "ICEBIN_UPSTREAM", "http_proxy", "HTTP_PROXY", "ALL_PROXY")
        places = ("HOME", "ICEBIN_HOME", "PYICEBERG_HOME")
        env = dict.fromkeys(addresses, trap) | dict.fromkeys(places, str(self.user))
        env |= {
            "PATH": os.environ["PATH"],
            "TMPDIR": str(self.temporary),
            "ICEBIN_CONFIG": str(self.user / "icebin.toml"),
            "ICEBIN_DATABASE_URL": f"sqlite:///{self.user}/ledger.db",
            "PYICEBERG_CATALOG__DEMO__TYPE": "sql",
            "PYTHONPATH": "" if executable else search_paths()["PYTHONPATH"],
        }
        self.process = subprocess.Popen(
            [*([executable] if executable else ICEBIN), "demo", *arguments],
            env=env,
            cwd=self.user,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process, self._trap:
            self.process.terminate()

    def processes(self):
        """Those that work in its temporary folder."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.cwd().startswith(str(self.temporary)):
                    found.append(process)
        return found

    def traces(self):
        """All that it has left, or touched of the user's."""
        calls = select.select([self._trap], [], [], 0)[0]
        return [*self.processes(), *self.temporary.iterdir(), *set(self.user.iterdir()) ^ self._files, *calls]
