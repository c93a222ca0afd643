"""The connections that one process works with. Open them after any fork."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from lifecycle.aliases import WarehouseAliases
from lifecycle.ledger.store import Ledger
from lifecycle.settings.model import Settings
from lifecycle.upstream.client import Upstream
from workers.events.feed import Feed
from workers.storage.router import Storage
from workers.survey.surveyor import Surveyor


@dataclass(frozen=True)
class Runtime:
    settings: Settings
    ledger: Ledger
    upstream: Upstream
    storage: Storage
    # Tells some worker to look at a job. It may get lost.
    wake: Callable[[str], None]

    @classmethod
    def open(cls, settings: Settings, wake: Callable[[str], None]) -> Self:
        return cls(
            settings,
            Ledger(settings.ledger_url),
            Upstream(settings.upstream),
            Storage(settings.storage),
            wake,
        )

    @cached_property
    def aliases(self) -> WarehouseAliases:
        return WarehouseAliases(self.ledger, self.upstream)

    @cached_property
    def surveyor(self) -> Surveyor:
        return Surveyor(self.ledger, self.upstream, self.storage, self.settings.storage)

    @cached_property
    def feed(self) -> Feed:
        return Feed(self.settings, self.ledger, self.upstream)
