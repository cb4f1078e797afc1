"""The route that returns a row's profile while its author waits."""

from typing import Annotated, Any

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Body

from understanding.profile import Profile
from understanding.web.api import StoreParameter
from understanding.web.permissions import require_permission

router = APIRouter(prefix="/api")


@router.post("/analyze", **require_permission("submit"))
async def analyze_item(
    store: StoreParameter, row: Annotated[dict[str, Any], Body()], source: str | None = None
) -> Profile:
    """Return the profile of one feed row, and store nothing. The status is 429 while too many rows are in progress."""
    # The default limiter has 40 threads for all of Airflow's routes, and would queue the requests that must get 429.
    return await to_thread.run_sync(store.analyze_item, row, source, limiter=CapacityLimiter(1))
