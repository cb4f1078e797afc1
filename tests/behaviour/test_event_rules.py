"""Tests of the rules that turn the rows of ordinary logs into impressions, rates and pools."""

from datetime import UTC, datetime

import pytest

from content_models.durations import SECONDS_PER_DAY
from understanding.behaviour.archive import EventArchive
from understanding.behaviour.rates import compute_behaviours
from understanding.behaviour.recall_files import RecallIndexReader
from understanding.behaviour.user_history import UserHistory
from understanding.services import events
from understanding.settings import load_settings
from understanding.store.workspace import Workspace

MIDNIGHT = int(datetime(2026, 3, 2, tzinfo=UTC).timestamp())
NOON = MIDNIGHT - 43_200


def load_files(harness, *files):
    """Load each list of rows as a file of its own. By default a row is of the user `u` and the item `a`, at noon."""
    workspace = Workspace()
    for index, rows in enumerate(files):
        full_rows = [{"user_id": "u", "item_id": "a", "time": NOON} | row for row in rows]
        assert events.ingest_events(workspace, [harness.write_file(f"events{index}.jsonl", full_rows)]).errors == []


def read_impressions(*columns):
    return EventArchive(load_settings()).scan_impressions().select(columns).collect().rows()


def compute_behaviour(item_id="a"):
    [behaviours_by_id] = compute_behaviours(EventArchive(load_settings()).scan_impressions())
    return behaviours_by_id[item_id]


@pytest.mark.parametrize("click_columns", [{"click": 1}, {"action": "click"}], ids=["column", "action"])
@pytest.mark.parametrize("file_order", [1, -1])
def test_clicks_in_a_separate_file_join_their_impressions(harness, click_columns, file_order):
    impressions = [{"user_id": f"u{index}", "scene": "feed"} for index in range(50)]
    clicks = [{"user_id": f"u{index}", "time": NOON + 5, **click_columns} for index in range(5)]
    load_files(harness, *[impressions, clicks][::file_order])
    behaviour = compute_behaviour()
    assert behaviour.exposures == 50
    assert behaviour.scenes["feed"].rates["click"].raw == 0.1


def test_action_that_one_log_lacks_stays_unknown(harness):
    load_files(harness, [{"click": 0}], [{"user_id": "v", "click": 1, "share": 1}, {"user_id": "w", "click": 0}])
    assert read_impressions("share") == [(None,), (True,), (False,)]


@pytest.mark.parametrize(
    ("rows", "expected_impressions"),
    [
        pytest.param(
            [{"scene": "feed"}, {"scene": "search", "time": NOON + 60}, {"time": NOON + 65, "click": 1}],
            [("feed", False), ("search", True)],
            id="no scene",
        ),
        pytest.param([{"scene": "feed"}, {"time": NOON - 2, "click": 1}], [("feed", True)], id="clock skew"),
        pytest.param([{}, {"scene": "feed", "time": NOON + 5, "click": 1}], [("feed", True)], id="scene on click"),
        pytest.param([{"time": MIDNIGHT - 2}, {"time": MIDNIGHT + 3, "click": 1}], [(None, True)], id="midnight"),
        pytest.param(
            [{"time": MIDNIGHT - 9}, {"time": MIDNIGHT + 1}, {"time": MIDNIGHT + 3, "click": 1}],
            [(None, False), (None, True)],
            id="shown again after midnight",
        ),
        pytest.param([{}, {"time": NOON + SECONDS_PER_DAY, "click": 1}], [(None, False), (None, True)], id="next day"),
        pytest.param(
            [
                {"scene": "feed", "request_id": "r1"},
                {"scene": "search", "request_id": "r2", "time": NOON + 1},
                {"scene": "detail", "request_id": "r1", "time": MIDNIGHT + 9000, "click": 1},
            ],
            [("feed", True), ("search", False)],
            id="request id",
        ),
    ],
)
def test_click_joins_its_impression(harness, rows, expected_impressions):
    load_files(harness, [{"click": 0} | row for row in rows])
    assert read_impressions("scene", "click") == expected_impressions


def test_request_id_and_position_are_stored(harness):
    load_files(harness, [{"request_id": "r1", "position": 3}, {"time": NOON + 1, "click": 1}])
    assert read_impressions("request_id", "position") == [("r1", 3)]


