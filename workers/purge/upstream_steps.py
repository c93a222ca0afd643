"""The steps of a purge that concern the upstream: finding the table, sealing it, dropping its entry."""

from dataclasses import replace

from lifecycle.deletion import SYSTEM, Deletion, Phase, note_on
from lifecycle.errors import Refused
from lifecycle.ledger.changes import update
from lifecycle.names import Kind
from lifecycle.parking import Parked, find_parked, require_same_table
from lifecycle.upstream.client import Catalog, is_missing_metadata
from lifecycle.upstream.http import UpstreamDown, UpstreamRefused
from workers.planner.plan import Blocked
from workers.purge.control import Control


def locate(catalog: Catalog, deletion: Deletion) -> Parked | None:
    """None for a namespace, and for a lost entry whose record an operator has said to close all the same."""
    if deletion.kind is Kind.NAMESPACE:
        return None
    try:
        if (parked := find_parked(catalog, deletion)) is None:
            raise Blocked(
                f"The upstream no longer has {deletion} as {deletion.parked}. It may have been renamed, and "
                "be in use."
            )
        require_same_table(deletion, parked)
    except Refused:
        if deletion.ordered_by and not deletion.ordered_erase:
            return None
        raise
    return parked


def as_it_stands(catalog: Catalog, deletion: Deletion) -> Deletion:
    """The record with what the upstream says now: a commit may have landed after the drop."""
    parked = locate(catalog, deletion) if deletion.phase is None else None
    return deletion.changed(**parked.entry.facts()) if parked else deletion


def seal(control: Control) -> None:
    """A second rename, so that the rename of a restore which was given up can no longer land."""
    deletion, catalog = control.deletion, control.catalog
    parked = locate(catalog, deletion)
    if parked and parked.name.name != deletion.sealed.name:
        control.lease.check()
        try:
            catalog.rename(parked.name, replace(parked.name, name=deletion.sealed.name), deletion.kind)
        except UpstreamRefused as refusal:
            # As after Spark's own purge. No restore can rename it either, and no file is at stake.
            if deletion.erases_files or not is_missing_metadata(refusal):
                raise
        parked = locate(catalog, deletion)
    if parked is None:
        _record(control, Phase.DROPPED, "purge.no-entry", {})
        return
    facts = parked.entry.facts()
    # During a purge these are what the plan found, which covers more than the last metadata file says.
    facts.pop("directories", None)
    facts["gc_enabled"] = deletion.gc_enabled and facts.get("gc_enabled", True)
    _record(control, Phase.SEALED, "purge.sealed", facts)


def drop_entry(control: Control) -> None:
    deletion, catalog = control.deletion, control.catalog
    if parked := find_parked(catalog, deletion):
        require_same_table(deletion, parked)
        control.lease.check()
        catalog.drop_entry(parked.name, deletion.kind)
        if catalog.find(parked.name, deletion.kind):
            raise UpstreamDown(f"The upstream still has {parked.name} after dropping it.", sent=True)
    _record(control, Phase.DROPPED, "purge.entry-dropped", {})


def _record(control: Control, phase: Phase, action: str, facts: dict[str, object]) -> None:
    control.write(lambda _moment, d, _job: update(d, phase=phase, **facts) + note_on(d, action, SYSTEM))
