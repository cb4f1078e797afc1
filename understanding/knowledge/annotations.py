"""Extracts and stores the words, tags, entities and claims of each new or changed item.

The topic, cluster and graph steps read these annotations, and never the profiles.
"""

import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, Select, func, select

from content_models.durations import SECONDS_PER_HOUR
from content_models.graph.relations import RelationClassifier
from content_models.text.keyphrases.candidates import extract_content_words
from content_models.text.passage import split_words
from understanding.knowledge.extraction import Sentence, extract_claims, split_entity_sentences
from understanding.knowledge.patterns import has_organization_cue
from understanding.knowledge.vocabulary import collapse_whitespace
from understanding.profile import Profile
from understanding.store import (
    annotation_count,
    changes,
    graph,
    graph_queue,
    items,
    models,
    probe_scores,
    profiles,
    schema,
    topics,
)
from understanding.store.graph import Claim
from understanding.store.schema import item_annotations
from understanding.store.sql import delete_item_rows, replace_item_rows, select_by_keys, split_into_chunks
from understanding.store.visibility import is_live, is_visible
from understanding.store.workspace import Workspace
from understanding.text.normalise import normalise_text

MAX_TOPIC_TEXT_LENGTH = 3000
"""Topic words are taken from this many of an item's first characters."""
MAX_TAGS = 6
MAX_ENTITIES = 20
TITLE_MENTION_BONUS = 2
"""An entity in the title is as salient as one with this many more mentions."""
ITEMS_PER_BATCH = 500
REFIT_GROWTH_FACTOR = 1.25
"""A step is due at once when the catalogue has grown by this factor."""
LARGE_CATALOGUE_SIZE = 5000
MIN_CHANGED_FRACTION = 0.01
"""A model of more than `LARGE_CATALOGUE_SIZE` items is refitted only when this fraction of them has changed.

A refit reads every item, so this bounds its cost for each changed item.
"""
SNAPSHOT_NAME = "readings"

_IGNORED_POS_TAGS = frozenset("d f t r q b z zg tg ad i l mq".split())
"""Jieba's part-of-speech tags of words that say nothing of a topic, such as adverbs, times, classifiers and idioms."""


class ItemAnnotations(NamedTuple):
    """What the cluster and graph steps read of an item. It is stored as a JSON array, in this field order."""

    tags: list[str]
    category: list[str]
    """The category's path."""
    names: list[tuple[str, str]]
    """The name and the type of each entity, the most salient first."""
    organizations: Sequence[str] = ()
    """The names that the next word shows to be organisations, whatever their entity type."""


class AnnotatedItem(NamedTuple):
    """A live item with its annotations."""

    item_id: str
    published_at: float
    annotations: ItemAnnotations
    is_duplicate: bool


def extract_topic_words(text: str) -> list[str]:
    """Return the content words at the start of `text`, which are the input of the topic models."""
    words = split_words(normalise_text(text[:MAX_TOPIC_TEXT_LENGTH]).text)
    return extract_content_words([word for word in words if word.pos_tag not in _IGNORED_POS_TAGS])


def extract_profile_words(profile: Profile) -> list[str]:
    """Apply `extract_topic_words` to the texts of `profile`."""
    return extract_topic_words("\n".join(profile.get_text_fields().values()))


def _build_annotation_row(profile: Profile, sentences: Sequence[Sentence]) -> dict[str, Any]:
    """Return the item's row of `item_annotations`, without `serial` and `stale`."""
    mention_counts = Counter((mention.name, mention.type) for sentence in sentences for mention in sentence.mentions)

    def compute_salience(entity: tuple[str, str]) -> int:
        name, _ = entity
        return mention_counts[entity] + (TITLE_MENTION_BONUS if name in profile.title else 0)

    names = sorted(mention_counts, key=compute_salience, reverse=True)[:MAX_ENTITIES]
    organizations = {
        mention.name
        for sentence in sentences
        for mention in sentence.mentions
        if has_organization_cue(sentence.text, mention)
    }
    annotations = ItemAnnotations(
        tags=[collapse_whitespace(tag.name) for tag in profile.tags[:MAX_TAGS]],
        category=profile.category.path if profile.category else [],
        names=names,
        organizations=sorted(organizations.intersection(name for name, _ in names)),
    )
    item_time = profile.published_at or profile.updated_at
    return {
        "item_id": profile.id,
        "at": min(time.time(), item_time.timestamp()),
        "words": " ".join(extract_profile_words(profile)),
        "document": json.dumps(annotations, ensure_ascii=False),
    }


