"""The demo's Python prompt: runs each line of its input, and answers with what it printed, as JSON.

It is a process of its own because PyIceberg takes settings from the environment and the home folder.
"""

import io
import json
import os
import signal
import sys
from contextlib import redirect_stdout
from typing import Any


def run_statement(statement: str, names: dict[str, Any]) -> dict[str, Any]:
    """Run one Python statement, and return its status and what it printed."""
    with redirect_stdout(io.StringIO()) as printed:
        try:
            exec(compile(statement, "<demo>", "single"), names)
        except Exception as error:
            return {"status": 1, "output": f"{type(error).__name__}: {error}"}
    return {"status": 0, "output": printed.getvalue()}


def main() -> None:
    # These take seconds, which pass while the server starts.
    import pyiceberg.catalog.rest
    import pyiceberg.io.pyarrow  # noqa: F401

    names: dict[str, Any] = {}
    for statement in sys.stdin:
        print(json.dumps(run_statement(statement, names)), flush=True)


if __name__ == "__main__":
    try:
        main()
    finally:
        # Its input ends however the demo does, even by SIGKILL. The server is in the group that it leads.
        if os.getpgrp() == os.getpid():
            os.killpg(os.getpid(), signal.SIGKILL)
