"""The HTTP API. Each route is one call of `Store` or of a service.

A route's docstring is its description in the OpenAPI schema. Its `name` is part of its operation id, which generated
clients depend on.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Body, Depends, Path, Query, Request, Response
from pydantic import BaseModel, Field, SkipValidation

from understanding.client import Space, Store
from understanding.components.corrections import CorrectionRequest, ValidatedName
from understanding.errors import Outage
from understanding.learning import promotion
from understanding.pipeline.edits import retry_failures
from understanding.pipeline.plan import create_plan
from understanding.profile import Correction, Profile
from understanding.results import Changes, HiddenItem, Match, Receipt, SearchMatch, SearchOrder
from understanding.services.editing import bulk, corrections
from understanding.services.entity_types import validate_entity_types
from understanding.store import actions, duplicate_groups
from understanding.web.app_state import PROPOSALS_CACHE_KEY, AppStateParameter, get_app_state, resolve_media_urls
from understanding.web.filters import FilterParameters
from understanding.web.permissions import get_user_name, require_permission

router = APIRouter(prefix="/api")

MAX_BATCH_SIZE = 1000
MAX_OFFSET = 10_000
MAX_HEADER_IDS = 50


async def _provide_store(app_state: AppStateParameter) -> Store:
    return app_state.store


StoreParameter = Annotated[Store, Depends(_provide_store)]
Limit = Annotated[int, Query(ge=1, le=MAX_BATCH_SIZE)]
Offset = Annotated[int, Query(ge=0, le=MAX_OFFSET)]
IdList = Annotated[list[str], Body(max_length=MAX_BATCH_SIZE)]
RowList = Annotated[list[SkipValidation[dict[str, Any]]], Body(max_length=MAX_BATCH_SIZE)]
"""Ingestion validates each row, so that one that is not an object fails alone."""


class Profiles(BaseModel):
    """A page of profiles."""

    items: list[Profile]
    next: str | None = Field(None, description="The `after` of the next page, if there may be one.")


class Decision(BaseModel):
    """An editor's decision on the entity type of a name."""

    text: ValidatedName
    type: ValidatedName | None = Field(description="`none` rejects the name, and null removes the decision.")
    last_editor: str | None = Field(
        None,
        description="The editor whose decision the caller saw, or an empty string for an undecided name. "
        "If another editor has decided since, nothing changes.",
    )


def _build_page(request: Request, profiles: Iterable[Profile], next_id: str | None = None) -> Profiles:
    return Profiles(items=[resolve_media_urls(request, profile) for profile in profiles], next=next_id)


@contextmanager
def _record_takedown(
    request: Request, kind: str, details: dict[str, str] | None = None, item_ids: Collection[str] = ()
) -> Iterator[None]:
    """Log the block's takedown, or its undo. It takes effect in the store even if it raises Outage."""

    def record_action() -> None:
        with get_app_state(request).takedown_workspace.begin_write() as db:
            actions.record_action(db, kind, get_user_name(request), details, item_ids)

    try:
        yield
    except Outage:
        record_action()
        raise
    record_action()


@router.post("/items", name="submit", **require_permission("submit"))
def submit_rows(
    store: StoreParameter,
    rows: RowList,
    source: str | None = None,
) -> list[Receipt]:
    """Submit up to 1,000 feed rows. Each gets a receipt, and a bad one fails alone. The next run processes them."""
    return store.submit(rows, source)


@router.get("/items/{id:path}", **require_permission("read"))
def get_item(request: Request, store: StoreParameter, id: str) -> Profile:
    """Get one profile."""
    return resolve_media_urls(request, store.require(id))


@router.get("/items", name="query", **require_permission("read"))
def query_items(
    request: Request, store: StoreParameter, filters: FilterParameters, after: str | None = None, limit: Limit = 100
) -> Profiles:
    """List the profiles that match every filter, in id order."""
    profiles = store.query(after=after, limit=limit, **filters)
    return _build_page(request, profiles, profiles[-1].id if len(profiles) == limit else None)


@router.post("/lookup", name="get_many", **require_permission("read"))
def look_up_items(request: Request, store: StoreParameter, ids: IdList) -> Profiles:
    """Get up to 1,000 profiles by id, in the requested order, leaving out the missing ones."""
    return _build_page(request, store.get_many(ids))


@router.delete("/items/{id:path}", status_code=204, name="delete", **require_permission("delete"))
def delete_item(
    request: Request, app_state: AppStateParameter, response: Response, id: str, duplicates: bool = False
) -> None:
    """Purge an item, and with `duplicates` its whole group. The header `Remaining-Duplicates` lists those left."""
    with app_state.clear_cache_on_exit(), _record_takedown(request, "purge", {"id": id}):
        remaining_ids = Store(app_state.takedown_workspace).delete(id, duplicates=duplicates)
    quoted_ids = [quote(item_id, safe=":") for item_id in remaining_ids[:MAX_HEADER_IDS]]
    response.headers["remaining-duplicates"] = ",".join(quoted_ids)


