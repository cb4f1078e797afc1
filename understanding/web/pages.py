"""The routes of the editors' pages. Every change that a page makes to an item goes through the API."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import RedirectResponse, Response
from starlette.datastructures import QueryParams

from understanding.components.entities.types import list_entity_types
from understanding.errors import UserError
from understanding.learning.proposals import propose_entities
from understanding.pipeline.filters import get_filter_fields
from understanding.pipeline.plan import load_setup
from understanding.results import SearchOrder
from understanding.store import corrections
from understanding.taxonomy.label_schema import LabelSchema
from understanding.web import browse, item, log, review
from understanding.web.app_state import PROPOSALS_CACHE_KEY, AppState, AppStateParameter
from understanding.web.editing_api import MAX_ACTION_ID
from understanding.web.filter_form import build_filter_controls
from understanding.web.filters import FilterParameters
from understanding.web.i18n import translate_error
from understanding.web.permissions import get_user_name, has_permission, require_permission
from understanding.web.rendering import build_url, render_page

router = APIRouter(include_in_schema=False)

MAX_PROPOSALS = 50
PROPOSALS_CACHE_TTL_S = 60
MAX_DECISIONS = 10
MAX_HIDDEN_ITEMS = 192


def _load_label_schema(app_state: AppState) -> LabelSchema:
    with app_state.workspace.begin_read() as db:
        return LabelSchema(load_setup(app_state.workspace, db))


def _build_form_context(app_state: AppState, label_schema: LabelSchema, filters: dict[str, Any]) -> dict[str, Any]:
    """Return the variables of a page's filter form. A refused filter sets `error`, and the form stays as it was."""
    return {
        "filter_arguments": filters,
        "filter_controls": build_filter_controls(app_state, filters),
        "classes": label_schema.taxonomy.all_classes,
        "error": None,
    }


@router.get("/", **require_permission("read"))
def show_browse(
    request: Request,
    app_state: AppStateParameter,
    filters: FilterParameters,
    q: str = "",
    sort: SearchOrder = "relevance",
    before: str = "",
    after: str = "",
    start: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    """Show the items that match the filters, newest first, or the matches of `q` in the order `sort`."""
    item_list = browse.ItemList(q.strip(), sort, filters)
    if tag_name := browse.find_hashtag(app_state, item_list.search_text):
        return RedirectResponse(build_url(request, **filters | {"tag": tag_name}), 303)
    context = _build_form_context(app_state, _load_label_schema(app_state), filters)
    context |= {"search_text": item_list.search_text, "sort": sort}
    try:
        result_page = browse.load_page(app_state, item_list, start, before, after)
    except UserError as error:
        return render_page(request, "browse", context | {"error": translate_error(error)}, 400)
    context |= {
        "list_address": f"/?{request.url.query}",
        "result_page": result_page,
        "grace_days": app_state.workspace.settings.grace_days,
        "profiles": app_state.store.get_many(result_page.item_ids),
    }
    return render_page(request, "browse", context)


@router.get("/item", **require_permission("read"))
def show_item(
    request: Request, app_state: AppStateParameter, id: str, list_address: Annotated[str, Query(alias="list")] = ""
) -> Response:
    """Show the item `id`, with each component's fragment. `list` is the path and query of the page that led to it."""
    label_schema = _load_label_schema(app_state)
    context = item.build_item_context(app_state, label_schema, id)
    list_path, _, list_query = list_address.partition("?")
    list_parameters = QueryParams(list_query)
    neighbour_ids: tuple[str | None, str | None] = (None, None)
    if list_path == "/":
        # A shared link may name a class or a pool that has been removed since.
        with suppress(UserError):
            neighbour_ids = browse.find_neighbours(app_state, _parse_item_list(list_parameters), id)
    context |= {
        "classes": label_schema.taxonomy.all_classes,
        "list_address": list_address,
        "list_path": "/review" if list_path == "/review" else "/",
        "list_parameters": {name: list_parameters.getlist(name) for name in list_parameters},
        "neighbour_ids": neighbour_ids,
    }
    return render_page(request, "item", context)


def _parse_item_list(parameters: QueryParams) -> browse.ItemList:
    values_by_name = {name: list(filter(None, parameters.getlist(name))) for name in get_filter_fields()}
    filters = {name: values for name, values in values_by_name.items() if values}
    sort: SearchOrder = "newest" if parameters.get("sort") == "newest" else "relevance"
    return browse.ItemList(parameters.get("q", "").strip(), sort, filters)


@router.get("/review", **require_permission("read"))
def show_review(request: Request, app_state: AppStateParameter, filters: FilterParameters) -> Response:
    """Show the next items to review, and claim them if the user may correct them."""
    label_schema = _load_label_schema(app_state)
    context = _build_form_context(app_state, label_schema, filters)
    editor_name = get_user_name(request) if has_permission(request, "correct") else None
    try:
        context |= review.build_review_context(app_state, label_schema, filters, editor_name)
    except UserError as error:
        return render_page(request, "review", context | {"error": translate_error(error)}, 400)
    return render_page(request, "review", context | {"list_address": f"/review?{request.url.query}"})


@router.get("/review/names", **require_permission("read"))
def show_names(request: Request, app_state: AppStateParameter) -> Response:
    """Show the proposed entity names, and the latest decisions on them."""
    proposals = app_state.get_cached(
        PROPOSALS_CACHE_KEY,
        PROPOSALS_CACHE_TTL_S,
        lambda: propose_entities(app_state.workspace, quick=True)[:MAX_PROPOSALS],
    )
    with app_state.workspace.begin_read() as db:
        decisions = corrections.list_recent_decisions(db, MAX_DECISIONS)
        entity_types = list_entity_types(load_setup(app_state.workspace, db))
    context = {"proposals": proposals, "decisions": decisions, "entity_types": entity_types}
    return render_page(request, "names", context | {"editor_name": get_user_name(request)})


@router.get("/log", **require_permission("read"))
def show_log(
    request: Request,
    app_state: AppStateParameter,
    editor: str = "",
    before: Annotated[int | None, Query(ge=1, le=MAX_ACTION_ID)] = None,
) -> Response:
    """Show who did what, newest first."""
    entries = log.list_log_entries(app_state.workspace, editor, before)
    context = {"entries": entries, "editor_name": editor, "has_more": len(entries) == log.PAGE_SIZE}
    return render_page(request, "log", context)


@router.get("/hidden", **require_permission("delete"))
def show_hidden_items(request: Request, app_state: AppStateParameter) -> Response:
    """Show the items that are hidden and not yet purged."""
    return render_page(request, "hidden", {"hidden_items": app_state.store.hidden_items(MAX_HIDDEN_ITEMS)})


@router.get("/docs", **require_permission("read"))
def show_api(request: Request) -> Response:
    """Show the API's reference."""
    return render_page(request, "api", {"schema": request.app.openapi()})
