"""Topics and tag clusters, their member items, and the snapshots of the models that produce them.

A family is a set of topics that is replaced as a whole: one kind of topic or, for long-term topics, one model size. It
is stored in the `kind` column.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Select, func, or_, select

from understanding.results import Topic
from understanding.store.profiles import mark_existing_changed
from understanding.store.schema import items, memberships, snapshots, tombstones, topics
from understanding.store.sql import delete_item_rows, insert_rows, select_by_keys, split_into_chunks
from understanding.store.visibility import NOT_LIVE_QUERY, is_live, is_visible

HOT_FAMILY = "hot"
TITLE_ITEMS_KEY = "title_items"
"""The key in the hot family's snapshot of the item whose headline is each topic's title, by topic id."""
TITLE_WORD_COUNT = 4
_MEMBER_COUNT_QUERY = select(memberships.c.topic_id, func.count()).group_by(memberships.c.topic_id)
_LIVE_MEMBER_COUNT_QUERY = _MEMBER_COUNT_QUERY.where(is_live(memberships.c.item_id))
_NOT_LIVE_COUNTS_QUERY = _MEMBER_COUNT_QUERY.where(memberships.c.item_id.in_(NOT_LIVE_QUERY))

type MembershipScores = Mapping[str, Mapping[str, float]]
"""Scores by item id, and then by topic id."""


def load_snapshot_state(db: Connection, name: str) -> dict[str, Any]:
    """Return the JSON state of the snapshot `name`, which is empty if there is no such snapshot."""
    return json.loads(db.scalar(select(snapshots.c.state).where(snapshots.c.name == name)) or "{}")


def load_snapshot_arrays(db: Connection, name: str) -> bytes:
    """Return the serialised arrays of the snapshot `name`, which are empty if there is no such snapshot."""
    return db.scalar(select(snapshots.c.arrays).where(snapshots.c.name == name)) or b""


def save_snapshot(db: Connection, name: str, state: Mapping[str, Any], arrays: bytes = b"") -> None:
    """Insert or replace the snapshot `name`."""
    db.execute(snapshots.delete().where(snapshots.c.name == name))
    insert_rows(db, snapshots, [{"name": name, "state": json.dumps(state, ensure_ascii=False), "arrays": arrays}])


def list_families(db: Connection) -> set[str]:
    """Return the names of the families that have topics."""
    return set(db.scalars(select(topics.c.kind).distinct()))


def has_topics(db: Connection, family: str) -> bool:
    """Return whether `family` has any topic."""
    return db.scalar(select(topics.c.topic_id).where(topics.c.kind == family).limit(1)) is not None


def load_family_topics(db: Connection, family: str) -> list[Topic]:
    """Return the topics of `family`, without counting their items."""
    return list(map(Topic.model_validate_json, db.scalars(select(topics.c.document).where(topics.c.kind == family))))


def _format_membership_prefix(topic: Topic) -> str:
    """Return the JSON of a `Membership` in `topic` up to its score, which the profile query appends in SQL."""
    return topic.model_dump_json(include={"id", "kind", "title"}).removesuffix("}") + ',"score":'


def find_member_ids(db: Connection, topic_ids: Iterable[str]) -> set[str]:
    """Return the ids of the items that belong to any of `topic_ids`."""
    return {row.item_id for row in select_by_keys(db, select(memberships.c.item_id), memberships.c.topic_id, topic_ids)}


def replace_topics(db: Connection, family: str, new_topics: Sequence[Topic]) -> None:
    """Replace the topics of `family`, and delete the memberships of removed topics.

    The members of a removed or retitled topic get a change.
    """
    is_in_family = topics.c.kind == family
    old_prefixes = dict(db.execute(select(topics.c.topic_id, topics.c.opening).where(is_in_family)).all())
    new_prefixes = {topic.id: _format_membership_prefix(topic) for topic in new_topics}
    changed_topic_ids = [topic_id for topic_id, prefix in old_prefixes.items() if new_prefixes.get(topic_id) != prefix]
    mark_existing_changed(db, find_member_ids(db, changed_topic_ids))
    for removed_topic_ids in split_into_chunks(old_prefixes.keys() - new_prefixes.keys()):
        db.execute(memberships.delete().where(memberships.c.topic_id.in_(removed_topic_ids)))
    db.execute(topics.delete().where(is_in_family))
    rows = [
        {"topic_id": topic.id, "kind": family, "opening": new_prefixes[topic.id], "document": topic.model_dump_json()}
        for topic in new_topics
    ]
    insert_rows(db, topics, rows)


def format_topic_title(words: Sequence[str]) -> str:
    """Return the title of a topic whose `words` are ordered by descending weight."""
    return " ".join(words[:TITLE_WORD_COUNT])


def remove_headlines(db: Connection, item_ids: Collection[str]) -> None:
    """Title by its words each hot topic whose title is the headline of one of `item_ids`, until the next update."""
    title_item_ids = load_snapshot_state(db, HOT_FAMILY).get(TITLE_ITEMS_KEY, {})
    topic_ids = {topic_id for topic_id, item_id in title_item_ids.items() if item_id in item_ids}
    if not topic_ids:
        return
    hot_topics = load_family_topics(db, HOT_FAMILY)
    for topic in hot_topics:
        if topic.id in topic_ids:
            topic.title = format_topic_title(topic.words)
    replace_topics(db, HOT_FAMILY, hot_topics)


def list_family_members(db: Connection, family: str) -> set[str]:
    """Return the ids of the items that belong to any topic of `family`."""
    return find_member_ids(db, db.scalars(select(topics.c.topic_id).where(topics.c.kind == family)).all())


def replace_memberships(db: Connection, family: str, new_scores: MembershipScores) -> None:
    """Replace the memberships in `family` of the items in `new_scores`. Only those that differ are written."""
    is_in_family = select(topics.c.topic_id).filter_by(topic_id=memberships.c.topic_id, kind=family).exists()
    old_scores: dict[str, dict[str, float]] = {item_id: {} for item_id in new_scores}
    for row in select_by_keys(db, select(memberships).where(is_in_family), memberships.c.item_id, new_scores):
        old_scores[row.item_id][row.topic_id] = row.score
    changed_ids = {item_id for item_id, scores in new_scores.items() if scores != old_scores[item_id]}
    tombstone_rows = select_by_keys(db, select(tombstones.c.item_id), tombstones.c.item_id, new_scores)
    changed_ids -= {row.item_id for row in tombstone_rows}
    delete_item_rows(db, memberships, changed_ids, is_in_family)
    rows = [
        {"topic_id": topic_id, "item_id": item_id, "score": score}
        for item_id in changed_ids
        for topic_id, score in new_scores[item_id].items()
    ]
    insert_rows(db, memberships, rows)
    mark_existing_changed(db, changed_ids)


def list_topics(db: Connection, kinds: Collection[str]) -> list[Topic]:
    """Return the topics of these `kinds` with their live item counts, by descending heat and then size."""
    query = select(topics.c.document).where(or_(*(topics.c.kind.startswith(kind) for kind in kinds)))
    matching_topics = _add_item_counts(db, list(map(Topic.model_validate_json, db.scalars(query))))
    return sorted(matching_topics, key=lambda topic: (-(topic.heat or 0), -topic.items, topic.id))


def get_topic(db: Connection, topic_id: str) -> Topic | None:
    """Return the topic or tag cluster `topic_id` with its live item count, or None if there is none."""
    document = db.scalar(select(topics.c.document).where(topics.c.topic_id == topic_id))
    return _add_item_counts(db, [Topic.model_validate_json(document)])[0] if document else None


def _add_item_counts(db: Connection, listed_topics: list[Topic]) -> list[Topic]:
    """Set each topic's number of live items.

    It tests each member, or subtracts the catalogue's other items if those are fewer.
    """
    item_counts = _count_members(db, _MEMBER_COUNT_QUERY, listed_topics)
    member_count = item_counts.total()
    if db.scalar(select(func.count()).select_from(NOT_LIVE_QUERY.limit(member_count).subquery())) == member_count:
        item_counts = _count_members(db, _LIVE_MEMBER_COUNT_QUERY, listed_topics)
    else:
        item_counts.subtract(dict(db.execute(_NOT_LIVE_COUNTS_QUERY).all()))
    for topic in listed_topics:
        topic.items = item_counts[topic.id]
    return listed_topics


def _count_members(db: Connection, count_query: Select, listed_topics: list[Topic]) -> Counter[str]:
    rows = select_by_keys(db, count_query, memberships.c.topic_id, [topic.id for topic in listed_topics])
    return Counter({row.topic_id: row[1] for row in rows})


def list_top_members(db: Connection, topic_id: str, limit: int) -> list[tuple[str, float]] | None:
    """Return (item id, score) for the topic's `limit` highest-scoring live items, or None if it does not exist."""
    if not db.scalar(select(topics.c.topic_id).where(topics.c.topic_id == topic_id)):
        return None
    query = (
        select(memberships.c.item_id, memberships.c.score)
        .where(memberships.c.topic_id == topic_id, is_live(memberships.c.item_id))
        .order_by(memberships.c.score.desc(), memberships.c.item_id)
        .limit(limit)
    )
    return [(item_id, score) for item_id, score in db.execute(query)]


def list_member_times(db: Connection, topic_id: str, limit: int) -> list[float]:
    """Return the publication times, or else arrival times, of the topic's `limit` highest-scoring visible items."""
    member_ids = select(memberships.c.item_id).filter_by(topic_id=topic_id).where(is_visible(memberships.c.item_id))
    top_ids = member_ids.order_by(memberships.c.score.desc()).limit(limit)
    return list(db.scalars(select(items.c.dated_at).where(items.c.item_id.in_(top_ids), items.c.dated_at.is_not(None))))