@pytest.mark.parametrize("user_id", [0, "anonymous"])
@pytest.mark.parametrize("layout", ["columns", "actions", "separate files"])
def test_viewers_who_share_an_id_are_counted_separately(harness, user_id, layout):
    impressions = [{"user_id": user_id, "time": NOON + index // 4} for index in range(100)]
    clicks = [{"user_id": user_id, "time": NOON + 100, "action": "click"}] * 2
    files = {
        "columns": [[row | {"click": index in (7, 40)} for index, row in enumerate(impressions)]],
        "actions": [[*(row | {"action": "impression"} for row in impressions), *clicks]],
        "separate files": [impressions, clicks],
    }[layout]
    load_files(harness, *files, files[0])
    events.update_rates(Workspace())
    behaviour = compute_behaviour()
    assert behaviour.exposures == 100
    assert behaviour.rates["click"].raw == 0.02
    snapshot = RecallIndexReader(Workspace()).get_snapshot()
    assert UserHistory.from_log(snapshot.log, str(user_id), snapshot.time).shown_ids == []


def test_real_user_with_id_zero_has_one_impression(harness):
    heartbeats = [{"user_id": 0, "time": NOON + 5 * step, "watch_s": 5 * step, "click": 1} for step in range(1, 6)]
    load_files(harness, [{"user_id": 0, "click": 0}, *heartbeats])
    assert read_impressions("click", "watch_s") == [(True, 25)]


@pytest.mark.parametrize(
    ("watch_s_by_offset", "expected_watch_s"),
    [
        pytest.param({5: 5, 10: 5, 15: 5, 18: 3}, 18, id="increments"),
        pytest.param({5: 5, 10: 10, 15: 15, 18: 18}, 18, id="running totals"),
        pytest.param({30: 30, 32: 30}, 30, id="repeated total"),
        pytest.param({30: 30, 9000: 12}, 30, id="two playbacks"),
        pytest.param({43_195: 5, 43_200: 5, 43_205: 5}, 15, id="midnight"),
    ],
)
def test_heartbeats_give_the_watch_time(harness, watch_s_by_offset, expected_watch_s):
    rows = [{"time": NOON + offset, "watch_s": watch_s} for offset, watch_s in watch_s_by_offset.items()]
    load_files(harness, rows, rows)
    assert read_impressions("watch_s") == [(expected_watch_s,)]


@pytest.mark.parametrize(
    ("rows", "is_liked"),
    [
        pytest.param([{"action": "like"}, {"action": "unlike"}], False, id="unlike"),
        pytest.param(
            [{"action": "like"}, {"action": "取消点赞", "time": NOON + 9 * SECONDS_PER_DAY}], False, id="late"
        ),
        pytest.param([{"action": "like"}, {"action": "unlike"}, {"action": "like"}], True, id="liked again"),
        pytest.param([{"like": 1}, {"like": 0}], False, id="state"),
        pytest.param([{"click": 1, "like": 1}, {"click": 1, "like": 0}], False, id="state with click"),
        pytest.param([{"like": 1, "share": 0}, {"like": 0, "share": 1}], True, id="later share"),
        pytest.param([{"action": "like"}, {"action": "impression"}], True, id="shown again"),
    ],
)
def test_withdrawn_like_does_not_count(harness, rows, is_liked):
    load_files(harness, [{"time": NOON + index} | row for index, row in enumerate(rows)])
    assert read_impressions("like") == [(is_liked,)]


def list_pool_ids(harness, rows, size):
    harness.write_settings(f"[pools.top]\nrank_by = 'share'\nsize = {size}\n")
    harness.stages = {}
    harness.ingest_content([{"id": item_id, "title": item_id} for item_id in {row["item_id"] for row in rows}])
    harness.process_pending()
    load_files(harness, rows)
    events.update_rates(Workspace())
    events.update_pools(Workspace())
    return [match.id for match in harness.store.pool("top")]


def test_one_bot_does_not_take_over_a_pool(harness):
    rows = [
        {"user_id": f"u{user}", "item_id": f"i{item}", "share": (user + item) % 40 < (4 if item < 5 else item % 2)}
        for user in range(40)
        for item in range(30)
    ]
    bot_rows = [
        {"user_id": "bot", "item_id": f"spam{item}", "share": True, "time": NOON - day * SECONDS_PER_DAY}
        for item in range(20)
        for day in range(5)
    ]
    assert set(list_pool_ids(harness, rows + bot_rows, size=5)) == {f"i{item}" for item in range(5)}


@pytest.mark.parametrize("action", ["dislike", "report"])
def test_negative_feedback_lowers_an_item_in_a_pool(harness, action):
    rows = [{"user_id": f"u{user}", "item_id": "calm", "share": user < 10, action: 0} for user in range(50)]
    rows += [{"user_id": f"u{user}", "item_id": "bait", "share": user < 12, action: user > 34} for user in range(50)]
    assert list_pool_ids(harness, rows, size=2) == ["calm", "bait"]
