"""The routes of the HTTP API for actions on many items, the log of who did what, and skipping in the review queue."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from understanding.components.corrections import MAX_VALUES_PER_FIELD, ModerationRequest, ValidatedName
from understanding.results import EditorAction, SearchOrder
from understanding.services.editing import bulk, review
from understanding.store import actions
from understanding.web import browse
from understanding.web.api import Limit
from understanding.web.app_state import AppStateParameter
from understanding.web.filters import FilterParameters
from understanding.web.permissions import get_user_name, require_permission

router = APIRouter(prefix="/api")

MAX_ACTION_ID = 2**31 - 1
ActionId = Annotated[int, Path(ge=1, le=MAX_ACTION_ID)]


class BulkCorrection(BaseModel):
    """The same values for many items."""

    model_config = ConfigDict(extra="forbid")

    ids: list[str]
    category: str | list[str] | None = None
    add_tags: list[ValidatedName] = Field([], max_length=MAX_VALUES_PER_FIELD)
    remove_tags: list[ValidatedName] = Field([], max_length=MAX_VALUES_PER_FIELD)
    moderation: ModerationRequest | None = None


class BulkTakedown(BaseModel):
    """The items to take down reversibly."""

    model_config = ConfigDict(extra="forbid")

    ids: list[str]
    duplicates: bool = Field(False, description="Whether to take down their duplicates too.")


@router.get("/actions", **require_permission("read"))
def list_actions(
    app_state: AppStateParameter,
    editor: str | None = None,
    before: Annotated[int | None, Query(ge=1, le=MAX_ACTION_ID)] = None,
    limit: Limit = 100,
) -> list[EditorAction]:
    """List who did what, newest first. For the next page, pass the last id as `before`."""
    with app_state.workspace.begin_read() as db:
        return actions.list_actions(db, limit, editor_name=editor, before=before)


@router.get("/selection", **require_permission("read"))
def select_item_ids(
    app_state: AppStateParameter, filters: FilterParameters, q: str = "", sort: SearchOrder = "relevance"
) -> list[str]:
    """List the ids of the items that Browse shows for the filters and `q`, as the `ids` of an action."""
    return browse.list_all_ids(app_state, browse.ItemList(q.strip(), sort, filters))


@router.post("/actions/corrections", status_code=201, **require_permission("correct"))
def correct_items(request: Request, app_state: AppStateParameter, correction: BulkCorrection) -> EditorAction:
    """Correct up to 10,000 items as one action. Missing and hidden items are left out."""
    values = correction.model_dump(exclude={"ids"})
    return bulk.correct_items(app_state.workspace, correction.ids, values, get_user_name(request))


@router.delete("/actions/corrections/{number}", **require_permission("correct"))
def undo_corrections(request: Request, app_state: AppStateParameter, number: ActionId) -> EditorAction:
    """Undo all corrections of an action."""
    return bulk.undo_corrections(app_state.workspace, number, get_user_name(request))


@router.post("/actions/takedowns", status_code=201, **require_permission("delete"))
def hide_items(request: Request, app_state: AppStateParameter, takedown: BulkTakedown) -> EditorAction:
    """Take up to 10,000 items down reversibly, as one action."""
    with app_state.clear_cache_on_exit():
        return bulk.hide_items(
            app_state.takedown_workspace, takedown.ids, get_user_name(request), include_duplicates=takedown.duplicates
        )


@router.delete("/actions/takedowns/{number}", **require_permission("delete"))
def undo_takedown(request: Request, app_state: AppStateParameter, number: ActionId) -> EditorAction:
    """Restore the items that an action took down."""
    return bulk.undo_hiding(app_state.workspace, number, get_user_name(request))


@router.put("/review/skips/{id:path}", status_code=204, **require_permission("correct"))
def skip_review_item(request: Request, app_state: AppStateParameter, id: str) -> None:
    """Keep an item off your Review page for a day."""
    review.skip_review_item(app_state.workspace, id, get_user_name(request))


@router.delete("/review/skips", status_code=204, **require_permission("correct"))
def undo_review_skips(request: Request, app_state: AppStateParameter, id: str | None = None) -> None:
    """Return the skipped item `id` to your Review page, or all skipped items."""
    review.undo_skips(app_state.workspace, get_user_name(request), id)
