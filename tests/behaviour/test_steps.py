"""Tests of the step declarations that the CLI and the DAGs share."""

import pytest

from understanding.services import events, knowledge
from understanding.store.workspace import Workspace


@pytest.mark.parametrize("steps", [events.BEHAVIOUR_STEPS, knowledge.KNOWLEDGE_STEPS], ids=["behaviour", "knowledge"])
def test_each_step_is_listed_after_its_upstream_steps(steps):
    task_ids = [step.task_id for step in steps]
    for index, step in enumerate(steps):
        assert set(step.upstream_task_ids) <= set(task_ids[:index])


def list_summary_subjects(**options):
    return [summary.split()[0].rstrip(":") for summary in events.run_behaviour_steps(Workspace(), **options)]


def test_rates_and_training_are_skipped_without_events():
    assert list_summary_subjects(train=True) == ["Probe", "Pools", "Ranking"]


@pytest.mark.parametrize(
    ("train", "expected_subjects"),
    [
        (None, ["Rates", "probe", "fusion", "clicks", "Probe", "Pools", "Ranking"]),
        (False, ["Rates", "Probe", "Pools", "Ranking"]),
    ],
)
def test_train_option_selects_the_training_steps(harness, train, expected_subjects):
    events_path = harness.write_file("events.csv", "user_id,item_id,time,click\nu,a,2026-03-01,1\n")
    events.ingest_events(Workspace(), [events_path])
    assert list_summary_subjects(train=train) == expected_subjects
