"""Routes for API tokens and role bindings."""

from fastapi import APIRouter

from gateway.access import bindings, tokens  # noqa: F401  (declares their tables)

router = APIRouter(tags=["access"])
