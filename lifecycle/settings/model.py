"""Every setting, with its type, its default and what it means."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, FilePath, SecretStr, model_validator

from lifecycle.settings.events import EventSettings
from lifecycle.settings.kinds import AnyCase, Directory, HttpUrl, Interval, Listed, Section, plain_keys
from lifecycle.settings.oidc import OidcSettings


class S3Access(Section):
    """What is unset here comes from the usual AWS chain."""

    endpoint: HttpUrl | None = None
    region: str | None = None
    profile: str | None = None
    access_key_id: str | None = None
    secret_access_key: SecretStr | None = None
    session_token: SecretStr | None = None


class Root(S3Access):
    """A directory in which Icebin may delete. What it leaves unset comes from `storage.s3`."""

    url: Directory

    @model_validator(mode="before")
    @classmethod
    def _from_url_or_table(cls, value: Any) -> Any:
        return plain_keys(value) if isinstance(value, dict) else {"url": value}


class StorageSettings(Section):
    roots: Annotated[tuple[Root, ...], Listed] = ()
    s3: S3Access = S3Access()
    versions: Annotated[Literal["delete", "keep"], AnyCase] = "delete"
    protect: Annotated[Literal["all", "neighbours"], AnyCase] = "all"
    excused: Annotated[tuple[str, ...], Listed] = ()


class UpstreamSettings(Section):
    url: HttpUrl | None = None
    token: SecretStr | None = None
    credential: SecretStr | None = None
    oauth_url: HttpUrl | None = None
    oauth_scope: str = "catalog"
    ca_file: FilePath | None = None
    warehouses: Annotated[tuple[str, ...], Listed] = ()
    aliases: Annotated[tuple[HttpUrl, ...], Listed] = ()
    timeout: Interval = timedelta(seconds=30)


class GatewaySettings(Section):
    processes: int = Field(default=1, ge=1, le=256)
    public_url: HttpUrl | None = None
    max_body_bytes: int = Field(default=64 << 20, ge=1024)
    # Of all the bodies that one process holds at once. Lower refuses a burst of large commits sooner.
    max_buffered_bytes: int = Field(default=512 << 20, ge=1024)
    # For a request's headers, and for a pause in its body or in reading its answer.
    # Shorter frees stalled connections sooner.
    client_timeout: Interval = timedelta(seconds=20)
    allow_routes: Annotated[tuple[str, ...], Listed] = ()
    allow_parameters: Annotated[tuple[str, ...], Listed] = ()
    client_deletes: Annotated[Literal["allow", "disable-s3-deletes", "disable-gc"], AnyCase] = "allow"
    hide_drop_on_request: bool = False
    # For a location that a client chooses at, in or around a dropped table's directories.
    occupied_location: Annotated[Literal["share", "sibling", "refuse"], AnyCase] = "share"
    # Longer lets a client retry later, and keeps more keys in the ledger.
    key_lifetime: Interval = timedelta(minutes=30)
    advertise_keys: bool = True


class EmbeddedSettings(Section):
    warehouse: Directory | None = None
    client_s3_endpoint: HttpUrl | None = None


class JobSettings(Section):
    concurrency: int = Field(default=2, ge=1, le=256)
    # Shorter picks up expired deletions sooner and costs more when idle.
    sweep_every: Interval = timedelta(seconds=5)
    # Shorter takes over from a dead worker sooner, and also from a merely slow one.
    lease: Interval = timedelta(seconds=30)
    # Shorter is fairer to small tables and costs a huge one more trips through the broker.
    slice: Interval = timedelta(seconds=10)
    # Each time lists every namespace of the upstream.
    take_stock_every: Interval = timedelta(minutes=10)
    max_attempts: int = Field(default=10, ge=1)
    backoff: Interval = timedelta(seconds=5)


class LogSettings(Section):
    format: Annotated[Literal["text", "json"], AnyCase] = "text"
    level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = "info"


class Settings(Section):
    home: Path
    host: str = "127.0.0.1"
    port: int = Field(default=8181, ge=0, le=65535)
    url: HttpUrl | None = None
    token: SecretStr | None = None
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    start_paused: bool = False
    log: LogSettings = LogSettings()
    upstream: UpstreamSettings = UpstreamSettings()
    gateway: GatewaySettings = GatewaySettings()
    embedded: EmbeddedSettings = EmbeddedSettings()
    storage: StorageSettings = StorageSettings()
    jobs: JobSettings = JobSettings()
    oidc: OidcSettings = OidcSettings()
    events: EventSettings = EventSettings()

    @property
    def ledger_url(self) -> str:
        if self.database_url:
            return self.database_url.get_secret_value()
        return f"sqlite:///{self.home / 'ledger.db'}"
