"""Tests `generate-labels` against a mock server. The texts and the answers are model-written."""

import json
import shutil
import traceback
from statistics import median

import pytest
from sqlalchemy import select

from mock_language_model import HttpResponse, MockLanguageModel
from support import WorkspaceHarness, parse_json_lines, run_cli
from understanding.errors import InvalidSettingsError, Outage, UserError
from understanding.learning.retraining.labels import is_held_out
from understanding.services.labelling import budget
from understanding.services.labelling.generation import MIN_BATCH_SIZE, generate_scheduled_labels
from understanding.services.maintenance.redaction import redact_settings
from understanding.settings import load_settings
from understanding.store import generated_labels, items, schema
from understanding.store.generated_labels import Answer
from understanding.store.workspace import Workspace

API_KEY = "sk-test-0123456789"
TITLE = "李娜在北京观看网球比赛，李娜点评新球拍"
CITIES = "北京 上海 广州 深圳 成都 杭州 武汉 南京 西安 重庆 天津 苏州".split()
FEED_ROWS = [
    {"id": f"{city}{index}", "title": template.format(city)}
    for city in CITIES
    for index, template in enumerate(["{}队在足球联赛中夺冠", "{}那件事后来怎么样了"])
]
CLASSES = "id,path\nsports,体育\nfood,美食\nfinance,财经\n"
TAXONOMY_SETTING = "taxonomy = 'classes.csv'\n"
FOOD_ANSWER = {"category": "美食"}


@pytest.fixture(scope="module")
def processed_home(tmp_path_factory):
    """A workspace with one item of the source `one`, and `FEED_ROWS` of the source `feed`."""
    directory = tmp_path_factory.mktemp("labels")
    home = directory / "home"
    home.mkdir()
    (home / "classes.csv").write_text(CLASSES, encoding="utf-8")
    harness = WorkspaceHarness(home, directory / "feeds")
    harness.write_settings(TAXONOMY_SETTING)
    harness.ingest_content([{"id": "1", "title": TITLE, "category": "news"}], source="one")
    harness.ingest_content(FEED_ROWS, source="feed")
    harness.process_pending()
    Workspace(home).compact(force=True)
    return home


@pytest.fixture
def server():
    with MockLanguageModel(lambda _: FOOD_ANSWER) as mock_server:
        yield mock_server


@pytest.fixture
def configure(harness, server, processed_home):
    """Copy the processed workspace, and return a function that writes its settings, with the mock as the model."""
    shutil.copytree(processed_home, harness.home, dirs_exist_ok=True)

    def write_settings(model_settings="", other_settings=""):
        harness.write_settings(f"{TAXONOMY_SETTING}{other_settings}{server.settings}{model_settings}")

    write_settings()
    return write_settings


@pytest.fixture
def label_item(harness, server, configure):
    """A function that has the mock give `answer` for the item `one:1`, and returns the report."""

    def generate_label(task, answer):
        server.get_answer = lambda _: answer
        return harness.store.generate_labels(task, source="one")

    return generate_label


def get_profile(harness):
    return harness.store.get("one:1")


def list_entities(harness):
    return [(entity.text, entity.type, entity.start) for entity in get_profile(harness).entities]


def list_stored_ids(harness):
    with Workspace(harness.home).begin_read() as db:
        return list(db.scalars(select(schema.generated_labels.c.item_id)))


def test_nothing_is_sent_without_a_configured_model(harness, server, configure, monkeypatch):
    harness.write_settings(TAXONOMY_SETTING)
    monkeypatch.setenv("OPENAI_BASE_URL", server.base_url)
    with pytest.raises(UserError, match=r"add a \[language_model\] table"):
        harness.store.generate_labels("category")
    assert server.requests == []


def test_request_has_the_item_as_data_and_the_classes_as_a_schema(server, label_item):
    label_item("category", FOOD_ANSWER)
    [request] = server.requests
    answer_schema = request.body["response_format"]["json_schema"]["schema"]
    assert request.document == {"title": TITLE}
    assert TITLE not in request.body["messages"][0]["content"]
    assert answer_schema["properties"]["category"]["anyOf"][0]["enum"] == ["体育", "美食", "财经"]


