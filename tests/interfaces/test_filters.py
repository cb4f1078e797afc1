"""Values, lists, ranges and defaults of filters, with a small component of the kind that a user would add."""

import io
import sys
from datetime import UTC, date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel
from sqlalchemy import event

from support import parse_json_lines
from understanding import Range
from understanding.errors import UserError
from understanding.pipeline import registry
from understanding.pipeline.component import Component, NumberFilter, TextFilter
from understanding.pipeline.filters import build_filter, get_filter_fields
from understanding.pipeline.stage import Stage
from understanding.store import browsing, profiles
from understanding.store.facets import encode_facet_value
from understanding.store.workspace import Workspace

ROWS = [
    {"id": "a", "title": "-2.5 Red", "author": "Ann Li", "published_at": "2026-01-01T00:00:00+08:00"},
    {"id": "b", "title": "0 red blue", "published_at": "2026-01-02T00:00:00+08:00"},
    {"id": "c", "title": "0.5 blue", "author": "王丽", "published_at": "2026-01-02T07:00:00+08:00"},
    {"id": "d", "title": "10 spam"},
]


class TitleParts(BaseModel):
    number: float
    words: list[str]
    is_spam: bool


class SplitTitle(Stage[TitleParts]):
    name = "parts"
    fields = ("title",)
    output = TitleParts

    def run(self, jobs):
        split_titles = [job.item.title.split() for job in jobs]
        return [TitleParts(number=number, words=words, is_spam="spam" in words) for number, *words in split_titles]


NUMBER_FILTER = NumberFilter("number", "The title's number.", path="extensions.parts.number")
WORD_FILTER = TextFilter("word", "A word of the title.", path="extensions.parts.words")
SPAM_FILTER = TextFilter("spam", "Whether it is spam.", path="extensions.parts.is_spam", default=False)


@pytest.fixture
def install_filters(monkeypatch):
    """A function that installs `SplitTitle` with the given filters, in this process."""

    def install(*fields):
        component = type("Parts", (Component,), {"stage": SplitTitle, "filters": fields})()
        monkeypatch.setattr(registry, "load_extension_components", lambda: (component,))
        get_filter_fields.cache_clear()

    yield install
    get_filter_fields.cache_clear()


@pytest.fixture
def harness(harness, install_filters):
    install_filters(NUMBER_FILTER, WORD_FILTER)
    harness.stages = (SplitTitle,)
    harness.write_settings("timezone = 'Asia/Shanghai'\n[pools.all]\nrank_by = 'click'")
    harness.ingest_content(ROWS)
    harness.process_pending()
    return harness


def query_ids(harness, **filters):
    return "".join(profile.id for profile in harness.store.query(**filters))


def export_ids(store, **options):
    output_file = io.BytesIO()
    store.export(output_file, **options)
    return "".join(row["id"] for row in parse_json_lines(output_file.getvalue().decode()) if not row.get("deleted"))


FILTERS_AND_IDS = [
    ({"word": "RED"}, "ab"),
    ({"word": ["red", "spam"]}, "abd"),
    ({"word": []}, ""),
    ({"word": None}, "abcd"),
    ({"number": 0}, "b"),
    ({"number": Range(-3, 0)}, "ab"),
    ({"number": "0.5.."}, "cd"),
    ({"number": "2..20"}, "d"),
    ({"number": ["..-1", 10]}, "ad"),
    ({"number": "0..", "word": "red"}, "b"),
    ({"author": "ANN LI"}, "a"),
    ({"author": "Ann"}, ""),
    ({"author": ["Ann Li", "王丽"]}, "ac"),
    ({"kind": ["article", "video"], "state": "done"}, "abcd"),
    ({"published_at": "2026-01-01..2026-01-02"}, "a"),
    ({"published_at": Range(date(2026, 1, 2), date(2026, 1, 3))}, "bc"),
    ({"published_at": Range(end=datetime(2026, 1, 1, 23, tzinfo=UTC))}, "ab"),
    ({"published_at": "2026-02-01.."}, "d"),
    ({"arrived_at": "2026-02-01.."}, "abcd"),
    ({"arrived_at": "..2026-02-01"}, ""),
]


