"""Finds phone numbers, chat ids, email addresses and links, including the spellings that evade keyword filters."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from content_models.text.passage import to_aligned_lowercase
from understanding.profile import ContactDetail, ContactType

CONTEXT_LENGTH = 24
"""The number of characters before a number or a domain that are searched for a word that says what it is."""
GROUP_LENGTHS = range(3, 5)
"""The usual groups of a mobile number. A mix of these and shorter ones is a list of numbers, such as scores."""

_DIGIT_WORDS = (
    "[零〇○洞]|zero",
    "[一壹幺]|one",
    "[二贰貳两]|two",
    "[三叁參]|three",
    "[四肆]|four",
    "[五伍]|five",
    "[六陆陸]|six",
    "[七柒]|seven",
    "[八捌]|eight",
    "[九玖]|nine",
)
_DIGIT_WORD_PATTERN = re.compile("|".join(f"({words})" for words in _DIGIT_WORDS))
# Superscripts, enclosed and dingbat characters, full-width forms, and mathematical letters and digits.
_VARIANT_PATTERN = re.compile("[²³¹\u2070-\u2089\u2460-\u24ff\u2776-\u2793＋－．／０-９＠-ｚ\U0001d400-\U0001d7ff]")

_SEPARATOR = r"[ \t\xa0\u3000\-‐–—_.·•*~～/|、\u200b-\u200d\u2060\ufe0f\u20e3\u2600-\u27bf\U0001f300-\U0001faff]"
_GAP = rf"{_SEPARATOR}{{0,3}}"
_DIGIT = rf"(?:[0-9]|{'|'.join(_DIGIT_WORDS)})"
_NOT_A_QUANTITY = r"(?![0-9]|\.[0-9]| ?(?:[元万亿年%％]|美元|人民币|人次|公里|平方|usd|rmb|yuan|dollars))"
_FILLER = (
    r"(?P<filler>(?:[\s:：=,，\"“”「【\[(（)）】\]@#\-—→>\ufe0f👉]|[号號码碼群是为為]|搜索?|咨询|联系|添加|同号|账号|好友|请加|"
    r"id\b|is\b|at\b|on\b|me\b|us\b|number\b){0,8})"
)

_MOBILE_NUMBER = (
    rf"(?:\+?86{_GAP})?(?:1|{_DIGIT_WORDS[1]}){_GAP}(?:[3-9]|{'|'.join(_DIGIT_WORDS[3:])})(?:{_GAP}{_DIGIT}){{9}}"
)
_FORMATTED_NUMBER = (
    r"[(（]?0[1-9][0-9]{1,2}[-—)） ] ?[2-9][0-9]{2,3}[- ]?[0-9]{4}|"  # a Chinese landline
    r"[48]00[-— ][0-9]{3,4}[-— ]?[0-9]{3,4}|400[0-9][-— ][0-9]{3}[-— ][0-9]{3}|"  # a Chinese service number
    r"(?:1-)?(?:\([2-9][0-9]{2}\) ?|[2-9][0-9]{2}[-.])[2-9][0-9]{2}[-.][0-9]{4}|"  # North America
    r"\+[1-9](?:[-() ]{0,2}[0-9]){9,13}"
)
# The lookahead for a first character makes this pattern and `_CUED_PATTERN` several times faster.
_PHONE_PATTERN = re.compile(
    r"(?=[0-9+(（一壹幺o])(?<![0-9])(?<![0-9][-.])"
    rf"(?:(?P<mobile>{_MOBILE_NUMBER})|{_FORMATTED_NUMBER})(?!-[0-9]{{5}}){_NOT_A_QUANTITY}"
)
_OTHER_NUMBER_PREFIX_PATTERN = re.compile(
    r"(?:(?:[单單编編货貨证證卡账帐学工批型]|序列|流水)[号號码碼]|订单|代码|金额|条码|[$¥￥€£#=]|"
    r"\b(?:order|invoice|tracking|serial|isbn|sku|ref|reference|account|uid|id)(?: no\.?| number)?)"
    r"(?: is|[为是])?[\s:：#]{0,3}$|[a-z]{2}$"
)
_DATE_PATTERN = re.compile(r"(?:19|20)[0-9]{2}(?:[-./]?[01][0-9][-./]?[0-3][0-9]|[-–—/ ]+(?:19|20)[0-9]{2})(?![0-9])")
_PLATFORM_NAME_PATTERN = re.compile("android|iphone|ipad|ios|windows|macos|harmony|http|www")

_ADD = rf"(?:[加+➕＋]{_GAP}我?)"
_WECHAT_CUE = (
    rf"[微薇威徽维唯溦嶶v]{_GAP}[信芯]|[微薇威v]{_GAP}[x❤♥]|wx|weixin|wechat|绿泡泡|🛰|"
    rf"{_ADD}(?:卫星|[微薇威]|v(?![a-z]))|[微薇v](?=[:：])"
)
_QQ_CUE = rf"q{_GAP}q|扣{_GAP}扣|抠抠|秋秋|企鹅|🐧|[q扣][群裙号號:：]|{_ADD}[q扣群裙]|[群裙][号號]"
_CHAT_CUE = r"telegram|whatsapp|snapchat|skype|discord|kik|tg|(?:line|signal) id|电报|纸飞机|飞机号|钉钉"
_PHONE_CUE = (
    r"电话|電話|手机号|手機號|手机(?=[:：])|热线|熱線|专线|致电|来电|拨打|详询|☎|📞|tel|phone|hotline|call|text"
)
_ACCOUNT = (
    rf"[a-z][a-z0-9_-]{{4,31}}(?![a-z0-9_@-])|[a-z]{{1,8}}(?:{_GAP}{_DIGIT}){{3,12}}|[a-z](?:[ .][a-z0-9]){{5,19}}\b"
)
_SPACED_NUMBER = rf"[0-9]{{5,15}}|\+?[(（]?{_DIGIT}(?:[)）]?{_GAP}{_DIGIT}){{4,14}}"
_CUE_CHARACTERS = "".join(re.findall(r"[^ -~]", _WECHAT_CUE + _QQ_CUE + _CHAT_CUE + _PHONE_CUE))
_CUED_PATTERN = re.compile(
    rf"(?=[a-z+{_CUE_CHARACTERS}])(?<![a-z])"
    rf"(?:(?P<wechat_id>{_WECHAT_CUE})|(?P<qq_id>{_QQ_CUE})|(?P<chat_id>{_CHAT_CUE})|(?P<phone>{_PHONE_CUE}))"
    rf"{_FILLER}(?:(?P<number>{_SPACED_NUMBER}){_NOT_A_QUANTITY}|(?:(?<![a-z])|(?<=[vw]x))(?P<account>{_ACCOUNT}))"
)
_DIGIT_COUNTS: dict[ContactType, range] = {
    "wechat_id": range(6, 14),
    "qq_id": range(5, 12),
    "chat_id": range(7, 16),
    "phone": range(7, 16),
}
_EXPLICIT_CUE_PATTERN = re.compile("[加+➕号號@:：]|id")

_TOP_LEVEL_DOMAIN = r"(?:com|cn|net|org|cc|top|vip|xyz|club|shop|site|info|app|io|me|tv|ly|co)\b"
_DISGUISED_DOT = r" ?(?:[点點。]|[\[(（](?:\.|dot|点)[\])）]) ?| dot "
_URL_CHARACTER = r"[a-z0-9!#-&*-;=?@_~]"
_ADDRESS_PATTERN = re.compile(
    rf"(?<![a-z0-9._-])(?:(?P<url>(?:https?://|www\.){_URL_CHARACTER}{{3,500}})|"
    r"(?P<email>[a-z0-9][a-z0-9._+-]{0,63}(?:@| ?[\[(]at[\])] ?)[a-z0-9-]{1,63}(?:\.[a-z0-9-]{2,63}){1,4})|"
    rf"(?:[a-z0-9-]{{1,63}}(?:\.|(?P<disguised>{_DISGUISED_DOT}))){{1,4}}{_TOP_LEVEL_DOMAIN}"
    rf"(?P<path>/{_URL_CHARACTER}{{1,500}})?)",
    re.ASCII,
)
_ADDRESS_HINT_PATTERN = re.compile(rf"://|www\.|@|[\[(]at[\])]|[.点點。\])）] ?{_TOP_LEVEL_DOMAIN}| dot ", re.ASCII)
# A full stop or the hour 点 also comes before words such as App and TV, and "dot com" is a noun.
_DISGUISED_DOMAIN_PATTERN = re.compile(r"(?!.* dot )(?=[0-9]*[a-z]|[0-9]{3}).*(?:com|cn|net|cc)(?:/.*)?")
_LINK_CUE_PATTERN = re.compile(r"(?:访问|登[录陆入]|[官网]网|网址|地址|打开|进入|输入|\bvisit|\bgo to|\bat|[:：])\s*$")


class _Span(NamedTuple):
    start: int
    end: int
    type: ContactType
    value: str


def _fold_variant(match: re.Match[str]) -> str:
    """Return the ASCII digit or letter that the matched character stands for, or else that character."""
    character = match[0]
    folded = str(unicodedata.digit(character, "")) or unicodedata.normalize("NFKC", character)
    return folded if len(folded) == 1 else character


def _convert_digit_words(text: str) -> str:
    return _DIGIT_WORD_PATTERN.sub(lambda match: str((match.lastindex or 0) - 1), text)


def _split_digit_groups(text: str) -> list[str]:
    return re.findall("[0-9]+", _convert_digit_words(text))


def _find_cued_spans(text: str) -> Iterator[_Span]:
    """Yield the numbers and account names that follow a word such as 加V, 扣扣 or 电话."""
    for match in _CUED_PATTERN.finditer(text):
        contact_type = next(name for name in _DIGIT_COUNTS if match[name])
        if number := match["number"]:
            digits = "".join(_split_digit_groups(number))
            is_date = _DATE_PATTERN.match(number) and not (contact_type == "qq_id" and number.isdigit())
            if len(digits) in _DIGIT_COUNTS[contact_type] and not is_date:
                yield _Span(*match.span("number"), contact_type, digits)
        elif contact_type in ("wechat_id", "chat_id") and _is_account_name(match):
            account = match["account"]
            if not re.fullmatch("[a-z0-9_-]+", account):
                account = re.sub(_SEPARATOR, "", _convert_digit_words(account))
            yield _Span(*match.span("account"), contact_type, account)


def _is_account_name(match: re.Match[str]) -> bool:
    """Return whether the word after a messenger's name is an account, unlike that in "WeChat users"."""
    if _PLATFORM_NAME_PATTERN.match(match["account"]):
        return False
    if not re.fullmatch("[a-z-]+", match["account"]):
        return True
    cue = match.string[max(0, match.start() - 1) : match.end("filler")]
    starts_sentence = re.match("['’]| [a-z]", match.string[match.end() : match.end() + 2])
    return "@" in cue or bool(_EXPLICIT_CUE_PATTERN.search(cue) and not starts_sentence)


