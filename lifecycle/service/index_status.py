"""Reports the reference index's status to a caller, with only what lies in their scope."""

import shlex
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import unquote

from lifecycle.access.roles import Caller, Right
from lifecycle.names import Namespace
from lifecycle.references.status import IndexStatus, Problem, ProblemKind, read_status
from lifecycle.runtime import Runtime
from lifecycle.scopes import Scope
from lifecycle.upstream import warehouses
from lifecycle.upstream.http import UpstreamDown, UpstreamRefused


@dataclass(frozen=True)
class ReportedProblem:
    """A `Problem`, with its warehouse's name and the command that excuses it."""

    kind: ProblemKind
    # None if the upstream had to be asked for the name, and could not be.
    warehouse: str | None
    namespace: Namespace
    name: str | None
    deletion_id: str | None
    cause: str
    excused: bool
    passing: bool
    command: str | None


@dataclass(frozen=True)
class FinishedScan:
    began_at: datetime
    ended_at: datetime
    tables: int | None


@dataclass(frozen=True)
class RunningScan:
    began_at: datetime
    active: bool
    tables_read: int | None
    tables_expected: int | None


@dataclass(frozen=True)
class Bypass:
    at: datetime
    table: str


@dataclass(frozen=True)
class IndexReport:
    """An `IndexStatus` for one caller. Figures of the whole catalog are None for a caller with a scope."""

    ready: bool
    overdue: bool
    last_scan: FinishedScan | None
    running_scan: RunningScan | None
    marks_waiting: int | None
    marks_failed: int | None
    bypass: Bypass | None
    # How many problems there are of each sort. The list may have fewer.
    blocking: int
    passing: int
    excused: int
    problems: list[ReportedProblem]


def report_index(runtime: Runtime, caller: Caller, limit: int) -> IndexReport:
    """Return the index's status, with at most `limit` of the problems that the caller may see."""
    caller.scopes(Right.VIEW)
    status, sees_all = read_status(runtime.ledger, runtime.settings.storage), caller.may(Right.VIEW)
    names = _warehouse_names(runtime, {each.prefix for each in status.problems}, may_lack=sees_all)
    visible = [p for p in status.problems if caller.may(Right.VIEW, Scope(names.get(p.prefix), p.namespace))]
    bypassed_at = status.bypassed_at if sees_all else None
    return IndexReport(
        status.ready,
        status.overdue,
        *_scans(status, with_counts=sees_all),
        marks_waiting=status.marks_waiting if sees_all else None,
        marks_failed=status.marks_failed if sees_all else None,
        bypass=Bypass(bypassed_at, status.bypassed_by or "") if bypassed_at else None,
        blocking=sum(each.blocks for each in visible),
        passing=sum(each.is_passing and not each.excused for each in visible),
        excused=sum(each.excused for each in visible),
        problems=[_reported(each, names.get(each.prefix)) for each in visible[:limit]],
    )


def excuse_command(problem: Problem, warehouse: str | None = None) -> str | None:
    """Return the command that excuses this, or None if it is excused.

    Without the warehouse's name it applies in all. A top level needs one, so there the prefix stands in.
    """
    if problem.excused:
        return None
    where = [] if warehouse in (None, warehouses.DEFAULT) else [f"--warehouse={warehouse}"]
    if not problem.target:
        words = [
            f"--top-level={warehouse or unquote(problem.prefix) or warehouses.DEFAULT}",
            "--reason",
            "TEXT",
        ]
    elif problem.name is None:
        words = [f"--namespace={problem.target}", *where, "--reason", "TEXT"]
    elif problem.target.startswith("-"):
        words = [*where, "--reason", "TEXT", "--", problem.target]
    else:
        words = [problem.target, *where, "--reason", "TEXT"]
    return shlex.join(["icebin", "excuse", "add", *words])


def _warehouse_names(runtime: Runtime, prefixes: set[str], *, may_lack: bool) -> dict[str, str]:
    """Return the name under each prefix. A process asks the upstream for those only once."""
    try:
        return {prefix: warehouses.name_of(runtime.upstream, prefix) for prefix in prefixes}
    except (UpstreamDown, UpstreamRefused):
        if may_lack:
            return {}
        raise  # What lies in a scope cannot be told, and an empty list would say that all is well.


def _scans(status: IndexStatus, *, with_counts: bool) -> tuple[FinishedScan | None, RunningScan | None]:
    last, running, finished = status.last_scan, status.running_scan, None
    total = last.tables_listed if last and with_counts else None
    if last and last.ended_at:
        finished = FinishedScan(last.began_at, last.ended_at, total)
    if running is None:
        return finished, None
    read = running.tables_read if with_counts else None
    return finished, RunningScan(running.began_at, status.is_scanning, read, total)


def _reported(problem: Problem, warehouse: str | None) -> ReportedProblem:
    return ReportedProblem(
        kind=problem.kind,
        warehouse=warehouse,
        namespace=problem.namespace,
        name=problem.name,
        deletion_id=problem.deletion_id,
        cause=problem.cause,
        excused=problem.excused,
        passing=problem.is_passing,
        command=excuse_command(problem, warehouse),
    )
