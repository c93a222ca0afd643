"""The route that gives its caller a link into the console."""

from datetime import datetime

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from gateway.access import tickets
from gateway.access.tickets import Purpose
from gateway.management.context import Order, Running
from lifecycle.ledger.store import Ledger, utc_now

router = APIRouter(tags=["access"])

SIGN_IN = "/icebin/sign-in"


class LinkView(BaseModel):
    path: str | None = Field(description="To be put after the gateway's address. Null in a dry run.")
    expires_at: datetime


def new_link(ledger: Ledger, token: str) -> LinkView:
    ticket = tickets.issue(ledger, token, Purpose.LINK)
    return LinkView(path=f"{SIGN_IN}?link={ticket.text}", expires_at=ticket.key.expires_at)


@router.post("/sign-in-links")
def create_link(
    runtime: Running, request: Request, response: Response, order: Order | None = None
) -> LinkView:
    """It signs a browser in with the caller's own token, once."""
    response.headers["cache-control"] = "no-store"
    if order and order.dry_run:
        return LinkView(path=None, expires_at=utc_now() + Purpose.LINK.value)
    return new_link(runtime.ledger, request.headers["authorization"].partition(" ")[2].strip())
