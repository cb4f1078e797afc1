"""Malformed and unusual requests to the HTTP API."""

import json
from unittest.mock import ANY

import pytest
from hypothesis import given
from hypothesis import strategies as st

from understanding import Store
from understanding.web.surrogates import replace_surrogates

HALF_EMOJI = "\ud83d"


def test_filtered_changes_tell_a_live_item_from_a_deleted_one(call_api):
    cursor = call_api("viewer", "GET", "~/changes?limit=1000")["cursor"]
    call_api(
        "editor", "POST", "~/items?source=sync", json=[{"id": "live", "title": "甲"}, {"id": "gone", "title": "乙"}]
    )
    call_api("op", "DELETE", "~/items/sync:gone", 204)
    changes = call_api("viewer", "GET", f"~/changes?since={cursor}&limit=1000&source=other")["changes"]
    assert {"id": "sync:live", "profile": None, "filtered_out": True, "changed_at": ANY} in changes
    assert {"id": "sync:gone", "profile": None, "changed_at": ANY} in changes


def test_row_that_is_no_object_fails_alone(call_api):
    receipts = call_api("editor", "POST", "~/items?source=nulls", json=[None, {"id": "1", "title": "丙"}, "text"])
    assert [receipt["outcome"] for receipt in receipts] == ["failed", "new", "failed"]
    assert receipts[0]["error"].startswith("a row must be an object")


def test_event_that_is_no_object_fails_alone(call_api):
    receipts = call_api("editor", "POST", "~/events", json=[None, {"user_id": "nulls", "item_id": "a01"}])
    assert [receipt["outcome"] for receipt in receipts] == ["failed", "recorded"]


def test_receipt_of_a_bad_row_has_its_id_unless_that_is_the_bad_cell(call_api):
    rows = [{"ID": 7, "title": "丁", "updated_at": "soon"}, {"id": ["7"], "title": "丁"}]
    receipts = call_api("editor", "POST", "~/items?source=bad", json=rows)
    assert [(receipt["id"], receipt["outcome"]) for receipt in receipts] == [("bad:7", "failed"), (None, "failed")]


@pytest.mark.parametrize(
    ("path", "body", "expected_status"),
    [
        ("items?source=emoji", [{"id": "1", "title": f"笑{HALF_EMOJI}", HALF_EMOJI: 1}, {HALF_EMOJI: 1}], 200),
        ("lookup", [HALF_EMOJI], 200),
        ("lookup", {"ids": HALF_EMOJI}, 422),
        ("rank/someone", [HALF_EMOJI], 200),
        ("events", [{"user_id": HALF_EMOJI, "item_id": "a01"}], 200),
        ("corrections", {"id": HALF_EMOJI, "add_tags": [HALF_EMOJI]}, 404),
    ],
)
def test_half_an_emoji_is_no_server_error(call_api, path, body, expected_status):
    call_api("editor", "POST", f"~/{path}", expected_status, json=body)


@given(st.text(st.sampled_from(["\\", "u", "d", "8", "3", "中", "😀", HALF_EMOJI, "\ude00"])))
def test_only_unpaired_surrogates_are_replaced(text):
    expected_text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert json.loads(replace_surrogates(json.dumps(text).encode())) == expected_text


def test_invalid_number_is_reported_by_its_field(call_api):
    options = {"data": '{"id": "a01", "revision": NaN}', "headers": {"content-type": "application/json"}}
    [problem] = call_api("editor", "POST", "~/corrections", 422, **options)["detail"]
    assert problem["loc"] == ["body", "revision"]


def test_unknown_entity_type_is_rejected(airflow, call_api):
    entity = {"text": Store(airflow.home).get("a01").title[:2], "type": "persn"}
    error = call_api("editor", "POST", "~/corrections", 400, json={"id": "a01", "entities": [entity]})
    assert error["detail"].startswith("There is no entity type 'persn'; the types are person, organization")
    assert call_api("editor", "POST", "~/names", 400, json=entity) == error


def test_entity_type_that_python_has_introduced_is_accepted(airflow, call_api):
    call_api("editor", "POST", "~/items?source=parts", json=[{"id": "1", "title": "QX-1 和 QX-2"}])
    Store(airflow.home).correct("parts:1", by="li", entities=[{"text": "QX-1", "type": "part"}])
    call_api(
        "editor", "POST", "~/corrections", 201, json={"id": "parts:1", "entities": [{"text": "QX-2", "type": "part"}]}
    )


def test_empty_filter_is_ignored(call_api):
    assert call_api("viewer", "GET", "~/items?source=&category=篮球")["items"][0]["id"] == "a02"


def test_empty_source_submits_an_item_with_no_source(call_api):
    call_api("editor", "POST", "~/items?source=", json=[{"id": "sourceless", "title": "戊"}])
    assert call_api("viewer", "GET", "~/items/sourceless")["source"] is None


def test_id_that_is_sent_back_names_the_same_item(call_api):
    [receipt] = call_api("editor", "POST", "~/items?source=echo", json=[{"id": "1", "title": "己"}])
    [edit_receipt] = call_api("editor", "POST", "~/items?source=echo", json=[{"id": receipt["id"], "title": "庚"}])
    assert (edit_receipt["id"], edit_receipt["outcome"]) == ("echo:1", "edited")
    events = [{"user_id": "echo", "item_id": item_id} for item_id in ("echo:1", "1")]
    event_receipts = call_api("editor", "POST", "~/events?source=echo", json=events)
    assert [receipt["id"] for receipt in event_receipts] == ["echo:1", "echo:1"]


def test_source_whose_own_ids_start_with_its_name_keeps_them(call_api):
    rows = [{"id": "own:1", "title": "辛"}, {"id": "1", "title": "壬"}]
    for _ in range(2):
        receipts = call_api("editor", "POST", "~/items?source=own", json=rows)
        assert [receipt["id"] for receipt in receipts] == ["own:own:1", "own:1"]


def test_request_without_a_token_is_told_how_to_log_in(call_api):
    error = call_api(None, "GET", "~/items/a01", 401)
    assert "POST /auth/token" in error["detail"]
    assert error["login_url"].startswith("/auth/login")


def test_invalid_parameter_of_a_page_gives_a_page(airflow):
    response = airflow.create_session("viewer").get(f"{airflow.url}/understanding/item")
    assert response.status_code == 422
    assert "<p>id: Field required</p>" in response.text
