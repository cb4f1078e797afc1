"""Generate a title for a video that has none. It is published as `generated_title`, and no stage reads it."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from content_models.model_names import SHARED_ENCODER
from content_models.pretrained import get_model_version
from content_models.text.encoder.config import EncoderConfig
from understanding.components.frames.stage import Frames
from understanding.components.language.stage import Language, is_english
from understanding.components.legibility import measure_illegibility
from understanding.components.ocr.stage import RawOcr
from understanding.components.ranked_tags.stage import RankedTags
from understanding.components.text_stage import TextStage
from understanding.components.title.descriptions import VideoDescriber
from understanding.pipeline.stage import Job
from understanding.profile import GeneratedTitle, Profile, Record, Tag
from understanding.text.fields import TITLE_FIELD, TextField
from understanding.text.parts import TextPart, get_text_parts

MIN_TITLE_BYTES = 9
MIN_SENTENCE_BYTES = 15
"""The UTF-8 length of the shortest sentence that can be a title. A Chinese character has three bytes."""
MIN_SPOKEN_TITLE_BYTES = 21
MAX_TITLE_BYTES = 120
MAX_SENTENCES_PER_PART = 40
MAX_CONTEXT_LENGTH_PER_PART = 600
"""The number of characters of each text that go into the prompt, or that sentences are compared with."""
MAX_TAGS = 3
MIN_TAG_SCORE = 0.3
MAX_ILLEGIBILITY = 0.5
"""Screen text that is less legible than this, as that of a mirrored video is, makes no title."""

_CHINESE_PROMPT = "下面是一段短视频的文字和标签。\n{}\n\n为它写一个不超过二十个字的标题，只输出标题。"
_ENGLISH_PROMPT = "The text and tags of a short video:\n{}\n\nWrite a title of at most ten words, and nothing else."
_SENTENCE_BOUNDARY_PATTERN = re.compile(r"\s*(?:\n|。|(?<=[!?])|\. )\s*")
_TRAILING_FRAGMENT_PATTERN = re.compile(r"[ ,。!?;、][^ ,。!?;、]{0,12}$")


class TitleOutput(Record):
    """The generated title, or None if the video has its own title or nothing to make a good one from."""

    title: GeneratedTitle | None = None


class _Sentence(NamedTuple):
    text: str
    field: TextField


def _truncate_title(text: str) -> str:
    """Truncate `text` to `MAX_TITLE_BYTES`, at a space or punctuation mark if one is near, and add an ellipsis."""
    if len(text.encode()) <= MAX_TITLE_BYTES:
        return text
    prefix = text.encode()[:MAX_TITLE_BYTES].decode(errors="ignore")
    return _TRAILING_FRAGMENT_PATTERN.sub("", prefix) + "…"


def _build_title(text: str, source: str) -> GeneratedTitle:
    return GeneratedTitle(text=_truncate_title(text), source=source)


def _is_phrase(text: str) -> bool:
    """Return whether `text` says something. A single word is more often a label, a logo or a button."""
    return len(text.encode()) >= MIN_TITLE_BYTES and not (text.isascii() and " " not in text)


def _list_sentences(parts: Sequence[TextPart]) -> list[_Sentence]:
    return [
        _Sentence(text, part.field)
        for part in parts
        for text in _SENTENCE_BOUNDARY_PATTERN.split(part.normalised.text)[:MAX_SENTENCES_PER_PART]
        if len(text.encode()) >= MIN_SENTENCE_BYTES and _is_phrase(text)
    ]


def _select_central_sentence(sentences: Sequence[_Sentence], context: str) -> _Sentence:
    """Return the one of `sentences` whose embedding is nearest to that of `context`."""
    from content_models.text.encoder.model import load_text_encoder

    vectors = load_text_encoder(SHARED_ENCODER).embed_texts([context, *(sentence.text for sentence in sentences)])
    return sentences[int(np.argmax(vectors[1:] @ vectors[0]))]


def _is_on_topic(sentence: _Sentence, tags: Sequence[Tag]) -> bool:
    """Return whether `sentence` can stand alone. A line of dialogue or of a song cannot, unless it names a tag."""
    if not sentence.field.is_spoken:
        return True
    has_tag = any(tag.name.casefold() in sentence.text.casefold() for tag in tags)
    return has_tag and len(sentence.text.encode()) >= MIN_SPOKEN_TITLE_BYTES


class Title(TextStage[TitleOutput]):
    """Take the first available of: the `title_model`'s answer, a headline, a sentence on the topic, a description."""

    name = "title"
    version = 2
    kinds = ("video",)
    uses = (*TextStage.uses, Language, RankedTags, Frames, RawOcr)
    output = TitleOutput

    def model(self) -> str:
        model_name = self.setup.settings.title_model
        generator_version = get_model_version(model_name) if model_name else ""
        return f"{generator_version} {EncoderConfig(SHARED_ENCODER).fingerprint}".strip()

    def load(self) -> None:
        from content_models.text.generation import TextGenerator

        model_name = self.setup.settings.title_model
        self._generate_text = TextGenerator(model_name) if model_name else None

    def run(self, jobs: Sequence[Job]) -> list[TitleOutput]:
        return [TitleOutput(title=self._generate_title(job)) for job in jobs]

    @cached_property
    def _describer(self) -> VideoDescriber:
        return VideoDescriber()

    def _generate_title(self, job: Job) -> GeneratedTitle | None:
        parts = get_text_parts(job)
        if any(part.field == TITLE_FIELD for part in parts):
            return None
        if measure_illegibility(job.get(RawOcr)) > MAX_ILLEGIBILITY:
            parts = [part for part in parts if part.field.source != "ocr"]
        tags_output = job.get(RankedTags)
        tags = [tag for tag in tags_output.tags[:MAX_TAGS] if tag.score >= MIN_TAG_SCORE] if tags_output else []
        excerpts = [part.normalised.text[:MAX_CONTEXT_LENGTH_PER_PART] for part in parts]
        context = "\n".join([", ".join(tag.name for tag in tags), *excerpts])

        if self._generate_text and (parts or tags):
            prompt = _ENGLISH_PROMPT if is_english(job) else _CHINESE_PROMPT
            first_line = self._generate_text(prompt.format(context)).partition("\n")[0]
            if model_title := first_line.strip('"“”《》 '):
                return _build_title(model_title, "model")
        headlines = [part for part in parts if part.field.is_headline and _is_phrase(part.normalised.text)]
        if headlines:
            # A title that is embedded in the file was written as one, whereas OCR may have misread or misjudged.
            headline = min(headlines, key=lambda part: part.field.source == "ocr")
            return _build_title(headline.normalised.text, headline.field.source)
        # A Chinese transcript has too many wrong homophones to quote.
        sentences = _list_sentences([part for part in parts if part.field.source != "speech" or is_english(job)])
        if topical_sentences := [sentence for sentence in sentences if _is_on_topic(sentence, tags)]:
            sentence = _select_central_sentence(topical_sentences, context)
            return _build_title(sentence.text, sentence.field.source)

        key_frames = job.get(Frames)
        if not key_frames or key_frames.blank:
            return None
        quote = _select_central_sentence(sentences, context).text if sentences else ""
        description = self._describer.describe_video(key_frames, quote, is_english=is_english(job))
        return _build_title(description, "tags") if description else None

    def publish(self, output: TitleOutput, profile: Profile) -> None:
        profile.generated_title = output.title
