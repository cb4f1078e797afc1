"""Tests of paging, sessions, rules, probing, experiments and Redis lists, on a store that needs no model."""

import json
import shutil
import time
from collections import Counter
from unittest.mock import ANY

import numpy as np
import pytest

from content_models.durations import SECONDS_PER_DAY
from content_models.vectors import l2_normalize
from support import WorkspaceHarness
from understanding import Store
from understanding.behaviour.experiment import compare_arms
from understanding.errors import UserError
from understanding.pipeline.filters import get_filter_fields
from understanding.profile import Category, Tag
from understanding.results import Topic
from understanding.services import events
from understanding.services.export.redis_publisher import publish_to_redis
from understanding.settings import load_settings
from understanding.store import facets, profiles, schema, topics, vectors
from understanding.store.workspace import Workspace

NOW = time.time()
CLASS_NAMES = {"sport": "体育", "money": "财经", "game": "游戏"}
OLD_IDS = [f"{topic}{index}" for topic in CLASS_NAMES for index in range(60)]
"""Published a month ago. Each has 10 impressions, and only the sport items have many clicks."""
FRESH_IDS = [f"fresh{index}" for index in range(10)]
"""Game items of the last hour, with no impressions."""
EXPERIMENT = "[experiment]\nname = 'trial'\nstart = 2026-01-01T00:00:00Z\n"


def get_topic(item_id):
    return item_id.rstrip("0123456789")


def list_ids(matches):
    return [match.id for match in matches]


def list_topics(matches):
    return [get_topic(match.id) for match in matches]


def finish_items(workspace):
    """Give each item its topic's class, a tag, and a vector that is near those of its topic."""
    rng = np.random.default_rng(0)
    with workspace.begin_write() as db:
        item_profiles = list(profiles.load_stored_profiles(db, OLD_IDS + FRESH_IDS))
        new_vectors = []
        for profile in item_profiles:
            topic = get_topic(profile.id).replace("fresh", "game")
            profile.state = "done"
            profile.category = Category(path=[CLASS_NAMES[topic]], path_en=[topic], score=1, source="mapping")
            profile.tags = [Tag(name=f"{topic.title()} News", score=1, sources=["text"])]
            vector = np.eye(16)[list(CLASS_NAMES).index(topic)] + rng.normal(0, 0.1, 16)
            new_vectors.append((profile.id, vectors.Vector("text", "test", l2_normalize(vector))))
        profiles.save_profiles(db, item_profiles)
        facets.replace_facets(db, item_profiles, list(get_filter_fields().values()))
        vectors.replace_vectors(db, "text", "test", OLD_IDS + FRESH_IDS, set(), new_vectors)
        vectors.set_serving_version(db, "text", "test")


@pytest.fixture(scope="module")
def template_home(tmp_path_factory):
    root = tmp_path_factory.mktemp("serving")
    harness = WorkspaceHarness(root / "home", root / "feeds")
    rows = [
        {
            "id": item_id,
            "title": item_id,
            "author": f"{get_topic(item_id)} writer {index % 2}",
            "published_at": int(NOW - (600 if item_id in FRESH_IDS else 30 * SECONDS_PER_DAY)),
        }
        for index, item_id in enumerate(OLD_IDS + FRESH_IDS)
    ]
    harness.ingest_content(rows)
    workspace = Workspace(harness.home)
    finish_items(workspace)
    event_rows = [
        {
            "user_id": f"viewer{item_index}-{index}",
            "item_id": item_id,
            "time": int(NOW) - 60,
            "click": index < (9 if get_topic(item_id) == "sport" else 1),
        }
        for item_index, item_id in enumerate(OLD_IDS)
        for index in range(10)
    ]
    events.ingest_events(workspace, [harness.write_file("events.jsonl", event_rows)])
    events.update_rates(workspace)
    return harness.home