def annotate_items(workspace: Workspace) -> int:
    """Annotate the items whose annotations are missing or stale, and return their number.

    They are looked for in the change feed, after the snapshot's `sequence`. A change of the active relation model makes
    the annotations of all items stale.
    """
    with workspace.begin_write() as db:
        version = models.get_active_version(db, workspace.settings, "relations")
        state = topics.load_snapshot_state(db, SNAPSHOT_NAME)
        if state.get("model") != version.directory.digest:
            empty_document = json.dumps(ItemAnnotations([], [], []))
            db.execute(item_annotations.update().values(stale=True, document=empty_document))
            state = {"model": version.directory.digest}
            topics.save_snapshot(db, SNAPSHOT_NAME, state)
    with workspace.begin_read() as db:
        last_sequence = changes.get_last_sequence(db)
        unannotated_ids = _list_unannotated_ids(db, state.get("sequence", 0))
    classifier = None
    if unannotated_ids and version.version != models.STARTER_VERSION:
        classifier = RelationClassifier(version.directory)
    for item_ids in split_into_chunks(unannotated_ids, ITEMS_PER_BATCH):
        _annotate_batch(workspace, item_ids, classifier)
    with workspace.begin_write() as db:
        topics.save_snapshot(db, SNAPSHOT_NAME, state | {"sequence": last_sequence})
    return len(unannotated_ids)


def _list_unannotated_ids(db: Connection, sequence: int) -> list[str]:
    """Return the visible, finished items that have a change after `sequence` and no current annotations."""
    item_id = schema.changes.c.item_id
    current_annotation = select(item_annotations.c.item_id).filter_by(item_id=item_id).where(~item_annotations.c.stale)
    state = select(schema.profiles.c.state).filter_by(item_id=item_id).scalar_subquery()
    query = select(item_id).where(schema.changes.c.sequence > sequence).order_by(schema.changes.c.sequence)
    return list(db.scalars(query.where(~current_annotation.exists(), state != "pending", is_visible(item_id))))


def _annotate_batch(workspace: Workspace, item_ids: Sequence[str], classifier: RelationClassifier | None) -> None:
    with workspace.begin_read() as db:
        sequences_at_read = probe_scores.load_change_sequences(db, item_ids)
        batch_profiles = list(profiles.load_stored_profiles(db, item_ids))
    sentences_by_id = {profile.id: list(split_entity_sentences(profile)) for profile in batch_profiles}
    rows = [_build_annotation_row(profile, sentences_by_id[profile.id]) for profile in batch_profiles]
    claims = extract_claims(sentences_by_id, classifier)
    with workspace.begin_write() as db:
        current_sequences = probe_scores.load_change_sequences(db, item_ids)
        tombstones = items.load_tombstones(db, item_ids)
        rows = [row for row in rows if row["item_id"] not in tombstones]
        for row in rows:
            # An item that changed while it was being annotated stays stale, so the next run annotates it again.
            row["stale"] = current_sequences[row["item_id"]] != sequences_at_read[row["item_id"]]
        save_annotations(db, rows, [claim for claim in claims if claim.item_id not in tombstones])


def save_annotations(db: Connection, rows: Sequence[dict[str, Any]], claims: Iterable[Claim]) -> None:
    """Store `rows` of `item_annotations`, which need no `serial`, and `claims`. Queue the items for the graph."""
    item_ids = [row["item_id"] for row in rows]
    _assign_serials(db, rows)
    annotation_count.update_count(db, item_ids, len(rows))
    replace_item_rows(db, item_annotations, rows)
    delete_item_rows(db, schema.claims, item_ids)
    graph.add_claims(db, claims)
    graph_queue.enqueue_items(db, item_ids)


def _assign_serials(db: Connection, rows: Sequence[dict[str, Any]]) -> None:
    """Set `serial` in each of `rows`: the stored one if the annotations are unchanged, otherwise a new maximum."""
    item_ids = [row["item_id"] for row in rows]
    stored_rows = select_by_keys(db, select(item_annotations), item_annotations.c.item_id, item_ids)
    stored_rows_by_id = {stored_row.item_id: stored_row for stored_row in stored_rows}
    new_serial = max(int(time.time() * 1e6), get_annotation_progress(db)["serial"] + 1)
    for row in rows:
        stored_row = stored_rows_by_id.get(row["item_id"])
        if stored_row and stored_row.words == row["words"] and stored_row.document == row["document"]:
            row["serial"] = stored_row.serial
        else:
            row["serial"] = new_serial


