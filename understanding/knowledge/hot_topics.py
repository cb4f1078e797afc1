"""Detects hot topics: stories whose words burst among the newest items. A story keeps its id while it stays hot."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from content_models.durations import SECONDS_PER_HOUR
from content_models.text.bursts import MIN_STORY_DOCUMENTS, StoryMatcher, find_stories
from understanding.knowledge.annotations import extract_profile_words, get_annotation_progress, select_annotations
from understanding.knowledge.families import replace_all_memberships
from understanding.knowledge.vocabulary import collapse_whitespace
from understanding.profile import Membership, Profile
from understanding.results import Topic
from understanding.settings import Settings
from understanding.store import profiles, schema, topics
from understanding.store.sql import compute_row_key, select_by_keys
from understanding.store.topics import HOT_FAMILY, format_topic_title
from understanding.store.workspace import Workspace

DETECTION_VERSION = 3
MAX_ITEMS = 50_000
"""Only this many of the newest items are read."""
MIN_ITEMS = 50
ROWS_PER_FETCH = 1000
LEADING_WORD_COUNT = 40
"""Only an item's first words are read, since its title and first lines tell its story."""
TARGET_WINDOW_ITEMS = 100
"""In a slow feed, the window is extended beyond `hot_hours` until it has this many items."""
MAX_WINDOW_EXTENSION = 4
"""The window is at most this multiple of `hot_hours`."""
MIN_BASELINE_RATIO = 4
"""Items after the window are left out of the baseline only while it has this multiple of the window's items."""
MAX_STORIES = 100
TOPIC_WORD_COUNT = 10
MAX_TITLE_LENGTH = 100
MIN_SHARED_ITEMS = 3


class _Document(NamedTuple):
    item_id: str
    published_at: float
    leading_words: str
    """Separated by spaces, which takes a tenth of the memory of a list."""


class _Window(NamedTuple):
    """Numbers of newest documents, which are also end indices in the list of documents."""

    active_count: int
    """A story needs one of these documents, which are within `hot_hours`."""
    recent_count: int
    """These documents are tested for bursts."""
    member_count: int
    """These documents can be members of a topic."""
    baseline_start: int


class _HotStory(NamedTuple):
    words: list[str]
    heat: float
    scores: dict[str, float]
    """By item id."""
    title_item_id: str
    """The most typical item of the window."""
    matcher: StoryMatcher


def update_hot_topics(workspace: Workspace) -> str:
    """Replace the hot topics and their memberships if an annotation or a title has changed, and return a summary."""
    settings = workspace.settings
    with workspace.begin_read() as db:
        state = topics.load_snapshot_state(db, HOT_FAMILY)
        input_state = get_annotation_progress(db)
        input_state["version"] = DETECTION_VERSION
        window_hours = [settings.hot_hours, settings.recent_hours]
        if state.get("read") == input_state and state["hours"] == window_hours and _has_current_titles(db, state):
            return "Hot topics: nothing is new"
        documents = _load_documents(db)

    window = _select_window(documents, settings)
    has_enough_items = window.recent_count >= MIN_STORY_DOCUMENTS and len(documents) >= MIN_ITEMS
    stories = _find_hot_stories(documents, window) if has_enough_items else []

    with workspace.begin_write() as db:
        stories_by_id, next_number = _assign_ids(db, stories, state.get("next", 1))
        title_item_ids = {topic_id: story.title_item_id for topic_id, story in stories_by_id.items()}
        # Read in this transaction, so that an item that was taken down during the detection gives no title.
        titles = _load_titles(db, title_item_ids)
        hot_topics = [
            Topic(
                id=topic_id,
                kind="hot",
                title=titles.get(topic_id) or format_topic_title(story.words),
                words=story.words[:TOPIC_WORD_COUNT],
                heat=story.heat,
            )
            for topic_id, story in stories_by_id.items()
        ]
        topics.replace_topics(db, HOT_FAMILY, hot_topics)
        replace_all_memberships(db, HOT_FAMILY, _build_memberships(db, stories_by_id))
        state = {
            "read": input_state,
            "hours": window_hours,
            "next": next_number,
            topics.TITLE_ITEMS_KEY: title_item_ids,
            # The words are hashed, so that a purge has none to erase here.
            "matchers": {
                topic_id: [list(map(compute_row_key, story.words)), story.matcher]
                for topic_id, story in stories_by_id.items()
            },
        }
        topics.save_snapshot(db, HOT_FAMILY, state)
    if not has_enough_items:
        return f"Hot topics: they need {MIN_ITEMS} items, of which {MIN_STORY_DOCUMENTS} are newer than most"
    return f"Hot topics: {len(hot_topics)} among the newest {window.recent_count:,} items"


def match_hot_topics(db: Connection, profile: Profile) -> list[Membership]:
    """Return the stored hot topics to which the text of `profile` belongs, by descending score."""
    matchers = topics.load_snapshot_state(db, HOT_FAMILY).get("matchers", {})
    word_keys = set(map(compute_row_key, extract_profile_words(profile)[:LEADING_WORD_COUNT]))
    scores = {
        topic_id: StoryMatcher(*values).score_document([key in word_keys for key in story_keys])
        for topic_id, (story_keys, values) in matchers.items()
        if not word_keys.isdisjoint(story_keys)
    }
    memberships = [
        Membership(id=topic.id, kind="hot", title=topic.title, score=round(scores[topic.id], 2))
        for topic in topics.load_family_topics(db, HOT_FAMILY)
        if scores.get(topic.id)
    ]
    return sorted(memberships, key=lambda membership: (-membership.score, membership.id))