def test_generated_category_is_marked_as_model_labelled(harness, label_item):
    label_item("category", FOOD_ANSWER)
    profile = get_profile(harness)
    assert profile.category.id == "food"
    assert profile.category.source == "model-labelled"
    assert profile.provenance["category"].endswith("; model-labelled by mock")
    assert profile.corrected == []
    assert [match.id for match in harness.store.query(category="美食", source="one")] == ["one:1"]


def test_correction_outranks_a_generated_label_until_it_is_undone(harness, label_item):
    label_item("category", FOOD_ANSWER)
    [correction] = harness.store.correct("one:1", by="editor", category="财经")
    assert get_profile(harness).category.path == ["财经"]
    harness.store.undo(correction.id, by="editor")
    assert get_profile(harness).category.path == ["美食"]


def test_corrected_item_is_not_sent(harness, server, label_item):
    harness.store.correct("one:1", by="editor", category="财经")
    label_item("category", FOOD_ANSWER)
    assert server.requests == []


def test_source_mapping_outranks_a_generated_category(harness, configure, label_item):
    label_item("category", FOOD_ANSWER)
    configure(other_settings="sources.one.category_map = { news = '财经' }")
    harness.process_pending()
    assert get_profile(harness).category.source == "mapping"


def test_label_of_a_removed_class_no_longer_applies(harness, label_item):
    label_item("category", FOOD_ANSWER)
    (harness.home / "classes.csv").write_text(CLASSES.replace("food,美食\n", ""), encoding="utf-8")
    harness.process_pending()
    assert get_profile(harness).category.source == "category@1"
    assert label_item("category", {"category": "财经"}).labelled_ids == ["one:1"]


def test_label_lapses_when_the_text_is_edited(harness, label_item):
    label_item("category", FOOD_ANSWER)
    harness.ingest_content([{"id": "1", "author": "记者"}], source="one")
    assert get_profile(harness).category.source == "model-labelled"
    harness.ingest_content([{"id": "1", "title": "央行宣布降息"}], source="one")
    harness.process_pending()
    assert get_profile(harness).category.source == "category@1"
    assert label_item("category", FOOD_ANSWER).labelled_ids == ["one:1"]


@pytest.mark.parametrize(
    ("task", "answer", "expected_error"),
    [
        ("category", {"category": "天气"}, "not a class of the taxonomy"),
        ("category", "It is about tennis.", "not JSON of the requested schema"),
        ("category", HttpResponse(400, '{"error": {"message": "content filter"}}'), "content filter"),
        ("tags", {"tags": "网球"}, "not JSON of the requested schema"),
        ("tags", {"tags": ["点击领取红包", "，", "网\x00球"]}, "no tag in the answer"),
        ("entities", {"entities": [{"text": "姚明", "type": "person"}]}, "no entity in the answer"),
        ("entities", {"entities": [{"text": "李娜", "type": "athlete"}]}, "no entity in the answer"),
    ],
)
def test_invalid_answer_is_reported_and_not_requested_again(harness, server, label_item, task, answer, expected_error):
    initial_profile = get_profile(harness)
    assert expected_error in label_item(task, answer).errors["one:1"]
    assert get_profile(harness) == initial_profile
    label_item(task, answer)
    assert len(server.requests) == 1


def test_item_without_a_label_is_sent_again_after_the_prompt_changes(configure, label_item):
    assert label_item("category", {"category": None}).abstained_ids == ["one:1"]
    assert label_item("category", FOOD_ANSWER).labelled_ids == []
    configure("instructions.category = 'Always choose a class.'")
    assert label_item("category", FOOD_ANSWER).labelled_ids == ["one:1"]


def test_tags_must_be_in_the_text_or_the_vocabulary_and_not_blocked(harness, configure, label_item):
    (harness.home / "tags.csv").write_text(
        "id,name,aliases,blocked\nt1,体坛,体育界,\nt2,球拍,,true\n", encoding="utf-8"
    )
    configure(other_settings="vocabulary = 'tags.csv'")
    label_item("tags", {"tags": ["李娜", "体育界", "球拍", "点击领取红包", " 李娜 ", "新球拍"]})
    harness.store.correct("one:1", by="editor", add_tags=["名将"], remove_tags=["新球拍"])
    assert [(tag.name, tag.sources) for tag in get_profile(harness).tags[:3]] == [
        ("名将", ["correction"]),
        ("李娜", ["model-labelled"]),
        ("体坛", ["model-labelled"]),
    ]
    assert {"球拍", "点击领取红包", "新球拍"}.isdisjoint(tag.name for tag in get_profile(harness).tags)


