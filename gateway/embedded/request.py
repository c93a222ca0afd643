"""A request as a handler sees it."""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote_to_bytes

from gateway.embedded.errors import BadRequest
from gateway.embedded.names import SEPARATOR, checked_name, checked_namespace
from lifecycle.names import Namespace, TableName


@dataclass(frozen=True)
class Request:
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


def _decode(segment: bytes) -> str:
    try:
        # Java writes a space as a plus, and every client writes a plus as %2B.
        return unquote_to_bytes(segment.replace(b"+", b" ")).decode()
    except UnicodeDecodeError:
        raise BadRequest("A name in the path is not percent-encoded UTF-8.") from None