@pytest.fixture
def open_store(harness, template_home):
    """A function that opens a copy of the template with further settings."""
    shutil.copytree(template_home, harness.home, dirs_exist_ok=True)

    def open_with_settings(text="", probe_share=0):
        harness.write_settings(f"probe_share = {probe_share}\n{text}")
        return Store()

    return open_with_settings


def test_pages_cover_the_catalogue_without_repeats(open_store):
    store = open_store("rules = [{action = 'pin', item = 'money1'}]", probe_share=0.1)
    served_ids = []
    for _ in range(5):
        served_ids += list_ids(store.recommend("u", 38, exclude_ids=served_ids))
    assert sorted(served_ids) == sorted(OLD_IDS + FRESH_IDS)
    assert store.recommend("u", exclude_ids=served_ids) == []


def test_item_is_omitted_if_its_duplicate_was_seen(open_store):
    store = open_store("rules = [{action = 'pin', item = 'sport1'}]")
    rows = [{"item_id": item_id, "rank": "[]", "kept_id": "sport1"} for item_id in ("sport1", "sport2")]
    with Workspace().begin_write() as db:
        db.execute(schema.duplicate_groups.insert(), rows)
    assert store.recommend("u")[0].id == "sport1"
    assert "sport1" not in list_ids(store.recommend("u", 200, exclude_ids=["sport2"]))


def test_recorded_events_count_in_the_next_request_and_after_compaction(open_store):
    store = open_store()
    top_id = store.recommend("u")[0].id
    store.record_events([{"user_id": "u", "item_id": top_id, "action": "dislike"}])
    assert "sport" not in list_topics(store.recommend("u"))
    assert store.recommend("other")[0].id == top_id
    events.ingest_events(Workspace())
    events.update_rates(Workspace())
    assert "sport" not in list_topics(store.recommend("u"))


def test_events_of_logged_out_viewers_make_no_history(open_store):
    store = open_store()
    top_id = store.recommend("guest")[0].id
    store.record_events([{"user_id": "guest", "item_id": top_id}])
    assert store.recommend("guest")[0].id == top_id


def test_session_click_acts_as_a_recorded_click(open_store):
    store = open_store()
    store.record_events([{"user_id": "recorded", "item_id": "money1", "click": True}])
    recommendations = store.recommend("new", category=["财经", "游戏"], clicked_ids=["money1"])
    assert list_topics(recommendations)[:3] == ["money"] * 3
    assert list_ids(recommendations) == list_ids(store.recommend("recorded", category=["财经", "游戏"]))


def test_tag_source_retrieves_the_newest_items_although_the_rates_of_others_changed_later(open_store):
    recommendations = open_store().recommend("new", 70, clicked_ids=["game1"], category="游戏")
    assert {item.id for item in recommendations if item.reason.startswith("tagged")} >= set(FRESH_IDS)


def test_interests_take_two_of_three_positions(open_store):
    recommendations = open_store().recommend("new", 6, interests=["财经", "game news", "unknown"])
    assert list_topics(recommendations) == ["money", "fresh", "sport"] * 2
    assert recommendations[0].reason == "matches your interest in 财经"


def test_filters_by_authors_and_time_apply_to_every_position(open_store):
    store = open_store("rules = [{action = 'pin', item = 'sport1'}]", probe_share=0.5)
    authors = ["money writer 0", "fresh writer 0"]
    yesterday = time.strftime("%Y-%m-%d", time.gmtime(NOW - SECONDS_PER_DAY))
    assert set(list_topics(store.recommend("u", author=authors))) == {"money", "fresh"}
    assert set(list_ids(store.recommend("u", author=authors, published_at=f"{yesterday}.."))) == set(FRESH_IDS[::2])


def test_edited_item_is_recommended_while_pending_and_a_new_one_is_not(open_store, harness):
    store = open_store()
    for title in ("first edit", "second edit"):
        harness.ingest_content([{"id": "sport1", "title": title}, {"id": "unprocessed", "title": title}])
    titles_by_id = {item.id: item.title for item in store.recommend("u", 200)}
    assert store.get("sport1").state == "pending"
    assert titles_by_id["sport1"] == "second edit"
    assert "unprocessed" not in titles_by_id


