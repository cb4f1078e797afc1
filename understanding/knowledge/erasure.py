"""Erases the words and names that only purged items had from the topics, the tag clusters and the graph."""

import json
from collections.abc import Iterator, Set
from itertools import chain

from sqlalchemy import Connection, or_, select

from understanding.knowledge import LOCK_NAME
from understanding.knowledge.fusion import SNAPSHOT_NAME
from understanding.knowledge.graph_updates import invalidate_facts, replace_lexicon_entries
from understanding.knowledge.item_links import link_items
from understanding.knowledge.vocabulary import normalize_name
from understanding.pipeline.takedown import COMPACTION_KEY
from understanding.results import Topic
from understanding.store import graph, graph_queue, key_values, lexicon, purged_terms, schema, topics
from understanding.store.linked_claims import TAXONOMY_ORIGIN
from understanding.store.profiles import mark_existing_changed
from understanding.store.sql import select_by_keys, split_into_chunks
from understanding.store.workspace import Workspace

ROWS_PER_FETCH = 2000
SPELLINGS_PER_STATEMENT = 400
"""Smaller than the usual chunk, since a statement binds both the spellings and their nodes."""


def erase_purged_terms(workspace: Workspace) -> bool:
    """Erase the recorded terms that no remaining item or graph file has. Return whether none is left pending.

    A running topic or graph update could write the terms back, so while there is one they are left for the next call.
    """
    with workspace.begin_read() as db:
        if db.scalar(select(schema.purged_terms.c.term).limit(1)) is None:
            return True
    with workspace.try_lock(LOCK_NAME) as is_locked:
        if not is_locked:
            return False
        with workspace.begin_read() as db:
            last_purge_time = key_values.get_value(db, COMPACTION_KEY)
            purged_ids = graph_queue.list_purged_ids(db)
        for item_ids in split_into_chunks(purged_ids):
            with workspace.begin_write() as db:
                link_items(db, item_ids)
        with workspace.begin_read() as db:
            words = purged_terms.load_terms(db, "word")
            names = purged_terms.load_terms(db, "name")
            unused_words = _find_unused_words(db, words)
            spellings = {*map(normalize_name, names), *graph.list_orphaned_spellings(db)}
            unused_spellings = _find_unused_spellings(db, spellings)
        with workspace.begin_write() as db:
            _erase_from_topics(db, unused_words, unused_spellings)
            _erase_from_graph(db, unused_spellings)
            _erase_from_lexicon(db, unused_spellings)
            # A purge since the read may have removed the last other item with one of the terms.
            if last_purge_time != key_values.get_value(db, COMPACTION_KEY):
                return False
            purged_terms.delete_terms(db, "word", words)
            purged_terms.delete_terms(db, "name", names)
    return True


def _load_topics(db: Connection) -> list[tuple[str, Topic]]:
    """Return every topic and tag cluster, each with its family."""
    rows = db.execute(select(schema.topics.c.kind, schema.topics.c.document))
    return [(family, Topic.model_validate_json(document)) for family, document in rows]


def _load_topic_states(db: Connection) -> dict[str, dict]:
    """Return the snapshot state of each topic model, by family."""
    states = {
        name: json.loads(state) for name, state in db.execute(select(schema.snapshots.c.name, schema.snapshots.c.state))
    }
    return {name: state for name, state in states.items() if "words" in state}


def _find_unused_words(db: Connection, words: Set[str]) -> set[str]:
    """Return those of `words` that a topic or a topic model has, and no remaining item."""
    topic_words = {word for _, topic in _load_topics(db) for word in topic.words}
    topic_words.update(*(state["words"] for state in _load_topic_states(db).values()))
    unused_words = topic_words & words
    # The models were fitted to the newest items, so a word that is still in use is usually found among those.
    query = select(schema.item_annotations.c.words).order_by(schema.item_annotations.c.at.desc())
    with db.execute(query, execution_options={"yield_per": ROWS_PER_FETCH}) as rows:
        for (item_words,) in rows:
            if not unused_words:
                break
            unused_words.difference_update(item_words.split())
    return unused_words


