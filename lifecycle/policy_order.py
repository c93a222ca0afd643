"""The order in which to make several changes of policies, each of which is committed on its own.

At no point should a table be protected less than both before and after them all. So first comes whatever
adds protection, from the narrowest policy to the broadest, since the most specific one wins. Then comes
whatever takes some away, from the broadest to the narrowest.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from enum import StrEnum
from typing import Any

from lifecycle.policies import UNSET, DroppedName, Files, Policy
from lifecycle.policy_changes import PolicyChange

_CAUTIOUS_FIRST: list[StrEnum] = [*Files, *DroppedName]


def in_safe_order(changes: Sequence[PolicyChange]) -> list[PolicyChange]:
    """A change that both adds and takes away protection becomes two steps, if others bear on its tables."""
    at = Counter(change.policy.namespace for change in changes)
    below = {namespace[:depth] for namespace in at for depth in range(len(namespace))}
    apart, splittable, between, tightening, loosening = [], [], [], [], []
    for change in changes:
        before, after, namespace = change.before, change.after, change.policy.namespace
        alone = namespace not in below and sum(at[namespace[:n]] for n in range(len(namespace) + 1)) == 1
        if after is None:
            splittable.append((change, change.policy))
        elif alone:
            apart.append(change)
        elif before and (
            before.match != after.match or (before.locked and before.erase_within != after.erase_within)
        ):
            between.append(change)  # It has no halfway state.
        else:
            splittable.append((change, after if before and before.locked else _safer(before, after)))
    splittable.sort(key=lambda pair: _rank(pair[1]))
    for (change, _), halfway in zip(splittable, _level_with_peers(h for _, h in splittable), strict=True):
        before = change.before
        if change.after and _terms(halfway) == _terms(change.after):
            tightening.append(change)
        elif _terms(halfway) == _terms(before):
            loosening.append(change)
        else:
            tightening.append(PolicyChange(before, halfway))
            # The ledger counts a row's versions, and refuses a change that begins from another.
            stored = halfway.changed(version=before.version + 1 if before else 0)
            loosening.append(PolicyChange(stored, change.after))
    # A lock that had to wait still holds back the erase-within of others.
    loosening.sort(key=lambda step: not step.policy.locked)
    return [*reversed(tightening), *between, *apart, *loosening]


def _safer(before: Policy | None, after: Policy) -> Policy:
    """It is unlocked, or the second step could be refused."""

    def said(field: str) -> list[Any]:
        return [value for side in (before, after) if side and (value := getattr(side, field)) is not None]

    return after.changed(
        retain=max(said("retain"), default=None),
        minimum=max(said("minimum"), default=None),
        erase_within=max(within) if len(within := said("erase_within")) == 2 else None,
        files=_most_cautious(said("files")),
        dropped_name=_most_cautious(said("dropped_name")),
        protected=any(said("protected")),
        locked=False,
    )


def _terms(policy: Policy | None) -> list[Any]:
    fields = (name for name in UNSET if name not in ("description", "match", "locked"))
    return [getattr(policy, name) if policy else UNSET[name] for name in fields]


def _rank(policy: Policy) -> tuple[object, timedelta]:
    """The highest goes first. Of equally specific ones the more cautious wins, so it must not come later."""
    return policy.specificity, policy.retain or timedelta(0)


def _level_with_peers(last_first: Iterable[Policy]) -> Iterator[Policy]:
    """No order suits every field, so each begins as cautious as the equally specific ones that follow it."""
    so_far: dict[object, Any] = {}
    for policy in last_first:
        raised = {}
        for field in ("files", "dropped_name"):
            if own := getattr(policy, field):
                peers = policy.namespace, policy.specificity, field
                raised[field] = so_far[peers] = _most_cautious([own, so_far.get(peers, own)])
        yield policy if policy.locked else policy.changed(**raised)


def _most_cautious(choices: list[StrEnum]) -> StrEnum | None:
    return min(choices, key=lambda choice: _CAUTIOUS_FIRST.index(choice), default=None)
