"""Settings for the events feed and its webhooks."""

import base64
from datetime import timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, field_validator, model_validator

from lifecycle.names import Namespace, parse_dotted
from lifecycle.settings.event_types import operation_type
from lifecycle.settings.kinds import Interval, Listed, Section, http_parts, plain_keys, read_by


def signing_key(secret: SecretStr) -> bytes:
    try:
        key = base64.b64decode(secret.get_secret_value().removeprefix("whsec_"), validate=True)
    except ValueError:
        key = b""
    if len(key) < 24:
        raise ValueError("it must be whsec_ and 24 or more bytes in base64, as from: openssl rand -base64 32")
    return key


def _secret(secret: SecretStr) -> SecretStr:
    signing_key(secret)
    return secret


def _receiver(url: SecretStr) -> SecretStr:
    http_parts(url.get_secret_value())
    return url


def _namespace(value: Any) -> Any:
    return read_by(parse_dotted, value) if isinstance(value, str) else value


def _type(name: str) -> str:
    return read_by(operation_type, name)


class Webhook(Section):
    # Its place in the feed is kept under this name.
    name: str = Field(pattern=r"^[A-Za-z0-9_.-]{1,64}$")
    # Secret, since many receivers take their credential from the path or the query.
    url: Annotated[SecretStr, AfterValidator(_receiver)]
    # Several, while one replaces another.
    secret: Annotated[tuple[Annotated[SecretStr, AfterValidator(_secret)], ...], Listed, Field(min_length=1)]
    types: Annotated[tuple[Annotated[str, AfterValidator(_type)], ...], Listed] = ()
    warehouse: str | None = None
    namespace: Annotated[Namespace, BeforeValidator(_namespace)] = ()

    @model_validator(mode="before")
    @classmethod
    def _in_any_case(cls, value: Any) -> Any:
        return plain_keys(value) if isinstance(value, dict) else value


class EventSettings(Section):
    database_url: SecretStr | None = None
    retain: Interval = timedelta(days=30)
    # Larger rides out a longer outage of the store, and takes more of the disk that ICEBIN_HOME is on.
    max_buffer_bytes: int = Field(default=256 << 20, ge=1024)
    webhooks: Annotated[tuple[Webhook, ...], Listed] = ()
    webhook_timeout: Interval = timedelta(seconds=15)
    webhook_backoff: Interval = timedelta(seconds=5)

    @field_validator("webhooks")
    @classmethod
    def _named_apart(cls, webhooks: tuple[Webhook, ...]) -> tuple[Webhook, ...]:
        if len({webhook.name for webhook in webhooks}) < len(webhooks):
            raise ValueError("two webhooks have the same name")
        return webhooks
