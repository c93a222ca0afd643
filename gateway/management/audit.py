"""Routes for the audit log."""

from fastapi import APIRouter

router = APIRouter(tags=["audit"])
