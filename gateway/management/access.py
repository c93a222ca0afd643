"""Routes for API tokens and role bindings."""

from fastapi import APIRouter

router = APIRouter(tags=["access"])
