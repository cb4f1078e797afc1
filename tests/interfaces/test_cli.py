"""The real command, and `Store` on the same workspace."""

import csv
import inspect
import io
import json
import os

import numpy as np
import pyarrow.parquet
import pytest

from support import SAMPLE_DIRECTORY, parse_json_lines, run_cli, run_cli_subprocess
from understanding import Profile, Store

BARE_STAGE_SOURCE = """
from pydantic import BaseModel
from understanding.pipeline.stage import Stage

class UpperTitle(BaseModel):
    title: str

class Uppercase(Stage[UpperTitle]):
    name = "uppercase"
    fields = ("title",)
    output = UpperTitle

    def run(self, jobs):
        return [UpperTitle(title=job.item.title.upper()) for job in jobs]
"""


def test_show_prints_the_profile_as_json(sample_home, sample_store):
    output = run_cli("show", "v-cat", "--json", home=sample_home).stdout
    assert Profile.model_validate_json(output) == sample_store.get("v-cat")


def test_show_prints_the_components_rows_in_field_order(sample_home):
    lines = run_cli("show", "v-cat", home=sample_home).stdout.splitlines()
    labels = dict.fromkeys(line[:12].strip() for line in lines)
    assert list(labels) == ["id", "made title", "category", "tags", "timeliness", "video", "topic text", "cover", "gif"]
    assert "宠物 / 猫" in lines[2]


def test_show_reports_an_unknown_id_on_standard_error(sample_home):
    process = run_cli_subprocess("show", "missing", home=sample_home, expected_status=2)
    assert process.stdout == ""
    assert "There is no item 'missing'" in process.stderr


def test_second_run_does_nothing(sample_home):
    assert run_cli_subprocess("run", SAMPLE_DIRECTORY, home=sample_home).stderr == "Rows: nothing new\n"


def test_status_counts_items_and_stages(sample_home):
    status = json.loads(run_cli("status", "--json", home=sample_home).stdout)
    assert status["items"] == {"done": 34, "pending": 0, "failed": 0}
    assert status["stages"]["covers"]["done"] == 4


@pytest.mark.parametrize(
    ("text", "filters", "expected_first_id"),
    [
        ("美国国旗", {}, "v-space"),
        ("a red cup on a wooden table", {}, "v-coffee"),
        ("kitten", {"kind": "video"}, "v-cat"),
        ("kitten", {"kind": "article"}, "a19"),
        ("tennis player", {}, "a01"),
        ("tennis champion", {"category": "体育", "tag": "tennis"}, "a01"),
        ("林晓雨", {}, "a01"),
    ],
)
def test_search_matches_text_and_images(sample_store, text, filters, expected_first_id):
    assert sample_store.search(text, **filters)[0].id == expected_first_id


def test_search_command_prints_the_best_matches_first(sample_home):
    first, second = parse_json_lines(run_cli("search", "央行利率", "--json", "-k", "2", home=sample_home).stdout)
    assert {first["id"], second["id"]} == {"a03", "a26"}
    assert first["score"] > second["score"]


def test_similar_command_finds_the_article_on_a_videos_subject(sample_home):
    assert parse_json_lines(run_cli("similar", "v-cat", "--json", home=sample_home).stdout)[0]["id"] == "a19"


@pytest.mark.parametrize(
    ("arguments", "expected_ids"),
    [
        ({"category": "体育"}, ["a01", "a02", "a25"]),
        ({"category": "sports"}, ["a01", "a02", "a25"]),
        ({"category": "体育/网球"}, ["a01"]),
        ({"tag": "tennis"}, ["a01"]),
        ({"category": "体育", "language": "en"}, ["a25"]),
        ({"after": "a28", "limit": 2}, ["a29", "a30"]),
    ],
)
def test_query_returns_the_matching_ids_in_order(sample_store, arguments, expected_ids):
    assert [profile.id for profile in sample_store.query(**arguments)] == expected_ids


@pytest.mark.parametrize(("score_range", "expected_count"), [("0.5..1", 34), ("..0.5", 0)])
def test_query_filters_by_category_score(sample_store, score_range, expected_count):
    """The category of every sample item has a high probability."""
    assert len(sample_store.query(category_score=score_range)) == expected_count


def test_query_command_takes_a_repeated_option_and_names_the_next_page(sample_home):
    process = run_cli("query", "--category", "网球", "--category", "足球", "-k", "2", "--json", home=sample_home)
    assert [profile["id"] for profile in parse_json_lines(process.stdout)] == ["a01", "a25"]
    assert "--after 'a25'" in process.stderr


def test_get_many_keeps_the_order_and_skips_missing_ids(sample_store):
    assert [profile.id for profile in sample_store.get_many(["a02", "missing", "a01"])] == ["a02", "a01"]


def test_embeddings_keep_the_order_and_are_normalised(sample_store):
    embeddings = sample_store.embeddings(["v-cat", "missing", "a01"])
    assert embeddings.ids == ["v-cat", "a01"]
    assert np.linalg.norm(embeddings.vectors, axis=1).round(2).tolist() == [1, 1]


@pytest.mark.parametrize(("space", "expected_shape"), [("text", (34, 384)), ("picture", (4, 768))])
def test_embeddings_cover_every_item_in_the_space(sample_store, space, expected_shape):
    assert sample_store.embeddings(space=space).vectors.shape == expected_shape


