"""What a shell is offered. It inserts a word without quoting it, so no name that needs quotes is offered."""

import shlex
from collections.abc import Iterable

import typer

from cli.address import find_server
from cli.client import Client, Json
from cli.output.words import name_of, short_id
from lifecycle.errors import IcebinError
from lifecycle.names import dotted

_MOST = 1000


def complete_ref(context: typer.Context, incomplete: str) -> list[str]:
    """By name, or by id where the name will not do or an id has been begun."""
    deletions = _newest("purged" if context.info_name == "receipt" else "open")
    names = _offered(map(name_of, deletions), incomplete)
    by_id = [each for each in deletions if (incomplete and not names) or _needs_quotes(name_of(each))]
    return names + _offered(map(short_id, by_id), incomplete)


def complete_namespace(incomplete: str) -> list[str]:
    return _offered((dotted(each["namespace"]) for each in _newest("open")), incomplete)


def _newest(status: str) -> list[Json]:
    try:
        return list(Client(find_server()).get("bin/search", status=status, limit=_MOST)["deletions"])
    except IcebinError:
        return []


def _offered(words: Iterable[str], incomplete: str) -> list[str]:
    return sorted({word for word in words if word.startswith(incomplete) and not _needs_quotes(word)})


def _needs_quotes(word: str) -> bool:
    return word != shlex.quote(word)
