"""What every management route is given: the process's connections, and who is calling."""

from typing import Annotated

from fastapi import Depends, Request
from pydantic import BaseModel, ConfigDict

from gateway.access.roles import Caller
from lifecycle.deletion import Deletion
from lifecycle.errors import NotFound
from workers.runtime import Runtime


class Order(BaseModel):
    """The body of a request that changes something."""

    model_config = ConfigDict(extra="forbid")

    dry_run: bool = False


async def _runtime(request: Request) -> Runtime:
    runtime: Runtime = request.app.state.runtime
    return runtime


async def _caller(request: Request) -> Caller:
    caller: Caller = request.scope["icebin.caller"]
    return caller


async def _actor(request: Request) -> str:
    return (await _caller(request)).name


Running = Annotated[Runtime, Depends(_runtime)]
Calling = Annotated[Caller, Depends(_caller)]
Actor = Annotated[str, Depends(_actor)]


def deletion_by_id(runtime: Running, deletion_id: str) -> Deletion:
    if (deletion := runtime.ledger.get(Deletion, deletion_id)) is None:
        raise NotFound(f"There is no deletion {deletion_id}. See: icebin list --all")
    return deletion


Addressed = Annotated[Deletion, Depends(deletion_by_id)]
