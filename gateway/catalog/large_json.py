"""Works on large JSON in a child process, so that the gateway goes on serving meanwhile.

A thread would not do, since every JSON parser holds the GIL. A child also gives all of its memory back.
"""

import importlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from lifecycle.errors import BadInput, Unavailable
from lifecycle.process.parent_death import die_with_parent

# JSON within both bounds parses in a few milliseconds.
SMALL_BYTES = 1 << 20
SMALL_VALUES = 30_000

# Two queues for children, so that a commit of a wide table does not wait behind the very largest.
_MEDIUM_BYTES = 4 << 20
_medium_slots, _large_slots = threading.BoundedSemaphore(2), threading.BoundedSemaphore(2)
_BAD_INPUT = 3
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"


def max_value_count(content: bytes) -> int:
    """Return an upper bound on the values in JSON text. It also counts punctuation inside strings."""
    return content.count(b",") + content.count(b"[") + content.count(b"{")


def is_small(content: bytes) -> bool:
    """Tell whether JSON text is small enough to parse without holding up other requests."""
    size = len(content)
    return size <= SMALL_VALUES or (size <= SMALL_BYTES and max_value_count(content) <= SMALL_VALUES)


def apply(function: Callable[..., bytes], content: bytes, *arguments: Any) -> bytes:
    """Return `function(content, *arguments)`, from a child process unless the content is small. It blocks.

    The function's module must be quick to import, and the arguments JSON. Only `BadInput` is passed on.
    """
    if is_small(content):
        return function(content, *arguments)
    call = json.dumps([os.getpid(), function.__module__, function.__name__, len(content), arguments])
    try:
        with _medium_slots if len(content) <= _MEDIUM_BYTES else _large_slots:
            status, output = _run_child(f"{call}\n".encode(), content)
    except OSError as error:
        raise Unavailable(f"Icebin cannot start a process to read a large body: {error}.") from error
    if status == _BAD_INPUT:
        raise BadInput(output.decode())
    if status:
        raise Unavailable(f"The process that read a large body failed ({status}). Is Icebin short of memory?")
    return output


def _run_child(call: bytes, content: bytes) -> tuple[int, bytes]:
    command = [sys.executable, "-c", _PROGRAM, *sys.path]
    # A group of its own keeps a signal that drains the gateway from failing the request.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0) as child:
        assert child.stdin and child.stdout
        # Unlike `communicate`, this neither copies the content nor takes the GIL for each 4 KiB.
        with suppress(BrokenPipeError), child.stdin:
            child.stdin.writelines((call, content))
        output = child.stdout.read()
    return child.returncode, output


def _serve() -> None:
    """Carry out one call, as the child."""
    parent, module, name, size, arguments = json.loads(sys.stdin.buffer.readline())
    die_with_parent(parent)
    function = getattr(importlib.import_module(module), name)
    try:
        sys.stdout.buffer.write(function(sys.stdin.buffer.read(size), *arguments))
    except BadInput as error:
        sys.stdout.buffer.write(str(error).encode(errors="replace"))
        sys.exit(_BAD_INPUT)
