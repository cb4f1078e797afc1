"""Decide whether two similar articles share their content, or only boilerplate or a template."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

from understanding.text.normalise import normalise_text

SHINGLE_BYTES = 9
"""Three Chinese characters in UTF-8, or nine letters."""
MIN_CONTENT_SHINGLES = 24
"""A body with fewer shingles outside its boilerplate is identified by its title."""
MIN_CONTENT_OVERLAP = 0.5
"""The fraction of the shorter content's shingles that duplicates share."""
MAX_TEMPLATE_SHINGLES = 2400
"""More shared content than this, about 800 Chinese characters, is not a footer or a template."""
MIN_SENTENCE_SHINGLES = 24
"""A shorter sentence, of up to ten Chinese characters, may be a byline or a caption."""
MAX_EXCLUSIVE_SENTENCE_OVERLAP = 0.35
"""A sentence is exclusive to an article if the other has less than this fraction of its shingles."""
MIN_TITLE_SUPPORT = 0.4
"""A title describes the shared content if this fraction of its terms occurs there."""
MAX_COMPARED_NUMBERS = 100
MIN_COMPARED_NUMBERS = 4
"""The numbers in two texts are compared only if each has this many."""
MIN_NUMBER_OVERLAP = 0.7
"""The fraction of the smaller set of numbers that duplicates share."""

_SENTENCE_END_PATTERN = re.compile(r"[。!?\n]|\.\s")
# Overlapping pairs of Chinese characters, and words in other scripts.
_TERM_PATTERN = re.compile(r"(?=([\u3400-\u9fff]{2}))|([^\W\u3400-\u9fff]{2,})")
# Phrases with which a publisher speaks of itself or of the article.
_BOILERPLATE_PATTERN = re.compile(
    r"免责声明|(?:版权|特别|郑重)声明|风险提示|仅供.{0,4}参考|不构成.{0,6}建议|风险自担|不代表本|仅代表作者|版权归|转载请|转载自|转自|"
    r"本文(?:来源|来自|首发|内容|系)|本公?众?号|本平台|本网站?|商务合作|新闻线索|投稿|爆料(?:热线|邮箱)|后台留言|点亮?个?在看|喜欢本文|"
    r"关注我们|扫码关注|设为星标|感谢.{0,8}(?:阅读|关注)|"
    r"\b(?:disclaimer|informational purposes|(?:investment|financial|legal|medical) advice|"
    r"(?:views|opinions) expressed|"
    r"(?:our|this) newsletter|follow us|contact us|unsubscribe|forward-looking statements|affiliate links|"
    r"originally (?:published|appeared)|this (?:article|story|post|material))\b"
)


def encode_alphanumerics(text: str) -> bytes:
    """Return the letters and digits of `text` as UTF-8."""
    return re.sub(r"[\W_]", "", text).encode()


def extract_numbers(text: str) -> list[str]:
    """Return the first `MAX_COMPARED_NUMBERS` distinct numbers in `text`."""
    return list(dict.fromkeys(re.findall(r"\d+", text)))[:MAX_COMPARED_NUMBERS]


def has_same_numbers(first: Collection[str], second: Collection[str]) -> bool:
    """Return whether two texts share most of their numbers. Reports from one template differ only in those."""
    smaller_count = min(len(first), len(second))
    return smaller_count < MIN_COMPARED_NUMBERS or len(set(first) & set(second)) >= MIN_NUMBER_OVERLAP * smaller_count


def _compute_shingles(text: str) -> set[bytes]:
    content = encode_alphanumerics(text)
    return {content[start : start + SHINGLE_BYTES] for start in range(len(content) - SHINGLE_BYTES + 1)}


def _extract_terms(texts: Iterable[str]) -> list[str]:
    return [bigram or word for text in texts for bigram, word in _TERM_PATTERN.findall(text)]


class ArticleText:
    """The shingles and terms of an article, without the sentences of its body that are recognisably boilerplate."""

    def __init__(self, title: str, body: str) -> None:
        self.title = normalise_text(title).text.lower()
        all_sentences = _SENTENCE_END_PATTERN.split(normalise_text(body).text.lower())
        sentences = [sentence for sentence in all_sentences if sentence and not _BOILERPLATE_PATTERN.search(sentence)]
        self.shingles = _compute_shingles("".join(sentences))
        self.opening_shingles = next(
            (shingles for shingles in map(_compute_shingles, sentences) if len(shingles) >= MIN_SENTENCE_SHINGLES),
            set(),
        )
        self.title_terms = set(_extract_terms([self.title]))
        self.body_terms = set(_extract_terms(sentences))
        # A body that repeats the title as a line is no further evidence of the subject.
        term_counts = Counter(_extract_terms(dict.fromkeys([self.title, *sentences])))
        lead_terms = _extract_terms([self.title, *sentences[:1]])
        self.subject_terms = {term for term in lead_terms if term_counts[term] > 1}
        """The terms of the title and the first sentence that the article repeats."""

    def has_exclusive_subject(self, other: ArticleText) -> bool:
        """Return whether one of `subject_terms` occurs nowhere in `other`."""
        return bool(self.subject_terms - other.title_terms - other.body_terms)

    def has_exclusive_opening(self, other: ArticleText) -> bool:
        """Return whether `other` has no counterpart of the first full sentence."""
        shared_count = len(self.opening_shingles & other.shingles)
        return shared_count < MAX_EXCLUSIVE_SENTENCE_OVERLAP * len(self.opening_shingles)

    def has_shared_title_terms(self, other: ArticleText) -> bool:
        """Return whether the title describes the content that the body has in common with that of `other`."""
        shared_terms = self.title_terms & self.body_terms & other.body_terms
        return len(shared_terms) > MIN_TITLE_SUPPORT * len(self.title_terms)


def is_same_content(first: ArticleText, second: ArticleText) -> bool:
    """Return whether two articles whose bodies have much text in common are duplicates.

    A repost adds, cuts or rewords. Only when each article has something that the other lacks may they be unrelated.
    """
    smaller_count = min(len(first.shingles), len(second.shingles))
    if smaller_count < MIN_CONTENT_SHINGLES:
        return first.shingles == second.shingles and first.title == second.title
    shared_count = len(first.shingles & second.shingles)
    if shared_count < MIN_CONTENT_OVERLAP * smaller_count:
        return False
    if shared_count > MAX_TEMPLATE_SHINGLES:
        return True
    # One template, filled in for two subjects.
    if first.has_exclusive_subject(second) and second.has_exclusive_subject(first):
        return False
    # Either two briefs with one footer, or one article with two headers. The titles tell which.
    if first.has_exclusive_opening(second) and second.has_exclusive_opening(first):
        return first.has_shared_title_terms(second) or second.has_shared_title_terms(first)
    return True
