"""Verifying whatever `icebin audit verify` is given, and describing the result."""

from collections.abc import Iterable
from itertools import chain

from cli import audit_log, files
from cli.client import Json
from cli.session import Session
from lifecycle.errors import BadInput
from lifecycle.ledger.verifying import Broken, Place, Verified, begins_receipt, verify_chain, verify_receipt


def verify(session: Session, file: str | None, head: str | None, receipt_file: str | None) -> Json:
    """Only without a file is the server asked."""
    receipt = None
    if receipt_file is not None:
        with files.reading(receipt_file, errors="replace") as text:
            receipt = _receipt(audit_log.read(text))
    if file is None:
        return _described(_verify_live(session, head, receipt), receipt)
    return _verify_file(file, head, receipt)


def _verify_live(session: Session, head: str | None, receipt: Place | None) -> Verified:
    newest = session.api.get("audit/head")
    verified = verify_chain(chain.from_iterable(audit_log.fetched(session.api, newest)), head, receipt)
    if verified.last != Place(newest["sequence"], newest["hash"]):
        raise Broken(f"Entry {verified.last.sequence} is not the one that the ledger has as its head.")
    return verified


def _verify_file(path: str, head: str | None, receipt: Place | None) -> Json:
    # A byte that is not text then fails its line, which can be named.
    with files.reading(path, errors="replace") as text:
        lines, blanks = audit_log.read(text), 0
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
        if (size := size + len(line)) > audit_log.MAX_LINE:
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
