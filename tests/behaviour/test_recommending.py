"""Tests from events to recommendations, on a store with real profiles and synthetic users."""

from itertools import product

import cv2
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from content_models.durations import SECONDS_PER_DAY
from support import WorkspaceHarness, load_sample_image, parse_json_lines, run_cli, write_video
from understanding.behaviour.experiment import assign_arm
from understanding.behaviour.feature_export import export_features
from understanding.errors import UserError
from understanding.learning import promotion
from understanding.services import events, processing
from understanding.services.maintenance.backup import create_backup
from understanding.services.maintenance.restore import restore_backup
from understanding.services.takedowns import take_down_items
from understanding.settings import load_settings
from understanding.store.cover_selection import get_cover_name
from understanding.store.workspace import Workspace

pytestmark = pytest.mark.both_databases

START_TIME = 1_700_006_400
TITLES_BY_TOPIC = {
    "tennis": "网球公开赛决赛开打 大满贯冠军发球制胜 温网女单爆冷出局 法网红土赛场激战五盘 "
    "澳网男单四强产生 网球名将宣布退役 美网资格赛签表公布 青少年网球训练营开营".split(),
    "health": "老年人高血压饮食指南 糖尿病患者如何控糖 医生提醒冬季预防中风 骨质疏松需要补钙吗 "
    "失眠多梦的中医调理 心脏病早期的五个信号 体检报告血脂偏高怎么办 关节炎康复治疗方法".split(),
    "games": "王者荣耀新英雄上线 原神新版本角色攻略 英雄联盟全球总决赛战报 手游排位上分技巧 "
    "主机游戏年度大作评测 电竞战队公布新阵容 我的世界生存模式教程 网游新副本首杀诞生".split(),
}
USER_AGE_BY_TOPIC = {"tennis": 38, "health": 68, "games": 19}
EXPOSED_IDS = [f"{topic}{index}" for topic in TITLES_BY_TOPIC for index in range(6)]
"""The items 6 and 7 of each topic have no impressions."""
SETTINGS = "well_exposed = 50\n[pools.older]\nrank_by = 'share'\nmin = {age = 50}\n"


def generate_events():
    """Return two impressions a day for each user, who clicks on one topic. Health's users share all they click."""
    rows = []
    for topic, user_index, day, slot in product(TITLES_BY_TOPIC, range(60), range(6), range(2)):
        item_id = EXPOSED_IDS[(user_index + 7 * (2 * day + slot)) % len(EXPOSED_IDS)]
        is_clicked = item_id.startswith(topic)
        rows.append(
            {
                "user_id": f"{topic}-fan{user_index}",
                "item_id": item_id,
                "time": START_TIME + day * SECONDS_PER_DAY + user_index,
                "age": USER_AGE_BY_TOPIC[topic],
                "click": is_clicked,
                "share": is_clicked and (topic == "health" or user_index % 9 == 0),
            }
        )
    return rows


def list_ids(matches):
    return [match.id for match in matches]


def list_topics(matches):
    return [match.id.rstrip("0123456789") for match in matches]


@pytest.fixture(scope="module")
def trained_backup(tmp_path_factory):
    """A backup of a workspace with an active probe model and an active click model."""
    root = tmp_path_factory.mktemp("trained")
    (root / "home").mkdir()
    harness = WorkspaceHarness(root / "home", root / "feeds")
    harness.write_settings(SETTINGS)
    harness.ingest_content(
        [
            {"id": f"{topic}{index}", "title": title}
            for topic, titles in TITLES_BY_TOPIC.items()
            for index, title in enumerate(titles)
        ]
    )
    harness.process_pending()
    log_output = run_cli("events", harness.write_file("events.jsonl", generate_events()), home=harness.home).stderr
    assert "probe@2 is active" in log_output
    assert "clicks@2 is active" in log_output
    create_backup(Workspace(harness.home), root / "backup")
    return root / "backup"


@pytest.fixture
def harness(trained_backup, home, tmp_path):
    restore_backup(trained_backup, home)
    return WorkspaceHarness(home, tmp_path / "feeds")


def test_unexposed_items_get_probe_scores_and_join_pools(harness):
    health_scores, games_scores = (profile.probe.scores for profile in harness.store.get_many(["health7", "games7"]))
    assert health_scores["age"] > 50
    assert games_scores["age"] < 35
    assert health_scores["share"] > 2 * games_scores["share"]
    assert set(list_ids(harness.store.pool("older"))) == {f"health{index}" for index in range(8)}


@pytest.mark.parametrize("settings", [SETTINGS, "ranking_model = 'pmf'"], ids=["click model", "no model"])
def test_disliked_topic_is_recommended_last(harness, settings):
    harness.write_settings(settings)
    rows = [
        {"user_id": "critic", "item_id": f"health{index}", "time": START_TIME, "click": 1, "dislike": 1}
        for index in range(4)
    ]
    events.ingest_events(Workspace(), [harness.write_file("dislikes.jsonl", rows)])
    events.update_rates(Workspace())
    store = harness.store
    similar_ids = {"health5", "health6", "health7"}
    assert not similar_ids.isdisjoint(list_ids(store.recommend("newcomer", 12)))
    assert similar_ids.isdisjoint(list_ids(store.recommend("critic", 12)))
    assert similar_ids <= set(list_ids(store.recommend("critic", 20)))
    assert store.rank("critic", ["health5", "games5"])[0].id == "games5"


