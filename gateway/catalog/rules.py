"""Reads from a client's request what holds and policies may have a say in."""

from functools import partial
from typing import Any

from gateway.catalog import aliases, bodies, drops
from gateway.catalog.request import Request
from gateway.catalog.routes import Action
from lifecycle.names import TableName
from lifecycle.runtime import Runtime
from lifecycle.service.live_tables import RuleEnforcer, TableChange
from lifecycle.upstream.commits import assigned_uuid, creates_table


def table_change_of(request: Request, document: dict[str, Any]) -> TableChange | None:
    """Return what the request does to live tables, or None for an ordinary commit, which needs no ledger."""
    match request.route.action:
        case Action.UNREGISTER:
            return TableChange("unregister", [], replaced=[(table, None) for table in request.readings()])
        case Action.CREATE:
            return TableChange("create", bodies.new_names(request, document))
        case Action.REGISTER:
            names = bodies.new_names(request, document)
            if not bodies.overwrites(document):
                return TableChange("register", names)
            return TableChange("overwrite", names, replaced=[(name, None) for name in names])
        case Action.RENAME:
            source, destination = (
                TableName.from_json(document.get(end)) for end in ("source", "destination")
            )
            return TableChange("rename", [destination], renamed=source)
    commits = list(bodies.commits(request, document))
    created = [name for names, commit in commits if creates_table(commit) for name in names]
    reidentified: list[tuple[TableName, str | None]] = [
        (name, uuid)
        for names, commit in commits
        if not creates_table(commit) and (uuid := assigned_uuid(commit))
        for name in names
    ]
    return TableChange("commit", created, replaced=reidentified) if created or reidentified else None


def enforce(runtime: Runtime, request: Request, change: TableChange) -> RuleEnforcer:
    """Apply holds and policies to the request, and return the enforcer, which a rename needs again."""
    enforcer = enforcer_for(runtime, aliases.resolve_for_rules(runtime, request), change)
    enforcer.apply()
    return enforcer


def enforcer_for(runtime: Runtime, request: Request, change: TableChange) -> RuleEnforcer:
    """Build the enforcer for a request whose prefix is canonical."""
    actor = partial(drops.actor_of, runtime, request)
    return RuleEnforcer(runtime, drops.catalog_as_caller(runtime, request), request.route.kind, actor, change)