def test_export_adds_the_vectors_that_an_item_has(sample_store, sample_home):
    [row] = parse_json_lines(run_cli("export", "--embeddings", "--tag", "tennis", home=sample_home).stdout)
    assert row["embedding"] == pytest.approx(sample_store.embeddings(["a01"]).vectors[0], abs=1e-6)
    assert row["picture_embedding"] is None


def test_parquet_has_the_values_of_json_lines(sample_home, tmp_path):
    run_cli("export", "--embeddings", "--out", tmp_path / "all.parquet", home=sample_home)
    parquet_rows = pyarrow.parquet.read_table(tmp_path / "all.parquet").to_pylist()
    json_rows = parse_json_lines(run_cli("export", home=sample_home).stdout)
    for column in ("id", "category", "tags", "entities", "mapped_tags", "video"):
        assert [row[column] for row in parquet_rows] == [row[column] for row in json_rows]
    assert {len(row["embedding"]) for row in parquet_rows} == {384}


class TestTextWithSpecialCharacters:
    TITLE = "=cmd|'/c calc'!A1 [red]\x1b[2J\u2028'; DROP TABLE items"

    @pytest.fixture(autouse=True)
    def ingest_rows(self, harness):
        harness.ingest_content([{"id": "007", "title": self.TITLE}, {"id": "7301234567890123456", "title": "一"}])

    def test_csv_escapes_a_formula_and_keeps_ids_as_text(self):
        csv_text = run_cli_subprocess("export", "--format", "csv").stdout.lstrip("\ufeff")
        titles_by_id = {row["id"]: row["title"] for row in csv.DictReader(io.StringIO(csv_text))}
        assert titles_by_id == {"007": f"'{self.TITLE}", "7301234567890123456": "一"}

    def test_json_lines_keeps_the_text_on_one_line(self):
        assert parse_json_lines(run_cli("export").stdout)[0]["title"] == self.TITLE

    def test_show_prints_no_markup_and_no_control_codes(self):
        assert "[red] [2J" in run_cli("show", "007").stdout


def test_failures_exit_with_status_3_until_their_item_and_file_are_removed(harness):
    harness.write_file("clip.mp4", b"broken")
    feed_path = harness.write_file(
        "feed.jsonl", '{"id": "1", "video": "clip.mp4"}\n{oops\n{"id": "2", "title": "降息"}\n'
    )
    assert f"{feed_path}, line 2: not valid JSON" in run_cli("run", feed_path, expected_status=3).stderr
    row_error, stage_error = parse_json_lines(run_cli("errors", "--json").stdout)
    assert row_error["line"] == 2
    assert stage_error["id"] == "1"
    assert stage_error["stage"] == "shots"
    assert "feed.jsonl, item 1, stage shots" in run_cli("retry", "1", expected_status=3).stderr

    run_cli("delete", "1")
    feed_path.unlink()
    run_cli("retry")
    assert run_cli("errors").stdout == ""
    assert [match.id for match in harness.store.search("降息")] == ["2"]


def test_deleted_id_can_be_ingested_again_after_undo(harness):
    harness.ingest_content([{"id": "1", "title": "旧"}])
    harness.store.delete("1")
    assert "was taken down" in run_cli("show", "1", expected_status=2).stderr
    run_cli("delete", "1", "--undo")
    assert harness.ingest_content([{"id": "1", "title": "一"}]).counts == {"new": 1}


@pytest.mark.parametrize(
    ("settings", "arguments", "expected_cause"),
    [
        ("", ["run", "missing.csv"], "missing.csv does not exist"),
        ("", ["run", SAMPLE_DIRECTORY, "--source", "a:b"], "cannot name a source"),
        ("", ["search", "😀"], "empty"),
        ("shard = 2", ["status"], "Setting shard"),
        ("shards = \n", ["status"], "line 1"),
        ("taxonomy = 'gone.csv'", ["run"], "gone.csv"),
    ],
)
def test_user_error_prints_its_cause_and_no_traceback(harness, settings, arguments, expected_cause):
    harness.store.close()  # Creates the store, which the commands that only read require.
    harness.write_settings(settings)
    message = run_cli(*arguments, expected_status=2).stderr
    assert expected_cause in message.splitlines()[-1]
    assert "Traceback" not in message


def test_unavailable_model_is_an_outage(harness, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    harness.write_settings("embedding_encoder = 'nobody/nothing'")
    feed_path = harness.write_file("a.csv", "id,title\n1,降息")
    assert "nobody/nothing" in run_cli_subprocess("run", feed_path, expected_status=1).stderr
    assert harness.store.get("1").state == "pending"


def test_entry_point_may_name_a_bare_stage(harness, monkeypatch):
    harness.write_file("upper-1.dist-info/METADATA", "Name: upper\nVersion: 1")
    harness.write_file("upper-1.dist-info/entry_points.txt", "[understanding.stages]\nuppercase = upper:Uppercase")
    harness.write_file("upper.py", BARE_STAGE_SOURCE)
    monkeypatch.setenv("PYTHONPATH", str(harness.feed_directory), prepend=os.pathsep)
    run_cli_subprocess("run", harness.write_file("a.csv", "id,title\n1,rates fall"))
    assert harness.store.get("1").extensions == {"uppercase": {"title": "RATES FALL"}}


def test_every_method_of_store_has_a_signature():
    signatures = {name: inspect.signature(method) for name, method in inspect.getmembers(Store, inspect.isfunction)}
    assert "as_of" in signatures["export"].parameters
