"""`Store`, the Python interface to profiles and vectors."""

# Some annotations name types that are imported lazily. Evaluating them would make `inspect.signature` raise NameError.
from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal, NamedTuple, Self, Unpack

from sqlalchemy import Connection

from understanding.errors import InvalidSettingsError, Message, NotFound, UserError
from understanding.item import Item
from understanding.pipeline.filters import FilterArguments, validate_pool_name
from understanding.profile import Correction, LabelTask, ModerationStatus, Profile, PublisherKind, PublisherRates
from understanding.results import (
    Assignment,
    Changes,
    HiddenItem,
    Match,
    Neighbourhood,
    PoolMember,
    ProbeReport,
    ProbeTurn,
    Receipt,
    Recommendation,
    RunResult,
    SearchMatch,
    SearchOrder,
    Topic,
)
from understanding.services.gc_control import reduce_gc_frequency
from understanding.settings import resolve_home, validate_source_name
from understanding.store import (
    changes,
    corrections,
    duplicate_groups,
    items,
    pools,
    profiles,
    publishers,
    topics,
    visibility,
    visibility_transitions,
)
from understanding.store.filter_fields import Range
from understanding.store.filters import Filter
from understanding.store.workspace import Workspace
from understanding.taxonomy.class_names import build_validated_filter, validate_pool_category
from understanding.video.subtitles import format_subtitles

if TYPE_CHECKING:
    import numpy as np
    import polars as pl
    import pyarrow as pa

    from understanding.behaviour.backtest_report import BacktestReport
    from understanding.behaviour.feature_server import FeatureServer
    from understanding.behaviour.recommender import Recommender
    from understanding.services.analysis import Analyzer
    from understanding.services.export.exporter import Manifest
    from understanding.services.labelling.report import LabellingReport

__all__ = [
    "Embeddings",
    "Match",
    "Neighbourhood",
    "PoolMember",
    "ProbeReport",
    "ProbeTurn",
    "Profile",
    "Range",
    "Recommendation",
    "SearchMatch",
    "Store",
    "Topic",
]

Space = Literal["text", "picture", "video"]


class Embeddings(NamedTuple):
    """The vectors of items in one space."""

    ids: list[str]
    vectors: np.ndarray
    """float32 [items, width], with L2-normalised rows."""
    version: str | None
    """Vectors of different versions cannot be compared."""


