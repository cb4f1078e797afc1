"""Moderation: the rules, the reads that omit a quarantined item, editors' decisions, and each publisher's rates."""

import io
import json
import random
from collections import Counter
from datetime import UTC, datetime

import pytest
from sqlalchemy import select

from content_models.ranking.features import NUMERIC_FIELDS, FeatureTransformer, ItemFeatures
from support import parse_json_lines, run_cli
from understanding.components.moderation.stage import matches_rule
from understanding.components.quality.stage import Quality
from understanding.errors import InvalidSettingsError, ItemError, NotFound, UserError
from understanding.item import Item
from understanding.profile import ContactDetail, QualityScores
from understanding.services.export.redis_publisher import publish_to_redis
from understanding.settings import load_settings
from understanding.store import schema
from understanding.store.workspace import Workspace

SCAM = {
    "id": "scam",
    "title": "无抵押贷款，黑户也能下款",
    "body": "不看征信，不查流水，凭身份证五分钟到账二十万，先交保证金即可放款。名额有限，加微信 dk88231 马上办理。",
}
REPORTS = [
    {"id": "rates", "title": "多家银行下调个人住房贷款利率", "body": "首套房贷款利率降至百分之三，月供将有所减少。"},
    {"id": "credit", "title": "个人征信报告如何查询", "body": "市民可以凭身份证到人民银行网点免费查询征信报告。"},
]
ARTICLE_BODY = "市公交集团今天宣布，从下月起十二条线路将调整走向，新增二十个站点，末班车延长到晚上十一点半。" * 3


def list_ids(matches):
    return sorted(match.id for match in matches)


def process_rows(harness, rows, **options):
    harness.ingest_content(rows, **options)
    return harness.process_pending()


@pytest.mark.both_databases
def test_quarantined_item_is_stored_and_exported_but_not_served(harness):
    process_rows(harness, [SCAM, *REPORTS])
    store = harness.store
    output = io.BytesIO()
    store.export(output)
    statuses = {row["id"]: row["moderation"]["status"] for row in parse_json_lines(output.getvalue().decode())}
    assert statuses == {"scam": "quarantined", "rates": "allowed", "credit": "allowed"}
    assert "scam" in store.require("scam").moderation.reasons
    assert store.require("scam").moderation.source == "quality@1"
    assert list_ids(store.query(moderation="quarantined")) == ["scam"]
    assert list_ids(store.query(moderation_reason="scam")) == ["scam"]
    assert store.review_queue()[0].id == "scam"

    assert list_ids(store.search("贷款")) == ["credit", "rates"]
    assert list_ids(store.search("贷款", sort="newest")) == ["rates"]
    assert list_ids(store.similar("rates")) == ["credit"]
    assert list_ids(store.recommend("viewer")) == ["credit", "rates"]
    assert list_ids(store.rank("viewer", ["scam", "rates"])) == ["rates"]
    assert list_ids(store.probe_queue(1000)) == ["credit", "rates"]

    assert list_ids(store.search("贷款", moderation="quarantined")) == ["scam"]
    assert list_ids(store.similar("rates", moderation="*")) == ["credit", "scam"]
    assert list_ids(store.recommend("viewer", moderation="*")) == ["credit", "rates", "scam"]


def test_decision_applies_at_once_and_is_undone_like_any_correction(harness):
    process_rows(harness, [SCAM, *REPORTS])
    store = harness.store
    assert list_ids(store.recommend("viewer")) == ["credit", "rates"]
    cursor = store.changes().cursor

    [allowance] = store.moderate(["scam"], "allowed", by="editor")
    command = run_cli("moderate", "rates", "--status", "quarantined", "--reason", "outdated", "--json")

    assert json.loads(command.stdout)["field"] == "moderation"
    assert list_ids(store.recommend("viewer")) == ["credit", "scam"]
    assert list_ids(store.changes(cursor).changes) == ["rates", "scam"]
    expected_moderation = {"status": "quarantined", "reasons": ["outdated"], "source": "correction"}
    assert store.require("rates").moderation.model_dump() == expected_moderation
    assert "rates" not in list_ids(store.review_queue())
    store.undo(allowance.id, by="editor")
    assert list_ids(store.recommend("viewer")) == ["credit"]


