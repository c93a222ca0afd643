"""Routes that export and apply the setup: policies and role bindings."""

from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from gateway.management.access import BindingView
from gateway.management.context import CallerDep, RuntimeDep
from gateway.management.effects import EffectsView, PreviewedOrder
from gateway.management.idempotency import IdempotencyDep
from gateway.management.policies import PolicyFields, PolicyView
from lifecycle.access.bindings import Binding
from lifecycle.access.roles import Role
from lifecycle.idempotency.writes import NO_KEY
from lifecycle.rules.choices import Held
from lifecycle.rules.policies import UNSET, PolicyName
from lifecycle.service import setup
from lifecycle.service.setup import BindingSpec, HoldSpec, PolicySpec, Result, SetupOutcome, SetupRequest

router = APIRouter(prefix="/setup", tags=["setup"])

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

    def to_spec(self) -> PolicySpec:
        return PolicySpec(self.name, self.warehouse, self.namespace, self.model_dump(include=set(UNSET)))


class StatedBinding(_Scoped):
    role: Role
    subject: str | None = None
    group: str | None = None

    def binding(self) -> Binding:
        return Binding.of(**dict(self))

    def to_spec(self) -> BindingSpec:
        return BindingSpec(**dict(self))


class StatedHold(BaseModel):
    """A hold, as `POST /holds` takes it."""

    model_config = ConfigDict(extra="forbid")

    target: str
    case: str
    reason: str
    kind: Held | None = None
    warehouse: _Name | None = None
    keep_snapshots: bool = False


class SetupOrder(PreviewedOrder):
    """The policies and role bindings to apply. A list that is absent is left alone, even by `prune`."""

    policies: list[StatedPolicy] | None = None
    bindings: list[StatedBinding] | None = None
    holds: list[StatedHold] = Field(default=[], description="Placed unless in force. None is ever released.")
    prune: bool = Field(default=False, description="Remove what is in the caller's scope and not listed.")
    confirmed: bool = Field(default=False, description="Needed where a dry run says `needs_consent`.")

    def to_request(self) -> SetupRequest:
        return SetupRequest(
            policies=None if self.policies is None else [each.to_spec() for each in self.policies],
            bindings=None if self.bindings is None else [each.to_spec() for each in self.bindings],
            prune=self.prune,
            confirmed=self.confirmed,
            dry_run=self.dry_run,
            show_all=self.show_all,
            holds=[HoldSpec(**dict(each)) for each in self.holds],
        )


class Problem(BaseModel):
    message: str
    type: str


class Difference(BaseModel):
    before: Any
    after: Any


class Item(BaseModel):
    section: Literal["policies", "bindings", "holds"]
    # Its place in the order's list. Null for what is not listed.
    index: int | None = None
    # A policy's name, a hold's target, or a binding's role and its subject or group.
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

    @classmethod
    def of(cls, outcome: SetupOutcome) -> Self:
        return cls.model_validate(outcome, from_attributes=True)


class ScopeView(BaseModel):
    warehouse: str | None
    namespace: list[str]


class SetupView(BaseModel):
    # Null if it was not asked for.
    policies: list[PolicyView] | None = None
    bindings: list[BindingView] | None = None
    # For each of those two of which the caller may see only a part, where that part lies.
    scopes: dict[str, list[ScopeView]] = {}


@router.get("")
def export_setup(
    runtime: RuntimeDep, caller: CallerDep, only: Literal["policies", "bindings"] | None = None
) -> SetupView:
    """Export the policies and role bindings that lie wholly in the caller's scope.

    Their order is the same on every database.
    """
    exported = setup.export_setup(runtime, caller, only)
    view = SetupView()
    if exported.policies is not None:
        view.policies = [PolicyView.of(each) for each in exported.policies]
    if exported.bindings is not None:
        view.bindings = [BindingView(**each.as_values()) for each in exported.bindings]
    for section, scopes in exported.scopes.items():
        view.scopes[section] = [ScopeView(**vars(scope)) for scope in scopes]
    return view


@router.post("")
def apply_setup(
    runtime: RuntimeDep, caller: CallerDep, order: SetupOrder, once: IdempotencyDep = NO_KEY
) -> Applied:
    """Make the policies and role bindings match the given lists.

    Every item is tried. The answer is 200 even if some fail: see each one's `result`.
    """
    return Applied.of(setup.apply_setup(runtime, caller, order.to_request(), once))