def test_failed_item_is_not_recommended_while_its_edit_is_pending(open_store, harness):
    store = open_store()
    harness.ingest_content([{"id": "sport1", "title": "first edit"}])
    with Workspace().begin_write() as db:
        [profile] = profiles.load_stored_profiles(db, ["sport1"])
        profiles.save_profiles(db, [profile.model_copy(update={"state": "failed"})])
    harness.ingest_content([{"id": "sport1", "title": "second edit"}])
    assert store.get("sport1").state == "pending"
    assert "sport1" not in list_ids(store.recommend("u", 200))


def test_pins_take_their_positions_until_they_are_seen(open_store):
    store = open_store(
        "rules = [{action = 'pin', item = ['money7', 'money3'], position = 2}, {action = 'pin', category = '游戏'}]"
    )
    recommendations = store.recommend("u", 4)
    assert list_ids(recommendations)[1:3] == ["money7", "money3"]
    assert list_topics(recommendations)[::3] == ["fresh", "sport"]
    assert list_ids(store.recommend("u", exclude_ids=["money7"]))[1] == "money3"


def test_block_overrides_a_pin_and_applies_to_rank(open_store):
    store = open_store("rules = [{action = 'pin', item = 'sport1'}, {action = 'block', category = '体育'}]")
    recommendations = store.recommend("u", 200)
    assert len(recommendations) == 130
    assert "sport" not in list_topics(recommendations)
    assert list_ids(store.rank("u", ["sport1", "money1"])) == ["money1"]


def test_block_of_a_source_keeps_items_that_have_none(open_store):
    assert len(open_store("rules = [{action = 'block', source = 'partner'}]").recommend("u")) == 10


def test_boost_multiplies_the_score_and_retrieves_its_items(open_store):
    plain_score = open_store().rank("u", ["sport1", "money1"])[1].score
    store = open_store("rules = [{action = 'boost', author = 'Money Writer 1', factor = 1000}]")
    assert store.rank("u", ["sport1", "money1"])[0].score == pytest.approx(1000 * plain_score)
    assert list_topics(store.recommend("u", 3)) == ["money"] * 3


@pytest.mark.parametrize(
    ("rule", "expected_counts"),
    [
        ("per = 'category', limit = 2", {"体育": 2, "财经": 2, "游戏": 2}),
        ("per = 'author', limit = 1, category = ['体育', '财经']", {"体育": 2}),
        ("category = '体育', limit = 1", {"体育": 1}),
    ],
)
def test_cap_limits_its_group_and_other_items_fill_the_list(open_store, rule, expected_counts):
    store = open_store(f"rules = [{{action = 'cap', {rule}}}]")
    class_counts = Counter(profile.category.path[0] for profile in store.get_many(list_ids(store.recommend("u", 6))))
    assert class_counts.total() == 6
    assert {name: class_counts[name] for name in expected_counts} == expected_counts


@pytest.mark.parametrize(
    ("scope", "is_pinned"),
    [
        ("scene = 'home', start = 2020-01-01T00:00:00", True),
        ("scene = 'other'", False),
        ("end = 2020-01-01T00:00:00Z", False),
        ("start = 2999-01-01T00:00:00Z", False),
    ],
)
def test_rule_applies_only_in_its_scene_and_period(open_store, scope, is_pinned):
    store = open_store(f"rules = [{{action = 'pin', item = 'money1', {scope}}}]")
    assert (store.recommend("u", scene="home")[0].id == "money1") == is_pinned


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ("rules = [{action = 'block'}]", "rules.0 .* needs at least one of item"),
        ("rules = [{action = 'boost', item = 1}]", "needs `factor`"),
        ("rules = [{action = 'block', per = 'author'}]", "`per` belongs to a cap rule"),
        (f"{EXPERIMENT}b.model = 'clicks@2'", "experiment.b.model .* the settings are models, pool"),
        (f"{EXPERIMENT}b.models = ['fusion@7']", "experiment.b.models: There is no fusion@7"),
        (f"{EXPERIMENT}b.pool = 'none'", "experiment.b.pool: There is no pool"),
    ],
)
def test_invalid_setting_is_named(open_store, settings, expected_message):
    with pytest.raises(UserError, match=expected_message):
        open_store(settings).recommend("u")


