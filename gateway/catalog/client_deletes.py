"""Defends against a client that deletes a table's files itself, as Spark's DROP TABLE ... PURGE does.

Each defence also disturbs maintenance or other clients, so each is off until a setting turns it on.
"""

from dataclasses import replace
from typing import Any

from gateway.asgi import Answer
from gateway.catalog import bodies, raw_json
from gateway.catalog.answers import transform_answer
from gateway.catalog.request import Request
from gateway.catalog.routes import Action
from lifecycle.names import Kind
from lifecycle.settings.model import GatewaySettings

HIDE_DROP = b"x-icebin-hide-drop"


def config_defaults(settings: GatewaySettings) -> dict[str, Any]:
    """Return the settings that turn a client's deletes off.

    They are defaults, not overrides, so that a maintenance job can turn its deletes on again.
    """
    return {"s3.delete-enabled": "false"} if settings.client_deletes == "disable-s3-deletes" else {}


def disables_gc(settings: GatewaySettings, request: Request) -> bool:
    """Tell whether the answer to this request must show its table with `gc.enabled=false`.

    That goes for every answer that holds a table, since Spark caches the one that its last commit returned.
    """
    if settings.client_deletes != "disable-gc" or request.route.kind is not Kind.TABLE:
        return False
    if request.route.action is Action.CREATE:
        # A client commits a staged table's properties, so this one would become real.
        return not bodies.is_staged_create(request.document())
    return request.route.action in (Action.LOAD, Action.COMMIT, Action.REGISTER)


def with_gc_disabled(answer: Answer) -> Answer:
    """Return the answer with `gc.enabled=false` in its table. The table itself is not changed.

    Spark then refuses to purge before it drops anything.
    """
    if answer.status != 200:
        return answer
    patch = {"metadata": {"properties": {"gc.enabled": "false"}}}
    return replace(answer, body=transform_answer(raw_json.merge_patch, answer.body, patch))


def hides_drop(settings: GatewaySettings, request: Request) -> bool:
    """Tell whether to answer this drop with "no such table", after which Spark deletes no file."""
    asked = (request.header(HIDE_DROP) or "").lower() == "true"
    return settings.hide_drop_on_request and asked and not request.query
