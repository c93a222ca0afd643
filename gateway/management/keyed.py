"""A management request's Idempotency-Key, which rides in the change set of whatever the request does."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import Depends, Request
from pydantic import BaseModel, ValidationError

from gateway.access.roles import Caller, Forbidden, Role
from gateway.asgi import Scope as Connection
from gateway.asgi import header
from lifecycle.keys import Attempt, InFlight, Key, Refusal, Replayed, has_moved, parse_key
from lifecycle.ledger.changes import NOTHING, ChangeSet, update
from lifecycle.ledger.store import Moment, Written
from lifecycle.scopes import Scope
from workers.runtime import Runtime


class Once:
    """Without a key, and in a dry run, it adds nothing to what a route does."""

    def __init__(
        self,
        runtime: Runtime,
        caller: Caller,
        connection: Connection,
        body: bytes,
        refusal_for: Callable[[Exception], Refusal],
    ) -> None:
        method, query = connection["method"], connection["query_string"]
        given = None if method == "GET" else header(connection, b"idempotency-key")
        key = None if given is None else parse_key(given)
        self.key = None if key is None or _is_dry_run(method, query, body) else key
        self.refusal_for = refusal_for
        # What an earlier attempt left.
        self.earlier: Key | None = None
        self._runtime, self._caller, self._looked = runtime, caller, False
        self._request = (method.encode(), connection["raw_path"], query, body)

    @cached_property
    def attempt(self) -> Attempt:
        salt, lifetime = self._runtime.ledger.salt, self._runtime.settings.gateway.key_lifetime
        attempt = Attempt.of(
            self.key or "", salt, lifetime, credential=self._caller.name, subject=None, request=self._request
        )
        grants = [[each.role, each.scope.warehouse, each.scope.namespace] for each in self._caller.grants]
        return replace(attempt, given={"grants": grants})

    def look(self) -> None:
        if earlier := self.attempt.find(self._runtime.ledger):
            self.authorize(earlier)
            if (earlier.status or 0) >= 400:
                raise Replayed(earlier)
        self.earlier, self._looked = earlier, True

    def authorize(self, earlier: Key) -> None:
        """Whichever of their roles the first answer rested on, the caller must have it still."""
        for role, warehouse, namespace in earlier.facts["grants"]:
            scope = Scope(warehouse, tuple(namespace))
            if not any(g.role in (role, Role.ADMIN) and g.scope.contains(scope) for g in self._caller.grants):
                raise Forbidden(
                    f"{self._caller.name} has lost a role since this Idempotency-Key was first used, so that "
                    "answer is not given again."
                )

    def transact(self, decide: Callable[[Moment], ChangeSet], **facts: Any) -> Written:
        """As the ledger's, with the key and its facts, of which any may be a function of the moment.

        A repeat writes nothing, and its result is true if the first changed anything.
        """
        ledger = self._runtime.ledger
        if not self.key:
            return ledger.transact(decide)
        if self.earlier and self.earlier.status:
            return Written(anything=self.earlier.facts["changed"])
        attempt = self.attempt

        def with_key(moment: Moment) -> ChangeSet:
            found = self._unmoved(moment)
            changes = decide(moment)
            known = {name: fact(moment) if callable(fact) else fact for name, fact in facts.items()}
            return changes + attempt.finish(found, moment.now, 200, changed=bool(changes), **known)

        written = ledger.transact(with_key)
        return replace(written, anything=written.one(Key).facts["changed"])

    def note_unchanged(self, **facts: Any) -> None:
        """There was nothing to do. By the time of a repeat there may be, and it must not be done then."""
        if self.key:
            self.transact(lambda _: NOTHING, **facts)

    def intend(self, moment: Moment, **facts: Any) -> ChangeSet:
        """For the change set of an intent, whose record then says how things stand."""
        if not self.key:
            return NOTHING
        if self.attempt.owns(found := self._unmoved(moment)) and found:
            return update(found, facts=found.facts | facts)
        return self.attempt.begin(found, moment.now, None, **facts)

    def note_refusal(self, error: Exception) -> None:
        """Raises if it cannot be stored, since a repeat could then end otherwise."""
        refusal = self.refusal_for(error)

        def decide(moment: Moment) -> ChangeSet:
            found = self._unmoved(moment)
            return NOTHING if found and found.status else self.attempt.refuse(found, moment.now, refusal)

        if self._looked and refusal.is_final:
            self._runtime.ledger.transact(decide)

    def _unmoved(self, moment: Moment) -> Key | None:
        found = self.attempt.find(moment)
        if found and has_moved(found, self.earlier) and not self.attempt.owns(found):
            raise InFlight(found, moment.now, moment.now)
        return found


class _Mode(BaseModel):
    dry_run: bool = False


def _is_dry_run(method: str, query: bytes, body: bytes) -> bool:
    try:
        if method == "DELETE":
            return _Mode.model_validate(dict(parse_qsl(query.decode("latin-1")))).dry_run
        return _Mode.model_validate_json(body).dry_run
    except ValidationError:
        return False


async def _unread(request: Request) -> Once:
    once: Once = request.scope["icebin.once"]
    return once


async def _read(request: Request) -> Once:
    if (once := await _unread(request)).key:
        await asyncio.to_thread(once.look)
    return once


# Every route that changes something takes one of these. The second is for one that reads the key itself.
Keyed = Annotated[Once, Depends(_read)]
KeyedUnread = Annotated[Once, Depends(_unread)]
