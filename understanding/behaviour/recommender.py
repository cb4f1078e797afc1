"""Serves recommendations: builds a user's request, has its candidates scored, and assembles the final list."""

import random
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import Connection

from content_models.ranking.recall.event_index import Feedback
from understanding.behaviour.archive import EventArchive
from understanding.behaviour.event_columns import parse_age, parse_gender
from understanding.behaviour.event_recording import is_anonymous_id, load_recent_events
from understanding.behaviour.experiment import (
    assign_arm,
    create_assignment,
    create_request_id,
    load_arm_versions,
    validate_experiment,
)
from understanding.behaviour.item_cache import ItemCache
from understanding.behaviour.list_builder import ListBuilder, ListOptions
from understanding.behaviour.recall_files import RecallIndexReader
from understanding.behaviour.rules import ActiveRules, build_condition, compile_rules
from understanding.behaviour.scoring import (
    CandidateScorer,
    RankingVersions,
    ScoredCandidate,
    ScoringRequest,
    ScoringResult,
    load_ranking_versions,
)
from understanding.behaviour.user_history import HistoryEvent, UserHistory
from understanding.behaviour.users import UserContext, UserDirectory
from understanding.errors import UserError
from understanding.profile import Profile
from understanding.results import ArmName, Recommendation
from understanding.serving_settings import ArmSettings
from understanding.store import erased_users
from understanding.store.cover_selection import sample_cover
from understanding.store.filter_fields import ANY_VALUE, list_alternatives
from understanding.store.filters import Filter
from understanding.store.models import ModelVersion
from understanding.store.recorded_events import EventValues
from understanding.store.workspace import Workspace
from understanding.taxonomy.regions import resolve_region

MAX_INTERESTS = 20


class Session(NamedTuple):
    """What the caller knows of the user, for one request. None of it is stored."""

    excluded_ids: Sequence[str]
    clicked_ids: Sequence[str]
    """Oldest first."""
    interests: Sequence[str]


class _Arm(NamedTuple):
    """The user's arm. Outside an experiment it has no name, and changes no setting."""

    name: ArmName | None
    settings: ArmSettings
    version_by_task: dict[str, ModelVersion]


