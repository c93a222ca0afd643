"""Settings for signing in with an OpenID Connect provider."""

from lifecycle.settings.kinds import Section


class OidcSettings(Section):
    pass
