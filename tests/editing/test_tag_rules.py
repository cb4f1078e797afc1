"""Merging, renaming, blocking and mapping tags in all items."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel

from understanding.components.text_stage import LabelSchemaStage
from understanding.errors import Conflict, NotFound, UserError
from understanding.learning.unmapped import find_unmapped_names
from understanding.pipeline import registry
from understanding.profile import Tag
from understanding.services import processing, vocabulary
from understanding.store.workspace import Workspace


class Words(BaseModel):
    tags: list[Tag]


class TitleWords(LabelSchemaStage[Words]):
    """Publishes the title's words as tags, in place of the models."""

    name = "ranked_tags"
    uses = ()
    output = Words

    def run(self, jobs):
        tag_lists = ([Tag(name=word, score=0.5, sources=["text"]) for word in job.item.title.split()] for job in jobs)
        return [Words(tags=self.label_schema.canonicalise_tags(tags)) for tags in tag_lists]

    def publish(self, output, profile):
        profile.tags = output.tags


@pytest.fixture
def workspace(harness, monkeypatch):
    (harness.home / "tags.csv").write_text("id,name,name_en\nt1,网球,tennis\nt2,足球,football\n")
    harness.write_settings("vocabulary = 'tags.csv'")
    harness.stages = [TitleWords]
    monkeypatch.setattr(registry, "load_stage_types", lambda: harness.stages)
    rows = [{"id": "1", "title": "温网 温布尔登 网球"}, {"id": "2", "title": "温网 nba", "tags": ["草地赛"]}]
    harness.ingest_content(rows)
    harness.process_pending()
    return Workspace(harness.home)


def get_tags(harness):
    return {profile.id: " ".join(tag.name for tag in profile.tags) for profile in harness.store.scan()}


@pytest.mark.both_databases
@pytest.mark.parametrize(
    ("rule", "expected_tags"),
    [
        (("merge", "温网", "温布尔登"), {"1": "温布尔登 网球", "2": "温布尔登 nba"}),
        (("rename", "nba", "NBA"), {"1": "温网 温布尔登 网球", "2": "温网 NBA"}),
        (("block", "tennis", None), {"1": "温网 温布尔登", "2": "温网 nba"}),
        (("map", "草地赛", "网球"), {"1": "温网 温布尔登 网球", "2": "网球 温网 nba"}),
    ],
)
def test_rule_changes_the_profiles_at_once_and_its_undo_restores_them(harness, workspace, rule, expected_tags):
    original_profiles = [profile.model_dump(exclude={"changed_at"}) for profile in harness.store.query()]
    outcome = vocabulary.add_rule(workspace, *rule, "li")
    assert get_tags(harness) == expected_tags
    vocabulary.remove_rule(workspace, outcome.rule.id, "li")
    assert [profile.model_dump(exclude={"changed_at"}) for profile in harness.store.query()] == original_profiles


def test_rules_chain_and_a_renamed_vocabulary_tag_keeps_its_id(harness, workspace):
    vocabulary.add_rule(workspace, "rename", "网球", "网球运动", "li")
    vocabulary.add_rule(workspace, "merge", "温网", "温布尔登", "li")
    vocabulary.add_rule(workspace, "merge", "温布尔登", "网球运动", "li")
    assert [(tag.id, tag.name) for tag in harness.store.get("1").tags] == [("t1", "网球运动")]
    assert [profile.id for profile in harness.store.query(tag="t1")] == ["1", "2"]


def test_worker_that_started_before_a_rule_applies_it(harness, workspace):
    harness.ingest_content([{"id": "3", "title": "温网 足球"}])
    earlier_plan = harness.create_plan()
    vocabulary.add_rule(workspace, "block", "温网", None, "li")
    processing.run_pass(earlier_plan, "text", "test")
    assert get_tags(harness)["3"] == "足球"


def test_items_past_the_limit_change_in_the_next_run_and_no_stage_runs(harness, workspace, monkeypatch):
    monkeypatch.setattr(vocabulary, "MAX_IMMEDIATE_ITEMS", 1)
    outcome = vocabulary.add_rule(workspace, "block", "温网", None, "li")
    assert (outcome.item_count, outcome.queued_count) == (2, 1)
    assert vocabulary.list_tags_by_use(workspace, "温网", 10) == []
    assert not any(harness.process_pending().values())
    assert harness.store.query(tag="温网") == []


@pytest.mark.both_databases
def test_of_two_opposite_merges_at_once_one_is_refused(harness, workspace):
    with ThreadPoolExecutor() as executor:
        futures = [
            executor.submit(vocabulary.add_rule, workspace, "merge", *arguments)
            for arguments in [("温网", "温布尔登", "li"), ("温布尔登", "温网", "wang")]
        ]
    [error] = filter(None, (future.exception() for future in futures))
    [rule] = vocabulary.list_rules(workspace)
    assert isinstance(error, Conflict)
    assert str(error).startswith(f"{rule.made_by} has changed {rule.name!r}")
    assert get_tags(harness)["1"] == f"{rule.target_name} 网球"


@pytest.mark.parametrize(
    ("rule", "expected_message"),
    [
        (("merge", "网球", "Tennis"), "is the same tag"),
        (("rename", "温网", "足球"), "merge into it instead"),
        (("merge", "温网", "nba"), "li has blocked 'nba'"),
        (("rename", "NBA", "美职篮"), "li has blocked 'nba'"),
        (("merge", "温网", None), "takes a target"),
    ],
)
def test_invalid_rule_is_refused(workspace, rule, expected_message):
    vocabulary.add_rule(workspace, "block", "nba", None, "li")
    with pytest.raises(UserError, match=expected_message):
        vocabulary.add_rule(workspace, *rule, "wang")


def test_second_undo_is_refused(workspace):
    rule_id = vocabulary.add_rule(workspace, "block", "nba", None, "li").rule.id
    vocabulary.remove_rule(workspace, rule_id, "li")
    with pytest.raises(NotFound):
        vocabulary.remove_rule(workspace, rule_id, "wang")


def test_editor_cannot_add_a_blocked_tag(harness, workspace):
    vocabulary.add_rule(workspace, "block", "nba", None, "li")
    with pytest.raises(Conflict, match="li has blocked 'nba'"):
        harness.store.correct("1", by="wang", add_tags=["NBA"])


def test_editor_removes_a_tag_by_its_new_name(harness, workspace):
    vocabulary.add_rule(workspace, "rename", "nba", "美职篮", "li")
    harness.store.correct("2", by="li", remove_tags=["美职篮"])
    assert get_tags(harness)["2"] == "温网"


@pytest.mark.parametrize("rule", [("map", "草地赛", "网球"), ("block", "草地赛", None)])
def test_source_tag_with_a_rule_is_no_longer_unmapped(harness, workspace, rule):
    assert [name.name for name in find_unmapped_names(harness.create_plan(), None, categories=False)] == ["草地赛"]
    vocabulary.add_rule(workspace, *rule, "li")
    assert find_unmapped_names(harness.create_plan(), None, categories=False) == []


@pytest.mark.both_databases
def test_tags_are_counted_in_visible_items_and_not_by_id(harness, workspace):
    def count_tags():
        return {usage.tag.name: usage.item_count for usage in vocabulary.list_tags_by_use(workspace, "", 10)}

    assert count_tags() == {"温网": 2, "温布尔登": 1, "网球": 1, "nba": 1}
    harness.store.hide("2")
    assert count_tags() == {"温网": 1, "温布尔登": 1, "网球": 1}
