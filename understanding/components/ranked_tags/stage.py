"""Rank an item's final tags from all candidates: text, picture, entity, interest, mapped and source tags."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from content_models.text.keyphrases.patterns import find_dateline_offsets, find_whole_name_spans
from content_models.text.keyphrases.scorers import is_word_model
from content_models.text.tag_ranking.model import TagCandidate, TagRanker, TagRankingInput
from content_models.text.tag_selection.model import load_selection_model
from content_models.text.tag_selection.phrase_filter import PhraseFilter, is_impersonal
from understanding.components.corrections import GENERATED_LABEL_SCORE
from understanding.components.entities.stage import Entities
from understanding.components.interest_tags.stage import InterestTags, get_selection_version
from understanding.components.language.stage import Language, get_language_code, is_chinese_or_english, is_english
from understanding.components.mapped_tags.stage import MappedTags
from understanding.components.ranked_tags.selection import (
    iter_broader_tags,
    merge_vocabulary_tags,
    restore_japanese_spelling,
    select_best_tags,
)
from understanding.components.tags.stage import Tags, TagsOutput, get_entity_spans, merge_tags
from understanding.components.text_stage import LabelSchemaStage, TextStage
from understanding.item import Item
from understanding.pipeline.stage import Job
from understanding.pipeline.tag_rules import TAG_MAP_SCORE
from understanding.profile import MODEL_LABELLED, Profile, Tag
from understanding.taxonomy.vocabulary import load_built_in_vocabulary
from understanding.text.normalise import normalise_text, remove_promotional_tags
from understanding.text.parts import get_text_parts

MAX_CANDIDATES = 40

ENTITY_PRIOR = 0.04
"""The prior of an entity. It is low because the keyphrase model has already scored the entities."""
MAPPED_PRIOR = 0.4
"""The prior of a tag from the `mapped_tags` stage."""
SOURCE_TAG_PRIOR = 0.5
"""The prior of a tag that came with the item."""

UNFILTERED_SOURCES = frozenset({"picture", "face"})
"""The sources of tags that the phrase filter does not judge."""
UNSENT_SOURCES = frozenset({"picture", "face", "mapped", "editor"})
"""The sources of tags that a language model does not see, and that its label therefore does not replace."""


class PhraseThreshold(NamedTuple):
    """The minimum outputs of the ranker and of the phrase filter at which a candidate is accepted."""

    min_ranker_score: float
    min_keep_probability: float


PHRASE_THRESHOLD = PhraseThreshold(0.25, 0.67)
TERM_THRESHOLD = PhraseThreshold(0.1, 0.35)
"""For impersonal prose, such as an abstract or a report, whose technical terms the filter does not know."""
SOURCE_TAG_THRESHOLD = PhraseThreshold(0.0, 0.3)
"""For a tag that came with the item, or its mapping, that is not a hashtag of its title."""


def _collect_entity_scores(job: Job) -> dict[str, float]:
    """Return the highest score of each entity name, except single characters and the places in datelines."""
    scores_by_name: defaultdict[str, float] = defaultdict(float)
    for part in get_text_parts(job):
        dateline_offsets = find_dateline_offsets(part.normalised.text)
        for span in get_entity_spans(job, part):
            if span.end - span.start > 1 and span.start not in dateline_offsets:
                name = part.normalised.text[span.start : span.end]
                scores_by_name[name] = max(span.score, scores_by_name[name])
    return scores_by_name


def collect_entity_types(job: Job) -> dict[str, str]:
    """Return the type of each entity of the job, by its normalised name."""
    return {
        part.normalised.text[span.start : span.end]: span.type
        for part in get_text_parts(job)
        for span in get_entity_spans(job, part)
    }


def _collect_corrected_entity_names(job: Job) -> set[str]:
    entities_output = job.get(Entities)
    entities = entities_output.entities if entities_output else []
    return {normalise_text(entity.text).text for entity in entities if entity.corrected}


def _iter_candidates(job: Job, source_tags: Iterable[str]) -> Iterator[Tag]:
    """Yield the candidates from the earlier stages and from `source_tags`, each with its prior as its score."""
    if tags_output := job.get(Tags):
        yield from tags_output.tags
    if get_language_code(job) != "ja":  # The entity tagger splits Japanese words.
        for name, score in _collect_entity_scores(job).items():
            yield Tag(name=name, score=ENTITY_PRIOR * score, sources=["entity"])
    for name in remove_promotional_tags(source_tags):
        yield Tag(name=name, score=SOURCE_TAG_PRIOR, sources=["editor"])
    if mapped_output := job.get(MappedTags):
        for mapped_tag in mapped_output.tags:
            name = mapped_tag.name_en if is_english(job) else mapped_tag.name
            yield Tag(name=name, score=MAPPED_PRIOR * mapped_tag.score, sources=["mapped"])


def build_ranker_input(job: Job, candidates: Iterable[Tag] | None = None) -> TagRankingInput:
    """Build the ranker's input, for training and for serving. `candidates` defaults to all of the job's."""
    if candidates is None:
        candidates = _iter_candidates(job, job.item.tags)
    parts = get_text_parts(job)
    title = "\n".join(part.normalised.text for part in parts if part.field.is_headline)
    body = "\n".join(part.normalised.text for part in parts if not part.field.is_headline)
    best_tags = merge_tags(candidates)[:MAX_CANDIDATES]
    return TagRankingInput(title, body, [TagCandidate(tag.name, tag.score, tag.sources) for tag in best_tags])


class RankedTags(LabelSchemaStage[TagsOutput]):
    """Score all candidate tags with the `tag-ranking` model, and publish the best as the profile's `tags`."""

    name = "ranked_tags"
    fields = ("title", "body", "tags")
    uses = (*TextStage.uses, Language, Entities, Tags, InterestTags, MappedTags)
    settings = ("max_tags",)
    output = TagsOutput
    corrects = "tags"

    def model(self) -> str:
        label = f"{self.setup.get_model_label('tag-ranking')} {get_selection_version()}"
        if self._defers_to_tag_model():
            label += " deferring"
        if self._has_trained_mapping():
            label += " trained-mapping"
        return f"{label} {self.label_schema.get_vocabulary_version()}".strip()

    def reads(self, item: Item) -> dict[str, str]:
        return self.label_schema.map_tags(item.source, item.tags)

    def _defers_to_tag_model(self) -> bool:
        """Return whether the ranker is the starter while the `tags` model is trained, and so must not rescore it."""
        models = self.setup.models
        return models["tag-ranking"].directory.is_starter and not models["tags"].directory.is_starter

    def _has_trained_mapping(self) -> bool:
        return not self.setup.models["tag-mapping"].directory.is_starter

    def _uses_only_starters(self) -> bool:
        return all(self.setup.models[task].directory.is_starter for task in ("tags", "tag-ranking"))

    def load(self) -> None:
        built_in_vocabulary = load_built_in_vocabulary()
        related_terms = {term for entry in built_in_vocabulary.entries for term in entry.related_keys}
        self.phrase_filter = PhraseFilter(
            load_selection_model(), self.setup.models["tags"].directory, built_in_vocabulary.spellings, related_terms
        )
        self._ranker = TagRanker(self.setup.models["tag-ranking"].directory)
        # Tags from these sources keep their prior. The ranker reads only text, so it cannot score a visual tag.
        self._trusted_sources = {"picture", "face"}
        if self._defers_to_tag_model():
            self._trusted_sources |= {"text", "ocr", "subtitles", "speech"}
            if is_word_model(self.setup.models["tags"].directory):  # it omits the entities that it rejects
                self._trusted_sources.add("entity")

    def run(self, jobs: Sequence[Job]) -> list[TagsOutput]:
        rankings = [(job, *ranking) for job, ranking in zip(jobs, self.rank_candidates(jobs), strict=True)]
        filter_features = [self._compute_filter_features(*ranking) for ranking in rankings]
        return [
            TagsOutput(tags=self._select_tags(*ranking, keep_probabilities))
            for ranking, keep_probabilities in zip(
                rankings, self.phrase_filter.score_phrases(filter_features), strict=True
            )
        ]

    def rank_candidates(self, jobs: Sequence[Job]) -> list[tuple[TagRankingInput, list[float]]]:
        """Return each job's candidates under the vocabulary's names, with the ranker's score of each."""
        ranker_inputs = [self._prepare_input(job) for job in jobs]
        nonempty_inputs = [ranker_input for ranker_input in ranker_inputs if ranker_input.candidates]
        scores_by_input = iter(self._ranker.score_candidates(nonempty_inputs))
        return [
            (ranker_input, next(scores_by_input).tolist() if ranker_input.candidates else [])
            for ranker_input in ranker_inputs
        ]

    def _prepare_input(self, job: Job) -> TagRankingInput:
        tag_map = self.reads(job.item)
        candidates = _iter_candidates(job, [tag for tag in job.item.tags if tag not in tag_map])
        return build_ranker_input(job, self.label_schema.canonicalise_tags(candidates, english=is_english(job)))

    def _compute_filter_features(
        self, job: Job, ranker_input: TagRankingInput, ranker_scores: Sequence[float]
    ) -> np.ndarray:
        """Return a row for each candidate, or no rows if the phrase filter does not apply, as after a trained model."""
        if not (ranker_input.candidates and self._uses_only_starters() and is_chinese_or_english(job)):
            return np.empty(0)
        return self.phrase_filter.compute_features(ranker_input, ranker_scores, collect_entity_types(job))

    def _select_tags(
        self, job: Job, ranker_input: TagRankingInput, ranker_scores: Sequence[float], probabilities: Sequence[float]
    ) -> list[Tag]:
        """Combine the candidates that pass the phrase filter with the vocabulary's tags and their broader tags."""
        english = is_english(job)
        interest_output = job.get(InterestTags)
        vocabulary_tags = [
            Tag(name=name, score=TAG_MAP_SCORE, sources=["mapped"]) for name in self.reads(job.item).values() if name
        ]
        vocabulary_tags += interest_output.tags if interest_output else []
        vocabulary_tags = self.label_schema.canonicalise_tags(vocabulary_tags, english=english)

        rejected_names = self._find_rejected_names(job, ranker_input, ranker_scores, probabilities)
        rejected_names -= {tag.name for tag in vocabulary_tags}
        tags = [
            self._to_scored_tag(candidate, score)
            for candidate, score in zip(ranker_input.candidates, ranker_scores, strict=True)
            if candidate.name not in rejected_names
        ]
        tags = merge_vocabulary_tags(tags, vocabulary_tags, self.label_schema)
        tags = select_best_tags(tags, self.setup.settings.max_tags)
        broader_tags = iter_broader_tags(tags, vocabulary_tags, self.label_schema, english=english)
        tags += self.label_schema.canonicalise_tags(broader_tags, english=english)
        return [restore_japanese_spelling(job, tag) for tag in select_best_tags(tags, self.setup.settings.max_tags)]

    def _find_rejected_names(
        self, job: Job, ranker_input: TagRankingInput, ranker_scores: Sequence[float], probabilities: Sequence[float]
    ) -> set[str]:
        """Return the candidates that the phrase filter's `probabilities` reject. It overrules no editor."""
        if not probabilities:
            return set()
        phrase_threshold = TERM_THRESHOLD if is_impersonal(ranker_input.body) else PHRASE_THRESHOLD
        rejected_names = set()
        for candidate, score, probability in zip(ranker_input.candidates, ranker_scores, probabilities, strict=True):
            is_mapped = "mapped" in candidate.sources
            if is_mapped and (self._has_trained_mapping() or self.label_schema.vocabulary.find_entry(candidate.name)):
                continue
            is_source_tag = (
                is_mapped or "editor" in candidate.sources
            ) and f"#{candidate.name}" not in ranker_input.title
            threshold = SOURCE_TAG_THRESHOLD if is_source_tag else phrase_threshold
            is_accepted = score >= threshold.min_ranker_score and probability >= threshold.min_keep_probability
            if not is_accepted and UNFILTERED_SOURCES.isdisjoint(candidate.sources):
                rejected_names.add(candidate.name)
        # A title's names such as .NET or 《三体》 are neither fragments nor common words, whatever their score.
        whole_names = {ranker_input.title[start:end] for start, end in find_whole_name_spans(ranker_input.title)}
        return rejected_names - whole_names - _collect_corrected_entity_names(job)

    def _to_scored_tag(self, candidate: TagCandidate, ranker_score: float) -> Tag:
        entry = self.label_schema.vocabulary.find_entry(candidate.name)
        score = ranker_score if self._trusted_sources.isdisjoint(candidate.sources) else candidate.prior
        return Tag(
            id=entry.id if entry else None, name=candidate.name, score=round(score, 3), sources=list(candidate.sources)
        )

    def apply_generated_label(self, output: TagsOutput, value: Mapping[str, Any]) -> TagsOutput | None:
        """Replace the tags that came from the texts with those of the label that the vocabulary still allows."""
        label_tags = []
        for name in value["names"]:
            label_tag = Tag(name=name, score=GENERATED_LABEL_SCORE, sources=[MODEL_LABELLED])
            label_tags += self.label_schema.canonicalise_tags([label_tag], english=name.isascii())
        if not label_tags:
            return None
        tags_by_key: dict[str, Tag] = {}
        for tag in (*label_tags, *(tag for tag in output.tags if not UNSENT_SOURCES.isdisjoint(tag.sources))):
            tags_by_key.setdefault(self.label_schema.get_tag_key(tag.name, tag.id), tag)
        best_tags = sorted(tags_by_key.values(), key=lambda tag: -tag.score)
        return TagsOutput(tags=best_tags[: self.setup.settings.max_tags])

    def corrected(self, output: TagsOutput | None, item: Item) -> TagsOutput:
        """Put the tags that editors added first, and drop the ones that they removed."""
        corrections = self.label_schema.get_tag_corrections(item)
        added_tags = [
            Tag(id=correction["id"], name=correction["name"], score=1, sources=["correction"])
            for correction in corrections.values()
            if correction["keep"]
        ]
        model_tags = output.tags if output else []
        uncorrected_tags = [
            tag for tag in model_tags if self.label_schema.get_tag_key(tag.name, tag.id) not in corrections
        ]
        return TagsOutput(tags=[*self.label_schema.canonicalise_tags(added_tags), *uncorrected_tags])

    def publish(self, output: TagsOutput, profile: Profile) -> None:
        profile.tags = output.tags
