"""Takes parked names out of listings. The page token passes unchanged: clients go on past an empty page."""

from dataclasses import replace
from typing import Any

import orjson

from gateway.asgi import Answer
from lifecycle.names import parked_id
from lifecycle.upstream.http import garbage, json_object


def without_parked(answer: Answer, field: str) -> Answer:
    if answer.status != 200:
        return answer
    page = json_object(answer.body)
    if not isinstance(items := page.get(field) or [], list):
        raise garbage("a listing")
    visible = [item for item in items if not _is_parked(item)]
    return (
        answer if len(visible) == len(items) else replace(answer, body=orjson.dumps(page | {field: visible}))
    )


def _is_parked(item: Any) -> bool:
    """An item is a table's or view's identifier, or a namespace's levels."""
    names = [item.get("name")] if isinstance(item, dict) else item
    return isinstance(names, list) and any(isinstance(name, str) and parked_id(name) for name in names)
