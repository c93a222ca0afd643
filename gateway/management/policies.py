"""Routes that list and change retention policies."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Self

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from gateway.management.context import Calling, Running
from gateway.management.effects import EffectsView, PreviewedOrder
from gateway.management.keyed import Keyed
from gateway.management.policy_warnings import namesakes, warnings_about
from lifecycle.access.roles import Caller, Right
from lifecycle.errors import Refused
from lifecycle.idempotency.writes import NO_KEY, Once
from lifecycle.ledger.changes import Barred, ChangeSet
from lifecycle.ledger.reading import Moment
from lifecycle.ledger.statements import Stale
from lifecycle.ledger.store import utc_now
from lifecycle.names import parse_dotted
from lifecycle.rules import effects, policy_changes
from lifecycle.rules.choices import DroppedName, Files
from lifecycle.rules.pausing import current_pause
from lifecycle.rules.policies import UNSET, Policy, PolicyName
from lifecycle.rules.policy_changes import PolicyChange
from lifecycle.rules.reassessing import reassess_a_step
from lifecycle.rules.rulebook import Rulebook, rulebook
from lifecycle.runtime import Runtime
from lifecycle.service.coverage import find_empty_policies
from lifecycle.service.targets import require_warehouse
from lifecycle.text.durations import parse_duration

router = APIRouter(prefix="/policies", tags=["policies"])

_DURATIONS = ("retain", "minimum", "erase_within")


class PolicyFields(BaseModel):
    """What a policy says, as a request spells it."""

    description: str | None = None
    match: str | None = None
    retain: str | None = None
    minimum: str | None = None
    erase_within: str | None = None
    files: Files | None = None
    dropped_name: DroppedName | None = None
    protected: bool | None = None
    locked: bool | None = None

    def parsed(self, *, only_given: bool) -> dict[str, Any]:
        given = self.model_dump(include=set(UNSET), exclude_unset=only_given)
        return given | {
            name: parse_duration(given[name]) for name in _DURATIONS if given.get(name) is not None
        }


class PolicyOrder(PolicyFields, PreviewedOrder):
    """A field that is absent stays as it is, and one that is null is unset."""

    name: str
    warehouse: str | None = None
    namespace: str | None = None
    confirmed: bool = Field(
        default=False, description="Needed if something in the bin would be purged sooner."
    )


class PolicyView(BaseModel):
    name: str
    warehouse: str | None
    namespace: list[str]
    description: str | None
    match: str
    retain: str | None
    minimum: str | None
    erase_within: str | None
    files: Files | None
    dropped_name: DroppedName | None
    protected: bool
    locked: bool

    @classmethod
    def of(cls, policy: Policy, **more: Any) -> Self:
        return cls.model_validate(policy.described() | more)


class ListedPolicy(PolicyView):
    covers_nothing: bool | None = Field(default=None, description="Null if it was not checked.")


class PolicyChangeView(ListedPolicy):
    changed: bool
    effects: EffectsView
    # Where it does not do what it seems to say.
    warnings: list[str]
    # Whether it locks the policy, or tightens a locked one.
    irreversible: bool = False


@router.get("")
def list_policies(
    runtime: Running,
    caller: Calling,
    coverage: Annotated[bool, Query(description="Find out which of them cover nothing.")] = True,
) -> list[ListedPolicy]:
    """Those that reach into the caller's scope."""
    scopes = caller.scopes(Right.VIEW)
    found = [p for p in rulebook(runtime.ledger).policies if any(map(p.scope.overlaps, scopes))]
    found.sort(key=lambda policy: (policy.namespace, policy.name, policy.warehouse or ""))
    empty = find_empty_policies(runtime, caller, found) if coverage else {}
    return [ListedPolicy.of(policy, covers_nothing=empty.get(policy.id)) for policy in found]


