"""Combine labelled texts into longer items: quoted scams, articles that end in an advertisement, and footers."""

import random
from collections.abc import Iterator, Sequence

from corpora import load_toml
from quality_corpus import LabelledText, build_targets

ARTICLE_SOURCES = ("thucnews_articles", "kpcrowd", "ordinary")
WRITTEN_PROMOTION_SOURCES = ("scams", "advertisements")
TEMPLATE_NAMES = ("quotations", "introductions", "conclusions", "solicitations", "footers")
MAX_QUOTATION_LENGTH = 160
MAX_JOINED_EXCERPTS = 10
LEAD_IN_LENGTH = 25
"""The characters of an article that share an encoder window with the text that is appended to it."""


def is_english(example: LabelledText) -> bool:
    """Return whether most characters of `example` are ASCII."""
    text = "".join(example.texts)
    return len(text.encode()) < 1.5 * len(text)


class Augmenter:
    """Builds combinations of the `examples` in one language. Each combination is seeded by its own text."""

    def __init__(self, examples: Sequence[LabelledText], *, in_english: bool) -> None:
        prefix = "english_" if in_english else ""
        tables = load_toml("quality_templates.toml")
        self._templates = {name: tables[prefix + name].splitlines() for name in TEMPLATE_NAMES}
        self._examples = [example for example in examples if is_english(example) == in_english]
        self._articles = self._select(*ARTICLE_SOURCES)
        self._excerpts = self._select(*ARTICLE_SOURCES[:2])

    def _select(self, *sources: str) -> list[LabelledText]:
        return [example for example in self._examples if example.source in sources]

    def _fill_template(self, name: str, rng: random.Random) -> str:
        return rng.choice(self._templates[name]).replace("{number}", str(rng.randrange(10**7, 10**8)))

    def _build_article(self, rng: random.Random) -> tuple[str, ...]:
        """Return a headline and several paragraphs. They are on different subjects, which no head reads."""
        excerpts = rng.sample(self._excerpts, rng.randrange(MAX_JOINED_EXCERPTS))
        return (*rng.choice(self._articles).texts, *(excerpt.texts[-1] for excerpt in excerpts))

    def add_solicitations(self) -> Iterator[LabelledText]:
        """Yield each promotion with contact details, alone and at the end of an article."""
        messages = [example for example in self._select("spam_sms_zh") if example.targets["advertisement"]]
        for example in self._select(*WRITTEN_PROMOTION_SOURCES):
            rng = random.Random(example.texts[-1])
            text = f"{example.texts[-1]} {self._fill_template('solicitations', rng)}"
            lead_in = rng.choice(self._excerpts).texts[-1][-LEAD_IN_LENGTH:]
            yield example._replace(texts=(*example.texts[:-1], text), source="solicitations")
            yield example._replace(texts=(*self._build_article(rng), f"{lead_in}\n{text}"), source="endings")
        for example in messages[::4] + self._select("scams from phrases", "advertisements from phrases")[::3]:
            article = self._build_article(random.Random(example.texts[-1]))
            yield example._replace(texts=(*article, *example.texts), source="endings")

    def quote_scams(self) -> Iterator[LabelledText]:
        """Yield a warning or a report that quotes each scam."""
        for example in self._select("scams", "spam_sms_zh") + self._select("scams from phrases")[::2]:
            if example.targets.get("scam"):
                rng = random.Random(example.texts[-1])
                template = self._fill_template("quotations", rng)
                texts = template.replace("{}", example.texts[-1][:MAX_QUOTATION_LENGTH]).split("|")
                yield LabelledText(tuple(texts), build_targets("?clickbait"), "quotations")

    def frame_scams(self) -> Iterator[LabelledText]:
        """Yield warnings in which a scam is a paragraph of its own. A third of them go on like a long article."""
        for example in [*self._select("scams", "scams from phrases"), *self.add_solicitations()]:
            if example.targets.get("scam") and example.source != "endings":
                rng = random.Random(example.texts[-1])
                introduction = self._fill_template("introductions", rng).split("|")
                texts = (*introduction, example.texts[-1], self._fill_template("conclusions", rng))
                further_texts = self._build_article(rng)[1:4] if rng.random() < 1 / 3 else ()
                yield LabelledText((*texts, *further_texts), build_targets("?clickbait"), "quotations")

    def add_footers(self) -> Iterator[LabelledText]:
        """Yield long articles and short posts, half of them with a request to follow or a newsroom's phone number."""
        rng = random.Random(0)
        footers = [self._fill_template("footers", rng) for _ in range(3 * len(self._templates["footers"]))]
        for example in self._articles + self._select("warnings"):
            rng = random.Random(example.texts[-1])
            texts = self._build_article(rng) if example in self._excerpts else example.texts
            footer = [rng.choice(footers)] if texts is example.texts or rng.random() < 0.5 else []
            yield LabelledText((*texts, *footer), build_targets("?clickbait ?vulgar"), "footers")

    def add_ordinary_bodies(self) -> Iterator[LabelledText]:
        """Yield vulgar, abusive and empty titles over an ordinary body, which informs and excuses nothing."""
        for example in self._select("vulgar", "abuse", "junk"):
            body = random.Random(example.texts[-1]).choice(self._articles).texts[-1]
            yield LabelledText((*example.texts, body), example.targets | {"low_information": 0.0}, "bodies")


def augment_examples(examples: Sequence[LabelledText]) -> Iterator[LabelledText]:
    """Yield all combinations of `examples`, in Chinese and in English."""
    for in_english in (False, True):
        augmenter = Augmenter(examples, in_english=in_english)
        yield from augmenter.add_solicitations()
        yield from augmenter.quote_scams()
        yield from augmenter.frame_scams()
        yield from augmenter.add_footers()
        yield from augmenter.add_ordinary_bodies()
