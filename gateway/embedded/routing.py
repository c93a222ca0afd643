"""From a method and a raw path to a handler."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from gateway.asgi import Answer
from gateway.embedded.errors import MethodNotAllowed, NoSuchRoute
from gateway.embedded.request import Request

Handler = Callable[[Request], Answer]


class _Route(NamedTuple):
    method: str
    segments: list[str]
    handler: Handler


class Router:
    def __init__(self, handlers: Mapping[str, Handler]) -> None:
        """Each key is a method, a space and a path below /v1/, with `{names}` in braces."""
        self._routes = [
            _Route(method, f"/v1/{path}".split("/"), handler)
            for route, handler in handlers.items()
            for method, path in [route.split()]
        ]

    def find(self, method: str, raw_path: bytes) -> tuple[Handler, dict[str, bytes]]:
        """The path is split before it is decoded, since a name can hold an encoded slash."""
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
