"""Saved pages in the layouts of portals, government sites, blogs and WeChat. The texts are model-written."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from understanding.errors import UserError
from understanding.feed.markup import parse_html
from understanding.feed.pages.extraction import extract_article
from understanding.feed.pages.headline import remove_site_names

TITLE = "青禾市图书馆下月起延长开放时间"
PARAGRAPHS = [
    "记者从青禾市图书馆获悉，下月一日起，该馆每天的闭馆时间将推迟到晚上十点。",
    "馆方介绍，夜间开放的区域包括一楼的报刊阅览室和三楼的自习区，共有四百个座位。",
    "不少上班族表示，下班以后终于有了安静读书的去处，希望周末也能增加讲座。",
    "据了解，各区的分馆将在明年春天陆续跟进。",
]
BODY = "\n".join(PARAGRAPHS)
COMMENT = "这个消息太好了，我每天下班都想找个地方看书，可是图书馆总是早早关门，现在终于可以去了，给他们点个赞。"
TEASER = "多家银行本周下调了存款利率，分析人士认为，理财产品的收益率还会继续走低，投资者应当及早作出安排。"


def extract_page(markup):
    return extract_article(parse_html(markup))


def wrap_each(template, texts=PARAGRAPHS):
    return "".join(template.format(text) for text in texts)


def make_page(body, title=f"{TITLE}_本地新闻_青禾网", head=""):
    return f"<!doctype html><html><head><title>{title}</title>{head}</head><body>{MENU}{body}{FOOTER}</body></html>"


TEXT = wrap_each("<p>\u3000\u3000{}</p>")
LINKS = wrap_each('<li><a href="/n">央行宣布第{}次降准，银行股集体大涨</a></li>', range(6))
MENU = (
    '<div class="d1"><a href="/">青禾网</a></div><ul>' + wrap_each('<li><a href="/c">{}</a></li>', "财房车游") + "</ul>"
)
FOOTER = "<div>本网站所刊载信息，不代表本网观点。青禾网版权所有，未经书面授权禁止转载。</div>"
TEASERS = wrap_each(f'<dl><dt><a href="/n">存款利率第{{}}次下调</a></dt><dd>{TEASER}</dd></dl>', range(5))
SCRIPT_HTML = json.dumps(TEXT).replace("<", "\\u003c")

PAGE_BY_LAYOUT = {
    "credit, disclaimer and links in the text's element": make_page(
        f'<h1>{TITLE}</h1><div id="artibody"><p>原标题：图书馆延时</p>{TEXT}<p>责任编辑：王小明 SN123</p>'
        f"<p>声明：该文观点仅代表作者本人，本站仅提供存储服务。</p><ul>{LINKS}</ul></div>"
    ),
    "badge in the heading": make_page(f"<h1><span>原创</span> {TITLE}</h1><article>{TEXT}</article>"),
    "byline in the heading": make_page(f"<h2>{TITLE}<span>2026-12-20 来源：青禾日报</span></h2><div>{TEXT}</div>"),
    "layout table with line breaks": make_page(
        f'<table><tr><td><ul>{LINKS}</ul></td><td><table><tr><td align="center"><b>{TITLE}</b></td></tr>'
        "<tr><td>发布时间：2026-12-20 浏览次数：31 【字体：大 中 小】</td></tr>"
        f"<tr><td>{'<br><br>'.join(PARAGRAPHS)}</td></tr><tr><td>【打印本页】【关闭窗口】</td></tr></table></td></tr></table>",
        title=f"青禾市人民政府门户网站-{TITLE}",
    ),
    "only the site in the title": make_page(
        f'<div class="place">当前位置：首页 > 新闻</div><div class="news_tit">{TITLE}</div><div>{TEXT}</div>', "青禾网"
    ),
    "site as the first heading": make_page(
        f'<h1>青禾大学</h1><ul>{LINKS}</ul><form><h3>{TITLE}</h3><div id="vsb_content">{TEXT}</div></form>', "青禾大学"
    ),
    "site in the title and the footer": make_page(
        f"<h2>{TITLE}</h2><div>{TEXT}</div><ul>{LINKS}</ul><h4>青禾市文化和旅游局</h4>", "青禾市文化和旅游局"
    ),
    "headline only in the title": make_page(f'<div class="title">本地新闻</div><div>{TEXT}</div>'),
    "longer unnamed comments": make_page(
        f"<h1>{TITLE}</h1><div class='a1'>{TEXT}</div><div class='b2'><h3>网友评论（9）</h3>"
        f"<div>{wrap_each('<p>' + COMMENT + '{}</p>', range(9))}</div></div>"
    ),
    "longer comments with no heading": make_page(
        f"<h1>{TITLE}</h1><div>{TEXT}</div><div id='cmt-list'>{wrap_each('<p>' + COMMENT + '{}</p>', range(9))}</div>"
    ),
    "unnamed comments after a credit": make_page(
        f"<h1>{TITLE}</h1><div>{TEXT}<p>来源：青禾日报</p></div><div><div><div>{COMMENT}</div></div></div>"
    ),
    "unnamed comments after related links": make_page(
        f"<div><h1>{TITLE}</h1><div class='a1'>{TEXT}</div><div class='related'><h2>相关文章</h2><ul>{LINKS}</ul></div>"
        f"<ul>{wrap_each('<li><div><p>' + COMMENT + '{}</p></div></li>', range(4))}</ul></div>"
    ),
    "card after a notice in a footer": make_page(
        f"<h1>{TITLE}</h1><div id='text'>{TEXT}</div><div class='footer'>转载必究。</div><div><p>{TEASER}</p></div>"
    ),
    "headline with no markup above a byline": make_page(
        f"<table><tr><td>{TITLE}</td></tr><tr><td>发布时间：2026-12-20</td></tr><tr><td>{TEXT}</td></tr></table>",
        "青禾市人民政府门户网站",
    ),
    "chrome named by data attributes": make_page(
        f'<article><h1>{TITLE}</h1><div data-testid="byline"><p>本地新闻部主任</p></div>'
        f'{wrap_each("<p>{}</p>", PARAGRAPHS[:2])}<div class="inline-cta"><p>{TEASER}</p></div>'
        f'<ul data-component="links-block">{LINKS}</ul>{wrap_each("<p>{}</p>", PARAGRAPHS[2:])}</article>'
    ),
    "button before the editor's credit": make_page(
        f"<h1>{TITLE}</h1><div>{TEXT}<p>【纠错】【责任编辑:王明】</p></div>"
    ),
    "teasers with no element for each": make_page(
        f"<div><h1>{TITLE}</h1><div id='text'>{TEXT}</div><div>"
        + wrap_each(f"<div class=a><a href=/n>利率第{{}}次下调</a></div><div class=b>{TEASER}</div>", range(9))
        + "</div></div>"
    ),
    "link card between paragraphs": make_page(
        f"<h1>{TITLE}</h1><div>{wrap_each('<p>{}</p>', PARAGRAPHS[:2])}<figure><a href=/n>存款利率下调</a></figure>"
        f"{wrap_each('<p>{}</p>', PARAGRAPHS[2:])}</div>"
    ),
    "disclaimer in two languages": make_page(
        f"<h1>{TITLE}</h1><div>{TEXT}<p>特别声明：以上内容为用户上传。</p><p>Notice: The content is a user's.</p></div>"
    ),
    "headline on two lines": make_page(f"<div class='title'>{TITLE[:9]}<br>{TITLE[9:]}</div><div>{TEXT}</div>"),
    "headline with no markup above the text": make_page(f"<div>{TITLE}</div><div id='a'>{TEXT}</div>", "青禾日报"),
    "teasers under a heading": make_page(f"<div><h1>{TITLE}</h1>{TEXT}<h2>为你推荐</h2>{TEASERS}</div>"),
    "teasers with no heading": make_page(f"<div><h1>{TITLE}</h1><div>{TEXT}</div></div><div>{TEASERS}</div>"),
    "teasers before the article": make_page(f"<div>{TEASERS}</div><div><h1>{TITLE}</h1><div>{TEXT}</div></div>"),
    "each paragraph in nested sections": make_page(
        f"<h1>{TITLE}</h1><div>{wrap_each('<section><section><span>{}</span></section></section>')}</div>"
    ),
    "each paragraph in a div": make_page(f"<h1>{TITLE}</h1>{wrap_each('<div class=t>{}</div>')}<ul>{LINKS}</ul>"),
    "list inside the text": make_page(
        f"<h1>{TITLE}</h1><div>{wrap_each('<p>{}</p>', PARAGRAPHS[:3])}<p>相关阅读：</p><ul>{LINKS}</ul>"
        f"<p>{PARAGRAPHS[3]}</p></div>"
    ),
    "text divided by a box": make_page(
        f'<h1>{TITLE}</h1><div class="part">{wrap_each("<p>{}</p>", PARAGRAPHS[:2])}</div>'
        f"<aside><h3>热门文章</h3><ul>{LINKS}</ul></aside>"
        f'<div class="part">{wrap_each("<p>{}</p>", PARAGRAPHS[2:])}</div>'
    ),
    "wrapper named like chrome": make_page(f'<h1>{TITLE}</h1><div class="has-sidebar share-text">{TEXT}</div>'),
    "collapsed text": make_page(
        f'<h1>{TITLE}</h1><div>{wrap_each("<p>{}</p>", PARAGRAPHS[:2])}<div style="display: none">'
        f'{wrap_each("<p>{}</p>", PARAGRAPHS[2:])}</div><a href="#">展开全文</a></div>'
    ),
    "hidden dialog": make_page(
        f'<h1>{TITLE}</h1><div>{TEXT}</div><div style="display:none">{wrap_each("<p>{}</p>", [TEASER] * 9)}</div>'
    ),
    "text in a script": make_page(f'<div id="app"></div><script>window.S={{"doc":{{"data":{SCRIPT_HTML}}}}}</script>'),
    "text in a script, encoded twice": make_page(
        f"<script>var D={{content: '{SCRIPT_HTML.replace('"', '&quot;')}'.slice(6, -6)}}</script>"
    ),
    "preview, with the text in JSON-LD": make_page(
        f"<h1>{TITLE}</h1><div><p>{PARAGRAPHS[0]}</p></div>",
        head=f'<script type="application/ld+json">{json.dumps({"articleBody": BODY})}</script>',
    ),
    "plain document": f"<title>文档</title><h1>{TITLE}</h1>{TEXT}",
    "WeChat article": (
        f'<h1 id="activity-name">{TITLE}</h1><div id="js_content"><p>点击上方蓝字关注我们</p><p>文 | 林小满</p>'
        f"{wrap_each('<section><p>{}</p></section>')}<p>▼ 往期精彩回顾 ▼</p><p>特斯拉降价了，还值得买吗</p>"
        '<p><img data-src="qr.png"></p><p>点个在看你最好看</p></div><div>微信扫一扫</div>'
    ),
    "WeChat article in a script": (
        f'<meta property="og:title" content="{TITLE}"><div id="js_content"></div>'
        f"<script>d = {{content_noencode: JsDecode('{TEXT}<p>END</p><p>长按关注</p>')}}</script>"
    ),
    "WeChat text post": (
        f'<div id="js_content"><div id="js_top_profile">青禾</div><h1 id="js_text_title">{TITLE}</h1>'
        "<p id='js_text_desc'></p></div><script>d = {desc: JsDecode('简介'), "
        f"content_noencode: JsDecode('{r'\x0a\x0a'.join(PARAGRAPHS)}')}}</script>"
    ),
}


@pytest.mark.parametrize("layout", PAGE_BY_LAYOUT)
def test_layout_gives_only_the_article(layout):
    article = extract_page(PAGE_BY_LAYOUT[layout])
    assert article.title == TITLE
    assert article.body == BODY


@pytest.mark.parametrize(
    "lines",
    [
        pytest.param([PARAGRAPHS[0]], id="one sentence"),
        pytest.param(["床前明月光", "疑是地上霜", "举头望明月", "低头思故乡"], id="no punctuation"),
        pytest.param([*PARAGRAPHS, "特此通知。", "青禾市图书馆", "2026年12月20日"], id="signature"),
        pytest.param([*PARAGRAPHS, "地点：一楼大厅", "时间：每晚七点"], id="details of an event"),
        pytest.param([f"{TEASER}（本文不构成投资建议）"], id="notice in the last paragraph"),
        pytest.param([*PARAGRAPHS, "相关链接", TEASER], id="section named like a list"),
        pytest.param(["来源：这是本文要回答的第一个问题。", *PARAGRAPHS], id="sentence that starts like a credit"),
    ],
)
def test_unusual_text_is_kept_whole(lines):
    page = make_page(f"<h1>{TITLE}</h1><div>{wrap_each('<p>{}</p>', lines)}</div><h3>相关新闻</h3>{TEASERS}")
    assert extract_page(page).body == "\n".join(lines)


def test_verse_in_an_article_element_outweighs_the_prose_after_it():
    lines = ["河边有一棵老柳树", "叶子落了又长出来", "我每年都回去看它", "它从来不问我去了哪里"]
    page = f"<h1>{TITLE}</h1><article>{wrap_each('<p>{}</p>', lines)}</article><div>住在河边的人，偶尔写诗。</div>"
    assert extract_page(make_page(page)).body == "\n".join(lines)


def test_summary_before_an_editor_credit_does_not_replace_the_text():
    page = make_page(f"<h1>{TITLE}</h1><div>摘要：{TEASER}</div><div>责任编辑：王小明</div><div>{TEXT}</div>")
    assert extract_page(page).body.endswith(BODY)


@given(
    st.permutations([f"<ul>{LINKS}</ul>", f"<div><h3>热点推荐</h3>{TEASERS}</div>", f"<footer>{COMMENT}</footer>", ""])
)
def test_article_does_not_depend_on_the_order_of_the_boxes_around_it(boxes):
    page = make_page("".join(box or f"<div><h1>{TITLE}</h1><div>{TEXT}</div></div>" for box in boxes))
    assert extract_page(page).body == BODY


@pytest.mark.parametrize(
    ("title", "expected_title"),
    [
        (f"{TITLE}--文化--青禾网", TITLE),
        (f"{TITLE}|图书馆|夜读_青禾网", TITLE),
        (f"青禾市人民政府 - {TITLE}", TITLE),
        ("苹果发布新平台_青禾", "苹果发布新平台"),
        ("降息了_青禾市新闻网", "降息了"),
        ("独家丨青禾队3-2逆转，晋级U-17决赛_青禾网", "独家丨青禾队3-2逆转，晋级U-17决赛"),
        ("A well-lit library stays open late - The Daily Grain", "A well-lit library stays open late"),
    ],
)
def test_site_names_are_removed_from_a_title(title, expected_title):
    assert remove_site_names(title) == expected_title


@pytest.mark.parametrize(
    ("head", "byline", "expected_author", "expected_time"),
    [
        (
            '<meta name="author" content="青禾网">',
            "2026年12月20日08:18 来源：青禾日报作者：林小满",
            "林小满",
            (20, 0, 18),
        ),
        ("", "2026-12-20 10:00 作者：林小满责编：王明", "林小满", (20, 2, 0)),
        ("", "2026-12-20 10:00 by Ann Lee", "Ann Lee", (20, 2, 0)),
        ('<meta name="publishdate" content="2026-12-20">', "2026-12-20 10:00 来源：青禾日报", "青禾日报", (20, 2, 0)),
        (
            '<script type="application/ld+json">{"@graph": [{"@type": "NewsArticle", "author": [{"name": "Ann Lee"}],'
            '"datePublished": "2026-12-21T10:00:00Z"}]}</script>',
            "作者：佚名",
            "Ann Lee",
            (21, 10, 0),
        ),
    ],
)
def test_saved_page_is_ingested_with_its_byline(harness, head, byline, expected_author, expected_time):
    harness.write_settings('timezone = "Asia/Shanghai"')
    page = make_page(f"<h1>{TITLE}</h1><div>{byline}</div><div>{TEXT}</div>", head=head + '<meta content="摘要?">')
    # The summary ends in the first byte of a character.
    report = harness.ingest_content(page.encode("gbk").replace(b'?"', b'\xd6"'), "page.shtml")
    [profile] = harness.store.scan()
    assert report.warnings == []
    assert profile.body == BODY
    assert profile.author == expected_author
    assert profile.published_at == datetime(2026, 12, *expected_time, tzinfo=UTC)


def test_page_in_a_body_cell_gives_its_article(harness):
    harness.ingest_content([{"id": "1", "body": PAGE_BY_LAYOUT["longer unnamed comments"]}])
    assert harness.store.get("1").body == BODY
    assert harness.get_titles() == {"1": TITLE}


def test_only_the_pictures_of_the_article_are_listed():
    page = make_page(
        f'<img src="logo.png"><h1>{TITLE}</h1><div><img src="avatar.png"></div><figure><img src="/lead.jpg"></figure>'
        f'<div>{TEXT}<p><img data-src="a.jpg"></p><p>责编：王小明</p><img src="qr.png"></div><img src="ad.png">',
        head='<link rel="canonical" href="https://news.test/a/1.html">',
    )
    assert extract_page(page).body_images == ["https://news.test/lead.jpg", "a.jpg"]


def test_wechat_picture_post_gives_its_text_and_unmarked_pictures():
    article = extract_page(
        r"""<meta property="og:title" content="冬天去哪儿"><div id="js_article"></div><div>取消 允许</div><script>
        window.desc = "去看雪\ud83d\ude00\x0a\x26lt;a class=\x26quot;t\x26quot;\x26gt;#冬天\x26lt;/a\x26gt;";
        var nickname = htmlDecode("小鹿"); var ct = "1798761600";
        window.picture_page_info_list = [
          {cdn_url: 'https://pic.test/1?a=1\x26amp;b=2', watermark_info: {cdn_url: 'https://pic.test/marked'}},
          {poi: ['}'], cdn_url: JsDecode('https://pic.test/2')},
        ]; var other = {cdn_url: 'https://pic.test/3'};</script>"""
    )
    assert article.title == "冬天去哪儿"
    assert article.body == "去看雪😀\n#冬天"
    assert article.images == ["https://pic.test/1?a=1&b=2", "https://pic.test/2"]
    assert article.author == "小鹿"
    assert article.published_at == "1798761600"


@pytest.mark.parametrize(
    ("page", "expected_reason"),
    [
        (
            '<body class="zh_CN"><div class="weui-msg__title">此账号已自主注销</div><p>轻点两下取消赞</p>',
            "此账号已自主注销",
        ),
        (make_page(f"<div>抱歉，您访问的文章不存在或已被删除。</div><ul>{LINKS}</ul>", "青禾网"), "文章不存在"),
        (make_page(f"<h2>很抱歉，页面找不到了</h2><h3>热门推荐</h3>{TEASERS}", "青禾网"), "页面找不到了"),
        ("<title>404 Not Found</title><h1>404 Not Found</h1><hr>nginx", "404 Not Found"),
    ],
)
def test_page_of_a_deleted_article_is_a_bad_row(harness, page, expected_reason):
    [error] = harness.ingest_content(page, "gone.html").errors
    assert expected_reason in error.message
    assert harness.get_titles() == {}


def test_dated_brief_about_a_deletion_is_an_article():
    page = make_page(
        "<h1>涉事文章已被删除</h1><p>2026-12-20 10:00</p><div><p>记者发现，涉事文章已被删除。</p></div>", ""
    )
    assert extract_page(page).body == "记者发现，涉事文章已被删除。"


def test_page_past_the_line_limit_is_refused():
    with pytest.raises(UserError, match="the limit is 20,000"):
        extract_page(make_page("<p>行</p>" * 20_001))
