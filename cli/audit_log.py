"""The lines of the audit log: from the server, from a file, and to one."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TextIO

from cli.client import Client, Json
from lifecycle.errors import IcebinError
from lifecycle.ledger.verifying import Broken

MAX_LINE = 16 << 20


def fetched(api: Client, head: Json) -> Iterator[list[str]]:
    """Pages of lines, up to this head, whatever is written meanwhile."""
    last = 0
    while last < head["sequence"]:
        page = api.get("audit/export", after=last, through=head["sequence"])
        if page["last"] <= last:
            raise Broken(f"The ledger's log ends at entry {last}, but its head is entry {head['sequence']}.")
        yield page["lines"]
        last = page["last"]


def read(file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
        if len(line) == MAX_LINE:
            raise Broken(f"Line {number} is longer than the limit of {MAX_LINE >> 20} MiB.")
        yield line


def write(pages: Iterable[list[str]], file: TextIO) -> int:
    """Counts the lines. The last brace is held back to the end, so even a killed export is seen to be cut."""
    count, held_back = 0, ""
    try:
        for page in pages:
            text = held_back + "\n".join(page)
            file.write(text[:-1])
            file.flush()
            count, held_back = count + len(page), text[-1:] + "\n"
    except (IcebinError, KeyboardInterrupt):
        if count:
            with suppress(OSError):
                file.write(" THE EXPORT BROKE OFF HERE\n")
        raise
    file.write(held_back)
    file.flush()
    return count