@router.put("/hidden/{id:path}", **require_permission("delete"))
def hide_item(
    request: Request, app_state: AppStateParameter, id: str, duplicates: bool = False
) -> dict[Literal["remaining_duplicates"], list[str]]:
    """Take an item down reversibly, and with `duplicates` its whole group. It is purged after `grace_days`."""
    workspace = app_state.takedown_workspace
    with app_state.clear_cache_on_exit():
        bulk.hide_items(workspace, [id], get_user_name(request), include_duplicates=duplicates, include_hidden=True)
    with workspace.begin_read() as db:
        return {"remaining_duplicates": sorted(set(duplicate_groups.get_group_members(db, id)) - {id})}


@router.delete("/hidden/{id:path}", status_code=204, **require_permission("delete"))
def unhide_item(request: Request, store: StoreParameter, id: str) -> None:
    """Undo a reversible takedown."""
    with _record_takedown(request, "restore", item_ids=[id]):
        store.unhide(id)


@router.get("/hidden", **require_permission("delete"))
def list_hidden_items(store: StoreParameter, limit: Limit = 100) -> list[HiddenItem]:
    """List the items that have expired or were taken down reversibly, and are not yet purged."""
    return store.hidden_items(limit)


@router.delete("/users/{user:path}", status_code=204, **require_permission("delete"))
def delete_user(request: Request, app_state: AppStateParameter, user: str) -> None:
    """Erase a user's events, age and gender. Their events never load again."""
    with _record_takedown(request, "erase user"):
        Store(app_state.takedown_workspace).delete_users([user])


@router.get("/changes", name="changes", **require_permission("read"))
def list_changes(
    request: Request,
    store: StoreParameter,
    filters: FilterParameters,
    since: str | None = None,
    limit: Limit = 100,
    embeddings: bool = False,
) -> Changes:
    """List the changes after a cursor. A change with no profile is a deletion, unless it is `filtered_out`."""
    page = store.changes(since or None, limit, embeddings=embeddings, **filters)
    for change in page.changes:
        if change.profile:
            resolve_media_urls(request, change.profile)
    return page


@router.get("/search", name="search", **require_permission("read"))
def search_items(
    store: StoreParameter,
    q: str,
    filters: FilterParameters,
    limit: Limit = 10,
    offset: Offset = 0,
    sort: SearchOrder = "relevance",
) -> list[SearchMatch]:
    """Find the items whose words, meaning or images best match `q`. `newest` lists those that have every word."""
    return store.search(q, limit, offset=offset, sort=sort, **filters)


@router.get("/similar/{id:path}", name="similar", **require_permission("read"))
def find_similar_items(
    store: StoreParameter,
    id: str,
    filters: FilterParameters,
    limit: Limit = 10,
    offset: Offset = 0,
    space: Space | None = None,
) -> list[Match]:
    """Find the items that are most similar to one."""
    return store.similar(id, limit, offset=offset, space=space, **filters)


@router.post("/corrections", status_code=201, name="correct", **require_permission("correct"))
def correct_item(request: Request, app_state: AppStateParameter, correction: CorrectionRequest) -> list[Correction]:
    """Correct an item's category, tags, entities or cover."""
    if correction.entities:
        validate_entity_types(app_state.workspace, [entity.type for entity in correction.entities])
    new_corrections = corrections.correct_item(app_state.workspace, correction, get_user_name(request))
    if correction.entities:
        app_state.invalidate_cache(PROPOSALS_CACHE_KEY)
    return new_corrections


@router.get("/corrections", **require_permission("read"))
def list_corrections(store: StoreParameter, id: str | None = None, limit: Limit = 100) -> list[Correction]:
    """List the corrections of one item or of all, newest first."""
    return store.corrections(id or None, limit)


@router.delete("/corrections/{number}", name="undo", **require_permission("correct"))
def undo_correction(
    request: Request, store: StoreParameter, number: Annotated[int, Path(ge=1, lt=2**31)]
) -> Correction:
    """Undo a correction."""
    return store.undo(number, by=get_user_name(request))


@router.get("/review", name="review", **require_permission("read"))
def list_review_queue(
    request: Request, store: StoreParameter, filters: FilterParameters, limit: Limit = 50
) -> Profiles:
    """List the items that most need an editor."""
    return _build_page(request, store.review_queue(limit, **filters))


@router.post("/names", status_code=204, **require_permission("correct"))
def decide_name(request: Request, app_state: AppStateParameter, decision: Decision) -> None:
    """Give a name its entity type in every item, from the next run."""
    if decision.type:
        validate_entity_types(app_state.workspace, [decision.type])
    corrections.decide_name(
        app_state.workspace, decision.text, decision.type, get_user_name(request), decision.last_editor
    )
    app_state.invalidate_cache(PROPOSALS_CACHE_KEY)


@router.post("/retry", name="retry", **require_permission("submit"))
def retry_failed_items(app_state: AppStateParameter, ids: IdList) -> dict[Literal["queued"], int]:
    """Queue the failed stages of these items, or of all if the list is empty."""
    return {"queued": retry_failures(create_plan(app_state.workspace), ids)}


@router.post("/models/{task}/{version}/promote", status_code=204, name="promote", **require_permission("promote"))
def promote_model(request: Request, app_state: AppStateParameter, task: str, version: int) -> None:
    """Activate a model version, and queue its backfill. An earlier version rolls back."""
    promotion.promote_versions(app_state.workspace, {task: version}, get_user_name(request))
