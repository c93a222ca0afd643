"""`icebin restore`: one table, several, or all that was dropped from some namespaces."""

from collections.abc import Callable, Iterator
from enum import StrEnum
from functools import partial
from itertools import groupby
from typing import Annotated

import typer

from cli.batch import Result, attempt, failure, report
from cli.client import Client, Json
from cli.completion import complete_namespace, complete_ref
from cli.options import REF_HELP, DeletedBy, DryRun, Match, Since, Until, Warehouse, moment
from cli.output import notices
from cli.output.words import name_of
from cli.session import Session
from cli.status import Status
from cli.views import restores
from lifecycle.errors import BadInput, NotFound
from lifecycle.words import plural

# More would crowd out the catalog's own clients: each restore checks every file of its table.
_AT_ONCE = 4
_MAY_BE_RETAINED = ("dropping", "retained", "restoring")

Work = Callable[[Json], Result]


class OnConflict(StrEnum):
    FAIL = "fail"
    SKIP = "skip"
    REPLACE = "replace"


def restore(
    context: typer.Context,
    refs: Annotated[
        list[str] | None, typer.Argument(metavar="REF", help=REF_HELP, autocompletion=complete_ref)
    ] = None,
    new_name: Annotated[
        str | None, typer.Option("--as", metavar="NAME", help="Another name: TABLE or NAMESPACE.TABLE.")
    ] = None,
    on_conflict: Annotated[
        OnConflict,
        typer.Option(
            metavar="ACTION", help="If the name is taken: fail, skip, or replace, which drops its holder."
        ),
    ] = OnConflict.FAIL,
    namespaces: Annotated[
        list[str] | None,
        typer.Option(
            "--namespace",
            metavar="NS...",
            help="Restore what was dropped in or below these.",
            autocompletion=complete_namespace,
        ),
    ] = None,
    match: Match = None,
    since: Since = None,
    until: Until = None,
    deleted_by: DeletedBy = None,
    warehouse: Warehouse = None,
    dry_run: DryRun = False,
) -> Status:
    """Bring dropped tables back, with their UUIDs and snapshots.

    Examples:
      icebin restore sales.orders
      icebin restore 3f9c2a --as orders_before
      icebin restore --namespace sales hr --since 2h --deleted-by etl --dry-run
    """
    refs = refs or []
    filters = {
        "match": match,
        "since": moment(since),
        "until": moment(until, end_of_day=True),
        "deleted_by": deleted_by,
    }
    if not namespaces and any(value is not None for value in filters.values()):
        raise BadInput("--match, --since, --until and --deleted-by go with --namespace.")
    if not namespaces and not refs:
        raise BadInput("Name what to restore, or give --namespace. See: icebin list")
    if new_name is not None and (namespaces or len(refs) > 1):
        raise BadInput("--as renames one table, so it takes one REF.")

    session = Session.of(context)
    work = partial(_restore, session.api, {"as": new_name, "on_conflict": on_conflict, "dry_run": dry_run})
    if namespaces:
        _require_namespaces(session.api, refs)
        chosen = _select(session.api, filters | {"namespace": namespaces + refs, "warehouse": warehouse})
        results = _in_waves(work, chosen, _AT_ONCE)
    elif len(refs) > 1:
        results = _by_refs(session, work, refs, warehouse)
    else:
        result = work(session.resolve(refs[0], "restore", warehouse))
        session.renderer.one(result.value, restores.restored)
        return Status.DONE if dry_run else result.status
    status = report(session.renderer, _with_summary(results, dry_run), restores.restored)
    return Status.DONE if dry_run else status


def _restore(api: Client, order: Json, deletion: Json) -> Result:
    restored = api.post(f"deletions/{deletion['id']}/restore", order)
    for warning in restores.warnings(restored):
        notices.warn(warning)
    whole = restored["result"] != "skipped" and not restored["inspection"]["damaged_files"]
    return Result(restored, Status.DONE if whole else Status.PARTLY_DONE)


def _by_refs(session: Session, work: Work, refs: list[str], warehouse: str | None) -> Iterator[Result]:
    found = {}
    for ref in refs:
        try:
            deletion = session.resolve(ref, "restore", warehouse)
            found[deletion["id"]] = deletion
        except (BadInput, NotFound) as error:
            yield failure({"ref": ref}, error)
    # One at a time, since two of them may want the same name.
    yield from _in_waves(work, list(found.values()), at_once=1)


def _require_namespaces(api: Client, words: list[str]) -> None:
    """`--namespace sales hr` names two, but `orders --namespace sales` must not restore all of sales."""
    for word in words:
        if not api.get("deletions", namespace=word, all=True, limit=1)["deletions"]:
            raise BadInput(
                f"Nothing was ever dropped in a namespace {word}. Give either REFs or --namespace, not both."
            )


def _select(api: Client, query: Json) -> list[Json]:
    """The newest retained deletion of each name, unless a newer one is already back under that name.

    So a second run finishes what the first left, and never puts an older generation in a newer one's place.
    """
    newest: dict[tuple[str, str, bool], Json] = {}
    purged = set()
    for deletion in api.pages("deletions", all=True, **query):
        name, restored_as = name_of(deletion), deletion["restored_as"]
        key = (deletion["warehouse"], name, deletion["kind"] == "namespace")
        if deletion["state"] in _MAY_BE_RETAINED or (restored_as and name_of(restored_as) == name):
            newest.setdefault(key, deletion)
        elif deletion["state"] in ("purging", "purged"):
            purged.add(key)
    if lost := purged - newest.keys():
        notices.warn(f"Left out {plural(len(lost), 'purged name')}. See: icebin list --all")
    if not newest:
        raise NotFound("Nothing in the bin matches. See: icebin list --all")
    chosen = [deletion for deletion in newest.values() if deletion["state"] != "restored"]
    if back := len(newest) - len(chosen):
        notices.tell(f"{back:,} of {plural(len(newest), 'name')} had been restored before.")
    return sorted(chosen, key=name_of)


def _in_waves(work: Work, deletions: list[Json], at_once: int) -> Iterator[Result]:
    """Namespaces first, from the outermost in, so that everything finds its parent there."""
    from concurrent.futures import ThreadPoolExecutor

    def wave(deletion: Json) -> float:
        return len(deletion["namespace"]) if deletion["kind"] == "namespace" else float("inf")

    pool = ThreadPoolExecutor(at_once)
    try:
        for _, members in groupby(sorted(deletions, key=wave), key=wave):
            yield from pool.map(partial(attempt, work), members)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _with_summary(results: Iterator[Result], dry_run: bool) -> Iterator[Result]:
    total = back = 0
    for result in results:
        total += 1
        back += result.value["result"] not in ("failed", "skipped")
        yield result
    if total:
        notices.tell(f"{back:,} of {total:,} {'would come' if dry_run else 'came'} back.")
