"""Running stages again on chosen items, with stages whose output depends on something outside their fingerprint."""

import pytest
from pydantic import BaseModel

from support import run_cli
from understanding.errors import ItemError
from understanding.pipeline import registry
from understanding.pipeline.stage import Stage

pytestmark = pytest.mark.both_databases


class Number(BaseModel):
    value: int


class Lookup(Stage[Number]):
    name = "lookup"
    fields = ("title",)
    output = Number
    external_value = 1

    def run(self, jobs):
        if self.external_value is None:
            raise ItemError("The service has no answer")
        return [Number(value=self.external_value) for _ in jobs]


class Double(Stage[Number]):
    name = "double"
    needs = (Lookup,)
    output = Number

    def run(self, jobs):
        return [Number(value=2 * job[Lookup].value) for job in jobs]


@pytest.fixture
def harness(harness, monkeypatch):
    harness.stages = [Lookup, Double]
    monkeypatch.setattr(registry, "load_stage_types", lambda: harness.stages)
    harness.ingest_content([{"id": item_id, "title": "标题", "author": item_id} for item_id in "abc"])
    harness.process_pending()
    return harness


def get_doubles(harness):
    return [profile.extensions["double"]["value"] for profile in harness.store.query()]


@pytest.mark.parametrize(
    ("arguments", "expected_values"),
    [
        (["b"], [2, 10, 2]),
        (["--author", "c"], [2, 2, 10]),
        (["a", "b", "--author", "a", "--stage", "lookup"], [10, 2, 2]),
        (["--stage", "double"], [2, 2, 2]),
        (["--all"], [10, 10, 10]),
    ],
)
def test_command_recomputes_only_its_selection(harness, monkeypatch, arguments, expected_values):
    monkeypatch.setattr(Lookup, "external_value", 5)
    run_cli("reprocess", *arguments)
    assert get_doubles(harness) == expected_values


def test_profile_stays_complete_and_an_unchanged_output_stops_the_downstream_stage(harness):
    expected_profile = harness.store.get("a")
    assert harness.store.reprocess(["a"], stages=["lookup"]) == 1
    assert harness.store.get("a") == expected_profile
    assert harness.process_pending() == {"lookup": 1}


def test_empty_id_list_queues_nothing(harness):
    assert harness.store.reprocess([]) == 0


def test_failure_is_reported_and_the_next_reprocessing_clears_it(harness, monkeypatch):
    monkeypatch.setattr(Lookup, "external_value", None)
    assert "has no answer" in run_cli("reprocess", "a", expected_status=3).stderr
    monkeypatch.setattr(Lookup, "external_value", 3)
    run_cli("reprocess", "--state", "failed")
    assert get_doubles(harness) == [6, 2, 2]


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("arguments", "expected_cause"),
    [([], "or pass --all"), (["a", "x"], "no item 'x'"), (["--stage", "look"], "the stages are lookup, double")],
)
def test_invalid_selection_queues_nothing(harness, arguments, expected_cause):
    assert expected_cause in run_cli("reprocess", *arguments, expected_status=2).stderr
    assert harness.process_pending() == {}
