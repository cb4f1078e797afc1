"""The probing loop from the first model to a pool, through the CLI, with a trained model and a weak probing slot."""

import json
from itertools import count

import pytest

from content_models.durations import SECONDS_PER_DAY
from content_models.model_directory import ModelDirectory
from support import parse_json_lines, run_cli
from understanding.learning.retraining import probe_run
from understanding.services import events
from understanding.store import models
from understanding.store.workspace import Workspace

START_TIME = 1_700_006_400
WELL_EXPOSED = 100
SETTINGS = """
behaviour_spaces = []
well_exposed = 100
pools.graduates = {rank_by = "click", min = {click = 0.2}, min_exposures = 100}
"""
CLICK_RATE_BY_TOPIC = {"tennis": 0.3, "stocks": 0.1}
SLOT_FACTOR_BY_SCENE = {"feed": 1, "probe": 0.4}
TITLE_TEMPLATES = {"tennis": "{}网球公开赛{}爆冷出局", "stocks": "{}股市大盘下跌{}基金亏损"}
CITIES = "北京 上海 广州 深圳 武汉 成都 杭州 南京".split()
ROUNDS = "资格赛 首轮 次轮 第三轮 第四轮 半决赛 决赛".split()


def build_items(prefix, round_names):
    return [
        {"id": f"{topic}-{prefix}-{city}-{round_name}", "title": template.format(city, round_name), "tags": [topic]}
        for topic, template in TITLE_TEMPLATES.items()
        for city in CITIES
        for round_name in round_names
    ]


def get_topic(item_id):
    return item_id.partition("-")[0]


def copy_active_model(output_directory):
    """Write the active probe model with another digest, which is quicker than retraining it."""
    workspace = Workspace()
    with workspace.begin_read() as db:
        model = models.get_active_version(db, workspace.settings, "probe").directory
    ModelDirectory.write(output_directory, model.config | {"seed": 1}, model.load_arrays())
    return output_directory


@pytest.fixture
def show_items(harness):
    """A function that loads impressions whose clicks are exactly as frequent as expected."""
    user_numbers = count()

    def show(counts_by_id, scene, day):
        slot_factor = SLOT_FACTOR_BY_SCENE[scene]
        rows = [
            {
                "user_id": f"u{next(user_numbers)}",
                "item_id": item_id,
                "time": START_TIME + day * SECONDS_PER_DAY,
                "scene": scene,
                "click": index < round(impression_count * CLICK_RATE_BY_TOPIC[get_topic(item_id)] * slot_factor),
            }
            for item_id, impression_count in counts_by_id.items()
            for index in range(impression_count)
        ]
        run_cli("events", harness.write_file(f"events{next(user_numbers)}.jsonl", rows), "--no-train")

    return show


@pytest.mark.slow
def test_good_items_graduate_from_a_weak_slot_and_a_new_model_keeps_their_predictions(
    harness, store_items, show_items, tmp_path, monkeypatch
):
    monkeypatch.setattr(probe_run, "MIN_FIRST_HELD_OUT_COUNT", 10)  # one held-out set trains faster than three
    harness.write_settings(SETTINGS)
    old_items = build_items("old", ROUNDS[:5])
    store_items(old_items)
    show_items({item["id"]: WELL_EXPOSED for item in old_items}, "feed", day=0)
    assert "probe@2 is active" in events.train_probe(Workspace())

    new_items = build_items("new", ROUNDS[5:])
    good_ids = {item["id"] for item in new_items if get_topic(item["id"]) == "tennis"}
    store_items(new_items)
    run_cli("events", "--no-train")
    store = harness.store
    first_scores = {profile.id: profile.probe.scores for profile in store.get_many(item["id"] for item in new_items)}
    assert first_scores.keys().isdisjoint(member.id for member in store.pool("graduates"))

    for seed in range(4):
        output = run_cli("probe-queue", "--budget", 500, "--scene", "probe", "--seed", seed, "--json").stdout
        show_items({turn["id"]: turn["exposures"] for turn in parse_json_lines(output)}, "probe", day=1)
    members = [row for row in parse_json_lines(run_cli("pool", "graduates", "--json").stdout) if "new" in row["id"]]
    assert {member["id"] for member in members} == good_ids
    assert [member["score"] for member in members] == pytest.approx([0.3] * len(good_ids), abs=0.05)

    report = json.loads(run_cli("probe-report", "--json").stdout)
    assert report["items"] == len(good_ids)
    assert report["predictions"][0]["mae"] < 0.05
    assert report["allocations"][0]["promising_rate"] == pytest.approx(0.3, abs=0.05)
    assert report["allocations"][0]["random_rate"] == pytest.approx(0.1, abs=0.03)

    cursor = store.changes().cursor
    run_cli("models", "add", copy_active_model(tmp_path / "retrained"), "--promote")
    events.update_probe_scores(Workspace())
    rescored_profiles = [change.profile for change in store.changes(cursor).changes]
    assert {profile.id for profile in rescored_profiles} == first_scores.keys() - good_ids
    assert {profile.probe.source for profile in rescored_profiles} == {"probe@3"}
    assert {profile.id: profile.probe.initial_scores for profile in store.get_many(first_scores)} == first_scores
