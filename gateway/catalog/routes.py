"""The REST protocol's routes, matched on the raw path: a name may hold `%2F`, or be the word `tables`."""

import re
from collections import defaultdict
from dataclasses import dataclass
from enum import Enum, auto
from urllib.parse import unquote

from lifecycle.errors import BadInput
from lifecycle.names import Kind
from lifecycle.upstream.warehouses import normalize_prefix


class Action(Enum):
    """What the filter has to do about a route."""

    FORWARD = auto()
    CONFIG = auto()
    LIST = auto()
    LIST_NAMESPACES = auto()
    LOAD = auto()
    CREATE = auto()
    CREATE_NAMESPACE = auto()
    SET_PROPERTIES = auto()
    REGISTER = auto()
    UNREGISTER = auto()
    COMMIT = auto()
    TRANSACTION = auto()
    RENAME = auto()
    DROP = auto()
    DROP_NAMESPACE = auto()
    VENDOR_SIGN = auto()
    UNKNOWN = auto()


DROPS = frozenset({Action.DROP, Action.DROP_NAMESPACE})
COMMITS = frozenset({Action.COMMIT, Action.TRANSACTION})
# Those that can bring a table to a name or a directory.
ARRIVING = COMMITS | {Action.CREATE, Action.REGISTER, Action.RENAME}
FORWARDED_CHANGES = ARRIVING | {Action.CREATE_NAMESPACE, Action.SET_PROPERTIES, Action.UNREGISTER}
CHANGES = DROPS | FORWARDED_CHANGES

_N = "namespaces/{namespace}"
_T, _V = f"{_N}/tables/{{name}}", f"{_N}/views/{{name}}"

ROUTES: dict[tuple[str, str], Action] = {
    ("GET", "namespaces"): Action.LIST_NAMESPACES,
    ("POST", "namespaces"): Action.CREATE_NAMESPACE,
    ("GET", _N): Action.FORWARD,
    ("HEAD", _N): Action.FORWARD,
    ("DELETE", _N): Action.DROP_NAMESPACE,
    ("POST", f"{_N}/properties"): Action.SET_PROPERTIES,
    ("GET", f"{_N}/functions"): Action.FORWARD,
    ("GET", f"{_N}/functions/{{id}}"): Action.FORWARD,
    ("GET", f"{_N}/tables"): Action.LIST,
    ("POST", f"{_N}/tables"): Action.CREATE,
    ("POST", f"{_N}/register"): Action.REGISTER,
    ("GET", _T): Action.LOAD,
    ("HEAD", _T): Action.FORWARD,
    ("POST", _T): Action.COMMIT,
    ("DELETE", _T): Action.DROP,
    ("POST", f"{_T}/unregister"): Action.UNREGISTER,
    ("GET", f"{_T}/credentials"): Action.FORWARD,
    ("POST", f"{_T}/sign"): Action.FORWARD,
    ("POST", f"{_T}/plan"): Action.FORWARD,
    ("GET", f"{_T}/plan/{{id}}"): Action.FORWARD,
    ("DELETE", f"{_T}/plan/{{id}}"): Action.FORWARD,
    ("POST", f"{_T}/tasks"): Action.FORWARD,
    ("POST", f"{_T}/metrics"): Action.FORWARD,
    ("POST", "tables/rename"): Action.RENAME,
    ("POST", "transactions/commit"): Action.TRANSACTION,
    ("GET", f"{_N}/views"): Action.LIST,
    ("POST", f"{_N}/views"): Action.CREATE,
    ("POST", f"{_N}/register-view"): Action.REGISTER,
    ("GET", _V): Action.FORWARD,
    ("HEAD", _V): Action.FORWARD,
    ("POST", _V): Action.COMMIT,
    ("DELETE", _V): Action.DROP,
    ("POST", "views/rename"): Action.RENAME,
}
UNPREFIXED = {("GET", "config"): Action.CONFIG, ("POST", "oauth/tokens"): Action.FORWARD}
# Icebin answers it, whatever the upstream has.
EVENTS = "POST /v1/{prefix}/events"

_BY_LENGTH: dict[tuple[str, int], list[str]] = defaultdict(list)
for _method, _template in ROUTES:
    _BY_LENGTH[_method, _template.count("/") + 1].append(_template)
_LONGEST = max(length for _, length in _BY_LENGTH)
# Where Lakekeeper and Nessie tell clients to have S3 requests signed.
_VENDOR_SIGN = re.compile(
    r"signer/(?P<warehouse>[^/]+)/tabular-id/(?P<uuid>[^/]+)/v1/aws/s3/sign"
    r"|(?:(?P<prefix>.+)/v1/|.+/)?aws/s3/sign|(?P<reference>[^/]+)/s3-?sign/[^/]+"
)
# What a server, or a proxy before it, may take for the end of a name.
_SEPARATORS = re.compile(r"[/\\;\x1f]")


@dataclass(frozen=True)
class Route:
    """The route that a request matched, with the parts of its path."""

    action: Action
    template: str = ""
    raw_prefix: str = ""
    # Still encoded as the client sent them.
    raw_namespace: str = ""
    raw_name: str = ""
    # Set once the upstream's other spellings of the prefix have been resolved.
    canonical_prefix: str | None = None

    @property
    def prefix(self) -> str:
        return self.canonical_prefix or normalize_prefix(self.raw_prefix)

    @property
    def signs(self) -> bool:
        """Whether it asks the upstream to sign a request to S3."""
        return self.action is Action.VENDOR_SIGN or self.template == f"{_T}/sign"

    @property
    def kind(self) -> Kind:
        if "view" in self.template:
            return Kind.VIEW
        return Kind.NAMESPACE if self.template in ("namespaces", _N) else Kind.TABLE


def match(method: str, path: str) -> Route:
    """Return the route of a request, given its raw path after `/v1/`. The prefix is as short as it can be."""
    if action := UNPREFIXED.get((method, path)):
        return Route(action, path)
    segments = path.split("/")
    for length in range(min(len(segments), _LONGEST), 0, -1):
        tail = segments[-length:]
        for template in _BY_LENGTH.get((method, length), ()):
            parts = template.split("/")
            if all(
                part == given or (part[0] == "{" and given) for part, given in zip(parts, tail, strict=True)
            ):
                named = dict(zip(parts, tail, strict=True))
                prefix = "/".join(segments[:-length])
                action = ROUTES[method, template]
                return Route(action, template, prefix, named.get("{namespace}", ""), named.get("{name}", ""))
    if method == "POST" and (signing := _VENDOR_SIGN.fullmatch(path)):
        prefix = signing["warehouse"] or signing["prefix"] or signing["reference"] or ""
        return Route(Action.VENDOR_SIGN, raw_prefix=prefix, raw_name=signing["uuid"] or "")
    return Route(Action.UNKNOWN)


def possible_names(path: str) -> list[str]:
    """Return what any server could read as a name in the path. Raise if it could lead to another route."""
    names = _SEPARATORS.split(unquote(path.replace("+", " ")))
    if ".." in names or "." in names:
        raise BadInput("The path holds '.' or '..' as a segment, which servers resolve in different ways.")
    return names
