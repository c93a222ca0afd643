"""What a change of holds or policies does to the bin, as the API tells it."""

from collections.abc import Iterable
from datetime import datetime
from typing import Self

from pydantic import BaseModel

from gateway.access.roles import Caller, Right
from lifecycle.rules.effects import Affected, Effect

_EXAMPLES = 20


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

    @classmethod
    def of(cls, affected: Affected) -> Self:
        times = {"purge_at_before": affected.before.purge_at, "purge_at": affected.after.purge_at}
        return cls.model_validate(
            affected.after.as_values() | times | {"effects": affected.effects, "held": affected.held}
        )


class EffectsView(BaseModel):
    # How many open deletions meet with each effect, and the newest few of each.
    counts: dict[Effect, int]
    examples: list[AffectedView]
    # Whether something would be purged sooner, or lose files that it would have kept.
    needs_consent: bool

    @classmethod
    def of(cls, every: Iterable[Affected], caller: Caller) -> Self:
        """A table that was renamed out of the caller's scope is not shown, but still needs their consent."""
        view = cls(counts=dict.fromkeys(Effect, 0), examples=[], needs_consent=False)
        for affected in every:
            view.needs_consent |= Effect.SOONER in affected.effects or Effect.ERASED in affected.effects
            if not caller.may(Right.VIEW, affected.after.scope):
                continue
            if any(view.counts[effect] < _EXAMPLES for effect in affected.effects):
                view.examples.append(AffectedView.of(affected))
            for effect in affected.effects:
                view.counts[effect] += 1
        return view
