"""Build a large store by copying the stored rows of real titles under new ids, each with a distinct vector.

The copies add no words or names, so the vocabulary and the number of the graph's nodes are those of the real items.
"""

from collections.abc import Iterable
from pathlib import Path
from unittest import mock

import numpy as np
from sqlalchemy import Column, ColumnElement, Connection, Integer, MetaData, Table, Text, func, literal, select, true
from tantivy import IndexWriter

from content_models.durations import SECONDS_PER_DAY
from harness import load_text_rows, measure_seconds, run_cli, write_feed
from understanding.knowledge import fusion, graph_updates
from understanding.search import lexical_documents
from understanding.search.lexical_index import update_lexical_index
from understanding.services import knowledge
from understanding.store import (
    annotation_count,
    changes,
    lexicon,
    profiles,
    publishers,
    schema,
    topics,
    vector_index,
    vectors,
)
from understanding.store.filters import Filter
from understanding.store.sql import insert_rows
from understanding.store.vectors import Vector
from understanding.store.workspace import Workspace

REAL_ITEM_COUNT = 5000
MIN_REAL_ID = "h"
"""The id of every real item sorts after this, and that of every copy before it."""
ARRIVAL_DAY_COUNT = 14
"""The copies' arrival times are spread over this many past days."""
SOURCE_COUNT = 5
COPIED_TABLES = (
    *(schema.items, schema.profiles, schema.facets, schema.changes, schema.duplicate_groups, schema.duplicate_keys),
    *(schema.item_annotations, schema.memberships, schema.claims, schema.mentions),
    *(schema.item_spellings, schema.linked_items, schema.linked_claims),
)
SQLITE_CACHE_KIB = 1_000_000

_COPIES = Table(
    "synthetic_copies",
    MetaData(),
    Column("id_prefix", Text, primary_key=True),
    Column("number", Integer),
    Column("source_name", Text),
    Column("age_s", Integer),
    prefixes=["TEMPORARY"],
)


def _get_id_prefix(copy_index: int) -> str:
    return f"g{copy_index:04}-"


def _build_copy_expression(column: Column) -> ColumnElement:
    """Return the SQL expression for the value of `column` in the copy of a real item's row that `_COPIES` describes."""
    copy = _COPIES.c
    match column.name:
        case "item_id" | "kept_id":
            return copy.id_prefix + column
        case "content" | "document":
            old_id = literal('{"id":"') + column.table.c.item_id
            document = func.replace(column, old_id, literal('{"id":"') + copy.id_prefix + column.table.c.item_id)
            return func.replace(document, '"source":null', literal('"source":"') + copy.source_name + '"')
        case "source":
            return copy.source_name
        case "key" | "claim_id":
            return column.op("/")(2) + copy.number
        case "arrived_at" | "dated_at" | "at":
            return column - copy.age_s
        case _:
            return column


def _copy_table_rows(connection: Connection, table: Table) -> None:
    """Insert every copy of the real items' rows. Dropping the indexes first is several times faster."""
    columns = [column for column in table.c if column.name != "sequence"]
    # SQLite would buffer all copies of a query that reads the table into which they go.
    real_columns = [Column(column.name, column.type) for column in columns]
    real_rows = Table("synthetic_rows", MetaData(), *real_columns, prefixes=["TEMPORARY"])
    real_rows.create(connection)
    connection.execute(
        real_rows.insert().from_select(real_columns, select(*columns).where(table.c.item_id >= MIN_REAL_ID))
    )
    for index in table.indexes:
        index.drop(connection)
    query = select(*map(_build_copy_expression, real_columns)).select_from(_COPIES).join(real_rows, true())
    connection.execute(table.insert().from_select(columns, query))
    for index in table.indexes:
        index.create(connection)
    real_rows.drop(connection)


