"""The route that shows the reference index's status."""

from typing import Annotated

from fastapi import APIRouter, Query

from gateway.management.context import CallerDep, RuntimeDep
from lifecycle.service.index_status import IndexReport, report_index

router = APIRouter(tags=["service"])


@router.get("/index")
def show_index(
    runtime: RuntimeDep,
    caller: CallerDep,
    limit: Annotated[int, Query(ge=0, le=1000, description="How many problems to list.")] = 100,
) -> IndexReport:
    """Show how current the reference index is, and the tables and namespaces that it could not read."""
    return report_index(runtime, caller, limit)
