"""Finds out whether the upstream ignores letter case in names, and if so, how it spells one.

The protocol says neither, and a loaded table does not carry its name. So each process tries another spelling
once for each warehouse. Only a catalog that accepts it is ever asked for a listing.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar
from weakref import WeakKeyDictionary

from lifecycle.names import Kind, Namespace, TableName, fold_case
from lifecycle.upstream.client import Catalog, Upstream
from lifecycle.upstream.http import UpstreamDown, UpstreamRefused

T = TypeVar("T")

# How far a listing is read for a spelling on which no policy depends. Each 1,000 cost about one request.
MAX_LISTED = 2000

# Whether the catalog under a prefix ignores case.
_ignores_case_cache: WeakKeyDictionary[Upstream, dict[str, bool]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Spelling:
    """A name as the upstream has it. A part that is not known is as the caller wrote it."""

    name: TableName
    # Whether other spellings are known to be other names.
    case_sensitive: bool = True
    # For a namespace, this is about all its levels.
    namespace_known: bool = True
    name_known: bool = True


def find_spelling(
    catalog: Catalog,
    name: TableName,
    kind: Kind,
    *,
    uuid: str | None = None,
    limit: int | None = MAX_LISTED,
) -> Spelling:
    """Ask the upstream how it spells a table, view or namespace. `uuid` saves a request, if it is known."""
    if not has_case(str(name)) or ignores_case(catalog, name, kind, uuid) is False:
        return Spelling(name)
    levels = name.levels if kind is Kind.NAMESPACE else name.namespace
    namespace = _ask(catalog, lambda reader: _namespace_spelling(reader, levels))
    if kind is Kind.NAMESPACE:
        *parent, last = namespace or levels
        return Spelling(TableName(tuple(parent), last), False, namespace is not None)
    name = TableName(namespace or levels, name.name)
    spelled = _ask(catalog, lambda reader: _entry_spelling(reader, name, kind, limit))
    return Spelling(spelled or name, False, namespace is not None, spelled is not None)


def ignores_case(catalog: Catalog, name: TableName, kind: Kind, uuid: str | None = None) -> bool | None:
    """Tell whether the catalog ignores case, by trying it on something that exists. None if that fails."""
    if (verdict := known_to_ignore_case(catalog)) is not None or not has_case(str(name)):
        return verdict
    if kind is Kind.NAMESPACE:
        verdict = _ask(catalog, lambda reader: _probe_namespace(reader, name.levels))
    else:
        verdict = _ask(catalog, lambda reader: _probe_entry(reader, name, kind, uuid))
    # Some catalogs know the case of ASCII letters alone, so a no to others holds only for this name.
    if verdict or (verdict is False and str(name).isascii()):
        _ignores_case_cache.setdefault(catalog.upstream, {})[catalog.prefix] = verdict
    return verdict


def known_to_ignore_case(catalog: Catalog) -> bool | None:
    """Return what this process has found out so far, without asking the upstream."""
    return _ignores_case_cache.get(catalog.upstream, {}).get(catalog.prefix)


def has_case(text: str) -> bool:
    return any(map(_other_case, text))


def _ask(catalog: Catalog, question: Callable[[Catalog], T | None]) -> T | None:
    """Ask with the service credential, and failing that with the caller's: either may lack the right."""
    service = catalog.as_service()
    for reader in (service,) if service == catalog else (service, catalog):
        try:
            return question(reader)
        except UpstreamRefused:
            continue
        except UpstreamDown:
            break
    return None


def _probe_entry(catalog: Catalog, name: TableName, kind: Kind, uuid: str | None) -> bool | None:
    if (uuid := uuid or _uuid_of(catalog, name, kind)) is None:
        return None
    # Two other spellings, since the table may have been registered under one of them as well.
    others = (TableName(levels[:-1], levels[-1]) for levels in _other_spellings(name.levels))
    if all(_uuid_of(catalog, other, kind) == uuid for other in others):
        return True
    # A table that was dropped meanwhile is missing under every spelling.
    return False if _uuid_of(catalog, name, kind) == uuid else None


def _probe_namespace(catalog: Catalog, namespace: Namespace) -> bool | None:
    other = next(_other_spellings(namespace))
    if catalog.namespace_properties(namespace) is None:
        return None
    if catalog.namespace_properties(other) is None:
        return None if catalog.namespace_properties(namespace) is None else False
    ours, theirs = (_namespace_spelling(catalog, each) for each in (namespace, other))
    return ours == theirs if ours and theirs else None


def _namespace_spelling(catalog: Catalog, namespace: Namespace) -> Namespace | None:
    if (other := next(_other_spellings(namespace), None)) is None:
        return namespace
    # Some catalogs answer with the name that they have, and some repeat the one in the request.
    with suppress(UpstreamRefused):
        if (answer := catalog.namespace_name(other)) == catalog.namespace_name(namespace):
            return answer if fold_case(answer) == fold_case(namespace) else None
    # A listed name is another spelling of this one only if the upstream accepts this one.
    if catalog.namespace_properties(namespace) is None:
        return None
    spelled: Namespace = ()
    for level in namespace:
        wanted = (*spelled, level)
        alike = [
            each
            for each in islice(catalog.children(spelled), MAX_LISTED)
            if fold_case(each) == fold_case(wanted)
        ]
        if wanted not in alike and len(alike) != 1:
            return None
        spelled = wanted if wanted in alike else alike[0]
    return spelled


def _entry_spelling(catalog: Catalog, name: TableName, kind: Kind, limit: int | None) -> TableName | None:
    if not has_case(name.name):
        return name
    for listed in islice(catalog.entries(name.namespace, kind), limit):
        if listed.name == name.name:
            return name
        if listed.name.casefold() == name.name.casefold():
            # The drop will go by this name, so it must be the very table that the caller means.
            candidate, uuid = TableName(name.namespace, listed.name), _uuid_of(catalog, name, kind)
            if uuid and uuid == _uuid_of(catalog, candidate, kind) and known_to_ignore_case(catalog):
                return candidate
    return None


def _uuid_of(catalog: Catalog, name: TableName, kind: Kind) -> str | None:
    entry = catalog.find(name, kind)
    return entry.uuid if entry else None


def _other_spellings(levels: Namespace) -> Iterator[Namespace]:
    """Yield the name with all its letters in the other case, and then with only the first."""
    text = "\x1f".join(levels)
    swapped = "".join(_other_case(letter) or letter for letter in text)
    first = next((index for index, letter in enumerate(text) if _other_case(letter)), None)
    if first is not None:
        for other in dict.fromkeys((swapped, swapped[: first + 1] + text[first + 1 :])):
            yield tuple(other.split("\x1f"))


def _other_case(letter: str) -> str | None:
    """Return the letter in the other case. None for one that has no single counterpart, such as `ß`."""
    other = letter.swapcase()
    return other if other != letter and other.swapcase() == letter else None
