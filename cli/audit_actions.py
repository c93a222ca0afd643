"""The actions of the audit log. A misspelt one must not pass for one that never happened."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches

ACTIONS = (
    *("drop.begun", "dropped", "drop.aborted", "restore.begun", "restored", "restore.given-up"),
    *("purge.ordered", "purge.called-off", "purge.begun", "purge.planned", "purge.sealed"),
    *("purge.entry-dropped", "purge.no-entry", "purge.halted", "purge.stopped", "purge.given-up", "purged"),
    *("extended", "adopted", "lost", "found", "erase.overdue", "paused", "resumed"),
    *("drop.clearing", "entry.removing", "entry.removed", "entry.kept"),
    *("job.blocked", "job.failed", "job.retried"),
    *("policy.set", "policy.removed", "hold.placed", "hold.released", "rules.carried"),
    *("token.created", "token.revoked", "role.bound", "role.unbound", "warehouses.merged"),
)
_KNOWN = sorted({*ACTIONS, *(action.partition(".")[0] for action in ACTIONS), "refused", "request"})


def doubts_about(names: Iterable[str]) -> Iterator[str]:
    """They are no errors, since a newer server may know more."""
    for name in names:
        if name not in _KNOWN and not name.endswith(".refused"):
            alike = get_close_matches(name.lower(), _KNOWN)
            hint = f"Did you mean {' or '.join(alike)}?" if alike else f"There are: {', '.join(ACTIONS)}."
            yield f"There is no action {name!r}. {hint}"
