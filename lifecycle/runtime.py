"""The connections that one process works with. Open them after any fork."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

from lifecycle.events.feed import Feed
from lifecycle.ledger.store import Ledger
from lifecycle.references.surveyor import Surveyor
from lifecycle.rules.warehouse_aliases import WarehouseAliases
from lifecycle.settings.model import Settings
from lifecycle.storage.registry import Storage
from lifecycle.upstream.client import Upstream


class WakeWorker(Protocol):
    """All that the engine asks of the broker. `workers.broker` implements it with Celery."""

    def __call__(self, job_id: str, /) -> None:
        """Tell some worker to look at a job. The message may get lost, since the ledger has the job."""


@dataclass(frozen=True)
class Runtime:
    """A process's settings, ledger, upstream and storage, and its way to wake a worker."""

    settings: Settings
    ledger: Ledger
    upstream: Upstream
    storage: Storage
    wake: WakeWorker

    @classmethod
    def open(cls, settings: Settings, wake: WakeWorker) -> Self:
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
