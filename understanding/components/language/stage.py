"""Detect the language of an item from its scripts and stop words."""

import re
from collections.abc import Sequence

from content_models.text.passage import HAN_RANGE
from understanding.components.text_stage import TextStage
from understanding.pipeline.stage import Job
from understanding.profile import Profile, Record
from understanding.text.parts import get_text_parts

MIN_CJK_RATIO = 0.5
"""A text is Chinese, Japanese or Korean above this many such characters per alphabetic word. The threshold is low
because Chinese text often has English names, while English text seldom has Chinese characters."""
MIN_JAPANESE_RATIO = 0.08
"""Such a text is Japanese above this many signs of Japanese per Han character."""
MIN_KATAKANA_RATIO = 0.5
"""Katakana spells names, which Chinese text also has, so it counts only above this many per Han character."""
MAX_FOREIGN_WORD_FRACTION = 0.15
"""An alphabetic text is English up to this fraction of foreign stop words and non-ASCII words."""

_HAN_PATTERN = re.compile(f"[{HAN_RANGE}]")
_KANA_PATTERN = re.compile("[\u3041-\u30fa]")
_KATAKANA_WORD_PATTERN = re.compile("[\u30a1-\u30fa\u30fc]{2,}")
# A kaomoji has single kana between symbols, and Chinese brand names use の.
_HIRAGANA_PATTERN = re.compile(f"(?<=[{HAN_RANGE}\u3041-\u30fc])[\u3041-\u306d\u306f-\u3096]")
_QUOTED_TITLE_PATTERN = re.compile("[「『《【][^」』》】\n]{1,40}[」』》】]")
_HANGUL_PATTERN = re.compile("[\uac00-\ud7a3]")
_ALPHABETIC_WORD_PATTERN = re.compile(rf"[^\W\d_{HAN_RANGE}\u3041-\u30ff\uac00-\ud7a3]+")
_ENGLISH_STOP_WORDS = frozenset(
    "the of and to is for with that this it was on are you at be from by has have not".split()
)
_FOREIGN_STOP_WORDS = frozenset(
    "der und das ist nicht le les des est une et el los que y una il che di het een yang dan".split()
)


class LanguageOutput(Record):
    """An item's language code, as `detect_language` returns it."""

    code: str | None


def _is_japanese(text: str) -> bool:
    """Tell Japanese from Chinese by its hiragana, and by the characters that only one of the two languages has."""
    unquoted_text = _QUOTED_TITLE_PATTERN.sub("", text)
    if _HAN_PATTERN.search(unquoted_text):
        text = unquoted_text
    han_characters = _HAN_PATTERN.findall(text)
    if not han_characters:
        return bool(_KATAKANA_WORD_PATTERN.search(text) or _HIRAGANA_PATTERN.search(text))
    sign_count = len(_HIRAGANA_PATTERN.findall(text))
    if all(character.encode("cp932", "ignore") for character in set(han_characters)):
        japanese_count = sum(
            not (character.encode("gb2312", "ignore") or character.encode("big5", "ignore"))
            for character in han_characters
        )
        if japanese_count > 1 or _KANA_PATTERN.search(text):  # One alone may be a variant in a Chinese name.
            sign_count += japanese_count
        if sum(map(len, _KATAKANA_WORD_PATTERN.findall(text))) > MIN_KATAKANA_RATIO * len(han_characters):
            return True
    return sign_count > MIN_JAPANESE_RATIO * len(han_characters)


def detect_language(text: str, original_text: str = "") -> str | None:
    """Return `zh`, `en`, `ja`, `ko`, `und` for any other language, or None if `text` has no letters.

    `original_text` is the text before normalisation, which simplifies the characters that mark it as Japanese.
    """
    han_count = len(_HAN_PATTERN.findall(text))
    kana_count = len(_KANA_PATTERN.findall(text))
    hangul_count = len(_HANGUL_PATTERN.findall(text))
    words = _ALPHABETIC_WORD_PATTERN.findall(text)
    if han_count + kana_count + hangul_count > MIN_CJK_RATIO * len(words):
        if hangul_count > han_count:
            return "ko"
        return "ja" if _is_japanese(original_text or text) else "zh"
    if not words:
        return None
    english_count = sum(word.lower() in _ENGLISH_STOP_WORDS for word in words)
    foreign_count = sum(word.lower() in _FOREIGN_STOP_WORDS or not word.isascii() for word in words)
    return "und" if foreign_count > max(english_count, MAX_FOREIGN_WORD_FRACTION * len(words)) else "en"


class Language(TextStage[LanguageOutput]):
    """Detect the language of the title and body, or of the supplied texts if the item has neither."""

    name = "language"
    output = LanguageOutput

    def run(self, jobs: Sequence[Job]) -> list[LanguageOutput]:
        outputs = []
        for job in jobs:
            all_parts = get_text_parts(job)
            authored_parts = [part for part in all_parts if part.field.source == "text"]
            parts = authored_parts or all_parts
            text = "\n".join(part.normalised.text for part in parts)
            original_text = "\n".join(part.original for part in parts)
            outputs.append(LanguageOutput(code=detect_language(text, original_text)))
        return outputs

    def publish(self, output: LanguageOutput, profile: Profile) -> None:
        profile.language = output.code


def get_language_code(job: Job) -> str | None:
    """Return the language that the `Language` stage found for the job's item, or None if there is none."""
    language_output = job.get(Language)
    return language_output.code if language_output else None


def is_english(job: Job) -> bool:
    """Return whether the `Language` stage found the job's item to be English."""
    return get_language_code(job) == "en"


def is_chinese_or_english(job: Job) -> bool:
    """Return whether the job's item is in a language of the starter models. An unknown language counts as one."""
    return get_language_code(job) in ("zh", "en", None)
