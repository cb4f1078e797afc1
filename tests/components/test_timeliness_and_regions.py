"""The `timeliness` and `regions` stages with the real models, and their filters, corrections and settings."""

import csv
import io
import shutil
from datetime import UTC, date, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import run_cli
from understanding import Store
from understanding.components.timeliness.dates import MAX_DAYS_AHEAD, find_dates, find_last_upcoming_date
from understanding.errors import UserError
from understanding.learning.tasks.timeliness import TimelinessTask

PUBLISHED_AT = datetime(2026, 3, 2, 6, tzinfo=UTC)
DATED_TEXTS = {
    "fog": ("合肥发布大雾红色预警", "合肥市气象台今天6时发布大雾红色预警信号，预计未来3小时能见度低于50米。"),
    "snow": ("Blizzard warning until this evening", "Forecasters urge drivers to stay off the roads today."),
    "match": ("上海男篮主场险胜辽宁", "昨晚的联赛中，上海以101比99击败辽宁，主帅赛后表示很满意。"),
    "roadworks": ("萧山区市心路将封闭施工", "萧山交警提醒，3月5日起至3月30日，市心路封闭，712路公交改道。"),
    "summit": ("两国元首将举行会谈", "外交部发言人昨天宣布，两国元首将于3月14日举行会谈。"),
    "explainer": ("一文读懂道路结冰预警", "道路结冰预警分黄色、橙色、红色三级，橙色表示6小时内可能出现结冰。"),
    "science": ("雾是怎么形成的？", "近地面的水汽遇冷凝结成小水滴，悬浮在空气中，就形成了雾。"),
}
REGION_CASES = [
    ("沪上一老字号重新开张", "", ["310000"]),
    ("廣東佛山順德區新建三所小學", "", ["440606"]),
    ("北京朝阳区新建一座公园", "", ["110105"]),
    ("朝阳区新建一座公园", "这座公园位于长春市南湖附近。", ["220104"]),
    ("朝阳区新建一座公园", "", []),
    ("迎着朝阳出发", "", []),
    ("扬州炒饭的家常做法", "隔夜米饭加鸡蛋和火腿翻炒。", []),
    ("南京大学研制出新型电池", "青岛啤酒和宁波银行也参与了投资。", []),
    ("新能源汽车销量再创新高", "新华社上海3月2日电 行业协会发布的数据显示，上月销量增长三成。", []),
    ("如何挑选一把好椅子", "腰部支撑最重要。" * 12 + "我在成都出差时试过一把。", []),
    ("Japan raises interest rates", "LONDON (Reuters) - The decision surprised investors.", ["JP"]),
    ("Shenzhen opens a new museum", "", ["440300"]),
]
LOCAL_CASES = [
    ("武汉发布大风蓝色预警", "请市民注意防范高空坠物。", True),
    ("武汉洪山区明日停水通知", "因管网检修，珞喻路沿线小区停水八小时。", True),
    ("武汉一工地施工时坍塌，造成5人死亡", "事故导致附近道路封闭，公交改道。", False),
    ("武汉三日游攻略：公交路线和天气提示", "第一天去黄鹤楼，第二天逛东湖。", False),
]


@pytest.fixture(scope="module")
def processed_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("timeliness")
    rows = [
        {"id": item_id, "title": title, "body": body, "published_at": PUBLISHED_AT.isoformat()}
        for item_id, (title, body) in DATED_TEXTS.items()
    ]
    rows += [{"id": title + body, "title": title, "body": body} for title, body, _ in REGION_CASES + LOCAL_CASES]
    rows.append({"id": "undated", "title": "寒潮橙色预警：今夜气温骤降，请注意保暖"})
    (home / "settings.toml").write_text("timezone = 'UTC'")
    with Store(home) as store:
        store.submit(rows)
        assert store.run() == []
    return home


@pytest.fixture
def store(processed_home, home):
    return Store(shutil.copytree(processed_home, home, dirs_exist_ok=True))


def query_ids(store, **filters):
    return [profile.id for profile in store.query(**filters)]


@pytest.mark.parametrize(
    ("item_id", "expected_class", "expected_stale_at"),
    [
        ("fog", "hours", PUBLISHED_AT + timedelta(hours=12)),
        ("snow", "hours", PUBLISHED_AT + timedelta(hours=12)),
        ("match", "days", PUBLISHED_AT + timedelta(days=3)),
        ("summit", "weeks", PUBLISHED_AT + timedelta(weeks=3)),
        ("roadworks", "weeks", datetime(2026, 3, 31, tzinfo=UTC)),
        ("science", "evergreen", None),
        ("explainer", "evergreen", None),
        ("undated", "hours", None),
    ],
)
def test_lifetime_follows_the_wording_and_the_dates(store, item_id, expected_class, expected_stale_at):
    timeliness = store.get(item_id).timeliness
    assert timeliness.ttl_class == expected_class
    assert timeliness.stale_at == expected_stale_at
    assert timeliness.stale == (expected_stale_at is not None)


@pytest.mark.parametrize(
    ("text", "expected_date"),
    [
        ("12月28日起至1月5日封闭", date(2027, 1, 5)),
        ("展期为1月6日至20日", date(2027, 1, 20)),
        ("报名截止到2027-01-15", date(2027, 1, 15)),
        ("open from 3 January until 9th Feb", date(2027, 2, 9)),
        ("The show runs January 4-25, 2027", date(2027, 1, 25)),
        ("去年1月5日开工,1998年1月8日立项", None),
        ("12月20日发布,2月30日截止", None),
        ("Mayor 12 Marchers", None),
    ],
)
def test_last_upcoming_date_is_found(text, expected_date):
    assert find_last_upcoming_date(find_dates(text), date(2026, 12, 20)) == expected_date