def test_probe_share_goes_to_fresh_items_at_even_intervals(open_store):
    store = open_store(probe_share=0.2)
    lists = [store.recommend(f"u{index}") for index in range(20)]
    probed_indices = {index for items in lists for index, item in enumerate(items) if item.reason == "probing"}
    probed_ids = {items[index].id for items in lists for index in (4, 9)}
    assert probed_indices == {4, 9}
    assert len(probed_ids.intersection(FRESH_IDS)) >= 8


def test_fraction_of_a_probing_slot_is_spread_over_users(open_store):
    store = open_store(probe_share=0.05)
    last_reasons = [store.recommend(f"u{index}")[-1].reason for index in range(40)]
    assert 12 <= last_reasons.count("probing") <= 28


@pytest.mark.parametrize(("user_id", "has_one_draw"), [("u", True), ("guest", False), ("erased", False)])
def test_repeated_request_has_the_same_probes_unless_its_id_is_anonymous(open_store, user_id, has_one_draw):
    store = open_store(probe_share=0.3)
    store.delete_users(["erased"])
    lists = {tuple(list_ids(store.recommend(user_id))) for _ in range(6)}
    assert (len(lists) == 1) == has_one_draw


def test_item_with_enough_impressions_at_low_positions_is_not_probed(open_store):
    store = open_store("well_exposed = 10", probe_share=0.5)
    store.record_events(
        {"user_id": f"scroller{index}", "item_id": item_id, "position": 50 * index}
        for item_id in FRESH_IDS[1:]
        for index in range(10)
    )
    events.ingest_events(Workspace())
    events.update_rates(Workspace())
    assert [item.id for item in store.recommend("u") if item.reason == "probing"] == FRESH_IDS[:1]


def test_probe_queue_prefers_fresh_items_to_older_ones_with_estimates(open_store):
    turns = open_store().probe_queue(1000, seed=0)
    assert set(list_ids(turns[:10])) == set(FRESH_IDS)
    assert list_topics(turns[10:16]) == ["sport"] * 6


def test_arms_differ_in_pool_and_rules(open_store):
    arms = "a.rules = [{action = 'pin', item = 'game1'}]\nb.pool = 'money'\n"
    store = open_store(f"pools.money = {{rank_by = 'click', category = '财经'}}\n{EXPERIMENT}{arms}")
    events.update_pools(Workspace())
    served = {(store.assignment(user).arm, *list_topics(store.recommend(user, 2))) for user in "abcdefgh"}
    assert served == {("a", "game", "sport"), ("b", "money", "money")}


def record_experiment_events(store, user_count, lost_arm=None):
    """Record one served impression for each user, which only arm b clicks, and one unrelated click."""
    rows = []
    for user_id in (f"u{index}" for index in range(user_count)):
        assignment = store.assignment(user_id)
        request_id = assignment.request_id
        if assignment.arm != lost_arm or user_id.endswith("0"):
            rows.append({"user": user_id, "item": "game1", "click": assignment.arm == "b", "request_id": request_id})
        rows.append({"user": user_id, "item": "game2", "click": True, "scene": "search"})
    store.record_events(rows)
    events.ingest_events(Workspace())