def test_decision_overrides_new_rules_and_survives_an_edit(harness):
    process_rows(harness, [SCAM])
    harness.store.moderate(["scam"], "allowed", by="editor")
    process_rows(harness, [SCAM | {"title": SCAM["title"] + "！"}])
    assert not harness.store.require("scam").is_quarantined
    harness.write_settings("[moderation.scam]\nmin = {scam = 0.1}")
    assert harness.process_pending() == {"moderation": 1}
    assert not harness.store.require("scam").is_quarantined


def test_allowed_item_that_is_edited_into_a_scam_is_quarantined_for_review(harness):
    process_rows(harness, [REPORTS[0]])
    [allowance] = harness.store.moderate(["rates"], "allowed", by="editor")
    process_rows(harness, [SCAM | {"id": "rates"}])
    [profile] = harness.store.review_queue()
    assert profile.is_quarantined
    assert profile.lost_corrections == [allowance.id]


def test_scam_that_was_cleaned_up_and_allowed_cannot_return(harness):
    process_rows(harness, [SCAM])
    harness.store.moderate(["scam"], "quarantined", by="editor")
    harness.ingest_content([REPORTS[0] | {"id": "scam"}])
    harness.store.moderate(["scam"], "allowed", by="editor")
    process_rows(harness, [SCAM])
    assert harness.store.require("scam").is_quarantined


def test_failure_of_the_quality_stage_lifts_no_quarantine(harness, monkeypatch):
    def fail_on_jobs(self, jobs):
        raise ItemError("unreadable")

    process_rows(harness, [SCAM])
    monkeypatch.setattr(Quality, "run", fail_on_jobs)
    process_rows(harness, [SCAM | {"title": "贷款"}])
    assert harness.store.require("scam").state == "failed"
    assert harness.store.search("贷款") == []


def test_confirmed_quarantine_keeps_its_reasons(harness):
    process_rows(harness, [SCAM])
    reasons = harness.store.require("scam").moderation.reasons
    harness.store.moderate(["scam"], "quarantined", by="editor")
    assert harness.store.require("scam").moderation.reasons == reasons
    assert harness.store.review_queue() == []


def test_invalid_decision_changes_nothing(harness):
    harness.ingest_content(REPORTS)
    with pytest.raises(NotFound, match="There is no item 'missing'"):
        harness.store.moderate(["rates", "missing"], "quarantined", by="editor")
    with pytest.raises(UserError, match=r"moderation\.status"):
        harness.store.moderate(["rates"], "blocked", by="editor")
    assert harness.store.corrections() == []


@pytest.mark.parametrize(
    ("settings", "expected_reasons"),
    [
        ("[moderation.advertisement]\nenabled = false", ["scam"]),
        ("[moderation.scam]\nexempt_sources = 'partner'", ["advertisement"]),
        ("[moderation.scam]\nexempt_authors = ['王经理']", ["advertisement"]),
        ("[moderation.contacts]\ncontact_details = true\nsource = 'partner'", ["scam", "advertisement", "contacts"]),
        ("[moderation.contacts]\ncontact_details = true\nsource = 'other'", ["scam", "advertisement"]),
        ("[moderation.blurred]\nvideo_defects = ['blur']", ["scam", "advertisement"]),
    ],
)
def test_rules_in_the_settings_are_merged_with_the_defaults(harness, settings, expected_reasons):
    harness.write_settings(settings)
    item = Item(id="1", updated_at=datetime.now(UTC), source="partner", author="王经理")
    contact_detail = ContactDetail(type="wechat_id", text="dk88231", value="dk88231", field="body")
    quality = QualityScores(scam=1, advertisement=1, contact_details=[contact_detail], source="quality@1")
    rules = load_settings(harness.home).moderation
    assert [name for name, rule in rules.items() if matches_rule(rule, item, quality)] == expected_reasons


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("[moderation.partner]\nsource = 'partner'", "needs `min`, `contact_details` or `video_defects`"),
        ("[moderation.scam]\nmin = {scam = 80}", "less than or equal to 1"),
        ("[moderation.scam]\nthreshold = 0.9", "the settings are enabled, min"),
    ],
)
def test_invalid_rule_is_refused(harness, settings, message):
    harness.write_settings(settings)
    with pytest.raises(InvalidSettingsError, match=message):
        harness.store.query()


