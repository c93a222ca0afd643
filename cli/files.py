"""Reads and writes the files that commands are given."""

import io
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TextIO

from lifecycle.errors import BadInput, IcebinError

STANDARD_INPUT = "-"


def display_name(path: str) -> str:
    """Return what messages call a path, which may be `-`."""
    return "standard input" if path == STANDARD_INPUT else path


@contextmanager
def open_text(path: str, errors: str = "strict") -> Iterator[TextIO]:
    """Open a file, or standard input for `-`, as text. Raise `BadInput` if it cannot be read.

    It may have any line ends, and be in UTF-16, which PowerShell's `>` writes.
    """
    try:
        with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else open(path, "rb") as raw:
            buffered = io.BufferedReader(raw)  # type: ignore[type-var]
            yield io.TextIOWrapper(buffered, json.detect_encoding(buffered.peek(4)), errors)
    except OSError as error:
        raise BadInput(f"Cannot read {display_name(path)}: {error.strerror}.") from None
    except UnicodeError:
        raise BadInput(f"{display_name(path)} is not text in UTF-8 or UTF-16. Save it as UTF-8.") from None


@contextmanager
def write_atomically(path: str) -> Iterator[TextIO]:
    """Open a temporary file that takes this name only once it is completely written."""
    target = Path(os.path.realpath(path))
    try:
        if target.exists() and not target.is_file():
            raise BadInput(f"{path} is not an ordinary file. Name one, or leave out --file.")
        descriptor, draft = tempfile.mkstemp(".partial", ".icebin-", target.parent)
        try:
            with open(descriptor, "w", encoding="utf-8", newline="\n") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, target)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise IcebinError(f"Cannot write {path}: {error.strerror}.") from None
