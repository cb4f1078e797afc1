"""Tests of the long-term topics, the hot topics and the tag clusters, on real profiles."""

import hashlib
import random

import pytest
import safetensors.numpy

from content_models.text.tag_clusters import cluster_tags, find_frequent_tag_sets
from support import WorkspaceHarness, parse_json_lines, run_cli
from understanding.services import knowledge
from understanding.services.maintenance.backup import create_backup
from understanding.services.maintenance.restore import restore_backup
from understanding.services.takedowns import take_down_items
from understanding.store import topics
from understanding.store.workspace import Workspace

pytestmark = pytest.mark.both_databases

WORDS_BY_THEME = {
    "tennis": "网球 大满贯 发球 决赛 选手 温网 球拍 教练".split(),
    "money": "股票 基金 利率 央行 债券 银行 投资者 汇率".split(),
    "food": "火锅 辣椒 牛肉 厨师 豆腐 蘸料 餐厅 食材".split(),
}
STORY_TITLES = [
    "大桥坍塌致车辆坠湖",
    "救援队赶赴大桥坍塌现场",
    "目击者讲述大桥坍塌",
    "大桥坍塌原因查明",
    "大桥坍塌后交通管制",
    "专家分析大桥坍塌",
]
ITEM_TAGS = [["a", "b", "c", "news"]] * 5 + [["a", "b", "news"]] * 2 + [["x", "y", "news"]] * 4 + [["news"]] * 60


def generate_articles(count, first_index, hour):
    """Return articles that cycle through the themes. An article's id is its theme followed by its index."""
    rng = random.Random(first_index)
    themes = list(WORDS_BY_THEME)
    rows = []
    for index in range(first_index, first_index + count):
        theme = themes[index % len(themes)]
        rows.append(
            {
                "id": f"{theme}{index}",
                "title": "、".join(rng.sample(WORDS_BY_THEME[theme], 3)),
                "body": "，".join(rng.choices(WORDS_BY_THEME[theme], k=8)),
                "published_at": f"2026-03-01T{hour:02}:00:00Z",
            }
        )
    return rows


@pytest.fixture(scope="module")
def fitted_backup(tmp_path_factory):
    """A backup of a workspace with 120 articles, and three long-term topics that were fitted to them."""
    root = tmp_path_factory.mktemp("topics")
    (root / "home").mkdir()
    harness = WorkspaceHarness(root / "home", root / "feeds")
    harness.write_settings("topic_sizes = [3, 500]\nrecent_topics = 3\n")
    harness.ingest_content(generate_articles(120, first_index=0, hour=1))
    harness.process_pending()
    assert "long500 need 2,500 items with text, and there are 120" in run_cli("knowledge", home=harness.home).stderr
    create_backup(Workspace(harness.home), root / "backup")
    return root / "backup"


@pytest.fixture
def harness(fitted_backup, home, tmp_path):
    restore_backup(fitted_backup, home)
    return WorkspaceHarness(home, tmp_path / "feeds")


def ingest_and_update_topics(harness, rows):
    harness.ingest_content(rows)
    harness.process_pending()
    return knowledge.update_topics(Workspace())


def get_member_themes(store, topic_id):
    return {profile.id.rstrip("0123456789") for profile in store.query(topic=topic_id)}


def get_themes_by_topic_id(store):
    return {topic.id: get_member_themes(store, topic.id) for topic in store.topics("long")}


def get_long_topic(store, item_id):
    [membership] = (membership for membership in store.get(item_id).topics if membership.kind == "long")
    return membership


def test_each_theme_becomes_one_topic_with_its_words(harness):
    store = harness.store
    themes_by_topic_id = get_themes_by_topic_id(store)
    assert sorted(map(list, themes_by_topic_id.values())) == [["food"], ["money"], ["tennis"]]
    for topic in store.topics("long"):
        [theme] = themes_by_topic_id[topic.id]
        assert set(topic.words[:5]) < set(WORDS_BY_THEME[theme])


