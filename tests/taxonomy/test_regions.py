"""The region table, and the resolution of the codes and names that users type."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from understanding.errors import UserError
from understanding.taxonomy.regions import build_region, list_nested_codes, load_region_table, resolve_region

CODES = sorted(load_region_table())


@pytest.mark.parametrize(
    ("text", "expected_code"),
    [
        ("330110", "330110"),
        ("330110001000", "330110"),
        ("３３０１１０", "330110"),
        ("330103", "330100"),  # an abolished district
        ("110100", "110000"),
        ("余杭", "330110"),
        ("浙江省/杭州市/餘杭區", "330110"),
        ("Yuhang District, Hangzhou", "330110"),
        ("中国 浙江", "330000"),
        ("CN-ZJ", "330000"),
        ("沪", "310000"),
        ("北京朝阳", "110105"),
        ("长春市朝阳区", "220104"),
        ("西安", "610100"),
        ("xian", "610100"),
        ("Shaanxi", "610000"),
        ("Shanxi", "140000"),
        ("吉林市", "220200"),
        ("延边州", "222400"),
        ("hk", "810000"),
        ("us", "US"),
        ("UK", "GB"),
        ("Japan", "JP"),
        ("Mexico City", "MX"),
    ],
)
def test_code_or_name_resolves(text, expected_code):
    assert resolve_region(text) == expected_code


@pytest.mark.parametrize("text", ["", "华东", "990000", "33", "浙江省深圳市", "北京市" * 1000 + "?"])
def test_unknown_region_is_refused(text):
    with pytest.raises(UserError, match="is not a region"):
        resolve_region(text)


def test_ambiguous_name_is_refused_with_its_regions():
    with pytest.raises(UserError, match=r"北京市朝阳区 \(110105\), 吉林省长春市朝阳区 \(220104\)"):
        resolve_region("朝阳区")


def test_every_whole_path_resolves_to_its_code():
    assert [code for code in CODES if resolve_region("".join(build_region(code, 1).path)) != code] == []


@given(st.sampled_from(CODES), st.data())
def test_nesting_is_symmetric(code, data):
    assert code in list_nested_codes(data.draw(st.sampled_from(list_nested_codes(code))))


def test_county_under_a_province_has_no_city_in_its_path():
    region = build_region("429004", 1)
    assert region.path == ["湖北省", "仙桃市"]
    assert region.path_en == ["Hubei", "Xiantao"]
