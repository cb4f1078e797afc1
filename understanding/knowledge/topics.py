"""Maintains the LDA topic models: one of long-term topics for each configured size, and one of recent topics.

A model is refitted periodically. Between refits, new items are added to its counts and are assigned to its topics. An
edited item is assigned again, but the counts keep its earlier words until the next refit.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
import safetensors.numpy
from sqlalchemy import Connection, Row, func, select

from content_models.durations import SECONDS_PER_HOUR
from content_models.keys import hash_names
from content_models.model_directory import serialize_arrays
from content_models.text.sparse_topics import SparseTopicModel
from content_models.text.topics import BaseTopicModel, TopicModel
from understanding.knowledge.annotations import (
    build_fit_record,
    get_annotation_progress,
    is_refit_due,
    list_changed_ids,
    select_annotations,
)
from understanding.profile import TopicKind
from understanding.results import Topic
from understanding.store import graph, topics
from understanding.store.schema import item_annotations
from understanding.store.sql import select_by_keys, split_into_chunks
from understanding.store.workspace import Workspace

STATE_VERSION = 2
MIN_ITEMS_PER_TOPIC = 5
MAX_FIT_ITEMS = 100_000
"""A model is fitted to this many of the newest items, or to `MIN_ITEMS_PER_TOPIC` for each topic if that is more."""
MAX_DENSE_TOPIC_COUNT = 1000
"""A model with more topics has sparse counts."""
FIT_PASS_COUNT = 8
FIT_SEED = 0
REFIT_HOURS_BY_KIND = {"long": 24, "recent": 1}
TOP_WORD_COUNT = 10
MAX_TOPICS_PER_ITEM = 3
MIN_TOPIC_FRACTION = 0.2
"""An item belongs to a topic only if the topic accounts for this fraction of the item's words."""
MIN_TOPIC_WORD_COUNT = 1.5
"""An item belongs to a topic only if the expected number of its words from the topic is at least this."""
ITEMS_PER_BATCH = 5000


def update_topics(workspace: Workspace, *, refit: bool = False) -> str:
    """Update or refit each family of topics, and return a summary. `refit` forces a refit.

    A family of long-term topics whose size is no longer in the setting `topic_sizes` is deleted.
    """
    settings = workspace.settings
    topic_counts_by_family = {f"long{topic_count}": topic_count for topic_count in settings.topic_sizes}
    topic_counts_by_family["recent"] = settings.recent_topics
    with workspace.begin_write() as db:
        for family in topics.list_families(db):
            if family.startswith("long") and family not in topic_counts_by_family:
                topics.replace_topics(db, family, [])
                topics.save_snapshot(db, family, {"next": topics.load_snapshot_state(db, family)["next"]})
    summaries = [
        f"{family} {_FamilyUpdater(workspace, family, topic_count).update_family(refit)}"
        for family, topic_count in topic_counts_by_family.items()
    ]
    return f"Topics: {'; '.join(summaries)}"


