"""The API's view of what a change does to the bin, which `lifecycle.service.previews` works out."""

from collections.abc import Iterable
from datetime import datetime
from typing import Self

from pydantic import BaseModel, Field

from gateway.management.context import Order
from lifecycle.access.roles import Caller
from lifecycle.rules.effects import AffectedDeletion, Effect
from lifecycle.service.previews import Preview, summarize_effects, to_example


class PreviewedOrder(Order):
    """The body of a request whose answer lists what it does to the bin."""

    show_all: bool = Field(default=False, description="List every deletion that it affects.")


class AffectedView(BaseModel):
    id: str
    warehouse: str
    namespace: list[str]
    name: str
    effects: list[Effect]
    # Whether the two times count only once a hold on it is released.
    held: bool
    # None is never.
    purge_at_before: datetime | None
    purge_at: datetime | None
    # Whether its purge begins or goes on with this change, whether that purge had begun, and what it does.
    at_once: bool = False
    resumes: bool = False
    erases_files: bool | None = Field(
        default=None, description="Null if it is not a table, or is not purged."
    )

    @classmethod
    def of(cls, affected: AffectedDeletion) -> Self:
        return cls.model_validate(to_example(affected), from_attributes=True)


class EffectsView(BaseModel):
    # How many open deletions meet with each effect, and the most urgent few of each.
    counts: dict[Effect, int]
    examples: list[AffectedView]
    # Whether something would be purged sooner, or lose files that it would have kept.
    needs_consent: bool
    # How many are purged at once, how many of those lose their files, and how many are purges that resume.
    at_once: int = 0
    at_once_erasing: int = 0
    resumed: int = 0
    # Purged deletions whose kept files lose the last rule that kept them, so a later purge may erase them.
    unprotected: int = 0
    unprotected_examples: list[AffectedView] = []
    # How many the two lists leave out.
    not_shown: int = 0
    # Whether purging is paused, so that "at once" means as soon as it resumes.
    paused: bool = False

    @classmethod
    def of(
        cls,
        every: Iterable[AffectedDeletion],
        caller: Caller,
        show_all: bool = False,
        *,
        paused: bool = False,
    ) -> Self:
        """Summarize the affected deletions for the caller, and render the summary."""
        return cls.from_preview(summarize_effects(every, caller, show_all, paused=paused))

    @classmethod
    def from_preview(cls, preview: Preview) -> Self:
        return cls.model_validate(preview, from_attributes=True)
