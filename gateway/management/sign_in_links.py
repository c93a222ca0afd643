"""The route that gives its caller a link into the console."""

from datetime import datetime
from typing import Self

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from gateway.management.context import Order, Running
from lifecycle.access.tickets import Purpose, Ticket
from lifecycle.ledger.reading import utc_now
from lifecycle.service.access import issue_sign_in_link

router = APIRouter(tags=["access"])

SIGN_IN = "/icebin/sign-in"


class LinkView(BaseModel):
    path: str | None = Field(description="To be put after the gateway's address. Null in a dry run.")
    expires_at: datetime

    @classmethod
    def of(cls, ticket: Ticket) -> Self:
        return cls(path=f"{SIGN_IN}?link={ticket.text}", expires_at=ticket.key.expires_at)


@router.post("/sign-in-links")
def create_link(
    runtime: Running, request: Request, response: Response, order: Order | None = None
) -> LinkView:
    """It signs a browser in with the caller's own token, once."""
    response.headers["cache-control"] = "no-store"
    if order and order.dry_run:
        return LinkView(path=None, expires_at=utc_now() + Purpose.LINK.value)
    token = request.headers["authorization"].partition(" ")[2].strip()
    return LinkView.of(issue_sign_in_link(runtime.ledger, token))
