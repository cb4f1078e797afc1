"""Extract candidate tags from an item's own content: the keyphrases of its texts, and what it shows."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from content_models.text.entities.model import Span
from content_models.text.keyphrases.candidates import DocumentField
from content_models.text.keyphrases.model import Keyphrase, KeyphraseExtractor
from content_models.text.lexicon import Lexicon
from content_models.vision.image_text import siglip
from understanding.components.entities.stage import Entities
from understanding.components.faces.stage import Faces
from understanding.components.frames.stage import Frames
from understanding.components.language.stage import Language, get_language_code, is_english
from understanding.components.text_stage import TextStage
from understanding.components.video_labels.stage import VideoTags
from understanding.components.visual_evidence import get_visual_evidence
from understanding.image.zero_shot import ZeroShotClassifier
from understanding.pipeline.stage import Job
from understanding.profile import Record, Tag
from understanding.taxonomy.classes import Term, get_taxonomy_version, load_photo_subjects, load_taxonomy
from understanding.taxonomy.vocabulary import to_loose_key
from understanding.text.parts import EncodedPart, TextPart, encode_text_parts

MIN_PICTURE_SCORE = 0.2
"""The mean zero-shot probability at which a term becomes a tag."""
MIN_BEST_PICTURE_SCORE = 0.1
"""The same for the best term of an item."""


class TagsOutput(Record):
    """An item's tags, best first."""

    tags: list[Tag]


def get_entity_spans(job: Job, part: TextPart) -> list[Span]:
    """Return the job's entities in `part`, with offsets into its normalised text."""
    entities_output = job.get(Entities)
    if entities_output is None:
        return []
    return [
        Span(*part.normalised.to_normalised_span(entity.start, entity.end), entity.type, entity.score)
        for entity in entities_output.entities
        if entity.field == part.field.name
    ]


def build_phrase_fields(job: Job, parts: Sequence[EncodedPart], lexicon: Lexicon) -> list[DocumentField]:
    """Build the keyphrase extractor's input, for training and for serving. `lexicon` holds the known tags."""
    is_japanese = get_language_code(job) == "ja"
    return [
        DocumentField(passage, get_entity_spans(job, part), part.field.is_headline, lexicon, is_japanese)
        for part, passage in parts
    ]


def merge_tags(tags: Iterable[Tag]) -> list[Tag]:
    """Merge the `tags` whose names match loosely, and sort them best first.

    Scores are combined by noisy-OR. A tag counts only if it adds a source.
    """
    merged_by_key: dict[str, Tag] = {}
    for tag in tags:
        merged_tag = merged_by_key.setdefault(to_loose_key(tag.name), tag.model_copy())
        if new_sources := [source for source in tag.sources if source not in merged_tag.sources]:
            merged_tag.score = round(1 - (1 - merged_tag.score) * (1 - tag.score), 3)
            merged_tag.sources = [*merged_tag.sources, *new_sources]
    return sorted(merged_by_key.values(), key=lambda tag: -tag.score)


def _convert_keyphrases(keyphrases: Sequence[Keyphrase], parts: Sequence[TextPart]) -> list[Tag]:
    """Convert `keyphrases` to tags. One that occurs only in spoken text must recur or be a known term."""
    tags = []
    for keyphrase in keyphrases:
        fields = [parts[index].field for index in sorted(keyphrase.field_indices)]
        if keyphrase.is_established or not all(field.is_spoken for field in fields):
            sources = list(dict.fromkeys(field.source for field in fields))
            tags.append(Tag(name=keyphrase.text, score=round(keyphrase.score, 3), sources=sources))
    return tags


def _collect_trained_video_tags(job: Job) -> list[Tag]:
    """Return the tags from the team's `video-tags` model, and the names from its face gallery."""
    tags = []
    if video_tags_output := job.get(VideoTags):
        tags += video_tags_output.tags
    if faces_output := job.get(Faces):
        tags += [Tag(name=person.name, score=person.score, sources=["face"]) for person in faces_output.people]
    return tags


class Tags(TextStage[TagsOutput]):
    """Extract candidate tags from texts, frames and photos. `RankedTags` selects the profile's tags from them."""

    name = "tags"
    version = 2
    uses = (*TextStage.uses, Frames, VideoTags, Faces, Entities, Language)
    output = TagsOutput
    published = False

    def model(self) -> str:
        taxonomy_version = get_taxonomy_version(self.setup.settings.taxonomy)
        return f"{self.setup.get_model_label('tags')} {taxonomy_version} {siglip.VERSION}"

    def load(self) -> None:
        model_directory = self.setup.models["tags"].directory
        self._encoder_name = model_directory.encoder
        self._extractor = KeyphraseExtractor(model_directory)
        self._lexicon = load_taxonomy(self.setup.settings.taxonomy).lexicon

    def run(self, jobs: Sequence[Job]) -> list[TagsOutput]:
        parts_by_job = encode_text_parts(jobs, self._encoder_name)
        documents = [
            build_phrase_fields(job, parts, self._lexicon) for job, parts in zip(jobs, parts_by_job, strict=True)
        ]
        keyphrases_by_job = self._extractor.extract_keyphrases(documents)
        outputs = []
        for job, parts, keyphrases in zip(jobs, parts_by_job, keyphrases_by_job, strict=True):
            tags = _convert_keyphrases(keyphrases, [part for part, _ in parts])
            tags += _collect_trained_video_tags(job)
            tags += self._predict_zero_shot_tags(job)
            outputs.append(TagsOutput(tags=merge_tags(tags)))
        return outputs

    @cached_property
    def _zero_shot_model(self) -> tuple[ZeroShotClassifier, list[Term]]:
        """A classifier over both taxonomies' `pictures` and the photo subjects, and the terms of its outputs."""
        leaf_classes = load_taxonomy(None).classes + load_taxonomy(self.setup.settings.taxonomy).classes
        terms = list(dict.fromkeys(term for leaf_class in leaf_classes for term in leaf_class.pictures))
        names = {term.name for term in terms}
        subjects = [term for terms in load_photo_subjects().values() for term in terms if term.name not in names]
        classifier = ZeroShotClassifier([term.looks for term in terms], [term.looks for term in subjects])
        return classifier, terms + subjects

    def _predict_zero_shot_tags(self, job: Job) -> list[Tag]:
        evidence = get_visual_evidence(job)
        if not evidence:
            return []
        classifier, terms = self._zero_shot_model
        probabilities = classifier.predict_probabilities(evidence.vectors, is_video=evidence.is_video)
        scores = evidence.relevance * (evidence.weights @ probabilities)
        threshold = np.clip(scores.max(), MIN_BEST_PICTURE_SCORE, MIN_PICTURE_SCORE)
        tags = []
        for index in np.flatnonzero(scores >= threshold):
            name = terms[index].name_en if is_english(job) else terms[index].name
            tags.append(Tag(name=name, score=round(float(scores[index]), 3), sources=["picture"]))
        return tags
