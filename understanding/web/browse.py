"""The lists of items that Browse shows: their pages, their ids, and an item's neighbours in them."""

import re
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import Connection

from understanding.errors import Message, UserError
from understanding.pipeline.filters import build_filter
from understanding.results import SearchOrder
from understanding.services.editing import bulk
from understanding.store import browsing
from understanding.store.browsing import ArrivalCursor
from understanding.store.filter_fields import ANY_VALUE
from understanding.store.filters import Filter
from understanding.store.sql import sanitize_text
from understanding.taxonomy.class_names import build_validated_filter
from understanding.web.app_state import AppState

PAGE_SIZE = 48
MAX_SEARCH_RESULTS = 4 * PAGE_SIZE
MIN_SEARCH_SCORE = 0.2
MAX_COUNT = 10_000
"""Counting stops here, and the page shows the count as a lower bound."""
_HASHTAG = re.compile(r"[#＃]([^#＃]+)[#＃]?")


class ItemList(NamedTuple):
    """The items that match the filter `arguments`: newest first, or those found by `search_text` in `sort` order."""

    search_text: str
    sort: SearchOrder
    arguments: dict[str, Any]


class ResultPage(NamedTuple):
    """One page of item ids, and the query parameters of the pages beside it, which are empty if there is none."""

    item_ids: list[str]
    total_count: int
    previous_parameters: dict[str, Any]
    next_parameters: dict[str, Any]
    snippets_by_id: dict[str, str | None]
    is_count_capped: bool
    """Whether `total_count` is only a lower bound."""


def load_page(
    app_state: AppState, item_list: ItemList, start: int = 0, before: str = "", after: str = ""
) -> ResultPage:
    """Return a search's matches from the index `start`, or the items beside the cursor `before` or `after`."""
    if item_list.search_text:
        # A search's time grows with its depth, so it goes only as far as this page.
        max_count = min(start + PAGE_SIZE, MAX_SEARCH_RESULTS)
        return _slice_matches(_search_items(app_state, item_list, max_count), start, max_count)
    item_filter = build_validated_filter(item_list.arguments, app_state.workspace)
    with app_state.workspace.begin_read() as db:
        return _list_newest(db, item_filter, _parse_cursor(before), _parse_cursor(after))


def list_all_ids(app_state: AppState, item_list: ItemList) -> list[str]:
    """Return the ids on every page of `item_list`. Raise `UserError` if one action cannot take them."""
    if item_list.search_text:
        item_ids = list(_search_items(app_state, item_list))
        if len(item_ids) > MAX_SEARCH_RESULTS:
            raise UserError(
                Message(
                    "This search has over %(limit)d matches, so not all can be selected. Narrow it with a filter.",
                    limit=MAX_SEARCH_RESULTS,
                )
            )
        return item_ids
    item_filter = build_validated_filter(item_list.arguments, app_state.workspace)
    with app_state.workspace.begin_read() as db:
        item_ids = list(db.scalars(item_filter.select_ids().limit(bulk.MAX_ITEM_COUNT + 1)))
    bulk.validate_item_count(len(item_ids))
    return item_ids


def find_neighbours(app_state: AppState, item_list: ItemList, item_id: str) -> tuple[str | None, str | None]:
    """Return the ids before and after `item_id`. Without a search, the item need not match the filters any more."""
    if item_list.search_text:
        item_ids = [None, *islice(_search_items(app_state, item_list), MAX_SEARCH_RESULTS), None]
        if item_id not in item_ids:
            return None, None
        index = item_ids.index(item_id)
        return item_ids[index - 1], item_ids[index + 1]
    item_filter = build_validated_filter(item_list.arguments, app_state.workspace)
    with app_state.workspace.begin_read() as db:
        cursor = browsing.get_arrival_cursor(db, item_id)
        is_dense = browsing.count_matches(db, item_filter, MAX_COUNT) == MAX_COUNT
        newer_cursors = browsing.list_newest(db, item_filter, 1, after=cursor, is_dense=is_dense)
        older_cursors = browsing.list_newest(db, item_filter, 1, before=cursor, is_dense=is_dense)
    return newer_cursors[0].item_id if newer_cursors else None, older_cursors[0].item_id if older_cursors else None


