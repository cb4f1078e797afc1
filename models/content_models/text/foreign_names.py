"""Foreign names in Chinese text: transliterated parts with a dot between them, such as 迈克尔·乔丹."""

import re

from content_models.text.passage import HAN_RANGE, Passage

NAME_SEPARATOR = "·"
TRANSLITERATION_CHARACTERS = frozenset(
    "阿埃艾爱安昂奥澳巴拜班邦保鲍贝本比彼毕宾波伯勃博卜布查茨慈达大戴黛丹道德登邓迪蒂丁杜顿多厄恩尔法凡范菲费芬佛夫弗福孚"
    "盖甘冈戈哥格根贡古圭果哈海汉豪赫亨洪胡华惠霍基吉季加嘉贾杰捷金卡喀凯坎康考柯科克肯孔库夸奎昆拉莱赖兰朗劳勒雷蕾里丽莉利"
    "烈列林琳隆卢鲁露伦罗洛马玛买迈麦曼梅蒙米密敏明摩莫默姆穆木纳娜奈南内妮尼涅宁纽努诺欧帕潘庞培佩彭皮珀普齐奇恰乔切钦琼"
    "丘冉让热茹瑞若撒萨塞赛桑瑟森沙莎珊舍什圣施史舒丝斯松苏索塔泰坦汤唐特滕提廷图吐托陀妥瓦娃万旺威韦维薇温文翁沃乌伍西希"
    "锡席夏肖歇谢辛欣休逊雅亚扬耶叶伊依因英尤于约泽扎詹芝兹孜佐茜婕翰蓓芙"
)
MIN_TRANSLITERATION_COUNT = 3
"""Of the two characters on each side of a full stop, this many must be transliteration for it to be inside a name."""
_FULL_STOP_PATTERN = re.compile(rf"(?<=[{HAN_RANGE}]{{2}})\.(?=[{HAN_RANGE}]{{2}})")


def unify_name_separators(text: str) -> str:
    """Replace each full stop that stands inside a foreign name with NAME_SEPARATOR. The length does not change."""

    def choose_character(match: re.Match[str]) -> str:
        context = text[match.start() - 2 : match.end() + 2]
        transliteration_count = sum(character in TRANSLITERATION_CHARACTERS for character in context)
        return NAME_SEPARATOR if transliteration_count >= MIN_TRANSLITERATION_COUNT else match[0]

    return _FULL_STOP_PATTERN.sub(choose_character, text)


def find_name_start(passage: Passage, start: int, end: int) -> int:
    """Return where the name `passage.text[start:end]` starts, if it is a foreign one that a tagger started late.

    A token can cross the start of a name, as 委托 does in 评委托马斯·贝克尔. The name is extended only while
    its start is inside a word or its first part is one character, since 于 and 让 are transliteration but also precede
    names.
    """
    separator_offset = passage.text.find(NAME_SEPARATOR, start, end)
    if separator_offset < 0:
        return start
    word_starts = passage.word_starts
    while start > 0 and passage.text[start - 1] in TRANSLITERATION_CHARACTERS:
        if start in word_starts and separator_offset - start > 1:
            break
        start -= 1
    return start
