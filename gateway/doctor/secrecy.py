"""Keeps the settings' secrets out of findings, which quote what other servers and libraries say."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from pydantic import BaseModel, SecretStr

from lifecycle.settings.model import Settings
from lifecycle.text.redaction import REDACTED

_URL_PASSWORD = re.compile(r"://[^:/]*:(.+)@|[?&]password=([^&]+)")
# A token that OAuth gave is in no setting.
_BEARER = re.compile(r"(?<=Bearer )[\w.~+/=-]{12,}")


def without_secrets(text: str, settings: Settings) -> str:
    """Replace every secret of the settings, and any bearer token, in a text."""
    for secret in sorted(filter(None, _secrets_in(settings)), key=len, reverse=True):
        # A short one is blotted out only where it stands alone, or little of the text would be left.
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(pattern, REDACTED, text)
    return _BEARER.sub(REDACTED, text)


def _secrets_in(value: object) -> Iterator[str]:
    match value:
        case SecretStr():
            yield (whole := value.get_secret_value())
            if "://" not in whole:
                yield whole.partition(":")[2]
            for password in map("".join, _URL_PASSWORD.findall(whole)):
                yield from (password, unquote(password))
        case BaseModel():
            yield from _secrets_in(tuple(vars(value).values()))
        case tuple():
            for item in value:
                yield from _secrets_in(item)