class Store:
    """The workspace at `home`, by default `UNDERSTANDING_HOME`. Thread-safe.

    Every method with `**filters` takes those of `FilterArguments`, and those of the installed components.
    """

    def __init__(self, home: Path | str | Workspace | None = None) -> None:
        self._home = home.settings.home if isinstance(home, Workspace) else resolve_home(home)
        # Takedowns must work with invalid settings. Every other method opens the workspace again, and so raises.
        self._open_workspace: Workspace | None = None
        self._open_recommender: tuple[Workspace, Recommender] | None = None
        self._open_analyzer: tuple[Workspace, Analyzer] | None = None
        self._analyzer_lock = threading.Lock()
        self._feature_server: FeatureServer | None = None
        with suppress(InvalidSettingsError):
            self._open_workspace = home if isinstance(home, Workspace) else Workspace(home)

    def get(self, id: str) -> Profile | None:
        """Return the profile of `id`, or None if the item is unknown or was taken down."""
        return next(iter(self.get_many([id])), None)

    def require(self, id: str) -> Profile:
        """Return the profile of `id`, or raise `NotFound` with the reason why there is none."""
        if profile := self.get(id):
            return profile
        with self._workspace.begin_read() as db:
            raise _build_not_found_error(db, str(id))

    @reduce_gc_frequency()
    def get_many(self, ids: Iterable[str]) -> list[Profile]:
        """Return the profiles of `ids` in that order, leaving out the missing ones."""
        requested_ids = _to_id_list(ids)
        with self._workspace.begin_read() as db:
            return self._load_profile_list(db, requested_ids)

    @reduce_gc_frequency()
    def query(
        self, *, after: str | None = None, limit: int | None = None, **filters: Unpack[FilterArguments]
    ) -> list[Profile]:
        """Return the profiles that match `filters`, in id order. For the next page, pass the last id as `after`."""
        item_filter = self._build_filter(filters)
        with self._workspace.begin_read() as db:
            return list(profiles.stream_profiles(db, item_filter, self._workspace, after=after, limit=limit))

    def scan(self, **filters: Unpack[FilterArguments]) -> Iterator[Profile]:
        """Yield the profiles that `query` returns, in constant memory, from one consistent view of the store."""
        item_filter = self._build_filter(filters)
        with self._workspace.begin_read() as db:
            yield from profiles.stream_profiles(db, item_filter, self._workspace)

    @reduce_gc_frequency()
    def changes(
        self,
        since: datetime | str | None = None,
        limit: int = 1000,
        *,
        embeddings: bool = False,
        **filters: Unpack[FilterArguments],
    ) -> Changes:
        """Return up to `limit` changes after the cursor or the time `since`, or from the beginning, oldest first."""
        from understanding.services.export.change_feed import load_change_page

        return load_change_page(self._workspace, since, self._build_filter(filters), limit, has_embeddings=embeddings)

    def export(
        self,
        out: Path | str | IO[bytes],
        format: Literal["jsonl", "csv", "parquet"] | None = None,
        *,
        embeddings: bool = False,
        flat: bool = False,
        since: Path | datetime | str | None = None,
        as_of: datetime | str | None = None,
        **filters: Unpack[FilterArguments],
    ) -> Manifest:
        """Write profiles to a file, a bucket's URL or a stream. `since` is a cursor, a time or a manifest's path."""
        from understanding.services.export.exporter import ExportRequest, export_profiles
        from understanding.services.export.layout import ExportLayout

        request = ExportRequest(format, self._build_filter(filters), ExportLayout(flat, embeddings), since, as_of)
        return export_profiles(self._workspace, out, request)

    @reduce_gc_frequency()
    def read_table(
        self,
        *,
        embeddings: bool = False,
        flat: bool = True,
        since: Path | datetime | str | None = None,
        as_of: datetime | str | None = None,
        **filters: Unpack[FilterArguments],
    ) -> pa.Table:
        """Return the rows of `export` as an Arrow table. Its schema's metadata has the next `since`, as `cursor`."""
        import pyarrow as pa

        return pa.concat_tables(self.scan_tables(embeddings=embeddings, flat=flat, since=since, as_of=as_of, **filters))

    def scan_tables(
        self,
        *,
        embeddings: bool = False,
        flat: bool = True,
        since: Path | datetime | str | None = None,
        as_of: datetime | str | None = None,
        **filters: Unpack[FilterArguments],
    ) -> Iterator[pa.Table]:
        """Yield the rows of `read_table` in tables of up to 1,000 rows, in constant memory."""
        from understanding.services.export.exporter import ExportRequest, stream_tables
        from understanding.services.export.layout import ExportLayout

        request = ExportRequest(None, self._build_filter(filters), ExportLayout(flat, embeddings), since, as_of)
        return stream_tables(self._workspace, request)

    def search(
        self,
        text: str,
        limit: int = 10,
        *,
        offset: int = 0,
        sort: SearchOrder = "relevance",
        **filters: Unpack[FilterArguments],
    ) -> list[SearchMatch]:
        """Return the items whose words, meaning or images best match `text`, with scores from 0 to 1.

        `offset` skips that many results. With `sort="newest"`, the results are the items that have every word.
        """
        from understanding.search.text import search_items

        item_filter = self._build_filter(filters)
        with self._workspace.begin_read() as db:
            return search_items(db, self._workspace, text, item_filter, limit, offset, sort)

    def similar(
        self,
        id: str,
        limit: int = 10,
        *,
        offset: int = 0,
        space: Space | None = None,
        **filters: Unpack[FilterArguments],
    ) -> list[Match]:
        """Return the items most similar to `id`, without its duplicates. The list is empty until it has a vector."""
        from understanding.search.similar import find_similar_items

        item_filter = self._build_filter(filters)
        self.require(id)
        with self._workspace.begin_read() as db:
            scored_ids = find_similar_items(db, self._workspace, str(id), item_filter, limit, offset, space)
            return self._load_matches(db, scored_ids)

    def embeddings(
        self, ids: Iterable[str] | None = None, *, space: Space = "text", **filters: Unpack[FilterArguments]
    ) -> Embeddings:
        """Return the vectors of `ids` in that order, or of all items in id order. Items with none are left out."""
        import numpy as np

        from understanding.store import vectors

        id_query = self._build_filter(filters).select_ids()
        requested_ids = None if ids is None else _to_id_list(ids)
        with self._workspace.begin_read() as db:
            pages = vectors.stream_item_vectors(db, vectors.validate_space(db, space), id_query, requested_ids)
            vectors_by_id = {item_id: vector for page in pages for item_id, vector in zip(*page, strict=True)}
            version = vectors.get_serving_versions(db).get(space)
        item_ids = [item_id for item_id in requested_ids or vectors_by_id if item_id in vectors_by_id]
        if not item_ids:
            return Embeddings([], np.zeros((0, 0), np.float32), version)
        return Embeddings(item_ids, np.array([vectors_by_id[item_id] for item_id in item_ids]), version)

    @reduce_gc_frequency()
    def recommend(
        self,
        user: str,
        limit: int = 10,
        *,
        scene: str | None = None,
        age: float | None = None,
        gender: str | None = None,
        exclude_ids: Iterable[str] = (),
        clicked_ids: Iterable[str] = (),
        interests: Iterable[str] = (),
        **filters: Unpack[FilterArguments],
    ) -> list[Recommendation]:
        """Return items that `user` has not been shown, in the order to show them. The user may be new.

        For the next page, pass the ids of the earlier pages as `exclude_ids`. `clicked_ids`, oldest first, and
        `interests`, which are names of tags or classes, personalise this request without being stored. Here `region`
        is not a filter: it replaces the user's stored region.
        """
        from understanding.behaviour.recommender import Session

        if isinstance(interests, str):
            interests = [interests]
        session = Session(_to_id_list(exclude_ids), _to_id_list(clicked_ids), _to_id_list(interests))
        user_context = self._recommender.get_user_context(str(user), scene, age, gender, filters.pop("region", None))
        return self._recommender.recommend_items(user_context, limit, self._build_filter(filters), session)

    def assignment(self, user: str) -> Assignment | None:
        """Return the experiment arm of `user` with a new request id, or None if no experiment is set."""
        from understanding.behaviour.experiment import create_assignment

        experiment = self._workspace.settings.experiment
        return create_assignment(experiment, str(user)) if experiment else None

    def rank(self, user: str, ids: Iterable[str], *, scene: str | None = None) -> list[Match]:
        """Return the candidates `ids`, best first for `user`. Unknown, quarantined and blocked items are left out."""
        user_context = self._recommender.get_user_context(str(user), scene, None, None)
        scored_items = self._recommender.rank_items(user_context, _to_id_list(ids))
        return [Match(id=item.id, score=score, title=item.headline, kind=item.kind) for item, score in scored_items]

    def features(
        self,
        user: str,
        ids: Iterable[str],
        *,
        scene: str | None = None,
        device: str | None = None,
        version: int | None = None,
    ) -> pl.DataFrame:
        """Return the features of the training file for showing `ids` to `user` now, without the ids that are missing.

        `version` is the number of the click model that the file was exported with, by default the active one.
        """
        from understanding.behaviour.feature_server import FeatureServer

        if not self._feature_server or self._feature_server.workspace is not self._workspace:
            self._feature_server = FeatureServer(self._workspace)
        user_context = self._recommender.get_user_context(str(user), scene, None, None)
        return self._feature_server.build_rows(user_context, device, _to_id_list(ids), version)

    @reduce_gc_frequency()
    def backtest(
        self,
        limit: int = 10,
        *,
        since: datetime | str | None = None,
        held_out: Path | str | None = None,
        requests: int = 1000,
    ) -> BacktestReport:
        """Score `recommend` beside baselines, on the stored events from `since` or on the event file `held_out`."""
        from understanding.services.backtest import run_backtest

        return run_backtest(self._workspace, limit, since, Path(held_out) if held_out else None, requests)

    @reduce_gc_frequency()
    def probe_queue(
        self,
        budget: int,
        *,
        target: str | None = None,
        scene: str | None = None,
        seed: int | None = None,
        dry_run: bool = False,
        **filters: Unpack[FilterArguments],
    ) -> list[ProbeTurn]:
        """Allocate `budget` impressions among the items that have had few, by their estimates of `target` in `scene`.

        Unless `dry_run` is set, later calls omit these items until their events load or `probe_timeout_hours` pass.
        """
        from understanding.behaviour.probe_queue import ProbeRequest, allocate_impressions

        request = ProbeRequest(budget, self._build_filter(filters), target, scene, seed, dry_run)
        return allocate_impressions(self._workspace, request)

    @reduce_gc_frequency()
    def probe_report(self) -> ProbeReport:
        """Compare items' first predictions with their realised rates, beside random allocation."""
        from understanding.behaviour.probe_report import build_probe_report

        with self._workspace.begin_read() as db:
            return build_probe_report(db, self._workspace.settings)

    @reduce_gc_frequency()
    def pool(self, name: str, limit: int | None = None) -> list[PoolMember]:
        """Return the items of the pool `name`, best first. The score is the estimate that the pool ranks by."""
        validate_pool_name(name, self._workspace.settings)
        validate_pool_category(self._workspace, name)
        with self._workspace.begin_read() as db:
            rows_by_id = {row.item_id: row for row in pools.load_members(db, name, limit)}
            matches = self._load_matches(db, [(item_id, row.score) for item_id, row in rows_by_id.items()])
        return [PoolMember.model_validate({**rows_by_id[match.id]._mapping, **vars(match)}) for match in matches]

    def topics(self, kind: Literal["long", "recent", "hot"] | None = None) -> list[Topic]:
        """Return the topics of `kind`, or of all kinds, by descending heat and then by descending size."""
        with self._workspace.begin_read() as db:
            return topics.list_topics(db, [kind] if kind else ["long", "recent", "hot"])

    def clusters(self) -> list[Topic]:
        """Return the tag clusters, largest first."""
        with self._workspace.begin_read() as db:
            return topics.list_topics(db, ["cluster"])

    def members(self, id: str, limit: int = 50) -> list[Match]:
        """Return the items with the highest membership scores in the topic or tag cluster `id`."""
        with self._workspace.begin_read() as db:
            scored_ids = topics.list_top_members(db, id, limit)
            if scored_ids is None:
                raise UserError(f"There is no topic or tag cluster {id!r}")
            return self._load_matches(db, scored_ids)

    def entity(self, name: str, *, hops: int = 1, limit: int = 50, unsure: bool = False) -> Neighbourhood:
        """Return the graph's facts around `name` or an alias. `unsure` adds weak, overruled and predicted facts."""
        from understanding.knowledge.neighbourhood import load_neighbourhood

        with self._workspace.begin_read() as db:
            return load_neighbourhood(db, self._workspace.settings, name, hops, limit, unsure)

    def copies(self, id: str) -> list[str]:
        """Return the ids of the item `id` and its duplicates, best first."""
        self.require(id)
        with self._workspace.begin_read() as db:
            return duplicate_groups.get_group_members(db, str(id))

    def subtitles(self, id: str, *, speech: bool = False) -> str:
        """Return the subtitles or captions of the video `id`, or with `speech` its transcript, as SubRip."""
        return format_subtitles(self.require(id), speech=speech)

    def revisions(self, id: str) -> list[Item]:
        """Return the content of the item `id` after each edit, oldest first."""
        with self._workspace.begin_read() as db:
            if visibility.find_hidden_ids(db, [id]):
                return []
            return [*items.load_earlier_revisions(db, id), *items.load_items(db, [id]).values()]

    @reduce_gc_frequency()
    def submit(self, rows: Iterable[dict[str, Any]], source: str | None = None) -> list[Receipt]:
        """Ingest the feed `rows`, and return each one's outcome. The next run processes them."""
        from understanding.pipeline.plan import create_plan
        from understanding.services import ingest

        row_list = list(rows)
        try:
            plan = create_plan(self._workspace)
        except UserError:
            ingest.submit_takedowns(self._home, row_list, source)
            raise
        return ingest.submit_rows(plan, row_list, source)

    def analyze_item(self, row: dict[str, Any], source: str | None = None) -> Profile:
        """Return the profile that the feed `row` would get as a new item of `source`, and store nothing.

        It has no media URIs, and no catalogue-wide field but its hot topics. A bad row raises `UserError`, and a call
        beyond the limit of concurrent ones raises `OverloadError`.
        """
        return self._analyzer.analyze_row(row, source)

    @reduce_gc_frequency()
    def run(self, *paths: Path | str, source: str | None = None) -> RunResult:
        """Ingest `paths`, if any, and process all pending work. Return what failed, with the `changed_ids`."""
        from understanding.pipeline.plan import create_plan
        from understanding.services import ingest, processing

        try:
            plan = create_plan(self._workspace)
        except UserError:
            if paths:
                ingest.apply_feed_takedowns(self._home, list(map(Path, paths)), source)
            raise
        with plan.workspace.begin_read() as db:
            start_sequence = changes.get_last_sequence(db)
        ingest_report = ingest.ingest_paths(plan, list(map(Path, paths)), source) if paths else None
        failures = processing.process_pending(plan, "python")
        if ingest_report:
            ingest_report.raise_outages()
        row_errors = ingest_report.errors if ingest_report else []
        with plan.workspace.begin_read() as db:
            return RunResult(map(str, (*row_errors, *failures)), changes.list_content_changes(db, start_sequence))

    def reprocess(
        self, ids: Iterable[str] | None = None, *, stages: Iterable[str] = (), **filters: Unpack[FilterArguments]
    ) -> int:
        """Queue `stages`, or all stages, for the matching items among `ids`, or among all items. Return their count.

        The stages run even if their inputs are unchanged. The next run processes them, after new items.
        """
        from understanding.pipeline.plan import create_plan
        from understanding.services.reprocessing import queue_reprocessing

        item_ids = None if ids is None else [self.require(item_id).id for item_id in _to_id_list(ids)]
        stage_names = [stages] if isinstance(stages, str) else list(stages)
        return queue_reprocessing(create_plan(self._workspace), item_ids, stage_names, self._build_filter(filters))

    def delete(self, id: str, *, duplicates: bool = False) -> list[str]:
        """Purge an item, and with `duplicates` its whole group. Return the ids of its duplicates that remain."""
        return self._take_down(str(id), purge=True, include_duplicates=duplicates)

    def hide(self, id: str, *, duplicates: bool = False) -> list[str]:
        """Take an item down as `delete` does, but let `unhide` restore it until `grace_days` have passed."""
        return self._take_down(str(id), purge=False, include_duplicates=duplicates)

    def unhide(self, id: str) -> None:
        """Undo `hide`. An expired item becomes live by a later `expires_at` or a longer `expire_days` instead."""
        from understanding.services.takedowns import unhide_item

        unhide_item(self._workspace, str(id))

    def hidden_items(self, limit: int = 100) -> list[HiddenItem]:
        """Return the hidden items that are not yet purged: takedowns first, and then the most recently hidden."""
        with self._workspace.begin_read() as db:
            return visibility_transitions.list_hidden_items(db, self._workspace.settings.grace_days, limit)

    def record_events(self, events: Iterable[Mapping[str, Any]], source: str | None = None) -> list[Receipt]:
        """Store `events`, which count in their users' next requests, and return each one's outcome.

        An event has the columns of an event file, and its `time` defaults to now. `source` prefixes the item ids.
        """
        from understanding.behaviour.event_recording import record_events

        if isinstance(events, Mapping):
            raise TypeError("Expected a list of events, not one event")
        return record_events(self._workspace, list(events), validate_source_name(source) if source else None)

    def remove_events(self, *paths: Path | str, source: str | None = None) -> int:
        """Unload the events that came from the files or directories `paths`. Return the removed impressions' count."""
        from understanding.services.events import remove_events

        return remove_events(self._workspace, list(map(Path, paths)), source)

    def delete_users(self, users: Iterable[str]) -> int:
        """Erase users, whose events never load again. Return the number of impressions that were removed."""
        from understanding.services.takedowns import delete_users

        return delete_users(self._open_takedown_workspace(), _to_id_list(users))

    def correct(self, id: str, *, by: str, **values: Any) -> list[Correction]:
        """Correct the item `id` as the editor `by`, and return the new corrections.

        The keywords are `category`, `add_tags`, `remove_tags`, `entities`, `quality`, `moderation`, `ttl_class`,
        `regions`, `local`, `cover`, `cover_at_s`, `crops`, `images`, `keep`, `not_copy_of` and `revision`.
        """
        from understanding.components.corrections import parse_correction_request
        from understanding.services.editing.corrections import correct_item

        return correct_item(self._workspace, parse_correction_request(str(id), values), by)

    def moderate(
        self,
        ids: Iterable[str],
        status: ModerationStatus,
        *,
        by: str,
        reason: str | None = None,
        duplicates: bool = False,
    ) -> list[Correction]:
        """Quarantine or allow the items `ids` as the editor `by`, and with `duplicates` their duplicates too.

        Each decision is a correction, so it overrides the rules until it is undone.
        """
        from understanding.services.editing.moderation import moderate_items

        item_ids = [self.require(item_id).id for item_id in _to_id_list(ids)]
        return moderate_items(self._workspace, item_ids, status, by, reason, include_duplicates=duplicates)

    def publisher_rates(self, kind: PublisherKind = "source", limit: int = 50) -> list[PublisherRates]:
        """Return the rates of each source or author over the last 28 days, with the most problem items first."""
        with self._workspace.begin_read() as db:
            return publishers.list_rates(db, kind, limit)

    def undo(self, correction: int, *, by: str) -> Correction:
        """Undo the correction whose id is `correction` as the editor `by`, and return it."""
        from understanding.services.editing.corrections import undo_correction

        return undo_correction(self._workspace, correction, by)

    def corrections(self, id: str | None = None, limit: int = 100) -> list[Correction]:
        """Return the corrections of the item `id`, or of all items, newest first, including the undone ones."""
        with self._workspace.begin_read() as db:
            return corrections.list_corrections(db, id, limit)

    def review_queue(self, limit: int = 50, **filters: Unpack[FilterArguments]) -> list[Profile]:
        """Return the items that rules quarantined, those whose corrections were lost, and then the least certain."""
        from understanding.services.editing.review import build_review_queue

        item_filter = self._build_filter(filters)
        with self._workspace.begin_read() as db:
            return self._load_profile_list(db, build_review_queue(db, item_filter, limit))

    def generate_labels(
        self, task: LabelTask, limit: int | None = None, **filters: Unpack[FilterArguments]
    ) -> LabellingReport:
        """Have the configured language model label the `limit` most useful items, within today's budget."""
        from understanding.services.labelling.generation import generate_labels

        return generate_labels(self._workspace, task, limit, self._build_filter(filters))

    def discard_generated_labels(self, task: LabelTask) -> int:
        """Delete the language model's stored answers for `task`, and return their count."""
        from understanding.services.labelling.generation import discard_labels

        return discard_labels(self._workspace, task)

    def close(self) -> None:
        """Close the database connections."""
        if self._open_workspace:
            self._open_workspace.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _workspace(self) -> Workspace:
        """The workspace, which is opened again when settings.toml changes."""
        if not self._open_workspace or self._open_workspace.is_outdated:
            self._open_workspace = Workspace(self._home)
        return self._open_workspace

    @property
    def _recommender(self) -> Recommender:
        from understanding.behaviour.recommender import Recommender

        workspace = self._workspace
        if not self._open_recommender or self._open_recommender[0] is not workspace:
            self._open_recommender = (workspace, Recommender(workspace))
        return self._open_recommender[1]

    @property
    def _analyzer(self) -> Analyzer:
        from understanding.services.analysis import Analyzer

        with self._analyzer_lock:
            workspace = self._workspace
            if not self._open_analyzer or self._open_analyzer[0] is not workspace:
                self._open_analyzer = (workspace, Analyzer(workspace))
            return self._open_analyzer[1]

    def _build_filter(self, arguments: FilterArguments) -> Filter:
        return build_validated_filter(arguments, self._workspace)

    def _load_profile_list(self, db: Connection, item_ids: Sequence[str]) -> list[Profile]:
        profiles_by_id = profiles.load_profiles(db, item_ids, self._workspace)
        return [profiles_by_id[item_id] for item_id in item_ids if item_id in profiles_by_id]

    def _load_matches(self, db: Connection, scored_ids: Sequence[tuple[str, float]]) -> list[Match]:
        profiles_by_id = profiles.load_documents(db, [item_id for item_id, _ in scored_ids])
        return [
            Match(id=item_id, score=score, title=profile.headline, kind=profile.kind)
            for item_id, score in scored_ids
            if (profile := profiles_by_id.get(item_id))  # An item can expire between two statements.
        ]

    def _open_takedown_workspace(self) -> Workspace:
        from understanding.services.takedowns import open_takedown_workspace

        try:
            return self._workspace
        except InvalidSettingsError:
            return open_takedown_workspace(self._home)

    def _take_down(self, item_id: str, *, purge: bool, include_duplicates: bool) -> list[str]:
        from understanding.services.takedowns import take_down_items

        workspace = self._open_takedown_workspace()
        with workspace.begin_read() as db:
            if not items.find_stored_ids(db, [item_id]):
                raise _build_not_found_error(db, item_id)
        result = take_down_items(workspace, [item_id], purge=purge, include_duplicates=include_duplicates)
        return result.remaining_duplicate_ids


def _build_not_found_error(db: Connection, item_id: str) -> NotFound:
    if items.load_tombstones(db, [item_id]):
        return NotFound(Message("Item %(id)r was taken down", id=item_id))
    if visibility.find_hidden_ids(db, [item_id]):
        return NotFound(
            Message(
                "Item %(id)r has expired or was taken down; `understanding hidden` lists it until it is purged",
                id=item_id,
            )
        )
    return NotFound(Message("There is no item %(id)r", id=item_id))


def _to_id_list(ids: Iterable[str]) -> list[str]:
    if isinstance(ids, str):
        raise TypeError(f"Expected a list of ids, not the one id {ids!r}")
    return [str(item_id) for item_id in ids]