def test_report_counts_only_served_impressions(open_store, caplog):
    store = open_store(f"{EXPERIMENT}b.external = true")
    record_experiment_events(store, 200)
    for user_id in ("u0", "u1"):  # arms a and b; the store's own list is not that of the external arm b
        item = store.recommend(user_id, category="体育")[0]
        store.record_events(
            [{"user": user_id, "item": item.id, "click": user_id == "u0", "request_id": item.request_id}]
        )
    events.ingest_events(Workspace())
    (clicks,) = compare_arms(load_settings()).comparisons
    assert clicks.users_a + clicks.users_b == 200
    assert clicks.a == pytest.approx(1 / (clicks.users_a + 1))
    assert clicks.b == 1
    assert "mismatch" not in caplog.text


def test_report_detects_an_arm_that_loses_events(open_store, caplog):
    record_experiment_events(open_store(EXPERIMENT), 200, lost_arm="b")
    assert compare_arms(load_settings()).sample_ratio_p < 1e-6
    assert "Sample ratio mismatch" in caplog.text


def test_tag_outside_the_vocabulary_has_a_stable_id(open_store):
    tags = [profile.tags[0] for profile in open_store().get_many(["sport1", "sport2"])]
    assert [(tag.id, tag.stable_id) for tag in tags] == [(None, "name:sport news")] * 2


def test_redis_lists_match_the_store_and_lose_a_hidden_item_at_once(open_store, redis_server):
    settings = f"redis_url = '{redis_server.url}'\nredis_prefix = 'lists'\nredis_neighbours = 5\n"
    store = open_store(settings + "pools.best = {rank_by = 'click', size = 60}")
    events.update_pools(Workspace())
    publish_to_redis(Workspace())
    client = redis_server.client

    def read_ids(key):
        return [item_id.decode() for item_id in client.zrange(f"lists:{key}", 0, -1, desc=True)]

    assert set(read_ids("pool:best")) == set(list_ids(store.pool("best")))
    assert set(map(get_topic, read_ids("trending:6h")[:60])) == {"sport"}
    assert set(read_ids("neighbours:sport1")) == set(list_ids(store.similar("sport1", 5)))

    hidden_id = read_ids("neighbours:sport1")[0]
    store.hide(hidden_id)
    list_keys = ["pool:best", "trending:6h", *(f"neighbours:{item_id}" for item_id in OLD_IDS)]
    assert [key for key in list_keys if hidden_id in read_ids(key)] == []
    assert read_ids(f"neighbours:{hidden_id}") == []

    open_store(settings).unhide(hidden_id)
    publish_to_redis(Workspace())
    assert read_ids("neighbours:sport1")[0] == hidden_id
    assert not client.exists("lists:pool:best")


@pytest.mark.parametrize("method_name", ["hide", "delete"])
def test_takedown_removes_a_headline_from_the_hot_topics_in_redis_at_once(open_store, redis_server, method_name):
    store = open_store(f"redis_url = '{redis_server.url}'\nredis_prefix = '{method_name}'\nredis_neighbours = 0")
    with Workspace().begin_write() as db:
        topics.replace_topics(db, "hot", [Topic(id="hot1", kind="hot", title="sport1", words=["final", "match"])])
        topics.replace_memberships(db, "hot", {"sport1": {"hot1": 1}, "sport2": {"hot1": 0.5}})
        topics.save_snapshot(db, "hot", {topics.TITLE_ITEMS_KEY: {"hot1": "sport1"}})
    publish_to_redis(Workspace())
    getattr(store, method_name)("sport1")
    [topic] = json.loads(redis_server.client.get(f"{method_name}:hot_topics"))
    member_document = redis_server.client.hget(f"{method_name}:item:sport2", "profile")
    assert topic["title"] == "final match"
    expected_document = store.get("sport2").model_dump_json()
    assert json.loads(member_document) == json.loads(expected_document) | {"changed_at": ANY}
    assert not redis_server.client.exists(f"{method_name}:item:sport1")
    publish_to_redis(Workspace())
    assert redis_server.client.hget(f"{method_name}:item:sport2", "profile").decode() == expected_document