def _find_phone_spans(text: str) -> Iterator[_Span]:
    """Yield the numbers that have the format of a phone number, unless the words before them say otherwise."""
    for match in _PHONE_PATTERN.finditer(text):
        groups = _split_digit_groups(match[0])
        group_lengths = [len(group) for group in groups if group != "86"]
        is_number_list = (
            match["mobile"] and min(group_lengths) < GROUP_LENGTHS.start and 1 < max(group_lengths) < GROUP_LENGTHS.stop
        )
        prefix = text[max(0, match.start() - CONTEXT_LENGTH) : match.start()]
        if not is_number_list and not _OTHER_NUMBER_PREFIX_PATTERN.search(prefix):
            yield _Span(*match.span(), "phone", "".join(groups))


def _find_address_spans(text: str) -> Iterator[_Span]:
    """Yield the email addresses and links. A bare domain such as Amazon.com is usually a name, and needs a cue."""
    if not _ADDRESS_HINT_PATTERN.search(text):
        return
    for match in _ADDRESS_PATTERN.finditer(text):
        address = match[0].rstrip(".,;:!?")
        prefix = text[max(0, match.start() - CONTEXT_LENGTH) : match.start()]
        if match["disguised"]:
            is_link = bool(_DISGUISED_DOMAIN_PATTERN.fullmatch(address))
        else:
            is_link = bool(match["url"] or match["path"] or re.search("[0-9]", address))
        end = match.start() + len(address)
        if match["email"]:
            yield _Span(match.start(), end, "email", re.sub(r" ?[\[(]at[\])] ?", "@", address))
        elif is_link or _LINK_CUE_PATTERN.search(prefix):
            yield _Span(match.start(), end, "link", re.sub(_DISGUISED_DOT, ".", address))


def find_contact_details(text: str, field: str) -> list[ContactDetail]:
    """Return the contact details in `text`, which is the item's `field` as it was written, in text order."""
    folded_text = to_aligned_lowercase(_VARIANT_PATTERN.sub(_fold_variant, text))
    spans = [*_find_address_spans(folded_text), *_find_cued_spans(folded_text), *_find_phone_spans(folded_text)]
    details = []
    previous_end = 0
    for span in sorted(spans, key=lambda span: span.start):
        if span.start >= previous_end:
            details.append(
                ContactDetail(type=span.type, text=text[span.start : span.end], value=span.value, field=field)
            )
            previous_end = span.end
    return details