def get_annotation_progress(db: Connection) -> dict[str, int]:
    """Return the number of annotated items (`items`) and their highest `serial`. Any change alters one of the two."""
    return {
        "items": annotation_count.get_count(db),
        "serial": db.scalar(select(func.max(item_annotations.c.serial))) or 0,
    }


def build_fit_record(progress: Mapping[str, int]) -> dict[str, Any]:
    """Return what a step stores when it has been fitted at `progress`, and later passes to `is_refit_due`."""
    return {**progress, "made_at": time.time()}


def is_refit_due(
    db: Connection, last_fit: Mapping[str, Any], min_interval_hours: float, item_count: int | None = None
) -> bool:
    """Return whether a model of `item_count` items, by default the whole catalogue, must be fitted again.

    It must if `last_fit` is empty, or if the catalogue has grown by `REFIT_GROWTH_FACTOR`. Otherwise, it must once
    `min_interval_hours` have passed and an item has changed or, for a large model, `MIN_CHANGED_FRACTION` of them have.
    """
    progress = get_annotation_progress(db)
    if not last_fit or progress["items"] >= REFIT_GROWTH_FACTOR * last_fit["items"] + 1:
        return True
    has_changed = any(value != last_fit[key] for key, value in progress.items())
    if not has_changed or time.time() - last_fit["made_at"] < min_interval_hours * SECONDS_PER_HOUR:
        return False
    item_count = progress["items"] if item_count is None else item_count
    if item_count <= LARGE_CATALOGUE_SIZE:
        return True
    changed_count = db.execute(select(func.count()).where(item_annotations.c.serial > last_fit["serial"])).scalar_one()
    return max(changed_count, last_fit["items"] - progress["items"]) >= MIN_CHANGED_FRACTION * item_count


def is_catalogue_large(db: Connection) -> bool:
    """Return whether the catalogue has more than `LARGE_CATALOGUE_SIZE` items."""
    return annotation_count.get_count(db) > LARGE_CATALOGUE_SIZE


def is_rebuild_due(db: Connection, last_fit: Mapping[str, Any]) -> bool:
    """Apply `is_refit_due` to the tag clusters or the lexicon, which a small catalogue refits after each change."""
    return is_refit_due(db, last_fit, min_interval_hours=1 if is_catalogue_large(db) else 0)


def list_changed_ids(db: Connection, serial: int) -> list[str]:
    """Return the items, hidden ones included, whose annotations or visibility have changed after `serial`."""
    return sorted(db.scalars(select(item_annotations.c.item_id).where(item_annotations.c.serial > serial)))


def select_annotations(*column_names: str) -> Select:
    """Return a query for `item_id`, `column_names` and `is_duplicate` of the live items, newest first."""
    item_id = item_annotations.c.item_id
    columns = [item_annotations.c[name] for name in column_names]
    query = select(item_id, *columns, graph.is_duplicate(item_id).label("is_duplicate")).where(is_live(item_id))
    return query.order_by(item_annotations.c.at.desc(), item_id)


def _parse_item(row: Row) -> AnnotatedItem:
    item_id, published_at, document, is_duplicate = row
    tags, category, names, *other_fields = json.loads(document)
    annotations = ItemAnnotations(tags, category, list(map(tuple, names)), *other_fields)
    return AnnotatedItem(item_id, published_at, annotations, is_duplicate)


def load_newest_annotations(db: Connection, limit: int) -> list[AnnotatedItem]:
    """Return the newest `limit` live items, newest first."""
    return list(map(_parse_item, db.execute(select_annotations("at", "document").limit(limit))))


def load_annotations(db: Connection, item_ids: Iterable[str]) -> list[AnnotatedItem]:
    """Return the live annotated items among `item_ids`."""
    query = select_annotations("at", "document").order_by(None)
    return list(map(_parse_item, select_by_keys(db, query, item_annotations.c.item_id, item_ids)))


def stream_annotations(db: Connection) -> Iterator[AnnotatedItem]:
    """Yield every live item, in no particular order."""
    query = select_annotations("at", "document").order_by(None)
    yield from map(_parse_item, db.execute(query, execution_options={"yield_per": ITEMS_PER_BATCH}))
