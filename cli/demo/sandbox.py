"""The demo's folder and processes, which know nothing of the user's settings and do not outlast it."""

import json
import os
import select
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NoReturn

from lifecycle.errors import IcebinError

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# All else stays out: ICEBIN_*, PYICEBERG_*, AWS_*, proxies, and whatever a library may learn to read.
_INHERITED_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPYCACHEPREFIX")
_TIMEOUT_SECONDS = 90
_GRACE_SECONDS = 3
_SERVE = "icebin serve --port 0"


@dataclass(frozen=True)
class CommandResult:
    """A command that the demo ran, with its output and exit status."""

    language: Literal["shell", "python"]
    command: str
    output: str
    status: int = 0


class Sandbox:
    """A temporary home with a server and a Python prompt, which `exits` stops."""

    def __init__(self, folder: Path, exits: ExitStack) -> None:
        self.home, self._folder, self._exits = folder / "home", folder, exits
        self._log = folder / "log"
        self._environment = {
            name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ
        } | {
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "ICEBIN_HOME": str(self.home),
            "ICEBIN_GATEWAY__BIN_NAMESPACE": "recycle_bin",
            # The same Icebin as this one, even if that was found through the real home or working folder.
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "PYTHONUTF8": "1",
        }
        self._engine = self._start(["cli.demo.engine"], group=0, stdin=subprocess.PIPE)
        exits.callback(self._kill_all)
        self._server = self._start(_arguments(_SERVE), group=self._engine.pid, stdin=subprocess.DEVNULL)
        exits.callback(self._stop_server)

    def await_server(self) -> CommandResult:
        """Wait for the line in which the server says where it is serving."""
        return CommandResult("shell", _SERVE, self._next_line(self._server, "server"))

    def shell(self, command: str) -> CommandResult:
        """Run a command line that starts with `icebin`."""
        done = subprocess.run(
            [sys.executable, "-m", *_arguments(command)],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            timeout=_TIMEOUT_SECONDS,
            **self._options(self._engine.pid),
        )
        return CommandResult("shell", command, done.stdout, done.returncode)

    def python(self, statement: str) -> CommandResult:
        """Run a statement at the Python prompt."""
        with suppress(BrokenPipeError):  # Then no answer comes, and the log says why.
            os.write(self._engine.stdin.fileno(), f"{statement}\n".encode())  # type: ignore[union-attr]
        return CommandResult(
            "python", statement, **json.loads(self._next_line(self._engine, "Python prompt"))
        )

    def serve_forever(self) -> NoReturn:
        """Block until a signal ends the demo, and raise if the server stops first."""
        self._server.wait()
        raise self._failure("The demo's server stopped.")

    def _options(self, group: int) -> dict[str, Any]:
        place = {"cwd": self._folder, "env": self._environment, "process_group": group}
        return place | {"stdout": subprocess.PIPE, "encoding": "utf-8", "errors": "replace"}

    def _start(self, arguments: list[str], group: int, stdin: int) -> "subprocess.Popen[str]":
        with self._log.open("a") as log:
            command = [sys.executable, "-m", *arguments]
            return self._exits.enter_context(
                subprocess.Popen(command, stdin=stdin, stderr=log, **self._options(group))
            )

    def _next_line(self, process: "subprocess.Popen[str]", name: str) -> str:
        assert process.stdout
        if select.select([process.stdout], [], [], _TIMEOUT_SECONDS)[0] and (
            line := process.stdout.readline()
        ):
            return str(line)
        raise self._failure(f"The demo's {name} did not answer.")

    def _failure(self, message: str) -> IcebinError:
        error = IcebinError(message)
        for line in self._log.read_text(errors="replace").splitlines()[-10:]:
            error.add_note(line)
        return error

    def _stop_server(self) -> None:
        """Ask the server to stop, then kill what is left.

        When asked, it waits for its own processes, so that none writes to the folder while that is removed.
        """
        self._server.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._server.wait(_GRACE_SECONDS)
        self._kill_all()

    def _kill_all(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._engine.pid, signal.SIGKILL)


@contextmanager
def open_sandbox() -> Iterator[Sandbox]:
    """Start a sandbox, and remove all of it on exit, even after a signal."""
    handlers = {number: signal.getsignal(number) for number in _ENDING_SIGNALS}
    with ExitStack() as exits:
        for number, handler in handlers.items():
            exits.callback(signal.signal, number, handler)
            if handler is not signal.SIG_IGN:
                signal.signal(number, _exit_on_signal)
        try:
            folder = exits.enter_context(tempfile.TemporaryDirectory(prefix="icebin-demo-"))
            yield Sandbox(Path(folder).resolve(), exits)
        finally:
            _ignore_signals()


def _exit_on_signal(number: int, _frame: object) -> None:
    _ignore_signals()
    raise SystemExit(128 + number)


def _ignore_signals() -> None:
    """Ignore further signals, so that a second Ctrl-C does not cut the cleanup short."""
    for number in _ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _arguments(command: str) -> list[str]:
    return ["cli", *shlex.split(command)[1:]]
