"""The rows that the tests of the editors' pages change, by source. All are model-written."""

from itertools import product

SUBJECTS = "篮球 股票 红烧肉 电动车 手机 高考 感冒 电影 装修 猫咪 火箭 唐朝".split()
TITLE_TEMPLATES = ["关于{}，你需要知道的三件事", "{}迎来新变化，专家这样说", "我和{}的十年"]
STORY = (
    "青禾县今年的柑橘提前十天成熟，果园里每天有两百多名工人在采摘。合作社建起了冷库和分拣线，"
    "当天摘下的果子当天就能装车发往外地。村民说，有了稳定的收购价，明年打算再多种二十亩。"
    "县里还请来农技员，教大家用滴灌和生物防虫，果子的甜度比去年高了一成。"
    "几位返乡的年轻人在果园里开起了直播，一个晚上就能卖出三千多箱，快递车一直排到了村口。"
)
SCAM = "不看征信，不查流水，凭身份证五分钟到账二十万，先交保证金即可放款。名额有限，加微信 dk88231 马上办理。"
LOTTERY_SCAM = "恭喜您被抽中一等奖，奖金八十万元。请先缴纳手续费和保证金，转账后立即到账，加微信 jj77120 领取。"

ROWS_BY_SOURCE = {
    "queue": [
        {"id": f"{index}", "title": template.format(subject)}
        for index, (template, subject) in enumerate(product(TITLE_TEMPLATES, SUBJECTS[:10]))
    ],
    "shared": [
        {"id": f"{index}", "title": template.format(subject)}
        for index, (template, subject) in enumerate(product(["{}的冷知识", "新手如何了解{}"], SUBJECTS[:6]))
    ],
    "keys": [{"id": f"{index}/#?", "title": f"{subject}周报"} for index, subject in enumerate(SUBJECTS[:4])],
    "spam": [
        {"id": "loan", "title": "无抵押贷款，秒批到账", "body": SCAM},
        {"id": "prize", "title": "中奖通知", "body": LOTTERY_SCAM},
        {"id": "news", "title": "这件事有了新说法"},
    ],
    "daily": [
        {"id": "orange", "title": "青禾县柑橘提前上市", "body": STORY, "author": "陈晓", "published_at": "2026-11-02"},
        {"id": "flour", "title": "青禾牌面粉试用", "body": "😀她说，青禾牌面粉最适合做馒头。青禾牌面粉也能做面条。"},
        {"id": "flood", "title": "杭州市余杭区发布暴雨红色预警", "body": "今天下午余杭区将有大暴雨，请市民减少外出。"},
    ],
    "mirror": [
        {"id": "orange", "title": "柑橘提前上市了", "body": f"{STORY}欢迎大家前来采摘。", "published_at": "2026-11-05"}
    ],
}
