"""The route that runs the doctor's checks with this server's own settings."""

from fastapi import APIRouter

from gateway.doctor.checks import CheckContext
from gateway.doctor.runner import Report, run_checks
from gateway.management.context import CallerDep, Order, RuntimeDep
from lifecycle.access.roles import Right

router = APIRouter(tags=["service"])


@router.post("/doctor")
def doctor(runtime: RuntimeDep, caller: CallerDep, order: Order | None = None) -> Report:
    """Check the installation with this server's settings.

    It answers 200 whatever it finds. A dry run makes no probes.
    """
    caller.require(Right.ADMINISTER)
    return run_checks(CheckContext(runtime.settings, serving=True, dry_run=bool(order and order.dry_run)))
