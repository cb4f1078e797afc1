"""Tests of burst detection, and of the tag clusters of an event. None needs a store or a model."""

import random

import pytest

from content_models.durations import SECONDS_PER_DAY
from content_models.text.bursts import find_stories
from content_models.text.event_periods import EventDetector
from content_models.text.tag_clusters import cluster_tags

RECENT_COUNT = 100
VOCABULARY_SIZE = 3000
ZIPF_WEIGHTS = [1 / rank for rank in range(1, VOCABULARY_SIZE + 1)]
# No pair of words is in five of these, and the last two lack the most frequent word.
FERRY_TITLES = [
    "渡轮 倾覆 乘客",
    "渡轮 倾覆 海域",
    "渡轮 船长 被捕",
    "渡轮 救援 乘客",
    "渡轮 倾覆 救援",
    "渡轮 公司",
    "倾覆 救援 暂停",
    "倾覆 乘客 获救",
]
FIRE_TITLES = ["仓库 火灾 消防", "仓库 火灾 扑灭", "火灾 消防 原因", "仓库 火灾 损失", "仓库 消防 检查", "仓库 火灾"]


def generate_documents(document_count, seed=0):
    rng = random.Random(seed)
    words = rng.choices([str(index) for index in range(VOCABULARY_SIZE)], ZIPF_WEIGHTS, k=10 * document_count)
    return [words[start : start + 10] for start in range(0, len(words), 10)]


def find_member_indices(titles):
    """Return the members of each story when `titles` are the newest documents, before 1,000 random ones."""
    documents = [title.split() for title in titles] + generate_documents(1000)
    return [sorted(story.scores) for story in find_stories(documents, RECENT_COUNT, RECENT_COUNT)]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(("document_count", "recent_count"), [(150, 50), (2000, 400)])
def test_random_documents_have_no_story(seed, document_count, recent_count):
    assert find_stories(generate_documents(document_count, seed), recent_count, recent_count) == []


def test_story_has_the_titles_that_lack_its_seed_word():
    assert find_member_indices(FERRY_TITLES) == [list(range(8))]


def test_simultaneous_stories_stay_separate_and_the_larger_is_first():
    assert find_member_indices(FERRY_TITLES + FIRE_TITLES) == [list(range(8)), list(range(8, 14))]


def test_story_has_a_title_whose_word_was_joined_to_its_neighbour():
    assert find_member_indices([*FERRY_TITLES, "渡轮驶 釜山"]) == [list(range(9))]


def test_story_excludes_a_title_with_one_minor_word():
    assert find_member_indices([*FERRY_TITLES, "地铁 乘客", "航班 乘客", "公交 乘客"]) == [list(range(8))]


def test_series_that_shares_one_word_is_no_story():
    assert find_member_indices([f"专栏 subject{index}" for index in range(12)]) == []


@pytest.mark.parametrize(("baseline_start", "expected_story_count"), [(100, 0), (200, 1)])
def test_story_is_not_hidden_by_its_documents_before_the_baseline(baseline_start, expected_story_count):
    story_documents = [title.split() for title in FERRY_TITLES]
    documents = story_documents + generate_documents(92) + story_documents * 5 + generate_documents(1000, seed=1)
    assert len(find_stories(documents, RECENT_COUNT, baseline_start)) == expected_story_count


ASPECT_TAGS = [["ferry", "rescue"], ["ferry", "captain"], ["ferry", "relatives"]] * 4


def cluster_with_background(item_tags, item_days):
    """Return the tags of each cluster, when the items lie among 20 untagged items a day for 30 days."""
    days = [*item_days, *(index / 20 for index in range(600))]
    clusters = cluster_tags(item_tags + [[]] * 600, [day * SECONDS_PER_DAY for day in days])
    return sorted(sorted(cluster.tags) for cluster in clusters)


def test_aspects_of_one_event_are_one_cluster():
    item_days = [10 + index / 6 for index in range(12)]
    assert cluster_with_background(ASPECT_TAGS, item_days) == [["captain", "ferry", "relatives", "rescue"]]


def test_aspects_of_a_steady_tag_stay_separate_clusters():
    item_days = [2.5 * index for index in range(12)]
    expected_clusters = [["captain", "ferry"], ["ferry", "relatives"], ["ferry", "rescue"]]
    assert cluster_with_background(ASPECT_TAGS, item_days) == expected_clusters


def test_shared_tag_does_not_join_two_events():
    item_tags = ASPECT_TAGS + [["fire", "rescue"], ["fire", "warehouse"]] * 4
    item_days = [10 + index / 20 for index in range(20)]
    expected_clusters = [["captain", "ferry", "relatives", "rescue"], ["fire", "rescue", "warehouse"]]
    assert cluster_with_background(item_tags, item_days) == expected_clusters


def test_items_of_one_import_have_no_event():
    assert EventDetector(range(1000)).find_event(range(50)) is None
