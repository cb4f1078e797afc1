"""The team's own words for each quality score, from the table that the `quality_words` setting names."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from content_models.text.lexicon import Lexicon
from content_models.text.passage import split_words
from understanding.errors import UserError
from understanding.profile import QUALITY_LABELS, MatchedWord
from understanding.tables.cells import parse_text
from understanding.taxonomy.files import read_schema_table
from understanding.text.normalise import to_name_key

HEADERS_BY_COLUMN = {
    "word": "word term 词 词语 关键词 敏感词",
    "label": "label type 类型 类别",
    "score": "score 分数 分值",
}


def _parse_row(cells: dict[str, Any]) -> MatchedWord:
    word = parse_text(cells.get("word"))
    label = parse_text(cells.get("label")).lower()
    score_text = parse_text(cells.get("score")) or "1"
    if not to_name_key(word):
        raise UserError("it has no `word`")
    try:
        entry = MatchedWord.model_validate({"word": word, "label": label, "score": score_text})
    except ValueError:
        raise UserError(
            f"`label` must be one of {', '.join(QUALITY_LABELS)}, and `score` a number from 0 to 1; "
            f"got {label!r} and {score_text!r}"
        ) from None
    return entry


class WordLists:
    """Finds the words of the table in `path`. The constructor raises `UserError` for an invalid row."""

    def __init__(self, path: Path) -> None:
        self._entries_by_key: defaultdict[str, list[MatchedWord]] = defaultdict(list)

        def add_entry(cells: dict[str, Any]) -> None:
            entry = _parse_row(cells)
            self._entries_by_key[to_name_key(entry.word)].append(entry)

        read_schema_table(path, HEADERS_BY_COLUMN, add_entry)
        self._lexicon = Lexicon(self._entries_by_key)

    def find_words(self, text: str) -> Iterator[MatchedWord]:
        """Yield the entry of each distinct word in `text`, ignoring case, character width and script.

        `text` is not normalised, because that removes links and promotional phrases, which a list may contain.
        """
        folded_text = to_name_key(text)
        for key in dict.fromkeys(key for key, _ in self._lexicon.find_terms(folded_text, split_words(folded_text))):
            yield from self._entries_by_key[key]