class Recommender:
    """Serves recommendations and rankings from cached items, users and models.

    Thread-safe. A method that takes `db`, and the attributes, may be used only within `begin_request`.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._settings = workspace.settings
        self._lock = threading.Lock()
        self._users = UserDirectory(EventArchive(workspace.settings))
        self._recall_index = RecallIndexReader(workspace)
        self._active_versions: RankingVersions | None = None
        self._rng = random.Random()
        try:
            self._default_regions = _resolve_user_regions(self._settings.default_region)
        except UserError as error:
            raise UserError(f"Setting default_region: {error}") from None
        self.item_cache = ItemCache(workspace)
        self.scorer = CandidateScorer(workspace, self.item_cache, self._users)
        self._list_builder = ListBuilder(self._settings, self.item_cache, self.scorer)
        self._arms_by_name: dict[ArmName | None, _Arm] = {None: _Arm(None, ArmSettings(), {})}
        rules = compile_rules(workspace, self._settings.rules)
        arms = self._settings.experiment.arms if self._settings.experiment else {}
        self._rules_by_arm = {None: rules} | {
            arm_name: rules + compile_rules(workspace, arm.rules) for arm_name, arm in arms.items()
        }

    def get_user_context(
        self, user_id: str, scene: str | None, age: float | None, gender: str | None, region: object = None
    ) -> UserContext:
        """Return the context of a request. `age`, `gender` and `region`, if set, override the user's stored values.

        `region` is a code or a name, or a list of them.
        """
        with self._workspace.begin_read() as db:
            if erased_users.find_erased_ids(db, [user_id]):
                user_id = ""  # no model knows this id, so what was learned about an erased user is not used
            recent_events = load_recent_events(db, user_id)
        with self._lock:
            self._recall_index.refresh_archive()
            stored_user = self._users.get_user(user_id)
        recorded_region = _find_latest_value(recent_events, "region")
        stored_regions = () if is_anonymous_id(user_id) else stored_user.regions
        known_regions = (recorded_region,) if recorded_region else stored_regions
        return UserContext(
            id=user_id,
            age=parse_age(age) or _find_latest_value(recent_events, "age") or stored_user.age,
            gender=parse_gender(gender) or _find_latest_value(recent_events, "gender") or stored_user.gender,
            regions=_resolve_user_regions(region) or known_regions or self._default_regions,
            scene=scene,
            recent_events=recent_events,
        )

    def rank_items(self, user: UserContext, item_ids: Sequence[str]) -> list[tuple[Profile, float]]:
        """Return (profile, score) for each of `item_ids` that is live and not blocked, by descending score."""
        with self.begin_request() as db:
            request = self.build_request(db, user)
            rules = self._get_list_options(request, self._get_arm(db, user)).rules
            stored_items = self.item_cache.get_items(db, item_ids)
            items = [item for item in stored_items if not item.profile.is_quarantined and not rules.is_blocked(item)]
            scores = self.scorer.score_items(db, request, items).tolist()
            scored_profiles = [
                (item.profile, rules.boost_score(item, score)) for item, score in zip(items, scores, strict=True)
            ]
        return sorted(scored_profiles, key=lambda scored_profile: -scored_profile[1])

    def recommend_items(
        self, user: UserContext, limit: int, item_filter: Filter, session: Session
    ) -> list[Recommendation]:
        """Return up to `limit` items that `user` has not seen and that match `item_filter`."""
        if len(session.interests) > MAX_INTERESTS:
            raise UserError(f"interests takes up to {MAX_INTERESTS} names, not {len(session.interests):,}")
        click_time = time.time()
        clicks = [HistoryEvent(item_id, click_time, Feedback.ENGAGED) for item_id in reversed(session.clicked_ids)]
        with self.begin_request() as db:
            arm = self._get_arm(db, user)
            if arm.settings.pool is not None:
                pool_condition = build_condition("pool", [arm.settings.pool])
                item_filter = replace(item_filter, conditions=(*item_filter.conditions, pool_condition))
            request = self.build_request(db, user)
            request = replace(
                request,
                history=request.history.add_events(clicks) if clicks else request.history,
                item_filter=item_filter,
                excluded_ids=frozenset(session.excluded_ids),
            )
            options = replace(self._get_list_options(request, arm), interests=session.interests)
            selected, _ = self._list_builder.build_list(db, request, limit, options)
        request_id = self._create_request_id(user)
        return [self._to_recommendation(candidate, request.versions.label, request_id) for candidate in selected]

    @contextmanager
    def begin_request(self) -> Iterator[Connection]:
        """Yield a connection, while holding the lock, after bringing the cached items up to date."""
        with self._lock, self._workspace.begin_read() as db:
            self.item_cache.apply_changes(db)
            yield db

    def build_request(self, db: Connection, user: UserContext) -> ScoringRequest:
        """Return a request with the current log, the history of `user` up to now, and the models of the user's arm."""
        snapshot = self._recall_index.get_snapshot()
        history = UserHistory.from_log(snapshot.log, user.id)
        if item_events := [event for event in user.recent_events if "item" in event]:
            history = history.add_events(
                HistoryEvent(event["item"], event["time"], event["feedback"]) for event in item_events
            )
        arm = self._get_arm(db, user)
        active_versions = self._load_active_versions(db)
        versions = RankingVersions(
            fusion=arm.version_by_task.get("fusion", active_versions.fusion),
            ranker=arm.version_by_task.get("clicks") or arm.version_by_task.get("rating") or active_versions.ranker,
        )
        return ScoringRequest(
            user, history, snapshot, versions, action_weights=arm.settings.action_weights, live_time=time.time()
        )

    def build_list(
        self, db: Connection, request: ScoringRequest, limit: int
    ) -> tuple[list[ScoredCandidate], ScoringResult]:
        """Return the final list of `request` outside any experiment, and the candidates that it was assembled from."""
        options = self._get_list_options(request, self._arms_by_name[None])
        return self._list_builder.build_list(db, request, limit, options)

    def _load_active_versions(self, db: Connection) -> RankingVersions:
        """Return the same objects until another version is active, since each object reads its config from disk."""
        versions = load_ranking_versions(db, self._settings)
        if self._active_versions is None or self._active_versions != versions:
            self._active_versions = versions
        return self._active_versions

    def _get_arm(self, db: Connection, user: UserContext) -> _Arm:
        experiment = self._settings.experiment
        arm_name = assign_arm(experiment, user.id) if experiment else None
        if experiment and arm_name and arm_name not in self._arms_by_name:
            validate_experiment(db, self._settings)
            version_by_task = load_arm_versions(db, self._settings, arm_name)
            self._arms_by_name[arm_name] = _Arm(arm_name, experiment.arms[arm_name], version_by_task)
        return self._arms_by_name[arm_name]

    def _get_list_options(self, request: ScoringRequest, arm: _Arm) -> ListOptions:
        request_time = time.time() if request.snapshot.replay_cutoff is None else request.snapshot.time
        return ListOptions(
            rules=ActiveRules.from_rules(self._rules_by_arm[arm.name], request.user.scene, request_time),
            probe_share=self._settings.probe_share if arm.settings.probe_share is None else arm.settings.probe_share,
            probe_version=arm.version_by_task.get("probe"),
        )

    def _create_request_id(self, user: UserContext) -> str:
        """Return an id of the user's arm, unless the team's own ranker serves that arm."""
        if not self._settings.experiment:
            return create_request_id()
        assignment = create_assignment(self._settings.experiment, user.id)
        return create_request_id() if assignment.external else assignment.request_id

    def _to_recommendation(
        self, candidate: ScoredCandidate, version_label: str | None, request_id: str
    ) -> Recommendation:
        profile = candidate.item.profile
        return Recommendation(
            id=profile.id,
            title=profile.headline,
            kind=profile.kind,
            score=float(f"{candidate.score:.4g}"),
            reason=candidate.reason,
            cover=self._select_cover(profile),
            model=version_label,
            request_id=request_id,
        )

    def _select_cover(self, profile: Profile) -> str | None:
        if profile.covers:
            return sample_cover(profile.covers, profile.behaviour, self._rng).uri
        is_rejected = any(image.uri == profile.cover for image in profile.images)  # such as a QR code or a banner
        return None if is_rejected else profile.cover


def _resolve_user_regions(region: object) -> tuple[str, ...]:
    """Return the codes of `region`, which is None, a name or a list of names. `ANY_VALUE` stands for all regions."""
    names = [str(name) for name in list_alternatives(region) if name]
    return tuple(name if name == ANY_VALUE else resolve_region(name) for name in names)


def _find_latest_value(events: Sequence[EventValues], column: str) -> Any:
    return next((event[column] for event in events if column in event), None)