@router.post("")
def set_policy(
    runtime: Running, caller: Calling, order: PolicyOrder, once: Keyed = NO_KEY
) -> PolicyChangeView:
    """Create a policy, or change the given fields of the one with this name, warehouse and namespace."""
    if once.earlier:
        return PolicyChangeView(**once.earlier.facts["answer"])
    change = propose(
        runtime, caller, _named(order.name, order.warehouse, order.namespace), order.parsed(only_given=True)
    )
    return _change(
        runtime,
        caller,
        once,
        change,
        dry_run=order.dry_run,
        confirmed=order.confirmed,
        show_all=order.show_all,
    )


@router.delete("")
def remove_policy(
    runtime: Running,
    caller: Calling,
    name: str,
    warehouse: str | None = None,
    namespace: str | None = None,
    dry_run: bool = False,
    confirmed: bool = False,
    once: Keyed = NO_KEY,
    show_all: bool = False,
) -> PolicyChangeView:
    if once.earlier:
        return PolicyChangeView(**once.earlier.facts["answer"])
    change = propose(runtime, caller, _named(name, warehouse, namespace), None)
    return _change(runtime, caller, once, change, dry_run=dry_run, confirmed=confirmed, show_all=show_all)


def propose(
    runtime: Runtime, caller: Caller, named: PolicyName, values: Mapping[str, Any] | None
) -> PolicyChange:
    """The change that sets those fields, or with None removes the policy. Locks are left to `decision`."""
    caller.require(Right.COMPLY, named.scope)
    if values is None:
        return policy_changes.removing(runtime.ledger, named)
    change = policy_changes.setting(runtime.ledger, named, values)
    if change.before is None:
        require_warehouse(runtime, caller, Right.COMPLY, named.scope)
    return change


def preview(
    runtime: Runtime, caller: Caller, changes: Sequence[PolicyChange], show_all: bool = False
) -> EffectsView:
    """Work out the effects of all the changes together. Leave out those that a lock refuses."""
    affected = effects.of_policies(runtime.ledger, changes, utc_now())
    return EffectsView.of(affected, caller, show_all, paused=bool(current_pause(runtime.ledger)))


def decision(
    caller: Caller, changes: Sequence[PolicyChange], previewed: Rulebook | None
) -> Callable[[Moment], ChangeSet]:
    """A lock refuses it, in the audit log too. So does any change since a preview that it relies on."""

    def decide(moment: Moment) -> ChangeSet:
        loosens = any(change.loosens for change in changes)
        if previewed and loosens and rulebook(moment).versions != previewed.versions:
            raise Stale("Another policy changed meanwhile, and the two together may purge sooner. Try again.")
        return policy_changes.carry_out(moment, changes, caller.name)

    return decide


def _change(
    runtime: Runtime,
    caller: Caller,
    once: Once,
    change: PolicyChange,
    *,
    dry_run: bool,
    confirmed: bool,
    show_all: bool,
) -> PolicyChangeView:
    try:
        policy_changes.require_allowed(change, caller.name)
    except Barred as refusal:
        if not dry_run:
            runtime.ledger.write(refusal.record)
        raise
    previewed = rulebook(runtime.ledger)
    found = preview(runtime, caller, [change], show_all)
    warnings = warnings_about(runtime, caller, [change]) + namesakes(runtime, caller, change)
    empty = find_empty_policies(runtime, caller, [change.after] if change.after else [])
    view = PolicyChangeView.of(
        change.policy,
        changed=bool(change),
        effects=found,
        warnings=warnings,
        irreversible=change.is_irreversible,
        covers_nothing=empty.get(change.policy.id),
    )
    if not dry_run:
        if found.needs_consent and not confirmed:
            raise Refused(
                f"This change of the policy {change.policy} would purge something in the bin sooner, or "
                "erase files that would have been kept. See what with a dry run, and then confirm it.",
                code="needs-consent",
            )
        decide = decision(caller, [change], None if confirmed else previewed)
        once.transact(runtime.ledger, decide, answer=view.model_dump(mode="json"))
        reassess_a_step(runtime.ledger)
    return view


def _named(name: str, warehouse: str | None, namespace: str | None) -> PolicyName:
    return PolicyName(name, warehouse, () if namespace is None else parse_dotted(namespace))