def test_built_in_interest_tag_need_not_occur_in_the_text(harness, label_item):
    label_item("tags", {"tags": ["乒乓球"]})
    assert get_profile(harness).tags[0].name == "乒乓球"


def test_entities_are_located_at_every_occurrence_and_the_longest_wins(harness, label_item):
    types_by_name = {"李娜": "person", "球拍": "fashion", "新球拍": "antique", "姚明": "person"}
    label_item("entities", {"entities": [{"text": name, "type": kind} for name, kind in types_by_name.items()]})
    assert list_entities(harness) == [("李娜", "person", 0), ("李娜", "person", 12), ("新球拍", "antique", 16)]


def test_entities_outside_the_requested_types_or_the_sent_text_are_kept(harness, configure, label_item):
    configure("entity_types = ['person']\nmax_characters = 10")
    label_item("entities", {"entities": []})
    assert list_entities(harness) == [("北京", "place", 3), ("李娜", "person", 12)]


def test_entity_lexicon_outranks_a_generated_label(harness, configure, label_item):
    (harness.home / "names.csv").write_text("text,type\n李娜,athlete\n北京,none\n", encoding="utf-8")
    configure(other_settings="entity_lexicon = 'names.csv'")
    harness.process_pending()
    label_item("entities", {"entities": [{"text": "李娜", "type": "person"}, {"text": "北京", "type": "place"}]})
    assert list_entities(harness) == [("李娜", "athlete", 0), ("李娜", "athlete", 12)]


def test_downstream_stage_runs_again_with_the_generated_label(harness, label_item):
    label_item("entities", {"entities": [{"text": "新球拍", "type": "antique"}]})
    assert harness.process_pending()["tags"] == 1


def test_budget_goes_to_uncertain_items_and_a_held_out_sample(harness, configure):
    margins = {profile.id: profile.category.margin for profile in harness.store.scan()}
    labelled_ids = harness.store.generate_labels("category", 4).labelled_ids
    training_ids = [item_id for item_id in labelled_ids if not is_held_out(item_id)]
    assert len(training_ids) == 3
    assert median(margins[item_id] for item_id in training_ids) < median(margins.values())


def test_daily_budget_covers_all_runs_and_resets_the_next_day(harness, server, configure, monkeypatch):
    configure("daily_requests = 5")
    assert harness.store.generate_labels("category", 3).remaining_requests == 2
    harness.store.generate_labels("tags", 100)
    harness.store.generate_labels("category")
    assert len(server.requests) == 5
    monkeypatch.setattr(budget, "_get_current_day", lambda: 0)
    assert len(harness.store.generate_labels("category").labelled_ids) == 5


def test_scheduled_tasks_share_the_budget(harness, server, configure):
    configure("daily_requests = 6\nscheduled_tasks = ['category', 'entities']")
    server.get_answer = lambda _: FOOD_ANSWER | {"entities": []}
    reports = generate_scheduled_labels(Workspace(harness.home))
    assert [(report.task, len(report.labelled_ids)) for report in reports] == [("category", 3), ("entities", 3)]


def test_only_visible_items_of_the_allowed_sources_are_sent(harness, server, configure):
    configure("sources = ['one']")
    harness.store.hide("one:1")
    harness.store.generate_labels("category")
    assert server.requests == []


def test_purge_deletes_the_stored_answer(harness, label_item):
    label_item("category", FOOD_ANSWER)
    assert list_stored_ids(harness) == ["one:1"]
    harness.store.delete("one:1")
    assert list_stored_ids(harness) == []


