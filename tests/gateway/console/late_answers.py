"""A restore whose rename the upstream carries out only after Icebin has stopped waiting."""

from lifecycle.service.reconcile import reconcile
from tests.support.keys import let_time_pass


def leave_renames_unanswered(stack, times=1):
    stack.wire.fail("POST", "/rename", status=504, times=times)


def settle(stack, *landing):
    """Carry out the renames of these deletions after all, and let the reconciler find out about every one."""
    for deletion in map(stack.deletion, landing):
        names = {"source": deletion.parked.to_json(), "destination": deletion.restore_target.to_json()}
        stack.request("POST", "/v1/tables/rename", names, base=stack.upstream_url).ok()
    let_time_pass(stack)
    reconcile(stack.runtime)