def find_hashtag(app_state: AppState, search_text: str) -> str | None:
    """Return the tag in `search_text`, if the text is one `#hashtag` and an item has that tag."""
    if not (hashtag := _HASHTAG.fullmatch(search_text)):
        return None
    tag_name = hashtag[1].strip()
    with app_state.workspace.begin_read() as db:
        return tag_name if browsing.count_matches(db, build_filter(tag=tag_name), 1) else None


def _search_items(
    app_state: AppState, item_list: ItemList, max_count: int = MAX_SEARCH_RESULTS
) -> dict[str, str | None]:
    """Return the matching ids in order, each with its snippet if it has one.

    The items whose id is the text come first, with or without a source's prefix. More than `max_count` ids mean
    that the list may be incomplete.
    """
    text, sort, arguments = item_list
    item_filter = build_validated_filter(arguments, app_state.workspace)
    with app_state.workspace.begin_read() as db:
        prefixes = ["", *(f"{source}:" for source in browsing.list_sources(db))]
        exact_ids = browsing.select_matches(db, item_filter, [prefix + sanitize_text(text) for prefix in prefixes])
    # Unlike readers, editors find quarantined items too.
    search_arguments: dict[str, Any] = {"moderation": ANY_VALUE} | arguments
    words = text.strip("#＃ ")
    matches = app_state.store.search(words, max_count + 1, sort=sort, **search_arguments) if words else []
    snippets_by_id: dict[str, str | None] = dict.fromkeys(exact_ids)
    for match in matches:
        if sort == "newest" or match.score >= MIN_SEARCH_SCORE:
            snippets_by_id[match.id] = match.snippet if match.highlights else None
    return snippets_by_id


def _slice_matches(snippets_by_id: dict[str, str | None], start: int, max_count: int) -> ResultPage:
    item_ids = list(snippets_by_id)[:MAX_SEARCH_RESULTS]

    def build_parameters(page_start: int) -> dict[str, Any]:
        return {"start": page_start} if 0 <= page_start < len(item_ids) else {}

    return ResultPage(
        item_ids[start : start + PAGE_SIZE],
        min(len(item_ids), max_count),
        build_parameters(start - PAGE_SIZE),
        build_parameters(start + PAGE_SIZE),
        snippets_by_id,
        is_count_capped=len(snippets_by_id) > max_count,
    )


def _list_newest(
    db: Connection, item_filter: Filter, before: ArrivalCursor | None, after: ArrivalCursor | None
) -> ResultPage:
    total_count = browsing.count_matches(db, item_filter, MAX_COUNT)
    list_cursors = partial(browsing.list_newest, db, item_filter, is_dense=total_count == MAX_COUNT)
    cursors = list_cursors(PAGE_SIZE, before=before, after=after)
    page = ResultPage([cursor.item_id for cursor in cursors], total_count, {}, {}, {}, total_count == MAX_COUNT)
    # For the first page, the count saves two queries that can each cost as much as the page's.
    is_first_page = not (before or after)
    if cursors and not is_first_page and list_cursors(1, after=cursors[0]):
        page.previous_parameters["after"] = _format_cursor(cursors[0])
    if cursors and (total_count > PAGE_SIZE if is_first_page else list_cursors(1, before=cursors[-1])):
        page.next_parameters["before"] = _format_cursor(cursors[-1])
    return page


def _format_cursor(cursor: ArrivalCursor) -> str:
    return f"{cursor.arrived_at!r} {cursor.item_id}"


def _parse_cursor(text: str) -> ArrivalCursor | None:
    if not text:
        return None
    timestamp, _, item_id = text.partition(" ")
    try:
        return ArrivalCursor(float(timestamp), item_id)
    except ValueError:
        raise UserError(
            Message("%(text)r is not a page cursor; use the Previous and Next links", text=text[:60])
        ) from None
