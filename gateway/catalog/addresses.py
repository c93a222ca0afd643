"""Replaces the upstream's address in its answers with Icebin's, or clients would leave after one request."""

import io
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from gateway.catalog.request import Request
from lifecycle.errors import BadInput

_HOST = re.compile(r"[A-Za-z0-9._\[\]:-]{1,255}")
# Settings in a table's answer that send later requests to the catalog: signing, and refreshing credentials.
_KEYS = (
    rb"signer\.uri",
    rb"signer\.endpoint",
    rb"credentials-endpoint",
    rb"credentials\.uri",
    rb"catalog-uri",
)
_SETTING = re.compile(rb'((?:%s)"\s{0,8}:\s{0,8}")(http[^"]{1,4000})"' % b"|".join(_KEYS))
_HINTS = (b"signer.", b"credentials", b"catalog-uri")
_LONGEST_SETTING = 4100
_CHUNK_BYTES = 256 << 10


def own_address(request: Request, public_url: str | None) -> str:
    """The address at which this client reached Icebin."""
    if public_url:
        return public_url
    host = (request.header(b"x-forwarded-host") or request.header(b"host") or "").partition(",")[0].strip()
    secure = (request.header(b"x-forwarded-proto") or request.scope["scheme"]).startswith("https")
    if not _HOST.fullmatch(host):
        raise BadInput("The request's Host header is not a host name.")
    return f"{'https' if secure else 'http'}://{host}"


@dataclass
class Readdresser:
    """Works on a stream of bytes, because a table's metadata can be far too large to parse on the way."""

    request: Request
    public_url: str | None
    # Each address under which the upstream knows itself.
    upstream_urls: Collection[str]
    _held_back: bytes = b""

    def url(self, url: str) -> str:
        for base in self.upstream_urls:
            if url == base or url.startswith(base + "/"):
                return own_address(self.request, self.public_url) + url[len(base) :]
        return url

    def settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {
            name: self.url(value) if isinstance(value, str) else value for name, value in settings.items()
        }

    def feed(self, chunk: bytes, *, last: bool) -> bytes:
        text = self._held_back + chunk
        if any(hint in text for hint in _HINTS):
            text = _SETTING.sub(self._rewritten, text)
        # The end may hold the first half of a setting. Rewriting one twice changes nothing.
        cut = len(text) if last else max(len(text) - _LONGEST_SETTING, 0)
        self._held_back = text[cut:]
        return text[:cut]

    def whole(self, content: bytes) -> bytes:
        """Rewrite a whole answer, a chunk at a time, so that no step holds the GIL for long."""
        rewritten = io.BytesIO()
        for start in range(0, len(content), _CHUNK_BYTES):
            end = start + _CHUNK_BYTES
            rewritten.write(self.feed(content[start:end], last=end >= len(content)))
        return rewritten.getvalue()

    def _rewritten(self, setting: re.Match[bytes]) -> bytes:
        url = setting[2].replace(b"\\/", b"/").decode("latin-1")
        return b'%s%s"' % (setting[1], self.url(url).encode("latin-1"))
