"""The routes of the pages about the whole catalogue: health, models, topics, entities, the vocabulary and users."""

from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request
from fastapi.responses import Response

from understanding.errors import UserError
from understanding.learning.unmapped import find_unmapped_names
from understanding.pipeline.plan import create_plan
from understanding.profile import TopicKind
from understanding.services import model_overview, topic_overview, vocabulary
from understanding.services.backtest import load_last_backtest
from understanding.web import browse, health
from understanding.web.app_state import AppStateParameter
from understanding.web.i18n import translate_error
from understanding.web.permissions import has_permission, require_permission
from understanding.web.reasons import translate_reason
from understanding.web.rendering import render_page

router = APIRouter(include_in_schema=False)

TOPICS_PER_PAGE = 10
HEADLINES_PER_TOPIC = 3
CARD_COUNT = 24
MAX_FACTS = 60
MAX_VOCABULARY_ROWS = 60
UNMAPPED_ITEM_COUNT = 500
"""The unmapped source tags are those of this many recently changed items."""
VOCABULARY_CACHE_TTL_S = 30
"""The rules' ids are part of the cache key, so an editor's change shows at once in every server process."""
RECOMMENDATION_COUNT = 20

PageIndex = Annotated[int, Query(ge=0, lt=2**31)]


@router.get("/health", **require_permission("read"))
def show_health(request: Request, app_state: AppStateParameter, source: str = "") -> Response:
    """Show the backlog, the failures and the category mix. `source` limits the daily mix to one source."""
    return render_page(request, "health", health.build_health_context(app_state, source))


@router.get("/models", **require_permission("read"))
def show_models(request: Request, app_state: AppStateParameter) -> Response:
    """Show each task's versions and losing candidates."""
    return render_page(request, "models", {"tasks": model_overview.list_task_summaries(app_state.workspace)})


@router.get("/model", **require_permission("read"))
def show_model(request: Request, app_state: AppStateParameter, task: str, version: int) -> Response:
    """Show one version with what it would change and, to a user who may promote it, what that would redo."""
    details = model_overview.load_version_details(app_state.workspace, task, version)
    context: dict[str, Any] = {"task": task, "details": details, "preview": None, "refusal": None}
    if details.summary.state != "active" and has_permission(request, "promote"):
        try:
            context["preview"] = model_overview.preview_promotion(app_state.workspace, task, version)
        except UserError as error:
            context["refusal"] = translate_error(error)
    return render_page(request, "model", context)


@router.get("/topics", **require_permission("read"))
def show_topics(
    request: Request, app_state: AppStateParameter, kind: TopicKind = "hot", start: PageIndex = 0
) -> Response:
    """Show the topics of `kind` from the index `start` on, each with its most typical headlines."""
    summaries, topic_count = topic_overview.summarize_topics(
        app_state.workspace, kind, start, TOPICS_PER_PAGE, HEADLINES_PER_TOPIC
    )
    context = {"kind": kind, "summaries": summaries, "start": start, "page_size": TOPICS_PER_PAGE}
    return render_page(request, "topics", context | {"topic_count": topic_count})


@router.get("/topic", **require_permission("read"))
def show_topic(request: Request, app_state: AppStateParameter, id: str) -> Response:
    """Show one topic or tag cluster, with its timeline and its most typical items."""
    return render_page(
        request, "topic", {"summary": topic_overview.summarize_topic(app_state.workspace, id, CARD_COUNT)}
    )


@router.get("/entity", **require_permission("read"))
def show_entity(request: Request, app_state: AppStateParameter, name: str) -> Response:
    """Show the node of the knowledge graph that has the name or alias `name`, with its facts and its newest items."""
    entity = app_state.store.entity(name, limit=MAX_FACTS)
    item_ids = browse.load_page(app_state, browse.ItemList("", "newest", {"node": [entity.name]})).item_ids
    return render_page(
        request, "entity", {"entity": entity, "profiles": app_state.store.get_many(item_ids[:CARD_COUNT])}
    )


@router.get("/vocabulary", **require_permission("read"))
def show_vocabulary(
    request: Request,
    app_state: AppStateParameter,
    view: Literal["tags", "unmapped", "rules"] = "tags",
    q: str = "",
) -> Response:
    """Show one list of the vocabulary, limited to the names that contain `q`."""
    workspace = app_state.workspace
    text = q.strip()
    context = {"view": view, "search_text": text, "unmapped_item_count": UNMAPPED_ITEM_COUNT}

    def is_match(name: str) -> bool:
        return text.casefold() in name.casefold()

    rules = vocabulary.list_rules(workspace)
    rule_ids = tuple(rule.id for rule in rules)
    rows: list[Any]
    match view:
        case "tags":
            list_tags = partial(vocabulary.list_tags_by_use, workspace, text, MAX_VOCABULARY_ROWS)
            rows = app_state.get_cached((view, text, rule_ids), VOCABULARY_CACHE_TTL_S, list_tags)
        case "unmapped":
            list_names = partial(
                find_unmapped_names, create_plan(workspace), None, categories=False, item_count=UNMAPPED_ITEM_COUNT
            )
            names = app_state.get_cached((view, rule_ids), VOCABULARY_CACHE_TTL_S, list_names)
            rows = [unmapped for unmapped in names if is_match(unmapped.name)]
        case "rules":
            rows = [rule for rule in rules if is_match(f"{rule.name} {rule.target_name or ''}")]
    return render_page(request, "vocabulary", context | {"rows": rows[:MAX_VOCABULARY_ROWS]})


@router.get("/user", **require_permission("read"))
def show_user(request: Request, app_state: AppStateParameter, id: str = "", scene: str = "") -> Response:
    """Show what the user `id` would be recommended now, and the last backtest. No impression is recorded."""
    user_id = id.strip()
    store = app_state.store
    recommendations = store.recommend(user_id, RECOMMENDATION_COUNT, scene=scene.strip() or None) if user_id else []
    context = {
        "user_id": user_id,
        "scene": scene,
        "recommendations": recommendations,
        "profiles_by_id": {profile.id: profile for profile in store.get_many(item.id for item in recommendations)},
        "translate_reason": translate_reason,
        "last_backtest": load_last_backtest(app_state.workspace),
    }
    return render_page(request, "user", context)
