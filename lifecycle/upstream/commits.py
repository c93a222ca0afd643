"""Reads the JSON of a commit, as a client sends it to the upstream. A malformed field raises `BadInput`."""

from typing import Any

from lifecycle.errors import BadInput


def snapshots_added(commit: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the snapshots that the commit adds."""
    added = (
        c.get("snapshot")
        for c in objects_field(commit, "updates")
        if has_keyword(c, "action", "add-snapshot")
    )
    return [snapshot for snapshot in added if isinstance(snapshot, dict)]


def creates_table(commit: dict[str, Any]) -> bool:
    """Tell whether the commit creates its table, as the one that ends a staged create does."""
    return any(
        has_keyword(requirement, "type", "assert-create")
        for requirement in objects_field(commit, "requirements")
    )


def assigned_uuid(commit: dict[str, Any]) -> str | None:
    """Return the UUID that the commit gives its table, if it gives one."""
    uuids = [
        text_field(c, "uuid")
        for c in objects_field(commit, "updates")
        if has_keyword(c, "action", "assign-uuid")
    ]
    return uuids[-1].lower() if uuids and uuids[-1] else None


def has_keyword(item: dict[str, Any], key: str, value: str) -> bool:
    """Tell whether the field holds this lower-case keyword, in any letter case."""
    return str(item.get(key)).lower() == value


def text_field(document: dict[str, Any], key: str) -> str | None:
    value = document.get(key)
    if value is not None and (not isinstance(value, str) or "\0" in value):
        raise BadInput(f'"{key}" in the request\'s body must be a string without NUL.')
    return value


def object_field(document: dict[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(value := document.get(key) or {}, dict):
        raise BadInput(f'"{key}" in the request\'s body must be an object.')
    return value


def objects_field(document: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = document.get(key) or []
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise BadInput(f'"{key}" in the request\'s body must be an array of objects.')
    return items
