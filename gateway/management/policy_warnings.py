"""Where policies, as they will be after some changes, do not do what they seem to say."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from time import monotonic

from gateway.access.roles import Caller, Right
from gateway.management.places import warehouses_for
from lifecycle.errors import IcebinError
from lifecycle.names import Namespace, dotted
from lifecycle.rules.policies import Policy
from lifecycle.rules.policy_changes import PolicyChange, with_changes
from lifecycle.rules.rulebook import rulebook
from lifecycle.rules.terms import disagreements
from workers.runtime import Runtime

_MOST_WARNINGS = 20
# Advice must not hold up a large setup, in which every policy may have to be compared with every other.
_PATIENCE_SECONDS = 3


def warnings_about(runtime: Runtime, caller: Caller, changes: Sequence[PolicyChange]) -> list[str]:
    found: dict[str, None] = {}
    deadline = monotonic() + _PATIENCE_SECONDS
    for warnings in _checks(runtime, caller, changes):
        found |= dict.fromkeys(warnings)
        if len(found) > _MOST_WARNINGS or monotonic() > deadline:
            return [*list(found)[:_MOST_WARNINGS], "There may be more to warn of: not all was checked."]
    return list(found)


def _checks(runtime: Runtime, caller: Caller, changes: Sequence[PolicyChange]) -> Iterator[list[str]]:
    scopes = caller.scopes(Right.VIEW)
    at, below = defaultdict[Namespace, list[Policy]](list), defaultdict[Namespace, list[Policy]](list)
    for policy in with_changes(rulebook(runtime.ledger), changes).policies:
        if any(map(policy.scope.overlaps, scopes)):
            at[policy.namespace].append(policy)
            for depth in range(len(policy.namespace)):
                below[policy.namespace[:depth]].append(policy)
    for policy in filter(None, (change.after for change in changes)):
        levels = policy.namespace
        above = [other for depth in range(len(levels) + 1) for other in at[levels[:depth]]]
        yield disagreements(policy, above + below[levels])
    new = (change.policy for change in changes if change.before is None and change.policy.namespace)
    # A policy may be urgent, so it does not need the upstream.
    with suppress(IcebinError):
        for policy in {policy.scope: policy for policy in new}.values():
            yield list(_misplacement(runtime, caller, policy))


def _misplacement(runtime: Runtime, caller: Caller, policy: Policy) -> Iterator[str]:
    """It is no error, since the namespace may be yet to come."""
    levels = policy.namespace
    prefixes = warehouses_for(runtime, caller, Right.COMPLY, levels, policy.warehouse)
    if all(runtime.upstream.catalog(prefix).namespace_properties(levels) is None for prefix in prefixes):
        yield f"There is no namespace {dotted(levels)}, so the policy {policy.name} covers no live table yet."
