"""Applying a setup: first work out every change and what they do together, then commit each list as one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from sqlmodel import select

from gateway.management import policies
from gateway.management.policy_warnings import warnings_about
from gateway.management.setup_bodies import (
    Applied,
    Difference,
    Item,
    Problem,
    Result,
    SetupOrder,
    StatedBinding,
    StatedPolicy,
)
from lifecycle.access import bindings
from lifecycle.access.bindings import Binding
from lifecycle.access.roles import Caller, Forbidden, Right
from lifecycle.errors import BadInput, IcebinError, Refused
from lifecycle.ledger.changes import Barred, ChangeSet, combine
from lifecycle.ledger.reading import Moment
from lifecycle.ledger.store import LedgerDown
from lifecycle.rules import policy_changes
from lifecycle.rules.policies import UNSET, Policy
from lifecycle.rules.policy_changes import PolicyChange
from lifecycle.rules.reassessing import reassess_a_step
from lifecycle.rules.rulebook import rulebook
from lifecycle.runtime import Runtime
from lifecycle.service.targets import require_warehouse

_POLICY_KEY = {"name", "warehouse", "namespace"}
_CHANGES = (Result.CREATED, Result.UPDATED, Result.REMOVED)


class Application:
    def __init__(self, runtime: Runtime, caller: Caller, order: SetupOrder) -> None:
        self._runtime, self._ledger, self._caller, self._order = runtime, runtime.ledger, caller, order
        self._items: list[Item] = []
        self._policies: list[PolicyChange] = []
        # By id, since one may be listed twice.
        self._to_bind: dict[str, Binding] = {}
        self._to_unbind: list[Binding] = []
        self._refusals: list[ChangeSet] = []
        self._mostly_pruned: list[str] = []
        # The lists in which a listed item has failed. Nothing of those is pruned.
        self._incomplete: set[str] = set()
        self._planned_on = rulebook(self._ledger)

    def run(self) -> Applied:
        order = self._order
        if order.policies is not None:
            self._plan_policies(order.policies)
        if order.bindings is not None:
            self._plan_bindings(order.bindings)
        policy_changes.require_room(self._ledger, self._policies)
        preview = partial(policies.preview, show_all=order.show_all)
        effects = preview(self._runtime, self._caller, self._policies)
        warnings = warnings_about(self._runtime, self._caller, self._policies)
        needs_consent = effects.needs_consent or bool(self._mostly_pruned)
        if not order.dry_run:
            if needs_consent and not order.confirmed:
                raise Refused(
                    "This setup would purge something in the bin sooner, or prune most of what there is. "
                    "See what with a dry run, and then confirm it.",
                    code="needs-consent",
                )
            self._carry_out()
        return Applied(
            dry_run=order.dry_run,
            items=self._items,
            effects=effects,
            warnings=warnings,
            mostly_pruned=self._mostly_pruned,
            needs_consent=needs_consent,
        )

    def _plan_policies(self, listed: Sequence[StatedPolicy]) -> None:
        keys = {(each.name, each.warehouse, each.namespace) for each in listed}
        if len(keys) < len(listed):
            raise BadInput("A policy is listed twice, with the same name, warehouse and namespace.")
        for index, stated in enumerate(listed):
            item = self._add(section="policies", index=index, **stated.model_dump(include=_POLICY_KEY))
            with self._trying(item):
                named, values = stated.named(), stated.parsed(only_given=False)
                # An export has all that its maker may see, which can be more than they may change.
                only_sees = self._caller.may(Right.VIEW, named.scope) and not self._caller.may(
                    Right.COMPLY, named.scope
                )
                if not only_sees or policy_changes.setting(self._ledger, named, values):
                    self._plan_change(item, policies.propose(self._runtime, self._caller, named, values))
        if self._order.prune:
            theirs = [p for p in self._ledger.all(select(Policy)) if self._caller.may(Right.COMPLY, p.scope)]
            for policy in sorted(theirs, key=lambda p: (p.warehouse or "", p.namespace, p.name)):
                if (policy.name, policy.warehouse, policy.namespace) not in keys:
                    item = self._add(section="policies", result=Result.KEPT, **vars(policy.named))
                    if "policies" not in self._incomplete:
                        with self._trying(item):
                            self._plan_change(
                                item, policies.propose(self._runtime, self._caller, policy.named, None)
                            )
            self._weigh_pruning("policies", len(theirs))

    def _plan_change(self, item: Item, change: PolicyChange) -> None:
        if change:
            policy_changes.require_allowed(change, self._caller.name)
            item.result = (
                (Result.UPDATED if change.before else Result.CREATED) if change.after else Result.REMOVED
            )
            item.changes, item.irreversible = _differences(change), change.is_irreversible
            self._policies.append(change)

    def _plan_bindings(self, listed: Sequence[StatedBinding]) -> None:
        caller = self._caller
        theirs = {
            b.id: b for b in bindings.all_bindings(self._ledger) if caller.may(Right.ADMINISTER, b.scope)
        }
        unlisted = dict(theirs)
        for index, stated in enumerate(listed):
            with self._trying(item := self._add(section="bindings", index=index, **dict(stated))):
                binding = stated.binding()
                caller.require(Right.ADMINISTER, binding.scope)
                unlisted.pop(binding.id, None)
                if binding.id not in theirs:
                    require_warehouse(self._runtime, caller, Right.ADMINISTER, binding.scope)
                    item.result = Result.CREATED
                    self._to_bind[binding.id] = binding
        if self._order.prune:
            if not listed:
                self._require_some_admin()
            for binding in unlisted.values():
                item = self._add(section="bindings", result=Result.KEPT, **binding.as_values())
                if "bindings" not in self._incomplete:
                    item.result = Result.REMOVED
                    self._to_unbind.append(binding)
            self._weigh_pruning("bindings", len(theirs))

    def _require_some_admin(self) -> None:
        """Or `bindings: []` would seem to have removed them all."""
        with self._trying(item := Item(section="bindings")):
            self._caller.scopes(Right.ADMINISTER)
        if item.error:
            self._items.append(item)

    def _weigh_pruning(self, section: str, existing: int) -> None:
        if (
            2 * sum((item.section, item.result) == (section, Result.REMOVED) for item in self._items)
            > existing
        ):
            self._mostly_pruned.append(section)

    def _carry_out(self) -> None:
        if self._refusals:
            self._ledger.write(combine(self._refusals))
        if self._to_bind or self._to_unbind:
            self._commit("bindings", self._change_bindings)
        decide = policies.decision(self._caller, self._policies, self._planned_on)
        if self._policies and self._commit("policies", decide):
            with suppress(LedgerDown):  # The sweep goes on with it, and the answer must not be lost.
                reassess_a_step(self._ledger)

    def _commit(self, section: str, decide: Callable[[Moment], ChangeSet]) -> bool:
        try:
            self._ledger.transact(decide)
        except IcebinError as error:
            for item in self._items:
                if item.section == section and item.result in _CHANGES:
                    self._fail(item, error)
            return False
        return True

    def _change_bindings(self, moment: Moment) -> ChangeSet:
        actor = self._caller.name
        bound = combine(bindings.bind(moment, each, actor) for each in self._to_bind.values())
        return bound + combine(bindings.unbind(moment, each, actor) for each in self._to_unbind)

    def _add(self, **fields: Any) -> Item:
        self._items.append(item := Item(**fields))
        return item

    @contextmanager
    def _trying(self, item: Item) -> Iterator[None]:
        try:
            yield
        except LedgerDown:
            raise
        except IcebinError as error:
            self._fail(item, error)
            if isinstance(error, Barred):
                self._refusals.append(error.record)
            elif isinstance(error, Forbidden):
                self._refusals.append(error.record(self._caller.name))

    def _fail(self, item: Item, error: IcebinError) -> None:
        item.result, item.error = Result.FAILED, Problem(message=str(error), type=error.code)
        if item.index is not None:
            self._incomplete.add(item.section)


def _differences(change: PolicyChange) -> dict[str, Difference]:
    before, after = (side.described() if side else UNSET for side in (change.before, change.after))
    return {
        key: Difference(before=before[key], after=after[key]) for key in UNSET if before[key] != after[key]
    }
