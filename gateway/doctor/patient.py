"""What is being examined: one set of settings, with connections of the doctor's own."""

import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from sqlalchemy import Engine

from lifecycle.errors import IcebinError
from lifecycle.ledger import schema
from lifecycle.ledger.store import Ledger
from lifecycle.settings.model import Root, Settings, StorageSettings
from lifecycle.upstream.client import Upstream

# Unlike a parked name, so that stocktaking passes a probe by.
PROBE_PREFIX = "icebin_doctor_"
_UPSTREAM_TIMEOUT = timedelta(seconds=8)


class CannotCheck(Exception):
    """For a reason that is no fault, or that another check reports."""


@dataclass(frozen=True)
class Patient:
    settings: Settings
    # Whether a server runs with these settings, so that all its parts should be there by now.
    serving: bool
    dry_run: bool = False
    # The name of this examination's probes. Nothing else has it.
    probe: str = field(default_factory=lambda: PROBE_PREFIX + secrets.token_hex(8))

    @property
    def is_embedded(self) -> bool:
        """`serve` makes the embedded catalog the upstream, and fills in its warehouse."""
        url, warehouse = self.settings.upstream.url, self.settings.embedded.warehouse
        has_catalog = bool(warehouse) and (self.settings.home / "catalog.db").exists()
        return url is None or (has_catalog and url.startswith("http://127.0.0.1:"))

    @property
    def storage_settings(self) -> StorageSettings:
        """With the root that `serve` would add for the embedded catalog, unless it has yet to make it."""
        storage = self.settings.storage
        warehouse = self.settings.embedded.warehouse or f"{self.settings.home / 'warehouse'}/"
        covered = any(warehouse.startswith(root.url) for root in storage.roots)
        unmade = warehouse.startswith("/") and not Path(warehouse).exists()
        if self.settings.upstream.url or covered or unmade:
            return storage
        return storage.model_copy(update={"roots": (*storage.roots, Root(url=warehouse))})

    def probe_directory(self, root: Root) -> str:
        """Not the probe table's, which may lie in the same root and is made at the same time."""
        return f"{root.url}{self.probe}_storage/"

    def upstream(self) -> Upstream:
        settings = self.settings.upstream
        if settings.url is None:
            raise CannotCheck("The embedded catalog can be checked only through a running icebin serve.")
        return Upstream(settings.model_copy(update={"timeout": min(settings.timeout, _UPSTREAM_TIMEOUT)}))

    @contextmanager
    def ledger(self) -> Iterator[Ledger]:
        """For the checks that only need it."""
        try:
            ledger = Ledger(self.settings.ledger_url)
        except IcebinError:
            raise CannotCheck("This needs the ledger.") from None
        with closing(ledger):
            if not _is_usable(ledger):
                raise CannotCheck("This needs the ledger.")
            yield ledger

    def require_probes(self) -> None:
        if self.dry_run:
            raise CannotCheck("A dry run makes no probes.")


def unmade_file(engine: Engine) -> Path | None:
    """The file of a SQLite database that is not there yet. Merely connecting would create it."""
    if engine.name != "sqlite":
        return None
    file = Path(engine.url.database or "")
    return None if file.is_file() and file.stat().st_size else file


def _is_usable(ledger: Ledger) -> bool:
    if unmade_file(ledger.engine):
        return False
    try:
        schema.require_current(ledger)
    except IcebinError:
        return False
    return True
