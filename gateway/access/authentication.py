"""From an Authorization header to a caller."""

import hmac

from gateway.access.roles import ADMIN, Caller, Unauthorized
from workers.runtime import Runtime


class Authenticator:
    def __init__(self, runtime: Runtime, admin_token: str) -> None:
        self._runtime, self._admin_token = runtime, admin_token.encode()

    def identify(self, authorization: str | None) -> Caller:
        """It may wait for the ledger or the network, so call it in a thread."""
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(
            token.strip().encode("latin-1"), self._admin_token
        ):
            return ADMIN
        raise Unauthorized("The token is missing or wrong. Set ICEBIN_TOKEN to the admin token.")