def test_allowed_copy_replaces_a_quarantined_canonical_item(harness):
    rows = [
        {"id": "first", "body": ARTICLE_BODY, "published_at": "2027-01-01"},
        {"id": "second", "body": ARTICLE_BODY, "published_at": "2027-01-02"},
    ]
    process_rows(harness, rows)
    store = harness.store
    store.moderate(["first"], "quarantined", by="editor")
    assert store.require("first").duplicate_of == "second"
    assert store.copies("first") == ["second", "first"]
    assert list_ids(store.search("公交")) == ["second"]
    store.moderate(["first"], "quarantined", by="editor", duplicates=True)
    assert store.search("公交") == []


def test_quarantined_item_leaves_the_redis_lists_and_keeps_its_profile(harness, redis_server):
    harness.write_settings(f'redis_url = "{redis_server.url}"\nredis_prefix = "moderation"')
    process_rows(harness, REPORTS)
    client = redis_server.client
    publish_to_redis(Workspace(harness.home))
    assert client.zrange("moderation:neighbours:rates", 0, -1) == [b"credit"]
    harness.store.moderate(["credit"], "quarantined", by="editor")
    publish_to_redis(Workspace(harness.home))
    assert client.zrange("moderation:neighbours:rates", 0, -1) == []
    assert json.loads(client.hget("moderation:item:credit", "profile"))["moderation"]["status"] == "quarantined"


@pytest.mark.both_databases
def test_publisher_rates_equal_those_of_the_profiles_after_any_changes(harness):
    rng = random.Random(0)
    item_ids = list(map(str, range(12)))
    store = harness.store
    for _ in range(3):
        rows = [rng.choice([SCAM, *REPORTS]) | {"id": item_id, "author": rng.choice("甲乙丙")} for item_id in item_ids]
        process_rows(harness, rows)
        store.correct(rng.choice(item_ids), by="editor", quality={"clickbait": True})
        store.moderate(rng.sample(item_ids, 2), "quarantined", by="editor")
        store.delete(item_ids.pop())
        profiles = store.query()
        item_counts = Counter(profile.author for profile in profiles)
        quarantined_counts = Counter(profile.author for profile in profiles if profile.is_quarantined)
        clickbait_counts = Counter(profile.author for profile in profiles if profile.quality.clickbait >= 0.5)
        expected_rates = {
            author: (count, quarantined_counts[author] / count, clickbait_counts[author] / count)
            for author, count in item_counts.items()
        }
        author_rates = store.publisher_rates("author")
        actual_rates = {rates.name: (rates.items, rates.quarantined, rates.clickbait) for rates in author_rates}
        assert actual_rates == expected_rates
    for item_id in item_ids:
        store.delete(item_id)
    with Workspace(harness.home).begin_read() as db:
        assert db.execute(select(schema.publisher_counts)).all() == []


def test_publisher_rates_are_ranking_features(harness):
    copies = [{"id": item_id, "body": ARTICLE_BODY, "author": "搬运"} for item_id in ("a", "b")]
    process_rows(harness, [SCAM | {"author": "搬运"}, *copies, REPORTS[0]], source="partner")
    copy_row, report_row = harness.store.features("viewer", ["partner:a", "partner:rates"]).to_dicts()
    assert copy_row["author_quarantined_rate"] == pytest.approx(1 / (3 + 5))
    assert copy_row["author_duplicate_rate"] == pytest.approx(1 / (3 + 5))
    assert report_row["author_quarantined_rate"] is None
    assert report_row["source_quarantined_rate"] == pytest.approx(1 / (4 + 5))
    [source_rates] = parse_json_lines(run_cli("publishers", "--json").stdout)
    assert source_rates["duplicate"] == 1 / 4


def test_ranking_model_reads_only_the_publisher_rates_that_vary():
    items = [
        ItemFeatures(str(rate), numbers={"author_clickbait_rate": rate, "source_clickbait_rate": 0.2})
        for rate in (0, 0.5)
    ]
    transformer = FeatureTransformer.fit(items, 4)
    assert transformer.numeric_fields == [*NUMERIC_FIELDS, "author_clickbait_rate"]
    assert transformer(items).numbers[:, -1] == pytest.approx([-1, 1], abs=0.01)