def test_experiment_with_a_missing_version_fails_for_both_arms(harness):
    harness.write_settings("[experiment]\nname = 'trial'\nversions = [2, 9]\nstart = 2026-03-01T00:00:00Z\n")
    store = harness.store
    for user_id in ("u0", "u1"):  # arms a and b
        with pytest.raises(UserError, match=r"experiment\.versions: There is no clicks@9"):
            store.recommend(user_id)
    with pytest.raises(UserError, match=r"experiment\.versions"):
        events.refresh_ranker_state(Workspace())


def test_pool_with_a_missing_category_is_reported_and_the_others_are_built(harness):
    harness.write_settings("[pools.typo]\nrank_by = 'click'\ncategory = '体肓'\n[pools.all]\nrank_by = 'click'\n")
    with pytest.raises(UserError, match="体肓"):
        events.update_pools(Workspace())
    assert set(list_ids(harness.store.pool("all"))) >= set(EXPOSED_IDS)


def test_new_item_is_scored_by_run_and_joins_a_pool_without_its_duplicate(harness):
    body = "医生建议老年人每天测量血压，按时服药，少吃盐和油腻的食物，并且坚持散步。血压突然升高时要尽快去医院就诊。"
    rows = [{"id": item_id, "title": "老年人如何预防高血压", "body": body * 2} for item_id in ("new", "repost")]
    run_cli("run", harness.write_file("new.jsonl", rows))
    assert harness.store.get("new").probe.scores["age"] > 50

    assert "recent enough" in run_cli("events").stderr
    pool_ids = {match["id"] for match in parse_json_lines(run_cli("pool", "older", "--json").stdout)}
    assert "new" in pool_ids
    assert "repost" not in pool_ids


def test_edited_item_is_scored_again(harness):
    harness.ingest_content([{"id": "health7", "title": "王者荣耀手游新赛季攻略"}])
    harness.process_pending()
    assert processing.update_probe_scores(Workspace()) >= 1
    assert harness.store.get("health7").probe.scores["age"] < 35


def test_rolling_back_the_only_probe_model_removes_its_scores(harness):
    promotion.roll_back_tasks(Workspace(), "probe")
    assert harness.store.get("health7").probe is None


def test_probe_queue_spends_its_budget_on_the_best_estimates_and_then_explores(harness):
    store = harness.store
    turns = store.probe_queue(32, target="share", seed=0, dry_run=True)
    assert sum(turn.exposures for turn in turns) == 32
    assert list_topics(turns[:2]) == ["health", "health"]
    assert [turn.reason for turn in turns[:2]] == ["promising", "promising"]
    queues = [store.probe_queue(32, target="share", seed=seed, dry_run=True) for seed in range(30)]
    explored_ids = {turn.id for queue in queues for turn in queue[2:]}
    assert explored_ids == {"tennis6", "tennis7", "games6", "games7"}


def test_probe_queue_gives_an_item_at_most_a_quarter_of_well_exposed(harness):
    turns = parse_json_lines(run_cli("probe-queue", "--budget", 10_000, "--json").stdout)
    assert [turn["exposures"] for turn in turns] == [13] * 6


def test_known_user_gets_unseen_items_of_the_preferred_topic(harness):
    recommendations = harness.store.recommend("tennis-fan3", 20)
    assert recommendations[0].id.startswith("tennis")
    assert "you chose" in recommendations[0].reason
    assert recommendations[0].model == "clicks@2"
    seen_ids = {row["item_id"] for row in generate_events() if row["user_id"] == "tennis-fan3"}
    assert seen_ids.isdisjoint(list_ids(recommendations))
    printed_rows = parse_json_lines(run_cli("recommend", "tennis-fan3", "-k", 20, "--json").stdout)
    assert [row["id"] for row in printed_rows] == list_ids(recommendations)


def test_rank_puts_the_preferred_topic_first(harness):
    store = harness.store
    candidate_ids = ["tennis7", "health7", "games7", "unknown"]
    for topic in TITLES_BY_TOPIC:
        assert store.rank(f"{topic}-fan0", candidate_ids)[0].id == f"{topic}7"


def test_open_store_reflects_takedowns_and_new_items_in_recommendations(harness):
    store = harness.store
    top_id = store.recommend("tennis-fan3", 20)[0].id
    take_down_items(Workspace(), [top_id], purge=True)
    harness.ingest_content([{"id": "new", "title": "网球大师赛决赛今晚开打"}])
    harness.process_pending()
    recommended_ids = list_ids(store.recommend("tennis-fan3", 20))
    assert top_id not in recommended_ids
    assert "new" in recommended_ids


