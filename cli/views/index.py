"""The reference index's status as text."""

from collections.abc import Iterator

from cli.client import Json
from cli.output.formatting import format_time
from cli.output.terminal import Line, Span, Styled, labelled_values
from lifecycle.names import dotted
from lifecycle.text.formatting import format_relative, plural
from lifecycle.text.summaries import describe_problem, describe_scan_progress


def status(report: Json) -> Iterator[Line]:
    last, running, bypass = report["last_scan"], report["running_scan"], report["bypass"]
    counts = [f"{report[sort]:,} {sort}" for sort in ("blocking", "passing", "excused") if report[sort]]
    yield from labelled_values(
        ("Index", _state(report)),
        ("Last scan", _last_scan(last) if last else "none yet"),
        ("Current scan", _running_scan(running) if running else None),
        ("To read again", _marks(report)),
        ("Bypassed", _bypass(bypass) if bypass else None),
        ("Unreadable", ", ".join(counts) or "nothing found"),
    )
    for problem in report["problems"]:
        yield from _problem(problem)
    if more := report["blocking"] + report["passing"] + report["excused"] - len(report["problems"]):
        yield ""
        yield f"{more:,} more are not shown. Raise --limit to list up to 1,000."


def _state(report: Json) -> Span:
    state = "ready" if report["ready"] else "not ready: a purge that erases files waits for a scan"
    if report["overdue"]:
        return Styled(f"{state}; a scan is overdue. See: icebin doctor", "yellow")
    return Styled(state, "green" if report["ready"] else "yellow")


def _last_scan(scan: Json) -> str:
    size = "" if scan["tables"] is None else f", {plural(scan['tables'], 'table')}"
    return f"ended {format_time(scan['ended_at'])}{size}"


def _running_scan(scan: Json) -> str:
    began = f"began {format_relative(scan['began_at'])}"
    if not scan["active"]:
        return f"{began}, and was interrupted"
    return f"{began}, and {describe_scan_progress(scan['tables_read'], scan['tables_expected'])}"


def _marks(report: Json) -> str | None:
    if not report["marks_waiting"]:
        return None
    failed = f", of which {report['marks_failed']:,} could not be reached" if report["marks_failed"] else ""
    return f"{plural(report['marks_waiting'], 'table')}{failed}"


def _bypass(bypass: Json) -> Span:
    found = format_relative(bypass["at"])
    return Styled(f"{bypass['table']} changed without going through Icebin, found {found}", "yellow")


def _problem(problem: Json) -> Iterator[Line]:
    name = dotted([*problem["namespace"], *filter(None, [problem["name"]])])
    if problem["excused"]:
        label = Styled("excused ", "dim")
    else:
        label = Styled("passing ", "yellow") if problem["passing"] else Styled("blocking", "red")
    where = "" if problem["warehouse"] in (None, "default") else f" in the warehouse {problem['warehouse']}"
    yield ""
    yield [
        label,
        f"  {describe_problem(problem['kind'], name, problem['deletion_id'])}{where}: {problem['cause']}",
    ]
    if problem["command"] and not problem["passing"]:
        yield f"          Repair it, or have an admin run: {problem['command']}"
