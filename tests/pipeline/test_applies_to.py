"""A stage is queued only for the items that its `applies_to` accepts."""

import pytest
from pydantic import BaseModel

from understanding.pipeline.stage import Stage
from understanding.services.processing import count_pending_items


class Count(BaseModel):
    value: int


class AuthorLength(Stage[Count]):
    name = "author_length"
    pass_name = "video"
    output = Count

    def applies_to(self, item):
        return bool(item.author)

    def run(self, jobs):
        return [Count(value=len(job.item.author)) for job in jobs]


class Doubled(Stage[Count]):
    name = "doubled"
    uses = (AuthorLength,)
    output = Count

    def run(self, jobs):
        return [Count(value=2 * job[AuthorLength].value if job.get(AuthorLength) else 0) for job in jobs]


@pytest.fixture
def harness(harness):
    harness.stages = (AuthorLength, Doubled)
    harness.ingest_content([{"id": "signed", "title": "a", "author": "Ada"}, {"id": "anonymous", "title": "b"}])
    return harness


def test_other_items_do_not_wait_for_the_pass_of_the_stage(harness):
    plan = harness.create_plan()
    plan.sync_store()
    assert count_pending_items(plan, "video") == 1
    assert count_pending_items(plan, "text") == 1


def test_a_new_stage_backfills_only_the_items_that_it_applies_to(harness):
    harness.process_pending()
    harness.stages += (type("NewStage", (AuthorLength,), {"name": "new_stage"}),)
    assert harness.process_pending() == {"new_stage": 1}


def test_an_edit_that_changes_whether_it_applies_updates_the_downstream_stages(harness):
    harness.process_pending()
    harness.ingest_content([{"id": "signed", "author": ""}, {"id": "anonymous", "author": "Grace"}])
    harness.process_pending()
    assert harness.store.get("signed").extensions == {"doubled": {"value": 0}}
    assert harness.store.get("anonymous").extensions == {"author_length": {"value": 5}, "doubled": {"value": 10}}
