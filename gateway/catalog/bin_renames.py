"""Handles an engine's rename out of the bin's namespace, which is a restore."""

from dataclasses import replace
from functools import cached_property

from gateway.catalog.drops import actor_of
from gateway.catalog.errors import CatalogError, answer_for, refusal_in
from gateway.catalog.request import IDEMPOTENCY_KEY, Request, attempt_of
from lifecycle.access.roles import Caller
from lifecycle.errors import BadInput, IcebinError, NotFound, Refused, Unavailable
from lifecycle.idempotency.attempts import Attempt, Key, Refusal, parse_key
from lifecycle.idempotency.writes import NO_KEY, IdempotencyWithKey
from lifecycle.names import TableName
from lifecycle.runtime import Runtime
from lifecycle.service.bin_namespace import CallersBin, is_bin_level
from lifecycle.service.bin_renames import NoSuchDestination, NotInBin, Rename, restore_by_rename


def ends_of(request: Request) -> tuple[TableName, TableName]:
    """Return the source and the destination of a rename."""
    document = request.document()
    return TableName.from_json(document.get("source")), TableName.from_json(document.get("destination"))


def handle_rename(runtime: Runtime, request: Request, bin: CallersBin, bin_namespace: str) -> None:
    """Restore the rename's source.

    A new name in the bin itself means the namespace that it was dropped from, since DuckDB can give no other.
    """
    source, destination = ends_of(request)
    if not (destination.namespace and all(destination.levels)):
        raise BadInput("The new name needs a namespace, and no part of it may be empty.")
    namespace = None if is_bin_level(destination.namespace[0], bin_namespace) else destination.namespace
    rename = Rename(source, namespace, destination.name, actor_of(runtime, request))
    given = request.header(IDEMPOTENCY_KEY)
    key = None if given is None else _RenameKey(runtime, request, parse_key(given), rename.actor)
    if key:
        key.load_key()
    try:
        restore_by_rename(runtime, bin, rename, key or NO_KEY)
    except NotInBin:
        raise  # Not stored, or any stranger could fill the ledger with keys.
    except IcebinError as error:
        refusal = _in_protocol_terms(error)
        if key:
            key.note_refusal(refusal)
        raise refusal from None


class _RenameKey(IdempotencyWithKey):
    """A rename's Idempotency-Key. It is bound to the caller's credential, since their name is unverified."""

    def __init__(self, runtime: Runtime, request: Request, key: str, actor: str) -> None:
        super().__init__(key, runtime, Caller(actor, ()), (), self._refusal_for)
        self._rename = request

    @cached_property
    def attempt(self) -> Attempt:
        return attempt_of(self._runtime, self._rename, self._key)

    def authorize(self, earlier: Key) -> None:
        """Check no role. The upstream is asked about the caller on each attempt."""

    def _refusal_for(self, error: Exception) -> Refusal:
        refusal = refusal_in(answer_for(error, self._rename.route.kind))
        return replace(refusal, message=str(error)) if isinstance(error, NotFound | CatalogError) else refusal


def _in_protocol_terms(error: IcebinError) -> IcebinError:
    """Return the error with the protocol's status for it. A 409 means only that a name is taken."""
    match error:
        case NoSuchDestination():
            return CatalogError(404, "NoSuchNamespaceException", str(error))
        case Refused(unsettled=True):
            return Unavailable(str(error))
        case Refused(code="name-taken" | "name-reserved"):
            return CatalogError(409, "AlreadyExistsException", str(error))
        case Refused():
            return CatalogError(403, "ForbiddenException", str(error))
    return error
