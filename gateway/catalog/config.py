"""Rewrites the settings that the upstream gives to clients, in `/v1/config` and in a table's answer.

Above all, the upstream's address is replaced with Icebin's, or clients would leave after one request.
"""

import io
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import orjson

from gateway.asgi import Answer
from gateway.catalog import client_deletes, routes
from gateway.catalog.request import Request
from lifecycle.errors import BadInput
from lifecycle.runtime import Runtime
from lifecycle.text.durations import parse_duration
from lifecycle.upstream.http import json_object
from lifecycle.upstream.warehouses import normalize_prefix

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
LIFETIME = "idempotency-key-lifetime"


@dataclass
class AddressRewriter:
    """Replaces the upstream's address with Icebin's in the answer to one request.

    It works on a stream of bytes, because a table's metadata can be far too large to parse on the way.
    """

    request: Request
    public_url: str | None
    # Each address under which the upstream knows itself.
    upstream_urls: Collection[str]
    _held_back: bytes = b""

    def url(self, url: str) -> str:
        """Return the URL under Icebin's address if it is the upstream's, and otherwise unchanged."""
        for base in self.upstream_urls:
            if url == base or url.startswith(base + "/"):
                return own_address(self.request, self.public_url) + url[len(base) :]
        return url

    def settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Return the settings with each of the upstream's URLs rewritten."""
        return {
            name: self.url(value) if isinstance(value, str) else value for name, value in settings.items()
        }

    def feed(self, chunk: bytes, *, last: bool) -> bytes:
        """Take the next chunk of an answer, and return as much as is ready to be sent on."""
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


class Config:
    """Rewrites the answer to `/v1/config`, and remembers what that answer says of the upstream."""

    def __init__(self, runtime: Runtime) -> None:
        self._upstream, self._settings = runtime.upstream, runtime.settings.gateway
        self._upstream_urls = {str(runtime.settings.upstream.url), *runtime.settings.upstream.aliases}
        # The prefixes under which the upstream honours keys itself.
        self._honouring: set[str] = set()

    def rewritten(self, request: Request, answer: Answer) -> Answer:
        """Return the upstream's config as clients must see it: with Icebin's address, routes and defaults."""
        if answer.status != 200:
            return answer
        config = json_object(answer.body)
        parts = [part for name in ("overrides", "defaults") if isinstance(part := config.get(name), dict)]
        for part in parts:
            # The client already has the right address: the one at which it asked.
            if isinstance(uri := part.pop("uri", None), str):
                self._upstream_urls.add(uri.rstrip("/"))
        self._upstream.learn_separator(config)
        self._advertise_keys(config, next((str(part["prefix"]) for part in parts if "prefix" in part), ""))
        for part in parts:
            part.update(self.address_rewriter(request).settings(part))
        # Without a list, clients assume the usual routes; with this alone in it, they would assume none.
        if isinstance(listed := config.get("endpoints"), list) and listed and routes.EVENTS not in listed:
            listed.append(routes.EVENTS)
        if defaults := client_deletes.config_defaults(self._settings):
            config["defaults"] = (config.get("defaults") or {}) | defaults
        return replace(answer, body=orjson.dumps(config))

    def address_rewriter(self, request: Request) -> AddressRewriter:
        return AddressRewriter(request, self._settings.public_url, self._upstream_urls)

    def upstream_honours_keys(self, prefix: str) -> bool:
        """Tell whether the upstream's config said that it honours idempotency keys under this prefix."""
        return prefix in self._honouring

    def _advertise_keys(self, config: dict[str, Any], prefix: str) -> None:
        """Put a key lifetime into the config, and note whether the upstream has one of its own.

        The keys of drops are always Icebin's and the rest may be the upstream's, so the shorter time holds
        for all.
        """
        try:
            theirs = parse_duration(str(config.pop(LIFETIME, 0)))
        except BadInput:
            theirs = timedelta(0)
        (self._honouring.add if theirs else self._honouring.discard)(normalize_prefix(prefix.strip("/")))
        if self._settings.advertise_keys:
            own = self._settings.key_lifetime
            seconds = max(1, int(min(own, theirs or own).total_seconds()))
            config[LIFETIME] = f"PT{seconds}S" if seconds % 60 else f"PT{seconds // 60}M"


def own_address(request: Request, public_url: str | None) -> str:
    """Return the address at which this client reached Icebin."""
    if public_url:
        return public_url
    host = (request.header(b"x-forwarded-host") or request.header(b"host") or "").partition(",")[0].strip()
    secure = (request.header(b"x-forwarded-proto") or request.scope["scheme"]).startswith("https")
    if not _HOST.fullmatch(host):
        raise BadInput("The request's Host header is not a host name.")
    return f"{'https' if secure else 'http'}://{host}"
