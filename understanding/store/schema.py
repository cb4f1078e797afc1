"""The database tables. Any change needs an Alembic migration, and `SCHEMA_REVISION` names the latest one.

Times are Unix seconds. Where a table's variable has a different name than the table, the table keeps its released name.
"""

import time

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    event,
)

SCHEMA_REVISION = "0022"

metadata = MetaData()

# Named JSON values: the store's identity, counters, and the progress of each incremental reader or writer.
key_values = Table(
    "marks",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

# The current revision of each item. `content` is its JSON. `dated_at` is its publication or else arrival time.
items = Table(
    "items",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("content", Text, nullable=False),
    Column("source", Text),
    Column("dated_at", Double, index=True),
    Column("expires_at", Double, index=True),
    Index("ix_items_age", "source", "dated_at"),
)

# Every revision of each item except the current one.
revisions = Table(
    "revisions",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("revision", Integer, primary_key=True),
    Column("content", Text, nullable=False),
)

# Comments that came as rows of their own, possibly before their item. `published_at` is 0 if it is unknown.
item_comments = Table(
    "item_comments",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("comment_id", Text, primary_key=True),
    Column("published_at", Double, nullable=False),
    Column("text", Text, nullable=False),
)

# The URL ids that were stored before revision 0008, when query parameters such as `token` were always removed.
# `full_id_digest` identifies the one complete id that has been matched to the item since.
shortened_ids = Table(
    "shortened_ids",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("full_id_digest", Text),
)

# Purged items. A tombstone stops a replayed row from creating the item again.
tombstones = Table(
    "tombstones",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("deleted_at", Double, nullable=False),
    Column("deleted_by", Text, nullable=False),
)

# Purged items whose media files may not have been deleted yet.
pending_purges = Table("purges", metadata, Column("item_id", Text, primary_key=True))

# Each reason to hide an item from `hidden_at` on. `recorded_at` is when the transition was written to `changes`, which
# starts the grace period. `media_prefix` is the item's directory in the media store.
visibility = Table(
    "visibility",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("reason", Text, primary_key=True),
    Column("hidden_at", Double, nullable=False),
    Column("recorded_at", Double),
    Column("media_prefix", Text, nullable=False, index=True),
    Index("ix_visibility_transitions", "recorded_at", "hidden_at"),
)

# The arrival time that replaces each `updated_at` that was in the future.
future_timestamps = Table(
    "future_timestamps",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("claimed_at", Double, primary_key=True),
    Column("arrived_at", Double, nullable=False),
)

# The words and names of purged items that the topics and the graph may still hold.
purged_terms = Table(
    "purged_terms",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("term", Text, primary_key=True),
)

# Users whose events never load again. `pending` is set until their stored events have been removed.
erased_users = Table(
    "erased_users",
    metadata,
    Column("user_digest", Text, primary_key=True),
    Column("pending", Boolean, nullable=False),
)

# The events from `Store.record_events` that the users' history may not include yet. `user_digest` is computed as in
# `erased_users`, and `document` is the JSON of the event's columns.
recorded_events = Table(
    "recorded_events",
    metadata,
    Column("serial", BigInteger, primary_key=True, autoincrement=False),
    Column("user_digest", Text, nullable=False),
    Column("source", Text),
    Column("document", Text, nullable=False),
    Index("ix_recorded_events_user", "user_digest", "serial"),
)

# Editors' corrections, which override stage outputs. `revision` is the item revision that the editor saw.
corrections = Table(
    "corrections",
    metadata,
    Column("correction_id", Integer, primary_key=True),
    Column("item_id", Text, nullable=False, index=True),
    Column("revision", Integer, nullable=False),
    Column("field", Text, nullable=False),
    Column("value", Text, nullable=False),
    Column("made_by", Text, nullable=False),
    Column("made_at", Double, nullable=False),
    Column("undone_at", Double),
    Column("undone_by", Text),
    Column("action_id", Integer, index=True),
)

# The log of editors' requests. `details` is a JSON object of texts. `item_count` includes items that were purged since.
actions = Table(
    "actions",
    metadata,
    Column("action_id", Integer, primary_key=True, autoincrement=False),
    Column("kind", Text, nullable=False),
    Column("details", Text, nullable=False),
    Column("item_count", Integer, nullable=False),
    Column("made_by", Text, nullable=False),
    Column("made_at", Double, nullable=False),
    Column("undone_at", Double),
    Column("undone_by", Text),
    Index("ix_actions_editor", "made_by", "made_at"),
)

# The items that each action changed.
action_items = Table(
    "action_items",
    metadata,
    Column("action_id", Integer, primary_key=True, autoincrement=False),
    Column("item_id", Text, primary_key=True, index=True),
)

# The items of the review queue that each editor is working on or has skipped, until `expires_at`.
review_claims = Table(
    "review_claims",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("editor", Text, primary_key=True),
    Column("is_skipped", Boolean, nullable=False),
    Column("position", Integer, nullable=False),
    Column("expires_at", Double, nullable=False),
)

# A language model's latest answer for each item and task. `value` is the validated label as JSON, or NULL if the answer
# had none. `content_digest` identifies the text that was sent, and `prompt_digest` the rest of the request.
generated_labels = Table(
    "generated_labels",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("task", Text, primary_key=True),
    Column("content_digest", Text, nullable=False),
    Column("prompt_digest", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("value", Text),
    Column("created_at", Double, nullable=False),
)

# Editors' decisions on proposed entities, which extend the entity lexicon. `name` is folded.
decided_names = Table(
    "decided_names",
    metadata,
    Column("name", Text, primary_key=True),
    Column("type", Text, nullable=False),
    Column("made_by", Text, nullable=False),
    Column("made_at", Double, nullable=False),
)

# The item count and processing time of each stage, for each hour since the Unix epoch.
activity = Table(
    "activity",
    metadata,
    Column("hour", Integer, primary_key=True),
    Column("stage", Text, primary_key=True),
    Column("items", BigInteger, nullable=False),
    Column("seconds", Double, nullable=False),
)

# The change feed: one row for each item, purged ones included, with a new `sequence` whenever its profile changes.
# `content_sequence` is the first sequence number of the last write that may have changed the item's content, vectors or
# visibility. A change to its rates, probe scores, topics or graph nodes keeps the value.
changes = Table(
    "changes",
    metadata,
    Column("sequence", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("item_id", Text, nullable=False, unique=True),
    Column("content_sequence", BigInteger),
    Column("changed_at", Double, default=time.time),
    sqlite_autoincrement=True,
)

# The hash of each stage's version, model and settings when backfill was last queued for it.
stage_recipes = Table(
    "stages",
    metadata,
    Column("stage", Text, primary_key=True),
    Column("recipe", Text, nullable=False),
)

# The latest result of each stage for each item. See `results.StageResult`.
results = Table(
    "results",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("stage", Text, primary_key=True),
    Column("fingerprint", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("output", Text),
    Column("error", Text),
    Column("label", Text, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("finished_at", Double, nullable=False),
    Index("ix_results_state_stage", "state", "stage"),
)

# The items that have stages to run. See `queue.QueueEntry`.
queue = Table(
    "queue",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("stages", Text, nullable=False),
    Column("next_pass", Text, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("queued_at", Double, nullable=False),
    Column("ticket", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("worker", Text, index=True),
    Column("leased_until", Double, nullable=False),
    Index("ix_queue_order", "next_pass", "priority", "queued_at"),
)

# Assembled profiles. `document` is the JSON, and the other columns are copied from it for indexing. `first_level` and
# `confidence` are the category's. `certainty` orders the review queue, and is NULL for an item that needs no review.
# `is_clickbait` is NULL until the item has quality scores.
# `local_regions` has the space-separated codes of a local item's regions, and is NULL for other items.
profiles = Table(
    "profiles",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("source", Text),
    Column("language", Text),
    Column("document", Text, nullable=False),
    Column("revision", Integer),
    Column("saved_at", Double),
    Column("arrived_at", Double),
    Column("first_level", Text),
    Column("confidence", Double, index=True),
    Column("certainty", Double),
    Column("moderation", Text, nullable=False, server_default="allowed"),
    Column("author", Text),
    Column("is_duplicate", Boolean),
    Column("is_clickbait", Boolean),
    Column("ttl_class", Text),
    Column("stale_at", Double, index=True),
    Column("local_regions", Text),
    Index(
        "ix_profiles_arrival",
        "arrived_at",
        "item_id",
        "kind",
        "state",
        "source",
        "first_level",
        "confidence",
        "certainty",
    ),
    Index("ix_profiles_certainty", "certainty", "item_id"),
    *(
        Index(f"ix_profiles_{column_name}", column_name, "item_id")
        for column_name in ("kind", "state", "source", "language", "moderation", "ttl_class")
    ),
)


@event.listens_for(Index("ix_profiles_local", profiles.c.item_id), "before_create")
def _restrict_local_index(index: Index, db: Connection, **_: object) -> None:
    """Make `index` partial. A `postgresql_where` argument would make every command import that dialect."""
    index.dialect_options[db.dialect.name]["where"] = profiles.c.local_regions.is_not(None)


# Counts of the profiles that have quality scores, for each author and source, by day of arrival since the Unix epoch.
publisher_counts = Table(
    "publisher_counts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("day", Integer, primary_key=True, autoincrement=False),
    Column("item_count", Integer, nullable=False),
    Column("quarantined_count", Integer, nullable=False),
    Column("duplicate_count", Integer, nullable=False),
    Column("clickbait_count", Integer, nullable=False),
    Index("ix_publisher_counts_day", "kind", "day"),
)

# Finished profiles that were replaced, for exports as of a past time.
past_profiles = Table(
    "past_profiles",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("saved_at", Double, primary_key=True),
    Column("replaced_at", Double, nullable=False, index=True),
    Column("revision", Integer, nullable=False),
    Column("document", Text, nullable=False),
    Column("state", Text, nullable=False, server_default="done"),
)

# The vectors of earlier revisions.
past_vectors = Table(
    "past_vectors",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("revision", Integer, primary_key=True),
    Column("space", Text, primary_key=True),
    Column("version", Text, primary_key=True),
    Column("vector", LargeBinary, nullable=False),
)

# The normalised values that profiles are filtered by, such as tags and category names.
facets = Table(
    "facets",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("facet", Text, primary_key=True),
    Column("value", Text, primary_key=True),
    Index("ix_facets_value", "facet", "value", "item_id"),
    sqlite_with_rowid=False,
)

# Float16 unit vectors. `serial` is new on every write, and is the vector's id in the FAISS index.
vectors = Table(
    "vectors",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("space", Text, primary_key=True),
    Column("version", Text, primary_key=True),
    Column("vector", LargeBinary, nullable=False),
    Column("serial", BigInteger),
    Index("ix_vectors_version", "space", "version", "item_id"),
    Index("ix_vectors_serial", "space", "version", "serial"),
)

# The version of each vector space that answers queries.
vector_spaces = Table(
    "spaces",
    metadata,
    Column("space", Text, primary_key=True),
    Column("version", Text, nullable=False),
)

# Every item that is checked for duplicates. `kept_id` is its group's canonical item, which may be the item itself.
# `rank` is a JSON list, and the lowest rank in a group is canonical. `original_id` is the member with the earliest
# `first_seen_at`, which is the time of publication or else of arrival. It is NULL in a group of one item.
duplicate_groups = Table(
    "copies",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("rank", Text, nullable=False),
    Column("kept_id", Text, nullable=False, index=True),
    Column("first_seen_at", Double, nullable=False, server_default="1e12"),
    Column("original_id", Text),
)

# The hash keys by which duplicate candidates are found.
duplicate_keys = Table(
    "copy_keys",
    metadata,
    Column("key", BigInteger, primary_key=True),
    Column("item_id", Text, primary_key=True, index=True),
    sqlite_with_rowid=False,
)

# Confirmed duplicate pairs, stored in one direction.
duplicate_edges = Table(
    "copy_edges",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("other_id", Text, primary_key=True, index=True),
)

# Observed rates, which may be stored before the item is. `merit` is the engagement score: the rates' weighted sum.
engagement_rates = Table(
    "rates",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("exposures", BigInteger, nullable=False),
    Column("merit", Double, nullable=False, index=True),
    Column("document", Text, nullable=False),
)

# Predicted rates, with their engagement score in `merit`. A profile change clears `model`, so the item is scored again.
# `initial_exposures` is copied from the document. `realised_at` is when the item became well exposed, if that was after
# its first prediction.
probe_scores = Table(
    "probes",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("model", Text, nullable=False),
    Column("merit", Double, nullable=False, index=True),
    Column("document", Text, nullable=False),
    Column("scored_at", Double),
    Column("initial_exposures", BigInteger),
    Column("realised_at", Double, index=True),
)

# Predicted rates that were replaced, for features and exports as of a past time.
past_probe_scores = Table(
    "past_probe_scores",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("scored_at", Double, primary_key=True),
    Column("replaced_at", Double, nullable=False, index=True),
    Column("document", Text, nullable=False),
)

# The items that have fewer than `well_exposed` impressions. `priority` is NULL for an item with no estimate.
probe_candidates = Table(
    "probe_candidates",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("dated_at", Double, nullable=False),
    Column("priority", Double),
    Index("ix_probe_candidates_date", "dated_at", "item_id"),
    Index("ix_probe_candidates_priority", "priority", "item_id"),
)

# Each item's latest allocation by the probing queue: `exposures` impressions beyond the `start_exposures` that it had,
# until `expires_at`. `reason` is that of its first allocation.
probe_allocations = Table(
    "probe_allocations",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("start_exposures", BigInteger, nullable=False),
    Column("exposures", BigInteger, nullable=False),
    Column("reason", Text, nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
)

# Every item that qualifies for each pool. `expires_at` is when it becomes older than the pool's `max_age_days`.
pool_candidates = Table(
    "pool_candidates",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("pool", Text, primary_key=True),
    Column("score", Double, nullable=False),
    Column("exposures", BigInteger, nullable=False),
    Column("confidence", Double, nullable=False),
    Column("expires_at", Double),
    Index("ix_pool_candidates_score", "pool", "score", "item_id"),
    Index("ix_pool_candidates_expiry", "pool", "expires_at"),
)

# The members of each pool, which are its best candidates.
pools = Table(
    "pools",
    metadata,
    Column("pool", Text, primary_key=True),
    Column("item_id", Text, primary_key=True, index=True),
    Column("score", Double, nullable=False),
    Column("exposures", BigInteger, nullable=False, server_default="0"),
    Column("confidence", Double, nullable=False, server_default="0"),
    Column("expires_at", Double, index=True),
    Column("entered_at", Double),
)

# The words, tags and names that topics and the graph extract from each item. `serial` increases when they change, and
# `stale` is set when the profile changes.
item_annotations = Table(
    "readings",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("stale", Boolean, nullable=False),
    Column("serial", BigInteger, nullable=False, index=True),
    Column("at", Double, nullable=False, index=True),
    Column("words", Text, nullable=False),
    Column("document", Text, nullable=False),
)

# Topics and tag clusters. `kind` is the family, and `opening` is the JSON of a `Membership` up to its score.
topics = Table(
    "topics",
    metadata,
    Column("topic_id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("opening", Text, nullable=False),
    Column("document", Text, nullable=False),
)

# The items of each topic.
memberships = Table(
    "memberships",
    metadata,
    Column("topic_id", Text, primary_key=True),
    Column("item_id", Text, primary_key=True, index=True),
    Column("score", Double, nullable=False),
)
Index("ix_memberships_score", memberships.c.topic_id, memberships.c.score.desc(), memberships.c.item_id)

# The latest fitted model and the progress of each catalogue-wide step.
snapshots = Table(
    "snapshots",
    metadata,
    Column("name", Text, primary_key=True),
    Column("state", Text, nullable=False),
    Column("arrays", LargeBinary, nullable=False),
)

# The triples that items and triple files assert. `claim_id` is a hash of the row, and `origin` is empty for an item.
claims = Table(
    "claims",
    metadata,
    Column("claim_id", BigInteger, primary_key=True, autoincrement=False),
    Column("origin", Text, nullable=False, index=True),
    Column("item_id", Text, index=True),
    Column("head", Text, nullable=False),
    Column("relation", Text, nullable=False),
    Column("tail", Text, nullable=False),
    Column("confidence", Double, nullable=False),
    Column("evidence", Text, nullable=False),
)

# The facts fused from the claims. `claims` has the ids of the strongest ones.
facts = Table(
    "facts",
    metadata,
    Column("head", Text, primary_key=True),
    Column("relation", Text, primary_key=True),
    Column("tail", Text, primary_key=True, index=True),
    Column("confidence", Double, nullable=False),
    Column("support", Integer, nullable=False),
    Column("state", Text, nullable=False),
    Column("claims", Text, nullable=False),
)

# Each folded spelling of each node of the graph.
node_names = Table(
    "names",
    metadata,
    Column("spelling", Text, primary_key=True),
    Column("node", Text, primary_key=True, index=True),
    Column("type", Text),
)

# The nodes that each item mentions. `place` is the salience rank, from 0.
mentions = Table(
    "mentions",
    metadata,
    Column("node", Text, primary_key=True),
    Column("item_id", Text, primary_key=True, index=True),
    Column("place", Integer, nullable=False),
)

# The items that must be linked to the graph again.
graph_queue = Table("graph_queue", metadata, Column("item_id", Text, primary_key=True), sqlite_with_rowid=False)

# The nodes that each normalized name may refer to. See `lexicon.LexiconEntry`. `names` has those of the graph's nodes.
lexicon = Table(
    "lexicon",
    metadata,
    Column("spelling", Text, primary_key=True),
    Column("node", Text, primary_key=True, index=True),
    Column("type", Text),
    Column("is_organization", Boolean, nullable=False),
    sqlite_with_rowid=False,
)

# The normalized entities, tags and claimed names that each live item had when it was last linked.
item_spellings = Table(
    "item_spellings",
    metadata,
    Column("spelling", Text, primary_key=True),
    Column("item_id", Text, primary_key=True, index=True),
    sqlite_with_rowid=False,
)

# The items that `node_counts` includes. `nodes` is the JSON list of the nodes of an item's entities.
linked_items = Table(
    "linked_items",
    metadata,
    Column("item_id", Text, primary_key=True),
    Column("nodes", Text, nullable=False),
    sqlite_with_rowid=False,
)

# The number of items of each `node_counts.CountKey`. `pair_key` is the hash of `head` and `tail`.
node_counts = Table(
    "node_counts",
    metadata,
    Column("pair_key", BigInteger, primary_key=True, autoincrement=False),
    Column("head", Text, nullable=False),
    Column("tail", Text, nullable=False),
    Column("item_count", Integer, nullable=False),
    Index("ix_node_counts_head", "head", "item_count"),
    Index("ix_node_counts_tail", "tail", "item_count"),
    sqlite_with_rowid=False,
)

# The claims with nodes in place of names. `triple_key` is the hash of `head`, `relation` and `tail`. An alias claim
# has its node as both `head` and `tail`.
linked_claims = Table(
    "linked_claims",
    metadata,
    Column("triple_key", BigInteger, primary_key=True, autoincrement=False),
    Column("claim_id", BigInteger, primary_key=True, autoincrement=False),
    Column("head", Text, nullable=False),
    Column("relation", Text, nullable=False),
    Column("tail", Text, nullable=False),
    Column("confidence", Double, nullable=False),
    Column("item_id", Text, index=True),
    Column("origin", Text, nullable=False),
    Index("ix_linked_claims_head", "head", "relation"),
    Index("ix_linked_claims_tail", "tail", "relation"),
)

# Trained models. `digest` names the artifact, and `replaced` is the version that a rollback returns to.
model_versions = Table(
    "model_versions",
    metadata,
    Column("task", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("active", Boolean, nullable=False),
    Column("replaced", Integer),
    Column("added_at", Double, nullable=False),
)

# Each retrained candidate's scores, as the JSON of a `ModelEvaluation`. `version` is NULL if it was not registered.
model_evaluations = Table(
    "model_evaluations",
    metadata,
    Column("evaluation_id", Integer, primary_key=True, autoincrement=False),
    Column("task", Text, nullable=False),
    Column("version", Integer),
    Column("document", Text, nullable=False),
)

# Examples of the items whose labels an evaluated candidate would change. The labels are JSON lists.
model_changes = Table(
    "model_changes",
    metadata,
    Column("evaluation_id", Integer, primary_key=True),
    Column("item_id", Text, primary_key=True, index=True),
    Column("old_labels", Text, nullable=False),
    Column("new_labels", Text, nullable=False),
)

# The latest promotion or rejection of each model version. `made_by` is NULL if no user made the decision.
model_decisions = Table(
    "model_decisions",
    metadata,
    Column("task", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("is_promoted", Boolean, nullable=False),
    Column("made_by", Text),
    Column("made_at", Double, nullable=False),
)

# Editors' merges, renames, blocks and mappings of tags. See `tag_rules.TagRule`.
tag_rules = Table(
    "tag_rules",
    metadata,
    Column("rule_id", Integer, primary_key=True, autoincrement=False),
    Column("key", Text, nullable=False, unique=True),
    Column("action", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("target_id", Text),
    Column("target_name", Text),
    Column("made_by", Text, nullable=False),
    Column("made_at", Double, nullable=False),
)

# Ingested files. `path` is a URI, which can encode any file name. `source` may be empty. `stamp` is the change token.
files = Table(
    "files",
    metadata,
    Column("path", Text, primary_key=True),
    Column("source", Text, primary_key=True),
    Column("stamp", Text, nullable=False),
    Column("digest", Text, nullable=False, index=True),
    Column("item_id", Text),
)

# The rows that each table had when it was last read. See `file_records.RowDigests`.
file_rows = Table(
    "file_rows",
    metadata,
    Column("path", Text, primary_key=True),
    Column("source", Text, primary_key=True),
    Column("digests", LargeBinary, nullable=False),
    Column("superseded_digests", LargeBinary, nullable=False),
    Column("tail_item_ids", Text, nullable=False),
)

# The media files and items that each file's rows refer to. `place` identifies the sheet, line and field.
file_links = Table(
    "file_links",
    metadata,
    Column("path", Text, primary_key=True),
    Column("source", Text, primary_key=True),
    Column("place", Text, primary_key=True),
    Column("target", Text, nullable=False, index=True),
    Column("stamp", Text, nullable=False),
    Column("digest", Text, nullable=False),
)

# The rows of each file that could not be read, in `position` order. `dag_id` and `run_id` name the Airflow run
# that read the file, if one did. An operator has seen the rows that have a `dismissed_at`.
row_errors = Table(
    "row_errors",
    metadata,
    Column("path", Text, primary_key=True),
    Column("source", Text, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("sheet", Text),
    Column("line", Integer),
    Column("message", Text, nullable=False),
    Column("found_at", Double),
    Column("dag_id", Text),
    Column("run_id", Text),
    Column("dismissed_at", Double),
)