def test_new_user_gets_items_of_several_topics(harness):
    topics = list_topics(harness.store.recommend("new-user", 6))
    assert len(topics) == 6
    assert len(set(topics)) > 1


def test_young_user_gets_no_items_with_an_old_audience(harness):
    topics = list_topics(harness.store.recommend("new-user", 24, age=18))
    assert "games" in topics
    assert "health" not in topics


def test_pool_restricts_the_recommendations_and_must_be_declared(harness):
    store = harness.store
    assert set(list_topics(store.recommend("new-user", pool="older"))) == {"health"}
    with pytest.raises(UserError, match="the settings declare older"):
        store.recommend("new-user", pool="younger")


def test_each_experiment_arm_is_ranked_by_its_configured_version(harness):
    experiment_table = "[experiment]\nname = 'model or none'\nversions = [1, 2]\nstart = 2023-11-15T00:00:00Z\n"
    harness.write_settings(SETTINGS + experiment_table)
    store = harness.store
    experiment = load_settings().experiment
    user_ids = [f"games-fan{index}" for index in range(10)]
    arms_and_models = {(assign_arm(experiment, user_id), store.recommend(user_id)[0].model) for user_id in user_ids}
    assert arms_and_models == {("a", None), ("b", "clicks@2")}


@pytest.mark.sqlite_only
def test_rating_model_is_trained_from_the_store_and_ranks(harness):
    harness.write_settings(f"ranking_model = 'cbilstm-pmf+'\n{SETTINGS}")
    rated_events = [row | {"rating": 5 if row["click"] else 1} for row in generate_events()]
    events.ingest_events(Workspace(), [harness.write_file("ratings.jsonl", rated_events)])
    assert "rating@2 is active" in events.train_ranker(Workspace())
    best_match, worst_match = harness.store.rank("games-fan0", ["tennis7", "games7"])
    assert best_match.id == "games7"
    assert best_match.score > worst_match.score + 1


@pytest.mark.sqlite_only
def test_each_change_of_ranking_model_trains_a_new_version(harness):
    for version_number, method in enumerate(["deepfm", "uscp", "deepfm"], start=3):
        harness.write_settings(f"ranking_model = '{method}'")
        summary = events.train_ranker(Workspace())
        assert summary.startswith(f"clicks@{version_number} is added, and not promoted, since it is no better")


def test_exported_features_do_not_depend_on_later_events(harness, trained_backup, tmp_path):
    """From the fourth day on, every click is inverted. No daily feature of that day or an earlier one may change."""
    workspace = Workspace()
    export_features(workspace, tmp_path / "original.parquet")
    inversion_time = START_TIME + 3 * SECONDS_PER_DAY
    harness.store.remove_events(trained_backup.parent / "feeds")
    inverted_events = [
        row | {"click": not row["click"], "share": False} if row["time"] >= inversion_time else row
        for row in generate_events()
    ]
    events.ingest_events(workspace, [harness.write_file("inverted.jsonl", inverted_events)])
    run_cli("features", "--out", tmp_path / "inverted.parquet", "--model", "clicks@2")

    original = pl.read_parquet(tmp_path / "original.parquet").drop("^(label|item_engagements)_.*$")
    inverted = pl.read_parquet(tmp_path / "inverted.parquet").drop("^(label|item_engagements)_.*$")
    timestamp = pl.col("time").dt.epoch("s")
    is_unaffected = timestamp < inversion_time + SECONDS_PER_DAY
    assert "text_vector" in original.columns
    assert_frame_equal(original.filter(is_unaffected), inverted.filter(is_unaffected), check_exact=True)
    for column in ("item_sequence", "text_match", "user_category_click"):
        assert not original.filter(~is_unaffected)[column].equals(inverted.filter(~is_unaffected)[column])
    first_day = original.filter(timestamp < START_TIME + SECONDS_PER_DAY)
    assert first_day["user_showings"].max() == 0


def test_most_clicked_cover_comes_first_in_the_profile(harness):
    frames = [load_sample_image("cat")] * 20 + [cv2.blur(load_sample_image("coffee"), (3, 3))] * 20
    write_video(harness.feed_directory / "video.mp4", frames)
    harness.ingest_content([{"id": "video", "video": "video.mp4"}])
    harness.process_pending()
    first_uri, second_uri = (cover.uri for cover in harness.store.get("video").video.covers[:2])
    # An event names its cover by URI or by file name. Only the second cover is clicked.
    rows = [
        {
            "user_id": user_index,
            "item_id": "video",
            "time": START_TIME,
            "cover": get_cover_name(second_uri) if user_index % 2 else first_uri,
            "click": user_index % 4 == 1,
        }
        for user_index in range(400)
    ]
    run_cli("events", harness.write_file("events.jsonl", rows), "--no-train")
    profile = harness.store.get("video")
    assert profile.video.covers[0].uri == second_uri
    assert profile.behaviour.covers[get_cover_name(second_uri)].clicks == 100
