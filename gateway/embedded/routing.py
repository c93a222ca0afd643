"""A request as a handler sees it, and the router that finds its handler."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote_to_bytes

from gateway.asgi import Answer
from gateway.embedded.errors import BadRequest, MethodNotAllowed, NoSuchRoute
from gateway.embedded.names import SEPARATOR, checked_name, checked_namespace
from lifecycle.names import Namespace, TableName


@dataclass(frozen=True)
class Request:
    """A request whose names and query are decoded and checked when a handler asks for them."""

    raw_names: Mapping[str, bytes]
    raw_query: bytes
    headers: Mapping[bytes, bytes]
    body: bytes

    @property
    def namespace(self) -> Namespace:
        return checked_namespace(_decode(self.raw_names["{namespace}"]).split(SEPARATOR))

    @property
    def table(self) -> TableName:
        return TableName(self.namespace, checked_name(_decode(self.raw_names["{table}"])))

    @property
    def query(self) -> dict[str, str]:
        try:
            return dict(parse_qsl(self.raw_query.decode(), keep_blank_values=True, errors="strict"))
        except ValueError:
            raise BadRequest("The query is not percent-encoded UTF-8.") from None


Handler = Callable[[Request], Answer]


class _Route(NamedTuple):
    method: str
    segments: list[str]
    handler: Handler


class Router:
    """Finds the handler for a method and a path."""

    def __init__(self, handlers: Mapping[str, Handler]) -> None:
        """Build the routes. Each key is a method, a space and a path below /v1/, with `{names}` in braces."""
        self._routes = [
            _Route(method, f"/v1/{path}".split("/"), handler)
            for route, handler in handlers.items()
            for method, path in [route.split()]
        ]

    def find(self, method: str, raw_path: bytes) -> tuple[Handler, dict[str, bytes]]:
        """Return the handler and the path's raw names, or raise a 404 or 405.

        The path is split before it is decoded, since a name can hold an encoded slash.
        """
        segments = raw_path.split(b"/")
        allowed = []
        for route in self._routes:
            if len(route.segments) != len(segments):
                continue
            pairs = list(zip(route.segments, segments, strict=True))
            if all(wanted.startswith("{") or wanted.encode() == given for wanted, given in pairs):
                if route.method == method:
                    return route.handler, {wanted: given for wanted, given in pairs if wanted.startswith("{")}
                allowed.append(route.method)
        if allowed:
            raise MethodNotAllowed(f"This path takes {', '.join(allowed)}, not {method}.")
        raise NoSuchRoute("This catalog has no such route. GET /v1/config lists those that it has.")


def _decode(segment: bytes) -> str:
    try:
        # Java writes a space as a plus, and every client writes a plus as %2B.
        return unquote_to_bytes(segment.replace(b"+", b" ")).decode()
    except UnicodeDecodeError:
        raise BadRequest("A name in the path is not percent-encoded UTF-8.") from None
