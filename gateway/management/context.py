"""What every management route is given: the process's connections, and who is calling."""

from typing import Annotated

from fastapi import Depends, Request
from pydantic import BaseModel, ConfigDict

from lifecycle.access.roles import Caller, Right
from lifecycle.deletion import Deletion
from lifecycle.errors import NotFound
from lifecycle.ledger.transaction import utc_now
from lifecycle.rules.assessment import assess
from lifecycle.runtime import Runtime


class Order(BaseModel):
    """The body of a request that changes something."""

    model_config = ConfigDict(extra="forbid")

    dry_run: bool = False


async def _runtime(request: Request) -> Runtime:
    runtime: Runtime = request.scope["icebin.runtime"]
    return runtime


async def _caller(request: Request) -> Caller:
    caller: Caller = request.scope["icebin.caller"]
    return caller


RuntimeDep = Annotated[Runtime, Depends(_runtime)]
CallerDep = Annotated[Caller, Depends(_caller)]


def deletion_by_id(runtime: RuntimeDep, caller: CallerDep, deletion_id: str) -> Deletion:
    """Return the deletion in the path, assessed. One that the caller may not see does not exist for them."""
    deletion = runtime.ledger.get(Deletion, deletion_id)
    if deletion is None or not caller.may(Right.VIEW, deletion.scope):
        raise NotFound(f"There is no deletion {deletion_id}. See: icebin list --all")
    return assess(runtime.ledger, deletion, utc_now())


DeletionDep = Annotated[Deletion, Depends(deletion_by_id)]
