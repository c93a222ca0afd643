"""Whose authority a call to the upstream carries."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import urlencode

from lifecycle.settings.model import UpstreamSettings
from lifecycle.upstream.http import Http, garbage, json_object


class Credentials(Protocol):
    def headers(self) -> Mapping[str, str]: ...

    def renew(self) -> bool:
        """Called after a 401. True if another try could go differently."""


@dataclass(frozen=True)
class Fixed:
    """A caller's own headers, or a static token."""

    given: Mapping[str, str] = field(repr=False)

    def headers(self) -> Mapping[str, str]:
        return self.given

    def renew(self) -> bool:
        return False


class ClientCredentials:
    """OAuth's client credentials flow, with the token kept in memory and renewed before it runs out."""

    def __init__(self, http: Http, url: str, credential: str, scope: str) -> None:
        client_id, _, secret = credential.partition(":") if ":" in credential else ("", "", credential)
        form = {"client_id": client_id, "client_secret": secret, "scope": scope}
        self._form = urlencode({"grant_type": "client_credentials"} | {k: v for k, v in form.items() if v})
        self._http, self._url = http, url
        self._lock = threading.Lock()
        self._token, self._good_until = "", 0.0

    def headers(self) -> Mapping[str, str]:
        with self._lock:
            if time.monotonic() >= self._good_until:
                self._fetch()
            return {"Authorization": f"Bearer {self._token}"}

    def renew(self) -> bool:
        self._good_until = 0.0
        return True

    def _fetch(self) -> None:
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        answer = json_object(self._http.request("POST", self._url, headers, self._form.encode()))
        token, lifetime = answer.get("access_token"), answer.get("expires_in")
        if not isinstance(token, str):
            raise garbage("an OAuth token")
        self._token = token
        self._good_until = time.monotonic() + 0.8 * (lifetime if isinstance(lifetime, int | float) else 3600)


def service_credentials(http: Http, settings: UpstreamSettings) -> Credentials:
    if settings.credential:
        url = settings.oauth_url or f"{settings.url}/v1/oauth/tokens"
        return ClientCredentials(http, url, settings.credential.get_secret_value(), settings.oauth_scope)
    return Fixed({"Authorization": f"Bearer {settings.token.get_secret_value()}"} if settings.token else {})
