"""Flat exports, Arrow tables, and changes by time, with vectors and as counts."""

import csv
import io
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from support import parse_json_lines, run_cli
from understanding.errors import UserError
from understanding.profile import Behaviour, Rate
from understanding.store import changes, engagement
from understanding.store.workspace import Workspace

pytestmark = pytest.mark.both_databases


@pytest.fixture
def store(harness):
    harness.stages = []
    harness.ingest_content([{"id": item_id, "title": f"标题{item_id}", "tags": ["网球"]} for item_id in "123"])
    return harness.store


def save_click_rate(item_id):
    behaviour = Behaviour(exposures=40, rates={"click": Rate(value=0.25, raw=0.5, confidence=0.4)})
    with Workspace().begin_write() as db:
        engagement.save_rates(db, {item_id: behaviour}, {})


def test_flat_table_has_a_column_for_each_rate(store):
    save_click_rate("2")
    assert store.read_table().select(["id", "exposures", "rate_click", "rate_like"]).to_pydict() == {
        "id": ["1", "2", "3"],
        "exposures": [None, 40, None],
        "rate_click": [None, 0.25, None],
        "rate_like": [None, None, None],
    }


def test_flat_columns_are_scalars_or_lists_of_scalars(store):
    column_types = store.read_table(embeddings=True).schema.types
    element_types = [column.value_type if pa.types.is_list(column) else column for column in column_types]
    assert list(filter(pa.types.is_nested, element_types)) == []


@pytest.mark.parametrize("flat", [True, False])
def test_table_equals_the_parquet_export(store, tmp_path, flat):
    save_click_rate("2")
    manifest = store.export(tmp_path / "out.parquet", flat=flat)
    assert manifest.flat == flat
    assert store.read_table(flat=flat).to_pylist() == pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist()


def test_flat_csv_and_json_lines_have_the_columns_of_the_table(store):
    save_click_rate("1")
    column_names = store.read_table().column_names
    json_row = parse_json_lines(run_cli("export", "--flat", "--since", "0").stdout)[-1]
    csv_row = next(csv.DictReader(io.StringIO(run_cli("export", "--flat", "--format", "csv").stdout.lstrip("\ufeff"))))
    assert list(json_row) == list(csv_row) == column_names
    assert json_row["rate_click"] == float(csv_row["rate_click"]) == 0.25


def test_table_carries_the_next_cursor_even_if_it_is_empty(store):
    cursor = store.read_table().schema.metadata[b"cursor"].decode()
    empty_table = store.read_table(since=cursor)
    assert empty_table.num_rows == 0
    assert empty_table.schema.metadata == {b"cursor": cursor.encode()}
    store.delete("1")
    assert store.read_table(since=cursor).select(["id", "deleted"]).to_pylist() == [{"id": "1", "deleted": True}]


def test_since_a_time_gives_the_changes_from_then_on(store):
    since = datetime.now(UTC)
    assert store.changes(since).changes == []
    save_click_rate("2")
    store.delete("1")
    rows = parse_json_lines(run_cli("export", "--since", since.isoformat()).stdout)
    assert [(row["id"], row["deleted"]) for row in rows] == [("2", False), ("1", True)]
    change_times = [datetime.fromisoformat(row["changed_at"]) for row in rows]
    assert since < change_times[0] < change_times[1] < datetime.now(UTC)
    assert store.get("2").changed_at == change_times[0]
    assert [change.id for change in store.changes(change_times[1]).changes] == ["1"]


def test_since_a_date_is_not_read_as_a_cursor(store):
    assert store.read_table(since="2026-01-03").num_rows == 3


def test_as_of_before_the_first_item_is_an_error(store):
    with pytest.raises(UserError, match="The first item arrived at"):
        store.read_table(as_of="2026-01-03")


def test_summary_counts_the_changes_by_state(store, harness):
    cursor = store.changes().cursor
    save_click_rate("2")
    store.hide("1")
    store.delete("3")
    workspace = Workspace()
    with workspace.begin_read() as db:
        summary = changes.summarize_changes(db, workspace, cursor)
    assert summary == {"since": cursor, "cursor": store.changes().cursor, "profiles": 1, "pending": 0, "deletions": 2}


@pytest.mark.sqlite_only
def test_run_returns_its_changed_ids_and_changes_have_their_vectors(harness):
    store = harness.store
    first_path = harness.write_file("1.jsonl", [{"id": "1", "title": "温网开赛"}, {"id": "2", "title": "央行降息"}])
    assert sorted(store.run(first_path).changed_ids) == ["1", "2"]
    second_path = harness.write_file(
        "2.jsonl", [{"id": "1", "deleted": True}, {"id": "3", "title": "新款手机"}, {"id": "4"}]
    )
    result = store.run(second_path)
    assert result.changed_ids == ["1", "3"]
    assert len(result) == 1
    assert store.run().changed_ids == []

    page = store.changes(embeddings=True)
    embeddings_by_id = {change.id: change.embeddings for change in page.changes}
    expected = store.embeddings()
    assert embeddings_by_id["1"] is None
    assert page.embedding_versions["text"] == expected.version
    assert np.allclose([embeddings_by_id[item_id]["text"] for item_id in expected.ids], expected.vectors, atol=1e-6)
    table = store.read_table(embeddings=True)
    assert np.array_equal(table["embedding"].to_pylist(), expected.vectors)
    assert table["category_path"].to_pylist() == ["/".join(profile.category.path) for profile in store.query()]
