"""Fetches, exports and verifies the audit log, for `icebin audit`."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import TextIO

from cli import files
from cli.client import Client, Json
from cli.session import Session
from lifecycle.errors import BadInput, IcebinError
from lifecycle.ledger.hash_chain import Broken, Place, Verified, begins_receipt, verify_chain, verify_receipt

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


def verify(session: Session, file: str | None, head: str | None, receipt_file: str | None) -> Json:
    """Only without a file is the server asked."""
    receipt = None
    if receipt_file is not None:
        with files.reading(receipt_file, errors="replace") as text:
            receipt = _receipt(read(text))
    if file is None:
        return _described(_verify_live(session, head, receipt), receipt)
    return _verify_file(file, head, receipt)


def _verify_live(session: Session, head: str | None, receipt: Place | None) -> Verified:
    newest = session.api.get("audit/head")
    verified = verify_chain(chain.from_iterable(fetched(session.api, newest)), head, receipt)
    if verified.last != Place(newest["sequence"], newest["hash"]):
        raise Broken(f"Entry {verified.last.sequence} is not the one that the ledger has as its head.")
    return verified


def _verify_file(path: str, head: str | None, receipt: Place | None) -> Json:
    # A byte that is not text then fails its line, which can be named.
    with files.reading(path, errors="replace") as text:
        lines, blanks = read(text), 0
        while (first := next(lines, "")).isspace():
            blanks += 1
        if not first:
            raise Broken(f"There is nothing to verify: {files.label(path)} is empty.")
        if not first.lstrip().startswith("{"):
            raise Broken(
                f"Line {blanks + 1} is not the start of an export or a receipt. They come from "
                "`icebin audit export` and `icebin receipt REF --output json`."
            )
        if not begins_receipt(first):
            return _described(verify_chain(chain("\n" * blanks, [first], lines), head, receipt), receipt)
        place = _receipt(chain([first], lines))
    if receipt:
        raise BadInput(f"{files.label(path)} is a receipt, and --receipt needs an export to look in.")
    if head not in (None, place.hash):
        raise Broken(
            "The receipt matches its own hash, but that is not the given head. "
            "To follow the chain from one to the other: icebin audit verify EXPORT --head HASH --receipt FILE"
        )
    return {"kind": "receipt", "sequence": place.sequence, "hash": place.hash, "is_head": head is not None}


def _receipt(lines: Iterable[str]) -> Place:
    parts, size = [], 0
    for line in lines:
        parts.append(line)
        if (size := size + len(line)) > MAX_LINE:
            raise Broken("That is too large for a receipt, and an export has one entry on each line.")
    return verify_receipt("".join(parts))


def _described(verified: Verified, receipt: Place | None) -> Json:
    count = verified.last.sequence
    return {
        "kind": "log",
        "entries": count,
        "head": verified.last.hash,
        "entries_after_head": None if verified.head is None else count - verified.head,
        "receipt": receipt and receipt.sequence,
    }
