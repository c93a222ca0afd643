"""Defences against a client that deletes a table's files itself, as Spark's DROP TABLE ... PURGE does.

Each also disturbs maintenance or other clients, so each is off until a setting turns it on.
"""

from dataclasses import replace
from typing import Any

import orjson

from gateway.asgi import Answer
from gateway.catalog.request import Request
from lifecycle.settings.model import GatewaySettings
from lifecycle.upstream.http import json_object

HIDE_DROP = b"x-icebin-hide-drop"


def config_defaults(settings: GatewaySettings) -> dict[str, Any]:
    """Defaults, not overrides, so that a maintenance job can turn its deletes on again."""
    return {"s3.delete-enabled": "false"} if settings.client_deletes == "disable-s3-deletes" else {}


def with_gc_disabled(answer: Answer) -> Answer:
    """Spark then refuses to purge before it drops anything. The table itself is not changed."""
    if answer.status != 200:
        return answer
    loaded = json_object(answer.body)
    if isinstance(metadata := loaded.get("metadata"), dict):
        metadata["properties"] = (metadata.get("properties") or {}) | {"gc.enabled": "false"}
    return replace(answer, body=orjson.dumps(loaded))


def hides_drop(settings: GatewaySettings, request: Request) -> bool:
    """Spark deletes no file when it is told that the table it dropped did not exist."""
    asked = (request.header(HIDE_DROP) or "").lower() == "true"
    return settings.hide_drop_on_request and asked and not request.query
