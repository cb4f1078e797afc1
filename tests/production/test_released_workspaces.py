"""Workspaces that earlier releases stored open with all their data, and can be processed further."""

import io
import json
from pathlib import Path

import pytest

from support import WORKSPACE_ARCHIVES, export_comparable_profiles, extract_workspace, parse_json_lines
from understanding import Store
from understanding.services import events
from understanding.store import queue
from understanding.store.workspace import Workspace

UPGRADED_STAGES = {
    "category",
    "covers",
    "duplicates",
    "embedding",
    "entities",
    "film",
    "frames",
    "interest_tags",
    "language",
    "mapped_tags",
    "moderation",
    "ocr",
    "picture_embedding",
    "quality",
    "ranked_tags",
    "regions",
    "screen_text",
    "sentiment",
    "shots",
    "sound",
    "speech",
    "subtitles",
    "tags",
    "timeliness",
    "title",
    "video_category",
    "video_defects",
    "video_embedding",
    "video_tags",
}
"""The changelog's upgrade step lists them."""


@pytest.fixture(scope="module", params=WORKSPACE_ARCHIVES, ids=lambda path: path.name)
def archive_path(request):
    return request.param


@pytest.fixture(scope="module")
def released_home(archive_path, tmp_path_factory):
    """An extracted workspace, which tests must not change."""
    return extract_workspace(archive_path, tmp_path_factory.mktemp("released"))


@pytest.fixture
def store(released_home):
    return Store(released_home)


@pytest.fixture
def expected(released_home):
    """The values that the release read from its workspace."""
    return json.loads((released_home.parent / "expected.json").read_text())


@pytest.fixture
def released_harness(harness, archive_path, tmp_path):
    """A harness on a private copy of the workspace."""
    harness.home = extract_workspace(archive_path, tmp_path / "released")
    return harness


def contains_values(actual, expected):
    """Return whether `actual` equals `expected`, apart from dictionary keys that a later release has added."""
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(
            key in actual and contains_values(actual[key], value) for key, value in expected.items()
        )
    if isinstance(expected, list):
        has_same_length = isinstance(actual, list) and len(actual) == len(expected)
        return has_same_length and all(map(contains_values, actual, expected, strict=True))
    return actual == expected


def test_profiles_are_unchanged(store, expected):
    assert contains_values(export_comparable_profiles(store), expected["profiles"])


def test_corrections_are_unchanged(store, expected):
    corrections = [correction.model_dump(mode="json") for correction in store.corrections()]
    assert contains_values(corrections, expected["corrections"])


def test_revisions_are_unchanged(store, expected):
    assert [item.title for item in store.revisions("sample:a02")] == expected["revisions"]


def test_facts_are_unchanged(store, expected):
    facts = [fact.model_dump(mode="json") for fact in store.entity("林晓雨").facts]
    assert contains_values(facts, expected["facts"])


def test_pool_is_unchanged(store, expected):
    assert [match.id for match in store.pool("all")] == expected["pool"]


def test_released_cursor_is_accepted(store, expected):
    epoch = expected["cursor"].partition("-")[0]
    assert store.changes(expected["cursor"]).cursor.startswith(f"{epoch}-")


def test_export_as_of_a_past_time_gives_the_earlier_revision(store, expected):
    buffer = io.BytesIO()
    store.export(buffer, as_of=expected["moment"])
    titles = {row["id"]: row["title"] for row in parse_json_lines(buffer.getvalue().decode())}
    assert titles["sample:a02"] == expected["revisions"][0]


def test_cover_files_exist(store):
    covers = [cover for profile in store.query(kind="video") for cover in profile.video.covers]
    assert min(Path.from_uri(cover.uri).stat().st_size for cover in covers) > 0


def test_upgrade_queues_the_stages_that_the_changelog_lists(released_harness):
    plan = released_harness.create_plan()
    plan.sync_store()
    with plan.workspace.begin_read() as db:
        assert set(queue.count_pending_by_stage(db)) == UPGRADED_STAGES


def test_rates_are_unchanged_after_the_events_are_migrated(released_harness):
    assert events.update_rates(Workspace(released_harness.home)) == "Rates: 0 profiles changed"


def test_new_items_use_the_stored_tombstones_models_and_corrections(released_harness):
    rows = [{"id": "a03", "title": "它已被撤下"}, {"id": "new", "title": "小威赢得温网冠军"}]
    released_harness.ingest_content(rows, source="sample")
    released_harness.process_pending()
    store = released_harness.store
    assert store.get("sample:a03") is None
    assert store.get("sample:new").category.source == "category@2"
    assert store.get("sample:a01").category.source == "correction"
    assert {recommendation.model for recommendation in store.recommend("simulated-1")} == {"clicks@2"}


def test_items_are_found_by_an_exact_name_with_no_run(store):
    best_match = store.search("林晓雨", kind="article")[0]
    assert best_match.id == "sample:a01"
    assert best_match.highlights != []
