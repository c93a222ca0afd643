"""Why the erase-within of one deletion cannot be met."""

from dataclasses import replace

from lifecycle.deletion import Deletion
from lifecycle.rules.terms import Terms


def conflicts_of(deletion: Deletion, terms: Terms) -> list[str]:
    """Give the conflicts of the terms, as far as they hold for this assessed deletion.

    A locked `retain` or `files` that came after the drop overrules `erase-within`, but keeps nothing itself.
    """
    if deletion.closed_at or deletion.erase_by is None:
        return []
    deadline, window, late = deletion.deadline, terms.locked_window, []
    if window and deadline and deadline < deletion.deleted_at + window.value:
        late.append(window.policy)
        terms = replace(terms, locked_window=None)
    if terms.withheld_by and deletion.erases_files and not terms.erases(deletion.purge_requested):
        late.append(terms.withheld_by)
        terms = replace(terms, withheld_by=None)
    found = terms.conflicts()
    if late and not found and (deadline is None or deadline >= deletion.erase_by):
        files = ", and its files are erased" if deletion.erases_files else ""
        found.append(
            f"The locked policy {late[0]} overrules the erase-within of {deletion.erase_policy}, but did not "
            f"apply at the drop. So it is purged at its own deadline{files}."
        )
    return found
