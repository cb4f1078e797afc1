"""Describes topics for an editor: how their items are spread over time, and which items are the most typical."""

from collections import Counter
from typing import NamedTuple

from sqlalchemy import Connection

from content_models.durations import SECONDS_PER_HOUR
from understanding.errors import Message, NotFound
from understanding.profile import Profile, TopicKind
from understanding.results import Topic
from understanding.store import profiles, topics
from understanding.store.workspace import Workspace

BIN_COUNT = 48
MAX_TIMED_MEMBERS = 1000
"""A timeline counts this many of a topic's most typical items."""


class Timeline(NamedTuple):
    """The number of a topic's items that were published in each of `BIN_COUNT` equal periods."""

    start: float
    end: float
    item_counts: list[int]


class TopicSummary(NamedTuple):
    """A topic with its most typical items."""

    topic: Topic
    profiles: list[Profile]
    timeline: Timeline | None


def summarize_topics(
    workspace: Workspace, kind: TopicKind, offset: int, limit: int, item_limit: int
) -> tuple[list[TopicSummary], int]:
    """Return `limit` topics of `kind` from `offset` on, and the number of all. Hot ones get timelines on one axis."""
    with workspace.begin_read() as db:
        all_topics = topics.list_topics(db, [kind])
        listed_topics = all_topics[offset : offset + limit]
        timelines = _build_timelines(db, listed_topics) if kind == "hot" else {}
        summaries = [
            TopicSummary(topic, _load_members(db, workspace, topic, item_limit), timelines.get(topic.id))
            for topic in listed_topics
        ]
    return summaries, len(all_topics)


def summarize_topic(workspace: Workspace, topic_id: str, item_limit: int) -> TopicSummary:
    """Return the topic or tag cluster `topic_id`, or raise NotFound."""
    with workspace.begin_read() as db:
        topic = topics.get_topic(db, topic_id)
        if not topic:
            raise NotFound(Message("There is no topic %(id)r; a hot topic is removed when its story ends", id=topic_id))
        timeline = _build_timelines(db, [topic]).get(topic.id)
        return TopicSummary(topic, _load_members(db, workspace, topic, item_limit), timeline)


def _load_members(db: Connection, workspace: Workspace, topic: Topic, limit: int) -> list[Profile]:
    item_ids = [item_id for item_id, _ in topics.list_top_members(db, topic.id, limit) or ()]
    profiles_by_id = profiles.load_profiles(db, item_ids, workspace)
    return [profiles_by_id[item_id] for item_id in item_ids if item_id in profiles_by_id]


def _build_timelines(db: Connection, listed_topics: list[Topic]) -> dict[str, Timeline]:
    """Return the timelines by topic id. They share a period, which ends with the newest item and is an hour or more."""
    times_by_id = {topic.id: topics.list_member_times(db, topic.id, MAX_TIMED_MEMBERS) for topic in listed_topics}
    all_times = [time for times in times_by_id.values() for time in times]
    if not all_times:
        return {}
    end = max(all_times)
    start = min(*all_times, end - SECONDS_PER_HOUR)
    timelines = {}
    for topic_id, times in times_by_id.items():
        counts = Counter(min(BIN_COUNT - 1, int(BIN_COUNT * (time - start) / (end - start))) for time in times)
        timelines[topic_id] = Timeline(start, end, [counts[index] for index in range(BIN_COUNT)])
    return timelines
