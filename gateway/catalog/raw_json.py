"""Reads and edits parts of a JSON text. The rest stays as bytes, so it takes no memory of its own."""

from collections.abc import Callable
from functools import cache
from itertools import count
from typing import Any

import msgspec
from msgspec import Raw

from gateway.catalog.limits import too_many
from lifecycle.errors import BadInput

Text = bytes | Raw

NULL = Raw(b"null")
_CHUNK_BYTES = 256 << 10
_LONGEST_WORD = 200
_UNREADABLE = (ValueError, RecursionError)


def _refusal(error: Exception, expected: str) -> BadInput:
    if isinstance(error, RecursionError):
        return BadInput("The body is nested too deeply: the limit is about 1,000 levels.")
    if isinstance(error, msgspec.ValidationError):
        return BadInput(f"{expected}.")
    return BadInput(f"The body is not valid JSON: {error}.")


@cache
def _decoder(names: tuple[str, ...]) -> "msgspec.json.Decoder[Any]":
    slots = {f"field{index}": name for index, name in enumerate(names)}
    fields: list[Any] = [(slot, Raw, NULL) for slot in slots]
    return msgspec.json.Decoder(msgspec.defstruct("Fields", fields, rename=slots))


def fields(text: Text, what: str, *names: str) -> dict[str, Raw]:
    """Return those of the named members that an object has, other than nulls. A null object has none."""
    if text == NULL:
        return {}
    try:
        values = msgspec.structs.astuple(_decoder(names).decode(text))
    except _UNREADABLE as error:
        raise _refusal(error, f"{what} must be a JSON object") from None
    return {name: value for name, value in zip(names, values, strict=True) if value != NULL}


def objects(text: Text, what: str, limit: int | None = None) -> list[Raw]:
    """Return the objects of an array. One with more than `limit` is refused before any is kept."""
    tally = _tally(f"items in {what}", limit)
    counted: Any = msgspec.defstruct("Counted", [], namespace={"__post_init__": lambda _: tally()})
    try:
        msgspec.json.decode(text, type=list[counted] | None)
        return msgspec.json.decode(text, type=list[Raw] | None) or []
    except _UNREADABLE as error:
        raise _refusal(error, f"{what} must be an array of objects") from None


class _Key(str):
    """A type that msgspec does not know, so that it reports each key as it reads it."""


def members(text: Text, limit: int | None = None) -> dict[str, Raw]:
    """Return all the members of an object, or refuse one with more than `limit`."""
    tally = _tally("keys in an object that Icebin must change", limit)

    def key(_: type, name: str) -> _Key:
        tally()
        return _Key(name)

    try:
        found = msgspec.json.decode(text, type=dict[_Key, Raw] | None, dec_hook=key) or {}
    except _UNREADABLE as error:
        raise _refusal(error, "A part of the body must be a JSON object") from None
    return {str(name): value for name, value in found.items()}


def keys(text: Text) -> list[str]:
    """Return an object's keys as they are written, so with those that are repeated."""
    found = []

    def key(_: type, name: str) -> _Key:
        found.append(name)
        return _Key(name)

    try:
        msgspec.json.decode(text, type=dict[_Key, Raw] | None, dec_hook=key)
    except _UNREADABLE as error:
        raise _refusal(error, "A part of the body must be a JSON object") from None
    return found


def keyword(text: Raw) -> str:
    """Return a short value as lower-case text. A long one is no keyword, and is not read."""
    try:
        return str(msgspec.json.decode(text)).lower() if len(text) <= _LONGEST_WORD else ""
    except _UNREADABLE as error:
        raise _refusal(error, "A keyword must be a string") from None


def merge_patch(content: bytes, patch: dict[str, Any], limit: int | None = None) -> bytes:
    """Return the JSON object with the patch's values set in it. Objects are merged at every depth."""

    def merge(text: Text, changes: dict[str, Any]) -> dict[str, Any]:
        present = members(text, limit)
        return present | {
            name: merge(present.get(name, NULL), value) if isinstance(value, dict) else value
            for name, value in changes.items()
        }

    return msgspec.json.encode(merge(content, patch))


def require_few_values(content: bytes, limit: int) -> None:
    """Refuse a text with more than `limit` commas and opening brackets outside its strings."""
    total, in_string, escape = 0, False, b""
    for start in range(0, len(content), _CHUNK_BYTES):
        chunk = (escape + content[start : start + _CHUNK_BYTES]).replace(b"\\\\", b"").replace(b'\\"', b"")
        escape = b"\\" if chunk.endswith(b"\\") else b""
        pieces = chunk.split(b'"')
        outside = b"".join(pieces[in_string::2])
        in_string ^= len(pieces) % 2 == 0
        if (total := total + sum(map(outside.count, b",[{"))) > limit:
            raise too_many("JSON values", limit)


def _tally(what: str, limit: int | None) -> Callable[[], None]:
    seen = count(1)

    def add() -> None:
        if limit is not None and next(seen) > limit:
            raise too_many(what, limit)

    return add