def test_new_items_join_topics_that_keep_their_ids_after_a_refit(harness):
    store = harness.store
    themes_by_topic_id = get_themes_by_topic_id(store)
    assert "long3 took in 12 items" in ingest_and_update_topics(harness, generate_articles(12, first_index=120, hour=2))
    membership = get_long_topic(store, "tennis120")
    assert themes_by_topic_id[membership.id] == {"tennis"}
    assert membership.score == 1

    assert "3 kept their ids" in knowledge.update_topics(Workspace(), refit=True)
    assert get_themes_by_topic_id(store) == themes_by_topic_id


@pytest.mark.sqlite_only
def test_sparse_model_is_fitted_updated_and_refitted_with_the_same_ids(harness, monkeypatch):
    monkeypatch.setattr("understanding.knowledge.topics.MAX_DENSE_TOPIC_COUNT", 3)
    harness.write_settings("topic_sizes = [9, 100000]\nrecent_topics = 9\n")
    summary = knowledge.update_topics(Workspace())
    assert "long100000 need 500,000 items" in summary
    assert "recent were fitted to 120 items, and 0 kept their ids" in summary  # its previous model was dense

    assert "long9 took in 3 items" in ingest_and_update_topics(harness, generate_articles(3, first_index=120, hour=2))
    topic_id = harness.store.get("tennis120").topics[0].id
    assert get_member_themes(harness.store, topic_id) == {"tennis"}

    knowledge.update_topics(Workspace(), refit=True)
    assert get_member_themes(harness.store, topic_id) == {"tennis"}


def test_edited_and_purged_items_leave_their_topic(harness):
    topic_id = get_long_topic(harness.store, "tennis3").id
    take_down_items(Workspace(), ["tennis0"], purge=True)
    ingest_and_update_topics(harness, [{"id": "tennis3", "title": "火锅、牛肉、蘸料", "body": "厨师，餐厅，豆腐"}])
    members = parse_json_lines(run_cli("topics", topic_id, "-k", 100, "--json").stdout)
    assert {member["id"] for member in members} == {f"tennis{index}" for index in range(6, 120, 3)}


def load_word_count():
    """Return the number of word occurrences that the model of three long-term topics has counted."""
    with Workspace().begin_read() as db:
        return safetensors.numpy.load(topics.load_snapshot_arrays(db, "long3"))["counts"].sum()


def test_item_is_counted_once_between_refits(harness):
    fitted_count = load_word_count()
    ingest_and_update_topics(harness, [{"id": "new", "title": "火锅、牛肉、豆腐"}])
    assert load_word_count() == pytest.approx(fitted_count + 3, abs=0.1)

    harness.store.hide("food2")
    harness.store.unhide("food2")
    edits = [{"id": "new", "title": "火锅、牛肉、辣椒"}, {"id": "tennis3", "title": "网球、教练、球拍"}]
    assert "long3 took in 3 items" in ingest_and_update_topics(harness, edits)
    assert load_word_count() == pytest.approx(fitted_count + 3, abs=0.1)


def test_hot_topic_starts_with_a_burst_gains_later_items_and_ends(harness):
    store = harness.store
    ingest_and_update_topics(harness, generate_articles(15, first_index=120, hour=9))
    assert store.topics("hot") == []

    story_rows = [
        {"id": f"story{index}", "title": title, "published_at": "2026-03-01T10:00:00Z"}
        for index, title in enumerate(STORY_TITLES)
    ]
    ingest_and_update_topics(harness, story_rows)
    [hot_topic] = store.topics("hot")
    assert sorted(hot_topic.words) == ["坍塌", "大桥"]
    assert hot_topic.items == 6
    assert get_member_themes(store, hot_topic.id) == {"story"}

    late_row = {"id": "late", "title": "坍塌大桥开始重建", "published_at": "2026-03-01T11:00:00Z"}
    ingest_and_update_topics(harness, [late_row])
    assert [topic.id for topic in store.topics("hot")] == [hot_topic.id]
    assert hot_topic.id in [membership.id for membership in store.get("late").topics]

    ingest_and_update_topics(harness, generate_articles(15, first_index=135, hour=23))
    assert store.topics("hot") == []
    assert hot_topic.id not in [membership.id for membership in store.get("late").topics]