@pytest.mark.both_databases
def test_filters_select_the_same_items_in_full_incremental_and_past_exports(harness, subtests):
    """The three use the indexed SQL, the correlated SQL and the predicate on a profile."""
    store = harness.store
    for filters, expected_ids in FILTERS_AND_IDS:
        with subtests.test(repr(filters)):
            assert export_ids(store, **filters) == expected_ids
            assert export_ids(store, since="0", **filters) == expected_ids
            assert export_ids(store, as_of=datetime.now(UTC), **filters) == expected_ids


def test_invalid_filter_argument_is_rejected(harness, subtests):
    store = harness.store
    for filters, message in [
        ({"wrod": "red"}, "There is no filter 'wrod'; the filters are category, tag, .*, number, word"),
        ({"kind": "photo"}, "The filter kind takes article, video, not 'photo'"),
        ({"word": Range("a", "b")}, "The filter word takes text or a list of texts"),
        ({"word": ["red"] * 501}, "takes up to 500 values"),
        ({"number": "high"}, "The filter number takes a number or a range"),
        ({"number": "2..1"}, "needs MIN <= MAX"),
        ({"number": "nan"}, "needs MIN <= MAX"),
        ({"published_at": "2026-01-01"}, "takes a range of ISO 8601 times"),
        ({"published_at": "2026-01-02..2026-01-01"}, "needs FROM <= UNTIL"),
        ({"pool": "best"}, "There is no pool 'best'; the settings declare all"),
    ]:
        with subtests.test(message), pytest.raises(UserError, match=message):
            store.query(**filters)


def test_pool_filter_is_rejected_where_its_changes_would_be_missed(harness):
    with pytest.raises(UserError, match="The filter pool cannot be used with changes"):
        harness.store.changes(pool="all")
    with pytest.raises(UserError, match="The filter pool cannot be used with --since"):
        export_ids(harness.store, since="0", pool="all")


def test_hidden_item_matches_no_filter(harness):
    harness.store.hide("b")
    assert query_ids(harness, word="red") == "a"
    assert export_ids(harness.store, since="0", number="..0") == "a"


def test_facets_follow_a_changed_output(harness):
    harness.ingest_content([{"id": "a", "title": "7 green"}])
    harness.process_pending()
    assert query_ids(harness, word="red") == "b"
    assert query_ids(harness, number="6..8") == "a"


def test_added_filter_indexes_existing_items_without_running_the_stage(harness, install_filters):
    install_filters(NUMBER_FILTER, WORD_FILTER, SPAM_FILTER)
    assert harness.process_pending() == {}
    assert query_ids(harness, spam=True) == "d"


def test_default_applies_to_queries_until_it_is_turned_off(harness, install_filters):
    install_filters(SPAM_FILTER)
    harness.process_pending()
    assert query_ids(harness) == "abc"
    assert query_ids(harness, spam="*") == "abcd"
    assert harness.store.get("d").title == "10 spam"
    assert harness.store.export(io.BytesIO()).filters == {"spam": "false"}


def test_manifest_records_values_lists_and_ranges_as_text(harness):
    manifest = harness.store.export(io.BytesIO(), kind="article", word=["red", "blue"], number=Range(0.5))
    assert manifest.filters == {"kind": "article", "word": ["red", "blue"], "number": "0.5.."}


def test_browse_and_id_lookups_scan_no_table_and_sort_nothing(harness, subtests):
    item_filter = build_filter(word=["red", "blue"], number="0..", published_at="2026-01-01..", kind="article")
    cursor = browsing.ArrivalCursor(sys.float_info.max, "")
    with Workspace(harness.home).begin_read() as db:
        statements = []
        event.listen(db, "before_cursor_execute", lambda *arguments: statements.append(arguments[2:4]))
        browsing.list_newest(db, item_filter, 10, before=cursor, is_dense=True)
        list(profiles.load_stored_profiles(db, ["a"], item_filter))
        browse_statement, lookup_statement = statements
        for (sql, parameters), expected_index in (
            (browse_statement, "ix_profiles_arrival"),
            (lookup_statement, "sqlite_autoindex_profiles_1"),
        ):
            steps = [row.detail for row in db.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}", parameters)]
            with subtests.test(expected_index):
                assert expected_index in steps[0]
                assert [step for step in steps if step.startswith(("SCAN", "USE TEMP"))] == []


@given(st.floats(allow_nan=False), st.floats(allow_nan=False))
def test_encoded_numbers_compare_as_the_numbers_do(first, second):
    assert (encode_facet_value(first) <= encode_facet_value(second)) == (first <= second)
