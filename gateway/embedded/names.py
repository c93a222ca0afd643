"""Which names the catalog takes."""

from collections.abc import Sequence

from gateway.embedded.errors import BadRequest
from lifecycle.errors import BadInput
from lifecycle.names import MAX_NAME_LENGTH, Namespace, check_storable

SEPARATOR = "\x1f"


def checked_name(name: str) -> str:
    if not name:
        raise BadRequest("A name or a namespace level must not be empty.")
    try:
        check_storable(name)
    except BadInput as error:
        raise BadRequest(str(error)) from None
    return name


def checked_namespace(levels: Sequence[str]) -> Namespace:
    if not levels:
        raise BadRequest("A namespace needs at least one level.")
    namespace = tuple(map(checked_name, levels))
    if len(SEPARATOR.join(namespace)) > MAX_NAME_LENGTH:  # it has to fit in a URL
        raise BadRequest(f"The levels of a namespace may have at most {MAX_NAME_LENGTH} characters together.")
    return namespace
