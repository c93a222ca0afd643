"""Settings for signing in with an OpenID Connect provider."""

from datetime import timedelta
from typing import Annotated, Self

from pydantic import AfterValidator, Field, FilePath, model_validator

from lifecycle.settings.kinds import Interval, Listed, Section, http_parts


def _exact_url(url: str) -> str:
    """Kept as written: some issuers end in a slash, and some key sets have a query."""
    if "@" in http_parts(url).netloc:
        raise ValueError("the URL must hold no credentials")
    return url


_ExactUrl = Annotated[str, AfterValidator(_exact_url)]
_Word = Annotated[str, Field(min_length=1)]


class OidcSettings(Section):
    issuer: _ExactUrl | None = None
    audience: Annotated[tuple[_Word, ...], Listed] = ()
    jwks_url: _ExactUrl | None = None
    groups_claim: _Word = "groups"
    ca_file: FilePath | None = None
    # Shorter shuts out a withdrawn key sooner, and rides out less of an outage of the issuer.
    keep_keys: Interval = timedelta(minutes=10)

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.issuer and not self.audience:
            raise ValueError("oidc.issuer needs oidc.audience, or a token for any other service would do")
        if not self.issuer and (self.audience or self.jwks_url):
            raise ValueError("oidc.audience and oidc.jwks_url need oidc.issuer")
        return self
