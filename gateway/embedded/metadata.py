"""Table metadata as plain JSON, which is quick and loses nothing that Java wrote."""

from typing import Any, NamedTuple

import orjson

from gateway.embedded.errors import UnreadableMetadata

Document = dict[str, Any]


class Metadata(NamedTuple):
    location: str | None  # a staged table has no file yet
    text: bytes
    document: Document


def without_unreferenced_snapshots(metadata: Metadata) -> Metadata:
    """What `snapshots=refs` asks for: only the snapshots that a branch or a tag points at."""
    document = metadata.document
    try:
        wanted = {ref["snapshot-id"] for ref in (document.get("refs") or {}).values()}
        wanted.add(document.get("current-snapshot-id"))
        kept = [snapshot for snapshot in document.get("snapshots") or [] if snapshot["snapshot-id"] in wanted]
    except (AttributeError, KeyError, TypeError):
        raise UnreadableMetadata(f"{metadata.location} has malformed refs or snapshots.") from None
    trimmed = document | {"snapshots": kept}
    return Metadata(metadata.location, orjson.dumps(trimmed), trimmed)