def _load_titles(db: Connection, title_item_ids: Mapping[str, str]) -> dict[str, str]:
    """Return, by topic id, the headline of the topic's item in `title_item_ids` if that item is visible."""
    headlines = {profile.id: profile.headline for profile in profiles.load_stored_profiles(db, title_item_ids.values())}
    return {
        topic_id: collapse_whitespace(headlines[item_id])[:MAX_TITLE_LENGTH]
        for topic_id, item_id in title_item_ids.items()
        if item_id in headlines
    }


def _has_current_titles(db: Connection, state: Mapping[str, Any]) -> bool:
    """Return whether each topic has its item's headline. An edit of a number changes that and no annotation."""
    titles = _load_titles(db, state[topics.TITLE_ITEMS_KEY])
    return all(titles.get(topic.id) in (topic.title, "") for topic in topics.load_family_topics(db, HOT_FAMILY))


def _load_documents(db: Connection) -> list[_Document]:
    """Return the canonical items among the newest `MAX_ITEMS`, newest first."""
    query = select_annotations("at", "words").limit(MAX_ITEMS)
    with db.execute(query, execution_options={"yield_per": ROWS_PER_FETCH}) as rows:
        return [
            _Document(row.item_id, row.at, " ".join(row.words.split(" ", LEADING_WORD_COUNT)[:LEADING_WORD_COUNT]))
            for row in rows
            if not row.is_duplicate
        ]


def _select_window(documents: Sequence[_Document], settings: Settings) -> _Window:
    """Divide `documents` by their age relative to the newest.

    The window has at most a third of them. Documents of the same age, such as one batch, are never separated.
    """
    ages_hours = [(documents[0].published_at - document.published_at) / SECONDS_PER_HOUR for document in documents]
    active_count = bisect_right(ages_hours, settings.hot_hours)
    recent_count = bisect_right(ages_hours, MAX_WINDOW_EXTENSION * settings.hot_hours)
    max_recent_count = min(max(active_count, TARGET_WINDOW_ITEMS), len(documents) // 3)
    if recent_count > max_recent_count:
        recent_count = bisect_left(ages_hours, ages_hours[max_recent_count])
    member_count = max(recent_count, bisect_right(ages_hours, settings.recent_hours))
    min_baseline_count = max(MIN_BASELINE_RATIO * recent_count, len(documents) // 2)
    baseline_start = max(recent_count, min(member_count, len(documents) - min_baseline_count))
    if baseline_start < len(documents):
        baseline_start = bisect_left(ages_hours, ages_hours[baseline_start])
    return _Window(active_count, recent_count, member_count, baseline_start)


def _find_hot_stories(documents: Sequence[_Document], window: _Window) -> list[_HotStory]:
    """Return the stories that are still active, by descending heat."""
    word_lists = (document.leading_words.split() for document in documents)
    hot_stories = []
    for story in find_stories(word_lists, window.recent_count, window.baseline_start):
        if min(story.scores) >= window.active_count:
            continue
        recent_indices = [index for index in story.scores if index < window.recent_count]
        title_index = max(recent_indices, key=story.scores.__getitem__)
        scores = {
            documents[index].item_id: round(score, 2)
            for index, score in story.scores.items()
            if index < window.member_count
        }
        hot_stories.append(_HotStory(story.words, story.heat, scores, documents[title_index].item_id, story.matcher))
    return hot_stories[:MAX_STORIES]


def _assign_ids(db: Connection, stories: Sequence[_HotStory], next_number: int) -> tuple[dict[str, _HotStory], int]:
    """Return `stories` by topic id, and the next unused number.

    A story takes the id of the stored topic with which it shares the most items, if they share `MIN_SHARED_ITEMS`.
    """
    stored_member_ids = {
        topic.id: {item_id for item_id, _ in topics.list_top_members(db, topic.id, MAX_ITEMS) or ()}
        for topic in topics.list_topics(db, ["hot"])
    }
    stories_by_id = {}
    for story in stories:
        shared_counts = {
            topic_id: len(member_ids & story.scores.keys()) for topic_id, member_ids in stored_member_ids.items()
        }
        if max(shared_counts.values(), default=0) >= MIN_SHARED_ITEMS:
            topic_id = max(shared_counts, key=shared_counts.__getitem__)
            del stored_member_ids[topic_id]
        else:
            topic_id = f"hot-{next_number}"
            next_number += 1
        stories_by_id[topic_id] = story
    return stories_by_id, next_number


def _build_memberships(db: Connection, stories_by_id: Mapping[str, _HotStory]) -> dict[str, dict[str, float]]:
    """Return the scores by item id and topic id. A duplicate has the scores of its canonical item."""
    memberships: dict[str, dict[str, float]] = {}
    for topic_id, story in stories_by_id.items():
        for item_id, score in story.scores.items():
            memberships.setdefault(item_id, {})[topic_id] = score
    groups = schema.duplicate_groups
    group_rows = select_by_keys(db, select(groups.c.item_id, groups.c.kept_id), groups.c.kept_id, memberships)
    return memberships | {item_id: memberships[canonical_id] for item_id, canonical_id in group_rows}
