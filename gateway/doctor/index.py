"""Checks the reference index: that scans end, nothing bypasses Icebin, and every table can be read."""

from contextlib import suppress

from gateway.doctor.checks import CannotCheck, CheckContext, Finding, Findings, as_sentence, ok, warning
from lifecycle.errors import IcebinError
from lifecycle.references.status import IndexStatus, Problem, read_status
from lifecycle.service.index_status import excuse_command
from lifecycle.text.formatting import format_time, plural
from lifecycle.text.summaries import describe_problem, describe_scan_progress
from lifecycle.upstream import warehouses

_MAX_NAMED = 5


def index(context: CheckContext) -> Findings:
    """Check that the index is current and complete, so that no purge will have to wait or block."""
    settings = context.storage_settings
    if not settings.roots:
        raise CannotCheck("Without a storage root no purge erases a file, so none needs the index.")
    with context.ledger() as ledger:
        status = read_status(ledger, settings)
    yield _scan_finding(status)
    if status.bypassed_at:
        yield warning(
            f"{status.bypassed_by} has changed without going through Icebin, as a scan found at "
            f"{format_time(status.bypassed_at)}. For a week, each purge waits for a scan of its own.",
            "Point every engine at Icebin, and let only Icebin reach the upstream.",
        )
    unexcused = [problem for problem in status.problems if not problem.excused]
    yield from (_problem_finding(context, problem) for problem in unexcused[:_MAX_NAMED])
    if more := unexcused[_MAX_NAMED:]:
        yield warning(f"More tables or namespaces that cannot be read: {len(more):,}.", "See: icebin index")


def _scan_finding(status: IndexStatus) -> Finding:
    last, running = status.last_scan, status.running_scan
    if last:
        said = (
            f"The last scan, of {plural(last.tables_listed, 'table')}, ended at {format_time(last.ended_at)}."
        )
    else:
        said = "No scan of the catalog has ended yet."
    if not status.ready:
        said += " A purge waits for the next."
    if running and status.is_scanning:
        said += f" One {describe_scan_progress(running.tables_read, last.tables_listed if last else None)}."
    if status.overdue:
        return warning(
            f"A scan is overdue. {said}",
            "Workers scan in the background, and log what stops them. If none runs: icebin worker",
        )
    return ok(said)


def _problem_finding(context: CheckContext, problem: Problem) -> Finding:
    effect = "purges wait" if problem.is_passing else "it can block purges"
    said = (
        f"{describe_problem(problem.kind, problem.target, problem.deletion_id)}, so {effect}: {problem.cause}"
    )
    repair = "Repair it" if problem.name else "Let Icebin's service credential list it"
    warehouse = None
    if not problem.target:
        with suppress(CannotCheck, IcebinError):
            warehouse = warehouses.name_of(context.upstream(), problem.prefix)
    return warning(as_sentence(said), f"{repair}, or have an admin run: {excuse_command(problem, warehouse)}")
