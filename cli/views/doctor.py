"""The doctor's report as text."""

from collections import Counter
from collections.abc import Iterator

from cli.client import Json
from cli.output.terminal import Line, Styled, hanging_indent
from lifecycle.text.formatting import plural

_STYLES = {"ok": "green", "skipped": "dim", "warning": "bold yellow", "failed": "bold red"}
_HEADLINES = {
    "server": "As seen by the server at {url}, on {host}, with its own settings.",
    "local": "As seen from this machine, {host}, with the settings here.",
    "readiness": "The server at {url} ran no checks. This is what can be seen of it from here.",
}


def report(found: Json) -> Iterator[Line]:
    yield from (_HEADLINES[found["view"]].format(**found), "")
    width = max(len(finding["check"]) for finding in found["findings"])
    for finding in found["findings"]:
        status = Styled(finding["status"].ljust(7), _STYLES.get(finding["status"], ""))
        check = Styled(finding["check"].ljust(width), "bold")
        yield from hanging_indent([status, "  ", check, "  "], finding["message"])
        if finding["fix"]:
            yield from hanging_indent([" " * (width + 11), Styled("Fix: ", "bold")], finding["fix"])
    counts = Counter(finding["status"] for finding in found["findings"])
    passed = f"{counts['ok']} passed, {counts['skipped']} skipped"
    yield from (
        "",
        f"{plural(counts['failed'], 'failure')}, {plural(counts['warning'], 'warning')}, {passed}.",
    )
