"""Takes parked names out of a listing's JSON. A long listing is filtered in a child process."""

from itertools import compress
from typing import Any

import orjson

from lifecycle.errors import BadInput
from lifecycle.names import parked_id


def filtered_page(content: bytes, field: str) -> bytes:
    """Return the page without its parked items, or nothing if it has none."""
    try:
        page = orjson.loads(content)
    except ValueError:
        page = None
    if not isinstance(page, dict) or not isinstance(items := page.get(field) or [], list):
        raise BadInput("it is not a listing")
    shown = [not _is_parked(item) for item in items]
    if all(shown):
        return b""
    # Lakekeeper lists UUIDs and protection in arrays of their own, which are matched by position.
    columns = {
        name: each for name, each in page.items() if isinstance(each, list) and len(each) == len(items)
    }
    return orjson.dumps(page | {name: list(compress(each, shown)) for name, each in columns.items()})


def _is_parked(item: Any) -> bool:
    """Tell whether an item, which is an identifier or a namespace's levels, has a parked name."""
    names = [item.get("name")] if isinstance(item, dict) else item
    return isinstance(names, list) and any(isinstance(name, str) and parked_id(name) for name in names)
