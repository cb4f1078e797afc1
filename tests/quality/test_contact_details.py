"""Contact details are found in their disguises, and other numbers and names are not."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from understanding.components.quality.contact_details import find_contact_details


def list_values(text):
    return [(detail.type, detail.value) for detail in find_contact_details(text, "body")]


@pytest.mark.parametrize(
    ("text", "expected_type", "expected_value"),
    [
        ("有意者13912345678", "phone", "13912345678"),
        ("找我 139-1234-5678 一对一", "phone", "13912345678"),
        ("幺三九一二三四五六七八找王姐", "phone", "13912345678"),
        ("壹叁玖 壹贰叁肆 伍陆柒捌", "phone", "13912345678"),
        ("①③⑨①②③④⑤⑥⑦⑧", "phone", "13912345678"),
        ("❶❸❾1234五六七八", "phone", "13912345678"),
        ("１３９１２３４５６７８", "phone", "13912345678"),
        ("1 3 9 1 2 3 4 5 6 7 8", "phone", "13912345678"),
        ("139🌹1234🌹5678", "phone", "13912345678"),
        ("1️⃣3️⃣9️⃣12345678", "phone", "13912345678"),
        ("Tel13912345678", "phone", "13912345678"),
        ("咨询电话：87654321，24小时服务", "phone", "87654321"),
        ("电话 13912345678 24小时在线", "phone", "13912345678"),
        ("前台（0571）87654321", "phone", "057187654321"),
        ("订购 400-820-1234", "phone", "4008201234"),
        ("Reach Tom on (415) 555-0134.", "phone", "4155550134"),
        ("Dial +44 20 7946 0958 today", "phone", "442079460958"),
        ("call five five five zero one three four", "phone", "5550134"),
        ("加微信 ab_2024 领取", "wechat_id", "ab_2024"),
        ("加V：Laowang", "wechat_id", "laowang"),
        ("+v abc123", "wechat_id", "abc123"),
        ("➕🛰️ kk7788", "wechat_id", "kk7788"),
        ("薇信号【xiaomei66】", "wechat_id", "xiaomei66"),
        ("威 信 a b c 1 2 3", "wechat_id", "abc123"),
        ("ＶＸ：ｔｅａ８８８", "wechat_id", "tea888"),
        ("vxtea888", "wechat_id", "tea888"),
        ("加我微信13912345678", "wechat_id", "13912345678"),
        ("加李老师微信：lls六六八八", "wechat_id", "lls6688"),
        ("My WeChat ID is teashop", "wechat_id", "teashop"),
        ("扣扣 七六五四三二一", "qq_id", "7654321"),
        ("加QQ群20240101", "qq_id", "20240101"),
        ("企鹅号：556 677 889", "qq_id", "556677889"),
        ("DM on Telegram @sure_tips today", "chat_id", "sure_tips"),
        ("WhatsApp: +234 803 123 4567", "chat_id", "2348031234567"),
        ("发简历到 HR@example.com。", "email", "hr@example.com"),
        ("sales [at] example.com", "email", "sales@example.com"),
        ("详见https://example.com/a?b=1，谢谢", "link", "https://example.com/a?b=1"),
        ("打开 example点com 注册", "link", "example.com"),
        ("visit example dot com", "link", "example.com"),
        ("Visit example.com.", "link", "example.com"),
    ],
)
def test_contact_detail_is_found(text, expected_type, expected_value):
    assert list_values(text) == [(expected_type, expected_value)]


@pytest.mark.parametrize(
    "text",
    [
        "会议定于2024-01-15 09:30举行，20240115截止",
        "电话：2024-01-15起停用",
        "营收13912345678元，同比增长13.5%",
        "总额为13,912,345,678",
        "订单号：13912345678",
        "快递单号 SF13912345678",
        "Your order number is 13912345678",
        "身份证330106199001011234",
        "ISBN 978-7-111-54742-6",
        "开奖号码 13 19 22 25 31 7",
        "时间戳1700000000000",
        "如有疑问请拨打96110或12345",
        "二〇二四年一月十五日，三三两两",
        "奇瑞QQ 39800元起售",
        "微信iPhone15版和微信8.0.44发布",
        "微信支付1000000笔",
        "WeChat users rose, and WeChat: Tencent's app is popular",
        "Amazon.com said that ASP.NET is used",
        "他们参加VIP12345活动",
        "The call centre has 1200000 customers in 2004-2005",
        "晚上8点APP上线，支持iPhone。App Store可下载",
        "It survived the dot com crash",
        "上涨了3个百分点。Apple 表示满意",
    ],
)
def test_other_numbers_and_names_are_ignored(text):
    assert list_values(text) == []


def test_details_are_in_text_order_as_written():
    details = find_contact_details("扣扣①②③④⑤⑥，或加V Abc123，电话 139 1234 5678", "title")
    assert [detail.text for detail in details] == ["①②③④⑤⑥", "Abc123", "139 1234 5678"]


@given(
    digits=st.from_regex(r"1[3-9][0-9]{9}", fullmatch=True),
    alphabet=st.sampled_from(["0123456789", "零一二三四五六七八九", "⓪①②③④⑤⑥⑦⑧⑨", "０１２３４５６７８９"]),
    separator=st.sampled_from(["", " ", "-", ".", "*", "\u200b", "❤"]),
)
def test_mobile_number_is_found_in_any_alphabet_and_spacing(digits, alphabet, separator):
    disguised_number = separator.join(alphabet[int(digit)] for digit in digits)
    assert list_values(f"需要的找{disguised_number}，谢谢") == [("phone", digits)]
