"""The route that runs the doctor's checks with this server's own settings."""

from fastapi import APIRouter

from gateway.doctor.checks import Patient
from gateway.doctor.examination import Report, examine
from gateway.management.context import Calling, Order, Running
from lifecycle.access.roles import Right

router = APIRouter(tags=["service"])


@router.post("/doctor")
def doctor(runtime: Running, caller: Calling, order: Order | None = None) -> Report:
    """Answers 200 whatever it finds. A dry run makes no probes."""
    caller.require(Right.ADMINISTER)
    return examine(Patient(runtime.settings, serving=True, dry_run=bool(order and order.dry_run)))