@given(st.dates(date(2000, 1, 1), date(2090, 1, 1)), st.integers(-200, 200))
def test_date_with_no_year_is_upcoming_only_within_the_horizon(publication_date, day_offset):
    day = publication_date + timedelta(days=day_offset)
    expected_date = day if 0 < day_offset <= MAX_DAYS_AHEAD else None
    for text in (f"{day.month}月{day.day}日", f"{day.day} {day:%B}"):
        assert find_last_upcoming_date(find_dates(text), publication_date) == expected_date


@pytest.mark.parametrize(("title", "body", "expected_codes"), REGION_CASES)
def test_regions_are_those_that_the_item_is_about(store, title, body, expected_codes):
    assert [region.code for region in store.get(title + body).regions] == expected_codes


@pytest.mark.parametrize(("title", "body", "is_local"), LOCAL_CASES)
def test_only_a_notice_is_local(store, title, body, is_local):
    [region] = store.get(title + body).regions
    assert region.path[:2] == ["湖北省", "武汉市"]
    assert region.local == is_local


def test_teams_are_not_regions(store):
    assert store.get("match").regions == []


def test_filters_select_by_enclosing_region_and_by_staleness(store):
    for region in ("浙江", "330100", "Xiaoshan"):
        assert query_ids(store, region=region) == ["roadworks"]
    assert query_ids(store, region="余杭区") == []
    assert "roadworks" in query_ids(store, region="CN", local=True)
    assert "roadworks" not in query_ids(store, local=False)
    assert query_ids(store, ttl_class="hours", stale=True) == ["fog", "snow"]
    assert query_ids(store, ttl_class="hours", stale=False) == ["undated", "".join(LOCAL_CASES[0][:2])]
    assert query_ids(store, stale_at="2026-03-04..2026-03-06") == ["match"]
    assert store.search("合肥大雾")[0].id == "fog"


def test_csv_export_has_flat_columns(store):
    output = io.BytesIO()
    store.export(output, "csv", region="萧山")
    [row] = csv.DictReader(io.StringIO(output.getvalue().decode("utf-8-sig")))
    assert row["ttl_class"] == "weeks"
    assert row["stale_at"] == "2026-03-31T00:00:00Z"
    assert row["region_codes"] == "330109"


def test_corrections_change_what_is_recommended_until_undone(store, home):
    def recommend_ids(region):
        return {item.id for item in store.recommend("viewer", 50, region=region)}

    run_cli("correct", "roadworks", "--ttl-class", "evergreen", "--region", "余杭", home=home)
    assert "roadworks" in recommend_ids("330110")
    assert "roadworks" not in recommend_ids("330109")
    [correction] = store.correct("roadworks", by="editor", local=False)
    assert correction.summary == "regions 余杭区"
    assert "roadworks" in recommend_ids(None)
    for correction in store.corrections("roadworks"):
        store.undo(correction.id, by="editor")
    assert "roadworks" not in recommend_ids("330109")
    assert store.get("roadworks").regions[0].code == "330109"


@pytest.mark.parametrize(
    ("values", "message"),
    [({"regions": ["朝阳区"]}, "several regions"), ({"local": True}, "needs a region"), ({"ttl_class": "年"}, "hours")],
)
def test_invalid_correction_is_refused(store, values, message):
    with pytest.raises(UserError, match=message):
        store.correct("science", by="editor", **values)


def test_changed_settings_apply_without_running_the_model(store, harness):
    sport_class = store.get("match").category.path[0]
    harness.write_settings(f"[timeliness]\nhours = 2\nweeks = inf\ncategories = {{'{sport_class}' = 'hours'}}")
    assert not any(harness.process_pending().values())
    assert store.get("fog").timeliness.stale_at == PUBLISHED_AT + timedelta(hours=2)
    assert store.get("match").timeliness.ttl_class == "hours"
    assert store.get("roadworks").timeliness.stale_at is None


@pytest.mark.parametrize(
    ("table", "message"),
    [("days = 0", "timeliness.days"), ("weeks = 1e9", "or inf"), ("categories = {'无' = 'days'}", "not one class")],
)
def test_invalid_settings_are_refused(harness, table, message):
    harness.write_settings(f"[timeliness]\n{table}")
    with pytest.raises(UserError, match=message):
        harness.create_plan()


def test_trained_model_replaces_the_starter(store, harness):
    labels_by_title = {"雾是怎么形成的": "Hours", "大雾红色预警": "evergreen"}
    rows = [
        {"title": f"{title}{index}", "label": label} for title, label in labels_by_title.items() for index in range(20)
    ]
    harness.train_and_promote("timeliness", rows, method="fasttext")
    assert harness.process_pending().keys() == {"timeliness", "duplicates"}
    assert store.get("science").timeliness.ttl_class == "hours"


def test_training_refuses_a_label_that_is_no_class(harness):
    path = harness.write_file("labels.jsonl", [{"title": "快讯", "label": "Hours"}, {"title": "散文", "label": "年"}])
    with pytest.raises(UserError, match="'年' is not one of hours, days, weeks, evergreen"):
        TimelinessTask().read_dataset(path)


def test_recurring_warning_is_served_on_its_latest_day_and_for_that_whole_day(store):
    title = "海口发布雷电黄色预警"
    body = "海口市气象台发布雷电黄色预警信号，预计未来6小时内将出现雷电活动。"
    store.submit({"id": day, "title": title, "body": body, "published_at": day} for day in ("2026-04-01", "2026-05-01"))
    store.run()
    assert store.copies("2026-04-01") == ["2026-05-01", "2026-04-01"]
    assert store.get("2026-05-01").timeliness.stale_at == datetime(2026, 5, 2, tzinfo=UTC)
