"""The route that shows a dropped table's or view's schema."""

from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from gateway.management.context import Addressed, Running
from lifecycle.names import Kind
from lifecycle.upstream.parking import find_parked, require_same_table

router = APIRouter(prefix="/deletions", tags=["deletions"])

_DEEPEST = 32


class ColumnView(BaseModel):
    # From the top-level column down: ["address", "city"], ["tags", "element"].
    path: list[str]
    type: str
    required: bool
    doc: str | None


class SchemaView(BaseModel):
    columns: list[ColumnView] = []
    # Why there are none to show, if that is so.
    unavailable: str | None = None


@router.get("/{deletion_id}/schema")
def schema(runtime: Running, deletion: Addressed) -> SchemaView:
    """The ledger does not keep it, so it is read from the upstream, for as long as that has the table."""
    if deletion.kind is Kind.NAMESPACE:
        return SchemaView(unavailable="A namespace has no schema.")
    if deletion.closed_at:
        return SchemaView(unavailable=f"The {deletion.kind} is no longer in the bin.")
    if (parked := find_parked(runtime.upstream.catalog(deletion.prefix), deletion)) is None:
        return SchemaView(unavailable=f"The upstream no longer has the {deletion.kind}.")
    require_same_table(deletion, parked)
    if parked.entry.damage:
        return SchemaView(unavailable=f"The {deletion.kind} is damaged: {parked.entry.damage}.")
    try:
        return SchemaView(columns=list(_columns(_current_schema(parked.entry.metadata), [])))
    except (LookupError, TypeError, AttributeError, ValueError):
        return SchemaView(unavailable="The upstream's answer holds no schema that Icebin can read.")


def _current_schema(metadata: dict[str, Any]) -> Any:
    wanted = metadata.get("current-schema-id")
    for version in metadata.get("versions", ()):
        if version["version-id"] == metadata["current-version-id"]:
            wanted = version["schema-id"]
    found = [each for each in metadata.get("schemas", ()) if each.get("schema-id") == wanted]
    # Format 1 may have only the latter.
    return found[0] if found else metadata["schema"]


def _columns(parent: dict[str, Any], above: list[str]) -> Iterator[ColumnView]:
    for member in _members(parent):
        path, kind = [*above, member["name"]], member["type"]
        nested = isinstance(kind, dict)
        required, doc = bool(member.get("required")), member.get("doc")
        yield ColumnView(path=path, type=kind["type"] if nested else kind, required=required, doc=doc)
        if nested and len(path) < _DEEPEST:
            yield from _columns(kind, path)


def _members(parent: dict[str, Any]) -> Any:
    if "fields" in parent:
        return parent["fields"]
    return [
        {"name": part, "type": parent[part], "required": parent.get(f"{part}-required", True)}
        for part in ("element", "key", "value")
        if part in parent
    ]
