"""What is sent to apply a setup, and what is answered."""

from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from gateway.management.effects import EffectsView, PreviewedOrder
from gateway.management.policies import PolicyFields
from lifecycle.access.bindings import Binding
from lifecycle.access.roles import Role
from lifecycle.rules.policies import PolicyName

_Name = Annotated[str, Field(min_length=1)]


class _Scoped(BaseModel):
    model_config = ConfigDict(extra="forbid")

    warehouse: _Name | None = None
    namespace: tuple[_Name, ...] = ()


class StatedPolicy(PolicyFields, _Scoped):
    """The whole policy: a field that is absent is unset."""

    name: str

    def named(self) -> PolicyName:
        return PolicyName(self.name, self.warehouse, self.namespace)


class StatedBinding(_Scoped):
    role: Role
    subject: str | None = None
    group: str | None = None

    def binding(self) -> Binding:
        return Binding.of(**dict(self))


class SetupOrder(PreviewedOrder):
    """A list that is absent is left alone, even by `prune`."""

    policies: list[StatedPolicy] | None = None
    bindings: list[StatedBinding] | None = None
    prune: bool = Field(default=False, description="Remove what is in the caller's scope and not listed.")
    confirmed: bool = Field(default=False, description="Needed where a dry run says `needs_consent`.")


class Result(StrEnum):
    CREATED = "created"
    UPDATED = "updated"
    REMOVED = "removed"
    UNCHANGED = "unchanged"
    FAILED = "failed"
    # Not pruned, because what failed may have been meant to take its place.
    KEPT = "kept"


class Problem(BaseModel):
    message: str
    type: str


class Difference(BaseModel):
    before: Any
    after: Any


class Item(BaseModel):
    section: Literal["policies", "bindings"]
    # Its place in the order's list. Null for what is not listed.
    index: int | None = None
    # A policy's name, or a binding's role and its subject or group.
    name: str | None = None
    role: Role | None = None
    subject: str | None = None
    group: str | None = None
    warehouse: str | None = None
    namespace: tuple[str, ...] = ()
    # In a dry run, what it would be.
    result: Result = Result.UNCHANGED
    changes: dict[str, Difference] = Field(default_factory=dict)
    error: Problem | None = None
    # Whether it locks a policy, or tightens a locked one.
    irreversible: bool = False


class Applied(BaseModel):
    dry_run: bool
    items: list[Item]
    # Of all the changes together.
    effects: EffectsView
    # Where a policy does not do what it seems to say.
    warnings: list[str]
    # The lists of which pruning removes more than half, as it would for a file that was cut off.
    mostly_pruned: list[str]
    needs_consent: bool