def _find_unused_spellings(db: Connection, spellings: Set[str]) -> set[str]:
    """Return those of `spellings` that no live or queued item has, and no graph file or taxonomy."""
    item_spellings = schema.item_spellings
    unused_spellings = {
        spelling
        for spelling in spellings
        if not db.scalar(select(item_spellings).filter_by(spelling=spelling).limit(1))
    }
    query = select(schema.node_names.c.spelling)
    # A name of a file is in the graph, so the files need not be read for any other.
    has_nodes = any(select_by_keys(db, query, schema.node_names.c.spelling, unused_spellings))
    for name in chain(_stream_queued_names(db), _stream_curated_names(db) if has_nodes else ()):
        unused_spellings.discard(normalize_name(name))
    return unused_spellings


def _stream_queued_names(db: Connection) -> Iterator[str]:
    """Yield the names of the items in the graph's queue, which `item_spellings` may lack."""
    queued_ids = select(schema.graph_queue.c.item_id)
    query = select(schema.item_annotations.c.document).where(schema.item_annotations.c.item_id.in_(queued_ids))
    for document in db.scalars(query, execution_options={"yield_per": ROWS_PER_FETCH}):
        yield from purged_terms.list_names(document)
    claims = schema.claims
    yield from chain.from_iterable(
        db.execute(select(*claims.c["head", "tail"]).where(claims.c.item_id.in_(queued_ids)))
    )


def _stream_curated_names(db: Connection) -> Iterator[str]:
    for _, claim in graph.load_file_claims(db):
        yield from (claim.head, claim.tail)
    query = select(*schema.linked_claims.c["head", "tail"]).filter_by(item_id=None, origin=TAXONOMY_ORIGIN)
    yield from chain.from_iterable(db.execute(query))


def _erase_from_topics(db: Connection, words: Set[str], spellings: Set[str]) -> None:
    if not (words or spellings):
        return
    for name, state in _load_topic_states(db).items():
        if not words.isdisjoint(state["words"]):
            # An empty string keeps each remaining word aligned with its row of counts.
            state["words"] = ["" if word in words else word for word in state["words"]]
            topics.save_snapshot(db, name, state, topics.load_snapshot_arrays(db, name))
    topics_by_family: dict[str, list[Topic]] = {}
    changed_families = set()
    for family, topic in _load_topics(db):
        erased_terms = (spellings if family == "cluster" else words) & set(topic.words)
        remaining_topics = topics_by_family.setdefault(family, [])
        if erased_terms:
            changed_families.add(family)
            topic.words = [word for word in topic.words if word not in erased_terms]
            if family != "cluster":
                topic.title = topics.format_topic_title(topic.words)
            elif any(tag in topic.title for tag in erased_terms):
                continue  # a cluster's id is the digest of its title, so the next update makes a new cluster
        if topic.words:
            remaining_topics.append(topic)
    for family in changed_families:
        topics.replace_topics(db, family, topics_by_family[family])


def _erase_from_lexicon(db: Connection, spellings: Set[str]) -> None:
    nodes = {entry.node for entry in lexicon.load_entries(db, spellings) if normalize_name(entry.node) in spellings}
    aliases = {entry.spelling for entry in lexicon.load_node_entries(db, nodes)} - spellings
    replace_lexicon_entries(db, spellings | aliases, [])
    if aliases:  # Other items and files may still use them, and then need another node.
        topics.save_snapshot(db, SNAPSHOT_NAME, {})
        invalidate_facts(db)


def _erase_from_graph(db: Connection, spellings: Set[str]) -> None:
    names = schema.node_names
    facts = schema.facts
    mentions = schema.mentions
    for chunk in split_into_chunks(spellings, SPELLINGS_PER_STATEMENT):
        linked_nodes = db.scalars(select(names.c.node).where(names.c.spelling.in_(chunk)))
        nodes = {node for node in linked_nodes if normalize_name(node) in spellings}
        db.execute(names.delete().where(or_(names.c.spelling.in_(chunk), names.c.node.in_(nodes))))
        db.execute(facts.delete().where(or_(facts.c.head.in_(nodes), facts.c.tail.in_(nodes))))
        mark_existing_changed(db, set(db.scalars(select(mentions.c.item_id).where(mentions.c.node.in_(nodes)))))
        db.execute(mentions.delete().where(mentions.c.node.in_(nodes)))
