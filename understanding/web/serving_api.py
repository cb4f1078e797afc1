"""The HTTP routes that an app's feed calls: recommendations, ranking, events, pools, probing and topics.

The conventions are those of `understanding.web.api`.
"""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from understanding.client import Store
from understanding.results import Assignment, Match, PoolMember, ProbeReport, ProbeTurn, Receipt, Recommendation, Topic
from understanding.web.api import MAX_BATCH_SIZE, IdList, Limit, RowList, StoreParameter
from understanding.web.app_state import to_public_url
from understanding.web.filters import FilterParameters
from understanding.web.permissions import require_permission

router = APIRouter(prefix="/api")

MAX_SESSION_IDS = 10_000
MAX_PROBE_BUDGET = 10**9

Age = Annotated[float | None, Query(ge=0, le=150)]
Budget = Annotated[int, Query(ge=1, le=MAX_PROBE_BUDGET)]
QueryList = Annotated[list[str] | None, Query(max_length=MAX_BATCH_SIZE)]


class Session(BaseModel):
    """What the app knows of the user's session."""

    model_config = ConfigDict(extra="forbid")

    exclude_ids: list[str] = Field([], max_length=MAX_SESSION_IDS, description="Items to omit, such as earlier pages.")
    clicked_ids: list[str] = Field([], max_length=MAX_BATCH_SIZE, description="The session's clicks, oldest first.")
    interests: list[str] = Field([], description="The names of tags or classes that the user chose.")


def _recommend_items(request: Request, store: Store, user: str, limit: int, **options: Any) -> list[Recommendation]:
    return [
        recommendation.model_copy(update={"cover": to_public_url(request, recommendation.cover)})
        for recommendation in store.recommend(user, limit, **options)
    ]


@router.get("/recommend/{user:path}", name="recommend", **require_permission("read"))
def recommend_items(
    request: Request,
    store: StoreParameter,
    user: str,
    filters: FilterParameters,
    limit: Limit = 10,
    scene: str | None = None,
    age: Age = None,
    gender: str | None = None,
    exclude_ids: QueryList = None,
    clicked_ids: QueryList = None,
    interests: QueryList = None,
) -> list[Recommendation]:
    """Recommend items to a user, who may be new, each with its reason."""
    session = {"exclude_ids": exclude_ids or (), "clicked_ids": clicked_ids or (), "interests": interests or ()}
    return _recommend_items(request, store, user, limit, scene=scene, age=age, gender=gender, **session, **filters)


@router.post("/recommend/{user:path}", **require_permission("read"))
def recommend_for_session(
    request: Request,
    store: StoreParameter,
    user: str,
    session: Session,
    filters: FilterParameters,
    limit: Limit = 10,
    scene: str | None = None,
    age: Age = None,
    gender: str | None = None,
) -> list[Recommendation]:
    """Recommend items as the GET route does, with the lists that are too long for a URL in the body."""
    options = session.model_dump() | filters
    return _recommend_items(request, store, user, limit, scene=scene, age=age, gender=gender, **options)


@router.post("/rank/{user:path}", **require_permission("read"))
def rank_items(store: StoreParameter, user: str, ids: IdList, scene: str | None = None) -> list[Match]:
    """Sort up to 1,000 candidates for a user, best first. Unknown and blocked items are left out."""
    return store.rank(user, ids, scene=scene)


@router.post("/features/{user:path}", **require_permission("read"))
def compute_features(
    store: StoreParameter,
    user: str,
    ids: IdList,
    scene: str | None = None,
    device: str | None = None,
    version: int | None = None,
) -> list[dict[str, Any]]:
    """Get the features of the training file for a user and up to 1,000 candidates, with one row for each item."""
    return store.features(user, ids, scene=scene, device=device, version=version).to_dicts()


@router.post("/events", **require_permission("submit"))
def record_events(
    store: StoreParameter,
    events: RowList,
    source: str | None = None,
) -> list[Receipt]:
    """Record up to 1,000 events, which count in their users' next requests. A bad one fails alone."""
    return store.record_events(events, source)


@router.get("/assignment/{user:path}", **require_permission("read"))
def get_assignment(store: StoreParameter, user: str) -> Assignment | None:
    """Get a user's arm in the experiment, with a new request id. It is null if no experiment is set."""
    return store.assignment(user)


@router.get("/pools/{name:path}", **require_permission("read"))
def list_pool_items(
    store: StoreParameter, name: str, limit: Annotated[int | None, Query(ge=1, lt=2**31)] = None
) -> list[PoolMember]:
    """List the items of a pool, best first."""
    return store.pool(name, limit)


@router.get("/probe-queue", **require_permission("read"))
def preview_probe_queue(
    store: StoreParameter,
    filters: FilterParameters,
    response: Response,
    budget: Budget,
    target: str | None = None,
    scene: str | None = None,
    seed: int | None = None,
) -> list[ProbeTurn]:
    """Get the allocation that a POST would make, and record nothing."""
    turns = store.probe_queue(budget, target=target, scene=scene, seed=seed, dry_run=True, **filters)
    _set_unspent_budget(response, budget, turns)
    return turns


@router.post("/probe-queue", **require_permission("submit"))
def allocate_probe_budget(
    store: StoreParameter,
    filters: FilterParameters,
    response: Response,
    budget: Budget,
    target: str | None = None,
    scene: str | None = None,
    seed: int | None = None,
) -> list[ProbeTurn]:
    """Allocate a budget of impressions among the items that have had few. `Unspent-Budget` gives the remainder."""
    turns = store.probe_queue(budget, target=target, scene=scene, seed=seed, **filters)
    _set_unspent_budget(response, budget, turns)
    return turns


def _set_unspent_budget(response: Response, budget: int, turns: list[ProbeTurn]) -> None:
    response.headers["Unspent-Budget"] = str(budget - sum(turn.exposures for turn in turns))


@router.get("/probe-report", **require_permission("read"))
def get_probe_report(store: StoreParameter) -> ProbeReport:
    """Compare items' first predictions with their realised rates, beside random allocation."""
    return store.probe_report()


@router.get("/topics", **require_permission("read"))
def list_topics(store: StoreParameter, kind: Literal["long", "recent", "hot", "cluster"] | None = None) -> list[Topic]:
    """List the topics of one kind, or all topics except the tag clusters, by descending heat and then size."""
    return store.clusters() if kind == "cluster" else store.topics(kind)


@router.get("/topics/{id:path}", **require_permission("read"))
def list_topic_members(store: StoreParameter, id: str, limit: Limit = 50) -> list[Match]:
    """List the items of a topic or a tag cluster, by descending membership."""
    return store.members(id, limit)