def _mix_vectors(real_vectors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each of `real_vectors` plus two random others and Gaussian noise, at unit length."""
    mixed_vectors = real_vectors + sum(
        rng.uniform(0.2, 0.9, (len(real_vectors), 1)) * rng.permutation(real_vectors) for _ in range(2)
    )
    mixed_vectors += rng.normal(0, 0.02, real_vectors.shape)
    return mixed_vectors / np.linalg.norm(mixed_vectors, axis=1, keepdims=True)


def _copy_vectors(connection: Connection, copy_count: int) -> None:
    pages = list(vectors.stream_vectors(connection, "text"))
    version = vectors.get_serving_versions(connection)["text"]
    real_ids = [item_id for item_ids, _ in pages for item_id in item_ids]
    real_vectors = np.vstack([matrix for _, matrix in pages])
    rng = np.random.default_rng(0)
    for copy_index in range(1, copy_count):
        new_vectors = [
            (_get_id_prefix(copy_index) + item_id, Vector("text", version, values))
            for item_id, values in zip(real_ids, _mix_vectors(real_vectors, rng), strict=True)
        ]
        vectors.replace_vectors(connection, "text", version, [], set(), new_vectors)


def copy_real_rows(connection: Connection, copy_count: int, tables: Iterable[Table]) -> None:
    """Multiply the real items' rows in each of `tables`, so that there are `copy_count` of each."""
    _COPIES.create(connection)
    copy_rows = [
        {
            "id_prefix": _get_id_prefix(copy_index),
            "number": copy_index,
            "source_name": f"partner{copy_index % SOURCE_COUNT}",
            "age_s": round((1 - copy_index / copy_count) * ARRIVAL_DAY_COUNT * SECONDS_PER_DAY),
        }
        for copy_index in range(1, copy_count)
    ]
    insert_rows(connection, _COPIES, copy_rows)
    for table in tables:
        _copy_table_rows(connection, table)
    _COPIES.drop(connection)


def _count_publishers(connection: Connection) -> None:
    flags_query = publishers.FLAGS_QUERY.where(schema.profiles.c.item_id < MIN_REAL_ID)
    publishers.update_counts(
        connection, [], connection.execute(flags_query, execution_options={"yield_per": 1000}).mappings()
    )


def _multiply_node_counts(workspace: Workspace, copy_count: int) -> None:
    """Count the copies in advance, so that the real items get the nodes that they have in the large store."""
    with workspace.begin_write() as connection:
        connection.execute(schema.node_counts.update().values(item_count=schema.node_counts.c.item_count * copy_count))
        graph_updates.sync_nodes(connection, {entry.node for entry in lexicon.stream_entries(connection)})
    fusion.link_queued_items(workspace)


def _record_fits(connection: Connection, copy_count: int) -> None:
    """Record that the annotations, topics, clusters and lexicon of the real items also cover the copies."""
    annotation_count.update_count(connection, [], annotation_count.get_count(connection) * (copy_count - 1))
    for name in connection.scalars(select(schema.snapshots.c.name)).all():
        state = topics.load_snapshot_state(connection, name)
        if "items" in (fit_record := state.get("fitted", state)):
            fit_record["items"] *= copy_count
        if "sequence" in state:
            state["sequence"] = changes.get_last_sequence(connection)
        topics.save_snapshot(connection, name, state, topics.load_snapshot_arrays(connection, name))
    graph_updates.invalidate_facts(connection)


def _set_pragmas(workspace: Workspace, *pragmas: str) -> None:
    """Run `pragmas` on a new SQLite connection, which the next transaction then uses."""
    if not workspace.settings.store_url:
        workspace.close()
        with workspace.database.engine.connect() as connection:
            for pragma in pragmas:
                connection.exec_driver_sql(f"PRAGMA {pragma}")


def _build_indexes(workspace: Workspace) -> float:
    """Build both indexes, and return the seconds that the vector index took. Copies reuse their real item's terms."""
    with workspace.begin_read() as connection:
        real_profiles = list(profiles.stream_profiles(connection, Filter(), workspace, after=MIN_REAL_ID))
    contents_by_id = {profile.id: (profile, lexical_documents.extract_terms(profile)) for profile in real_profiles}

    def add_documents(_: Connection, writer: IndexWriter, profile_keys: dict[str, int]) -> None:
        for item_id, profile_key in profile_keys.items():
            real_id = item_id if item_id in contents_by_id else item_id.partition("-")[2]
            writer.add_document(lexical_documents.build_document(item_id, profile_key, *contents_by_id[real_id]))

    with mock.patch.object(lexical_documents, "replace_documents", add_documents):
        update_lexical_index(workspace, rebuild=True)
    return measure_seconds(vector_index.update_indexes, workspace, rebuild=True)


def generate_store(data_directory: Path, home: Path, item_count: int) -> float:
    """Create a workspace of about `item_count` items at `home`, and return the seconds that the vector index took.

    Its topics, clusters and graph are up to date. The copies have no stage results, which would add half to its size.
    """
    real_rows = load_text_rows(data_directory, "toutiao", "train")[: min(REAL_ITEM_COUNT, item_count)]
    run_cli(home, "run", write_feed(home / "real", real_rows))
    workspace = Workspace(home)
    knowledge.update_topics(workspace)
    knowledge.update_graph(workspace)
    workspace.close()
    return multiply_store(home, item_count, COPIED_TABLES)


def multiply_store(home: Path, item_count: int, tables: Iterable[Table] = (*COPIED_TABLES, schema.results)) -> float:
    """Copy the items at `home` until there are about `item_count`, and return the vector index's build seconds."""
    workspace = Workspace(home)
    with workspace.begin_read() as connection:
        copy_count = round(item_count / connection.execute(select(func.count()).select_from(schema.items)).scalar_one())
    _multiply_node_counts(workspace, copy_count)
    _set_pragmas(workspace, "journal_mode = MEMORY", "synchronous = OFF", f"cache_size = -{SQLITE_CACHE_KIB}")
    with workspace.begin_write() as connection:
        copy_real_rows(connection, copy_count, tables)
        _copy_vectors(connection, copy_count)
        _count_publishers(connection)
        _record_fits(connection, copy_count)
        workspace.database.finish_bulk_load(connection)
    _set_pragmas(workspace, "journal_mode = WAL")
    graph_updates.apply_scoring_rules(workspace)
    return _build_indexes(workspace)
