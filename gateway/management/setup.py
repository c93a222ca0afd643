"""Routes for exporting and applying the setup."""

from fastapi import APIRouter

router = APIRouter(tags=["setup"])
