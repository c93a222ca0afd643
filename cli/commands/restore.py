"""`icebin restore`: one table, several, or all that was dropped from some namespaces."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from datetime import datetime
from enum import StrEnum
from functools import partial
from itertools import groupby
from typing import Annotated

import typer

from cli.client import Client, Json
from cli.options import (
    REF_HELP,
    DeletedBy,
    DryRun,
    Match,
    Since,
    Until,
    Warehouse,
    complete_namespace,
    complete_ref,
    parse_time,
)
from cli.output import notices
from cli.output.formatting import name_of
from cli.session import Session
from cli.status import Result, Status, failed_result, report_results, run_item
from cli.views import deletions
from lifecycle.errors import BadInput, IcebinError, NotFound
from lifecycle.text.formatting import plural

# More would crowd out the catalog's own clients: each restore checks every file of its table.
_CONCURRENCY = 4
_MAY_BE_RETAINED = ("dropping", "retained", "restoring")
_RESTORED_RESULTS = ("restored", "already-restored")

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
    from_files: Annotated[
        bool, typer.Option("--from-files", help="Also once it has expired, if its files were kept.")
    ] = False,
) -> Status:
    """Bring dropped tables back, with their UUIDs and snapshots.

    Examples:
      icebin restore sales.orders
      icebin restore 3f9c2a --as orders_before
      icebin restore sales.orders --from-files
      icebin restore --namespace sales hr --since 2h --deleted-by etl --dry-run
    """
    refs = refs or []
    filters = {
        "match": match,
        "since": parse_time(since),
        "until": parse_time(until, end_of_day=True),
        "deleted_by": deleted_by,
    }
    if not namespaces and any(value is not None for value in filters.values()):
        raise BadInput("--match, --since, --until and --deleted-by go with --namespace.")
    if not namespaces and not refs:
        raise BadInput("Name what to restore, or give --namespace. See: icebin list")
    if new_name is not None and (namespaces or len(refs) > 1):
        raise BadInput("--as renames one table, so it takes one REF.")

    session = Session.of(context)
    body = {"as": new_name, "on_conflict": on_conflict, "dry_run": dry_run}
    work = partial(_restore, session.api, body | {"from_files": True} if from_files else body)
    resolve = partial(
        session.resolve, verb="restore-from-files" if from_files else "restore", warehouse=warehouse
    )
    results: Iterator[Result]
    if namespaces:
        _require_namespaces(session.api, refs)
        query = filters | {"namespace": namespaces + refs, "warehouse": warehouse}
        chosen = _select(session.api, query, from_files)
        # What was in each namespace follows it, or was left out by a filter.
        results = (
            _with_left_in_bin(each, None) for each in _restore_parents_first(work, chosen, _CONCURRENCY)
        )
    elif len(refs) > 1:
        results = _restore_refs(session, work, refs, resolve)
    else:
        result = work(resolve(refs[0]))
        session.renderer.one(result.value, deletions.restored)
        return Status.DONE if dry_run else result.status
    status = report_results(session.renderer, _with_summary(results, dry_run), deletions.restored)
    return Status.DONE if dry_run else status


def _restore(api: Client, body: Json, deletion: Json) -> Result:
    restored = api.post(f"deletions/{deletion['id']}/restore", body)
    for warning in deletions.restore_warnings(restored):
        notices.warn(warning)
    whole = restored["result"] != "skipped" and not restored["inspection"]["damaged_files"]
    return Result(restored, Status.DONE if whole else Status.PARTLY_DONE)


def _restore_refs(
    session: Session, work: Work, refs: list[str], resolve: Callable[[str], Json]
) -> Iterator[Result]:
    found = {}
    for ref in refs:
        try:
            deletion = resolve(ref)
            found[deletion["id"]] = deletion
        except (BadInput, NotFound) as error:
            yield failed_result({"ref": ref}, error)
    # One at a time, since two of them may want the same name.
    to_count_again = []
    for result in _restore_parents_first(work, list(found.values()), concurrency=1):
        if result.value["result"] in _RESTORED_RESULTS and result.value.get("left_in_bin"):
            to_count_again.append(result)
        else:
            yield result
    # The other REFs may have been what these namespaces left in the bin.
    for result in to_count_again:
        left = result.value["left_in_bin"]
        with suppress(IcebinError):
            left = session.api.post(f"deletions/{result.value['id']}/restore", {"dry_run": True})[
                "left_in_bin"
            ]
        yield _with_left_in_bin(result, left)


def _with_left_in_bin(result: Result, left: Json | None) -> Result:
    if "left_in_bin" in result.value:
        result.value["left_in_bin"] = left
    return result


def _require_namespaces(api: Client, words: list[str]) -> None:
    """Raise unless something was dropped in a namespace of each of these names.

    `--namespace sales hr` names two, but `orders --namespace sales` must not restore all of sales.
    """
    for word in words:
        if not api.get("deletions", namespace=word, all=True, limit=1)["deletions"]:
            raise BadInput(
                f"Nothing was ever dropped in a namespace {word}. Give either REFs or --namespace, not both."
            )


def _select(api: Client, query: Json, from_files: bool) -> list[Json]:
    """Return the newest retained deletion of each name, unless a newer one is already back under that name.

    So a second run finishes what the first left. It never puts an older generation in a newer one's place,
    nor brings back what the first one displaced. With `from_files`, a table whose files were kept counts too.
    """
    newest: dict[tuple[str, str, bool], Json] = {}
    purged = set()
    # The ids of the candidates for each name, letter case aside.
    alike = defaultdict[str, set[str]](set)
    for deletion in api.pages("deletions", all=True, **query):
        name, restored_as = name_of(deletion), deletion["restored_as"]
        key = (deletion["warehouse"], name, deletion["kind"] == "namespace")
        is_kept = from_files and deletion["restorable_from_files"]
        if deletion["state"] in _MAY_BE_RETAINED or is_kept or (restored_as and name_of(restored_as) == name):
            newest.setdefault(key, deletion)
            alike[name.casefold()].add(deletion["id"])
        elif deletion["state"] in ("purging", "purged"):
            purged.add(key)
    if lost := purged - newest.keys():
        notices.warn(f"Left out {plural(len(lost), 'purged name')}. See: icebin list --all")
    if not newest:
        raise NotFound("Nothing in the bin matches. See: icebin list --all")
    names = list(_one_for_each_name(api, newest.values(), alike))
    chosen = [deletion for deletion in names if deletion["state"] != "restored"]
    if restored := len(names) - len(chosen):
        notices.tell(f"{restored:,} of {plural(len(names), 'name')} had been restored before.")
    return sorted(chosen, key=name_of)


def _one_for_each_name(api: Client, newest: Collection[Json], alike: dict[str, set[str]]) -> Iterator[Json]:
    """Yield the one deletion to restore for each name.

    The server says which spellings are one name, and which of two records of a drop has the table. A table
    that was dropped to make room for a restore gives way to the one that was being restored.
    """
    older: set[str] = set()
    spellings = Counter(name_of(deletion).casefold() for deletion in newest)
    for deletion in newest:
        candidates = alike[name := name_of(deletion).casefold()]
        # Until a drop is settled, no older generation may stand in for it, whatever the server says.
        if len(candidates) == 1 or (deletion["state"] == "dropping" and spellings[name] == 1):
            yield deletion
        elif deletion["id"] not in older:
            found = api.get("deletions/resolve", ref=deletion["id"], verb="restore")
            older |= {other["id"] for other in found["generations"]}
            duplicate_of = (
                other for other in found["generations"] if other["id"] == found.get("duplicate_of")
            )
            meant = next(duplicate_of, deletion)
            for other in found["generations"]:
                if other["id"] in candidates and _was_displaced(api, other, meant):
                    meant = other
            yield meant


def _was_displaced(api: Client, older: Json, newer: Json) -> bool:
    """Return whether `newer` was dropped to make room for a restore of `older`."""
    # A restore drops in an operator's name and asks for no purge, so most drops need no look at the history.
    if newer["state"] == "restored" or not newer["deleted_by_verified"] or newer["purge_requested"]:
        return False
    dropped_at = datetime.fromisoformat(newer["deleted_at"])
    steps = [
        entry
        for entry in api.get_all(f"deletions/{older['id']}/history")
        if entry["action"].startswith("restore") and datetime.fromisoformat(entry["at"]) <= dropped_at
    ]
    return bool(steps) and (steps[-1]["action"], steps[-1]["actor"]) == ("restore.begun", newer["deleted_by"])


def _restore_parents_first(work: Work, deletions: list[Json], concurrency: int) -> Iterator[Result]:
    """Restore namespaces first, from the outermost in, so that everything finds its parent there."""
    from concurrent.futures import ThreadPoolExecutor

    def depth(deletion: Json) -> float:
        return len(deletion["namespace"]) if deletion["kind"] == "namespace" else float("inf")

    pool = ThreadPoolExecutor(concurrency)
    try:
        for _, members in groupby(sorted(deletions, key=depth), key=depth):
            yield from pool.map(partial(run_item, work), members)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _with_summary(results: Iterator[Result], dry_run: bool) -> Iterator[Result]:
    total = restored = unsettled = 0
    for result in results:
        total += 1
        restored += result.value["result"] not in ("failed", "skipped")
        unsettled += deletions.is_unsettled(result.value)
        yield result
    if unsettled and not dry_run:
        notices.tell(
            f"{restored:,} of {total:,} came back so far, and for {unsettled:,} it is not known yet.",
            "To see how it ends: icebin list --all",
        )
    elif total:
        notices.tell(f"{restored:,} of {total:,} {'would come' if dry_run else 'came'} back.")
