"""What someone may have meant by a REF that matched nothing. It is only ever said, never acted on."""

import shlex
from difflib import get_close_matches

from cli.client import Client
from cli.output.words import name_of
from lifecycle.errors import IcebinError, NotFound
from lifecycle.names import dotted, parse_dotted

# A misspelt name is compared with this many of the newest. A mistaken drop is rarely older.
_COMPARED = 200
_MENTIONED = 3


def with_guess(error: NotFound, api: Client, ref: str, verb: str, warehouse: str | None) -> NotFound:
    try:
        guess = _guess(api, ref, verb, warehouse)
    except IcebinError:
        return error
    return NotFound(f"There is no deletion {ref}. {guess}", code=error.code) if guess else error


def _guess(api: Client, ref: str, verb: str, warehouse: str | None) -> str | None:
    *namespace, name = parse_dotted(ref)
    status = "purged" if verb == "receipt" else "open"

    def find(**query: str) -> list[str]:
        found = api.get("bin/search", status=status, warehouse=warehouse, limit=_COMPARED, **query)
        return list(dict.fromkeys(map(name_of, found["deletions"])))

    if verb == "restore" and find(namespace=ref):
        return f"For all that was dropped in that namespace: icebin restore --namespace {shlex.quote(ref)}"
    if verb == "restore" and namespace and "*" in name:
        options = shlex.join(["--namespace", dotted(namespace), "--match", name])
        return f"For the names that fit a pattern: icebin restore {options}"
    # First the same name in another case or namespace, as when an engine's catalog is put before it.
    alike = [each for each in find(q=name) if parse_dotted(each)[-1].casefold() == name.casefold()]
    alike = alike[:_MENTIONED] or get_close_matches(ref, find(), _MENTIONED, cutoff=0.8)
    return f"Did you mean {' or '.join(alike)}? See: icebin list --all" if alike else None
