"""Puts commits, and requests to sign a delete, before the guard of the history that Icebin keeps."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import msgspec

from gateway.catalog import bodies, commit_bodies, drops, large_json, outlines
from gateway.catalog.request import Request
from gateway.catalog.routes import COMMITS, Action
from gateway.catalog.signing import S3Request
from gateway.catalog.threads import LedgerBreaker, ThreadPool
from lifecycle.errors import BadInput, Refused
from lifecycle.ledger.store import LedgerDown
from lifecycle.names import Kind, TableName
from lifecycle.runtime import Runtime
from lifecycle.service.commits import Client, CommitGuard
from lifecycle.text.locations import parent
from lifecycle.upstream import warehouses
from lifecycle.upstream.commit_effects import CommitEffects

T = TypeVar("T")

# With these an upstream may be refusing only the tag: it has none, or does not let this client set one.
TAG_REFUSALS = (400, 403, 406, 422, 501)


class HistoryFilter:
    """The HTTP side of a `CommitGuard`. While no hold keeps snapshots, it does not even parse a commit."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self.guard = runtime, CommitGuard(runtime)
        self._reviews, self._writes = ThreadPool("history", 32), ThreadPool("history-ledger", 16)
        self._breaker = LedgerBreaker(self._writes)

    def close(self) -> None:
        self._reviews.close()
        self._writes.close()

    async def tagged(self, request: Request) -> Request | None:
        """Raise if the request must be refused. Return it with tags put first, if it needs any."""
        if request.route.action not in COMMITS or request.route.kind is not Kind.TABLE:
            return None
        holds = self.guard.holds
        if holds is not None and not holds and not _may_name_a_tag(request):
            return None
        effects = await self._reviews.run(_effects_of, request)
        may_destroy = not all(commit.only_writes for commit in effects)
        # Another gateway may just have renamed a held table.
        ask_ledger = may_destroy and await self._unless_down(self.guard.refresh)
        return await self._auditing(self._review, request, effects, ask_ledger)

    async def check_signing(self, request: Request, asked: S3Request) -> None:
        """Raise if the request is to sign the deletion of files of a table whose snapshots are kept."""
        if asked.deletes and self.guard.holds:
            await self._unless_down(self.guard.refresh)
            await self._auditing(self._review_deletion, request, asked)

    async def _auditing(self, check: Callable[..., T], *arguments: object) -> T:
        """Run a check. Its refusal is audited before the client hears of it, unless the ledger is down."""
        try:
            return await self._reviews.run(check, *arguments)
        except Refused:
            await self._unless_down(self.guard.flush)
            raise

    async def _unless_down(self, on_ledger: Callable[[], None]) -> bool:
        """Call the ledger unless it is down or hangs, and return whether that worked."""
        with suppress(LedgerDown):
            self._breaker.fail_if_tripped()
            await self._breaker.run_with_timeout(on_ledger)
            return True
        return False

    def _review(self, request: Request, effects: list[CommitEffects], ask_ledger: bool) -> Request | None:
        client, tables = self._client(request), _tables_of(request)
        if len(tables) != len(effects):
            raise BadInput(f"Icebin cannot understand the transaction: {effects[0].unclear}.")
        additions = [
            self.guard.review(client, *each, ask_ledger=ask_ledger)
            for each in zip(tables, effects, strict=True)
        ]
        if not any(additions):
            return None
        is_transaction = request.route.action is Action.TRANSACTION
        return replace(
            request, body=large_json.apply(commit_bodies.prepend, request.body, is_transaction, additions)
        )

    def _review_deletion(self, request: Request, asked: S3Request) -> None:
        client = self._client(request)
        if request.route.raw_namespace:
            self.guard.require_deletable(client, request.readings())
        else:
            self.guard.require_deletable_at(client, set(map(parent, asked.paths)), set(asked.buckets))

    def _client(self, request: Request) -> Client:
        prefix = warehouses.canonical_prefix(self._runtime.upstream, request.route.prefix)
        request = replace(request, route=replace(request.route, canonical_prefix=prefix))
        return Client(
            drops.catalog_as_caller(self._runtime, request), partial(drops.actor_of, self._runtime, request)
        )


def _may_name_a_tag(request: Request) -> bool:
    if request.outline:
        return outlines.MAY_NAME_A_TAG.encode() in request.outline
    return commit_bodies.may_name_a_tag(request.body)


def _effects_of(request: Request) -> list[CommitEffects]:
    is_transaction = request.route.action is Action.TRANSACTION
    read = large_json.apply(commit_bodies.read_effects, request.body, is_transaction)
    return msgspec.json.decode(read, type=list[CommitEffects])


def _tables_of(request: Request) -> list[list[TableName]]:
    """Return, for each commit, the tables that its path or its body names."""
    tables = []
    for names, commit in bodies.commits(request, request.document()):
        in_body = [] if commit.get("identifier") is None else [TableName.from_json(commit["identifier"])]
        tables.append(list(dict.fromkeys(names + in_body)))
    return tables