class _FamilyUpdater:
    """Performs one update of one family of topics.

    The family's snapshot stores the model's arrays, the `item_digests` of the items that they include, and a state
    with these keys:

    - `version`: `STATE_VERSION`. A model with another version is refitted.
    - `ids`: the topic id of each of the model's topics.
    - `next`: the number of the next new id. It outlasts the model, so that no id is ever used twice.
    - `words`: the model's vocabulary.
    - `fitted`: the record of the last fit, for `is_refit_due`.
    - `serial`: the annotation serial up to which items have been assigned to topics.
    """

    def __init__(self, workspace: Workspace, family: str, topic_count: int) -> None:
        self._workspace = workspace
        self._family = family
        self._topic_count = topic_count
        self._model_class = select_model_class(topic_count)
        self._kind: TopicKind = "recent" if family == "recent" else "long"
        self._counted_digests = _compute_item_digests([])
        self._item_query = select_annotations("words")
        self._item_count = None
        with workspace.begin_read() as db:
            self._state = topics.load_snapshot_state(db, family)
            self._progress = get_annotation_progress(db)
            if self._kind == "recent":
                newest_time = db.scalar(select(func.max(item_annotations.c.at))) or 0
                is_recent = item_annotations.c.at >= newest_time - workspace.settings.recent_hours * SECONDS_PER_HOUR
                self._item_query = self._item_query.where(is_recent)
                self._item_count = db.scalar(select(func.count()).where(is_recent))

    def update_family(self, refit: bool) -> str:
        """Refit the model if that is due or `refit` is set, and otherwise add the new items. Return a summary."""
        is_fitted = len(self._state.get("ids", ())) == self._topic_count and self._state.get("version") == STATE_VERSION
        refit_hours = REFIT_HOURS_BY_KIND[self._kind]
        with self._workspace.begin_read() as db:
            is_due = refit or not is_fitted or is_refit_due(db, self._state["fitted"], refit_hours, self._item_count)
        return self._refit_model() if is_due else self._add_new_items()

    def _load_arrays(self) -> dict[str, np.ndarray]:
        with self._workspace.begin_read() as db:
            serialized_arrays = topics.load_snapshot_arrays(db, self._family)
        return safetensors.numpy.load(serialized_arrays) if serialized_arrays else {}

    def _stream_batches(self, item_ids: Iterable[str]) -> Iterator[list[Row[Any]]]:
        """Yield the rows of those `item_ids` that the family covers, in non-empty batches."""
        query = self._item_query.order_by(None)
        for batch_ids in split_into_chunks(item_ids, ITEMS_PER_BATCH):
            with self._workspace.begin_read() as db:
                rows = list(select_by_keys(db, query, item_annotations.c.item_id, batch_ids))
            if rows:
                yield rows

    def _add_new_items(self) -> str:
        with self._workspace.begin_read() as db:
            changed_ids = list_changed_ids(db, self._state["serial"])
        if not changed_ids:
            return "are up to date"
        arrays = self._load_arrays()
        model = self._model_class.from_arrays(self._state["words"], arrays)
        self._counted_digests = arrays["item_digests"]
        item_count = 0
        for rows in self._stream_batches(changed_ids):
            canonical_rows = [row for row in rows if not row.is_duplicate]
            digests = _compute_item_digests(canonical_rows)
            is_new = ~np.isin(digests, self._counted_digests)
            if is_new.any():
                model = model.add_documents([row.words.split() for row in compress(canonical_rows, is_new)])
            self._counted_digests = np.concatenate([self._counted_digests, digests[is_new]])
            item_count += len(rows)
        self._assign_items(model, changed_ids)
        return f"took in {item_count:,} items"

    def _refit_model(self) -> str:
        min_item_count = MIN_ITEMS_PER_TOPIC * self._topic_count
        if self._progress["items"] < min_item_count:  # This needs no scan, and a large model may wait for months.
            self._delete_model()
            return f"need {min_item_count:,} items with text, and there are {self._progress['items']:,} items in total"
        item_id = item_annotations.c.item_id
        fit_query = self._item_query.where(item_annotations.c.words != "", ~graph.is_duplicate(item_id))
        with self._workspace.begin_read() as db:
            fit_rows = db.execute(fit_query.limit(max(MAX_FIT_ITEMS, min_item_count))).all()
        texts = [row.words for row in fit_rows]
        if len(texts) < min_item_count:
            self._delete_model()
            return f"need {min_item_count:,} items with text, and there are {len(texts):,}"
        # Interning keeps one copy of each word in memory.
        documents = [[sys.intern(word) for word in text.split()] for text in texts]
        previous_model = self._load_previous_model()
        model = self._model_class.fit(documents, self._topic_count, FIT_PASS_COUNT, FIT_SEED, previous_model)
        previous_index_by_index = model.match_topics(previous_model) if previous_model else {}
        topic_ids, next_number = self._assign_topic_ids(previous_index_by_index)
        self._state = {
            "version": STATE_VERSION,
            "ids": topic_ids,
            "next": next_number,
            "fitted": build_fit_record(self._progress),
            "serial": 0,
        }
        self._counted_digests = _compute_item_digests(fit_rows)
        with self._workspace.begin_read() as db:
            item_ids = sorted(db.scalars(self._item_query.with_only_columns(item_id).order_by(None)))
        self._replace_topics(model, item_ids)
        self._assign_items(model, item_ids)
        return f"were fitted to {len(texts):,} items, and {len(previous_index_by_index)} kept their ids"

    def _load_previous_model(self) -> BaseTopicModel | None:
        """Return the stored model, unless there is none or a change of `recent_topics` has changed its class."""
        arrays = self._load_arrays()
        if not arrays or select_model_class(len(self._state["ids"])) is not self._model_class:
            return None
        return self._model_class.from_arrays(self._state["words"], arrays)

    def _delete_model(self) -> None:
        with self._workspace.begin_write() as db:
            topics.replace_topics(db, self._family, [])
            topics.save_snapshot(db, self._family, {"next": self._state.get("next", 1)})

    def _assign_topic_ids(self, previous_index_by_index: Mapping[int, int]) -> tuple[list[str], int]:
        """Return the id of each topic, and the next unused number. A topic that matches a previous one takes its id."""
        topic_ids = []
        next_number = self._state.get("next", 1)
        for topic_index in range(self._topic_count):
            if topic_index in previous_index_by_index:
                topic_ids.append(self._state["ids"][previous_index_by_index[topic_index]])
            else:
                topic_ids.append(f"{self._family}-{next_number}")
                next_number += 1
        return topic_ids, next_number

    def _replace_topics(self, model: BaseTopicModel, item_ids: Sequence[str]) -> None:
        """Store the topics of a refitted `model`, and remove from the family the items that are not in `item_ids`."""
        fitted_topics = [
            Topic(id=topic_id, kind=self._kind, title=topics.format_topic_title(words), words=words)
            for topic_id, words in zip(self._state["ids"], model.get_top_words(TOP_WORD_COUNT), strict=True)
        ]
        with self._workspace.begin_write() as db:
            topics.replace_topics(db, self._family, fitted_topics)
            removed_ids = topics.list_family_members(db, self._family).difference(item_ids)
            topics.replace_memberships(db, self._family, {item_id: {} for item_id in removed_ids})
            self._save_model(db, model)

    def _assign_items(self, model: BaseTopicModel, item_ids: Sequence[str]) -> None:
        """Store the topics of `item_ids`, in batches.

        `serial` is advanced last, so that the next update repeats an interrupted one.
        """
        for batch_rows in self._stream_batches(item_ids):
            batch_scores = infer_topic_scores(model, [row.words.split() for row in batch_rows])
            memberships = {
                row.item_id: {self._state["ids"][topic_index]: score for topic_index, score in scores.items()}
                for row, scores in zip(batch_rows, batch_scores, strict=True)
            }
            with self._workspace.begin_write() as db:
                topics.replace_memberships(db, self._family, memberships)
        self._state["serial"] = self._progress["serial"]
        with self._workspace.begin_write() as db:
            self._save_model(db, model)

    def _save_model(self, db: Connection, model: BaseTopicModel) -> None:
        state = self._state | {"words": model.words}
        arrays = model.to_arrays() | {"item_digests": self._counted_digests}
        topics.save_snapshot(db, self._family, state, serialize_arrays(arrays))


def _compute_item_digests(rows: Iterable[Row[Any]]) -> np.ndarray:
    """Return a 64-bit digest of the item id of each of `rows`."""
    return hash_names("item", (row.item_id for row in rows))


def select_model_class(topic_count: int) -> type[BaseTopicModel]:
    return TopicModel if topic_count <= MAX_DENSE_TOPIC_COUNT else SparseTopicModel


def infer_topic_scores(model: BaseTopicModel, documents: Sequence[Sequence[str]]) -> Iterator[dict[int, float]]:
    """Yield, for each of `documents`, the fraction of its words in each of its main topics, by topic index."""
    for topic_indices, word_counts, total_word_count in zip(*model.infer_document_topics(documents), strict=True):
        fractions = word_counts / max(float(total_word_count), 1)
        yield {
            int(topic_indices[index]): round(float(fractions[index]), 2)
            for index in fractions.argsort()[::-1][:MAX_TOPICS_PER_ITEM]
            if fractions[index] >= MIN_TOPIC_FRACTION and word_counts[index] >= MIN_TOPIC_WORD_COUNT
        }
