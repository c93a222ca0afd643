"""Maps between warehouses' names, which people use, and their URL prefixes, which the protocol uses."""

from typing import ClassVar
from urllib.parse import quote, unquote

from sqlmodel import select

from lifecycle.errors import BadInput, NotFound
from lifecycle.ledger.changes import NOTHING, ChangeSet, Row, create
from lifecycle.ledger.columns import key_column
from lifecycle.ledger.transaction import Reader
from lifecycle.upstream import vendors
from lifecycle.upstream.client import Upstream
from lifecycle.upstream.http import UpstreamRefused

DEFAULT = "default"


class UsedPrefix(Row, table=True):
    """A prefix through which something was changed. Surveys cover it even if the settings omit it."""

    __tablename__ = "used_prefix"
    seldom_changes: ClassVar[bool] = True

    id: str = key_column()


def normalize_prefix(prefix: str) -> str:
    """Return one spelling for the likes of `main|wh`, `main%7cwh` and `main%7Cwh`."""
    return "/".join(quote(unquote(segment), safe="") for segment in prefix.split("/"))


def canonical_prefix(upstream: Upstream, prefix: str) -> str:
    """Return the prefix that Icebin stores for this one, and for all others that mean the same tables."""
    prefix = normalize_prefix(prefix)
    return upstream.vendor_for(prefix).canonical_prefix(prefix) if vendors.may_be_alias(prefix) else prefix


def canonical_name(upstream: Upstream, name: str) -> str:
    """Return the name that Icebin stores for the warehouse which someone has called by this one."""
    if not (upstream.settings.warehouses or vendors.may_be_alias(name)):
        return name
    prefix = quote(name, safe="", errors="replace")
    if not upstream.vendor_for(prefix).has_aliases:
        return name
    return name_of(upstream, upstream.configured.get(name, prefix))


def record_used_prefix(ledger: Reader, prefix: str) -> ChangeSet:
    """Return the changes that add the prefix to those in use, if it is new."""
    return NOTHING if prefix in used_prefixes(ledger) else create(UsedPrefix(id=prefix))


def name_of(upstream: Upstream, prefix: str) -> str:
    """Return the name of the warehouse under a prefix."""
    prefix = canonical_prefix(upstream, prefix)
    named = (name for name, its in upstream.configured.items() if canonical_prefix(upstream, its) == prefix)
    return next(named, unquote(prefix) or DEFAULT)


def configured_prefixes(upstream: Upstream) -> list[str]:
    """Return the prefixes of the warehouses in the settings, or else that of the upstream's default."""
    if upstream.settings.warehouses:
        return list(dict.fromkeys(canonical_prefix(upstream, its) for its in upstream.configured.values()))
    try:
        return [canonical_prefix(upstream, upstream.prefix_of(None))]
    except UpstreamRefused as refusal:
        if refusal.status in (400, 404):
            return []  # It has no default warehouse.
        raise


def used_prefixes(ledger: Reader) -> list[str]:
    """Return the prefixes through which something was changed."""
    return ledger.cached(_read_used_prefixes)


def _read_used_prefixes(ledger: Reader) -> list[str]:
    return ledger.all(select(UsedPrefix.id))


def known_prefixes(ledger: Reader, upstream: Upstream) -> dict[str, bool]:
    """Return every configured or used prefix, each with whether it is configured.

    One that is only used may be of a warehouse that is gone.
    """
    configured = dict.fromkeys(configured_prefixes(upstream), True)
    used = (canonical_prefix(upstream, prefix) for prefix in used_prefixes(ledger))
    return configured | {prefix: False for prefix in used if prefix not in configured}


def prefixes(ledger: Reader, upstream: Upstream, warehouse: str | None = None) -> list[str]:
    """Return the known prefixes of one warehouse, or of all. Raise if there are none."""
    if not (known := known_prefixes(ledger, upstream)):
        raise BadInput(
            "The upstream has no default warehouse. Name yours in the setting upstream.warehouses."
        )
    if not (chosen := [prefix for prefix in known if warehouse in (None, name_of(upstream, prefix))]):
        raise NotFound(f"There is no warehouse {warehouse}.")
    return chosen