@pytest.fixture
def hot_topic(harness):
    """The topic of six items that are spread over ten hours, of which only the last two are within `hot_hours`."""
    rows = [
        {"id": f"story{index}", "title": title, "published_at": f"2026-03-03T{hour:02}:00:00Z"}
        for index, (title, hour) in enumerate(zip(STORY_TITLES, [1, 1, 2, 3, 10, 11], strict=True))
    ]
    ingest_and_update_topics(harness, rows)
    [topic] = harness.store.topics("hot")
    return topic


def test_hot_topic_of_a_slow_feed_has_the_current_headline_of_its_newest_typical_item(harness, hot_topic):
    assert hot_topic.items == 6
    assert hot_topic.title == "专家分析大桥坍塌"

    ingest_and_update_topics(harness, [{"id": "story5", "title": "专家分析大桥坍塌 2"}])
    assert [topic.title for topic in harness.store.topics("hot")] == ["专家分析大桥坍塌 2"]


@pytest.mark.sqlite_only
def test_draft_is_matched_to_the_hot_topic_of_its_story(harness, hot_topic):
    store = harness.store
    [expected_membership] = (topic for topic in store.get("story0").topics if topic.kind == "hot")
    assert store.analyze_item({"title": "坍塌大桥开始重建"}).topics == [expected_membership]
    assert store.analyze_item({"title": "火锅、牛肉、豆腐"}).topics == []


@pytest.mark.parametrize("purge", [False, True])
def test_takedown_removes_the_headline_from_a_hot_topic_at_once(harness, hot_topic, purge):
    take_down_items(Workspace(), ["story5"], purge=purge)
    [membership] = (topic for topic in harness.store.get("story0").topics if topic.kind == "hot")
    assert membership.title == "大桥 坍塌"


def test_frequent_tag_sets_exclude_a_tag_that_every_item_has():
    item_counts = {tag_set: len(item_indices) for tag_set, item_indices in find_frequent_tag_sets(ITEM_TAGS).items()}
    assert item_counts == {("a", "b"): 7, ("a", "b", "c"): 5, ("a", "c"): 5, ("b", "c"): 5, ("x", "y"): 4}


def test_tag_sets_are_clustered_by_their_shared_items():
    clusters = cluster_tags(ITEM_TAGS, [0] * len(ITEM_TAGS))
    assert [cluster.tags for cluster in clusters] == [["a", "b", "c"], ["x", "y"]]
    assert [len(cluster.item_indices) for cluster in clusters] == [7, 4]


def test_cluster_id_is_the_md5_of_its_title_and_a_new_item_joins_it(harness):
    titles = ["林丹战胜李宗伟", "李宗伟再遇林丹", "林丹和李宗伟会师羽毛球决赛", "林丹谈老对手李宗伟", "李宗伟祝贺林丹"]
    triples_path = harness.write_file("hypernyms.tsv", "林丹\tis_a\t羽毛球运动员\n李宗伟\tis_a\t羽毛球运动员\n")
    knowledge.ingest_triples(Workspace(), [triples_path])
    for batch_titles in (titles[:4], titles[4:]):
        ingest_and_update_topics(harness, [{"id": title, "title": title} for title in batch_titles])
        knowledge.update_graph(Workspace())
    [cluster] = harness.store.get(titles[4]).clusters
    assert cluster.title == "羽毛球运动员: 李宗伟, 林丹"
    assert cluster.id == hashlib.md5(cluster.title.encode()).hexdigest()
    members = parse_json_lines(run_cli("clusters", cluster.id, "--json").stdout)
    assert {member["id"] for member in members} == set(titles)


def test_knowledge_command_succeeds_on_an_empty_catalogue(tmp_path):
    log_output = run_cli("knowledge", home=tmp_path / "empty").stderr
    assert "there are 0" in log_output
    assert "0 nodes" in log_output
    assert "links is not trained" in log_output