@pytest.mark.both_databases
def test_stored_answers_are_replaced_listed_and_deleted_by_task(harness):
    harness.ingest_content([{"id": "1", "title": TITLE}, {"id": "2", "title": "央行宣布降息"}])
    with Workspace(harness.home).begin_write() as db:
        first_item, second_item = items.stream_items(db, ["1", "2"])
        generated_labels.save_answers(db, "tags", "mock", "old", [Answer(first_item, None)])
        generated_labels.save_answers(db, "entities", "mock", "new", [Answer(first_item, None)])
        new_answers = [Answer(first_item, {"names": ["网球"]}), Answer(second_item, None)]
        generated_labels.save_answers(db, "tags", "mock", "new", new_answers)
        assert items.load_items(db, ["1"])["1"].get_generated_label("tags").value == {"names": ["网球"]}
        assert list(generated_labels.list_recent_labels(db, "tags", 10)) == ["1"]
        assert generated_labels.load_answered_digests(db, "tags", "old") == set()
        assert sorted(generated_labels.delete_answers(db, "tags", 10)) == ["1", "2"]
    assert list_stored_ids(harness) == ["1"]


def test_answer_for_an_item_that_is_purged_during_its_request_is_not_stored(harness, server, configure):
    def delete_item_and_answer(_):
        harness.store.delete("one:1")
        return FOOD_ANSWER

    server.get_answer = delete_item_and_answer
    harness.store.generate_labels("category", source="one")
    assert list_stored_ids(harness) == []


def test_discarding_restores_the_models_output(harness, label_item):
    initial_profile = get_profile(harness)
    label_item("category", FOOD_ANSWER)
    assert harness.store.discard_generated_labels("category") == 1
    assert get_profile(harness).model_dump(exclude={"changed_at"}) == initial_profile.model_dump(exclude={"changed_at"})


def test_run_stops_after_a_batch_with_no_valid_answer(harness, server, configure):
    server.get_answer = lambda _: "The schema is ignored."
    with pytest.raises(Outage, match="no valid answer to 16 requests"):
        harness.store.generate_labels("category")
    assert len(server.requests) == MIN_BATCH_SIZE


@pytest.mark.parametrize(
    "response",
    [
        HttpResponse(401, json.dumps({"error": {"message": f"Incorrect API key {API_KEY}"}})),
        HttpResponse(200, "<html>A login page</html>", {"content-type": "text/html"}),
        HttpResponse(200, "{", {"content-type": "application/json"}),
        HttpResponse(307, headers={"location": "/elsewhere"}),
    ],
)
def test_outage_uses_no_budget_and_does_not_show_the_key(server, configure, label_item, response):
    configure(f"api_key = '{API_KEY}'\ndaily_requests = 1")
    with pytest.raises(Outage) as raised:
        label_item("category", response)
    assert [request.authorization for request in server.requests] == [f"Bearer {API_KEY}"]
    assert API_KEY not in "".join(traceback.format_exception(raised.value))
    assert label_item("category", FOOD_ANSWER).labelled_ids == ["one:1"]


def test_key_in_the_environment_for_openai_is_not_sent(server, label_item, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    label_item("category", FOOD_ANSWER)
    assert API_KEY not in server.requests[0].authorization


@pytest.mark.parametrize(
    "table",
    [f"base_url = 'http://user:{API_KEY}@127.0.0.1/v1'", f"base_url = 'http://127.0.0.1/v1'\napi_key = '{API_KEY}é'"],
)
def test_misplaced_or_malformed_key_is_refused_without_being_shown(harness, table):
    harness.write_settings(f"[language_model]\nmodel = 'mock'\n{table}")
    with pytest.raises(InvalidSettingsError) as raised:
        load_settings(harness.home)
    assert API_KEY not in str(raised.value)


def test_backup_of_the_settings_has_no_key():
    assert API_KEY not in redact_settings(f"[language_model]\napi_key = '{API_KEY}'\n# api_key = '{API_KEY}-old'\n")


def test_cli_reports_failures_and_exports_the_labels(server, configure):
    server.get_answer = lambda document: FOOD_ANSWER if document["title"] == TITLE else {"category": "天气"}
    configure("concurrency = 16")
    process = run_cli("generate-labels", "category", expected_status=3)
    assert process.stdout.startswith("category: 1 items labelled, 0 with no label")
    assert "the answer is not a class of the taxonomy" in process.stderr
    assert parse_json_lines(run_cli("labels", "category", "--generated").stdout) == [
        {"id": "one:1", "title": TITLE, "body": "", "label": ["美食"], "provenance": "model-labelled"}
    ]
