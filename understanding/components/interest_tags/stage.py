"""Match each item against the team's vocabulary and the built-in one, by meaning and by spelling."""

from collections.abc import Iterator, Sequence
from functools import cache

from content_models.model_directory import CONFIG_FILE, WEIGHTS_FILE
from content_models.model_names import SHARED_ENCODER
from content_models.text.documents import compute_document_vector
from content_models.text.encoder.config import EncoderConfig
from content_models.text.tag_selection.matcher import Evidence, MatchCandidates, MatchQuery
from content_models.text.tag_selection.model import load_selection_model
from understanding.components.category.stage import Categorise
from understanding.components.interest_tags.tag_index import build_tag_index
from understanding.components.language.stage import Language, is_chinese_or_english, is_english
from understanding.components.tags.stage import TagsOutput
from understanding.components.text_stage import LabelSchemaStage, TextStage
from understanding.pipeline.stage import Job
from understanding.profile import Tag
from understanding.taxonomy.files import compute_digest, compute_file_digest
from understanding.taxonomy.vocabulary import BUILT_IN_VOCABULARY_PATH
from understanding.text.parts import EncodedPart, encode_text_parts, to_weighted_document

MEANING_SOURCE = "meaning"
"""The source of a tag that no text of the item mentions."""

MIN_CUSTOM_PROBABILITY = 0.25
MIN_BEST_CUSTOM_PROBABILITY = 0.05
"""The threshold for the best tag of the team's vocabulary."""
MIN_BEST_CLOSED_PROBABILITY = 0.01
"""The same if the vocabulary is closed, where the item would otherwise have no tag."""
MIN_CUSTOM_SCORE = 0.05
"""The floor of the score of such a tag, which is the least that `RankedTags` publishes."""
HEADLINE_MENTION_PROBABILITY = 0.35
"""The minimum for a tag of the team's vocabulary that a headline mentions."""
MIN_BUILT_IN_PROBABILITY = 0.6
"""It is higher than the team's thresholds, because the team has not asked for these tags. A built-in tag must also be
near the item in meaning, since a long text mentions many things in passing."""
BUILT_IN_WEIGHT = 0.35
"""A built-in tag's score is its probability times this, so that it follows the item's own main phrases."""


@cache
def get_selection_version() -> str:
    """Return a version that covers the selection model, its encoder and the built-in vocabulary.

    Every `Plan` calls this, so it hashes the bytes of the model's large config instead of parsing it.
    """
    model_path = load_selection_model().directory.path
    paths = (model_path / CONFIG_FILE, model_path / WEIGHTS_FILE, BUILT_IN_VOCABULARY_PATH)
    return compute_digest(EncoderConfig(SHARED_ENCODER).fingerprint, *map(compute_file_digest, paths))


class InterestTags(LabelSchemaStage[TagsOutput]):
    """Find the vocabulary tags that fit each item. It reads the shared encoder pass, and encodes no text of an item."""

    name = "interest_tags"
    uses = (*TextStage.uses, Language, Categorise)
    output = TagsOutput
    published = False

    def model(self) -> str:
        return f"{get_selection_version()} {self.label_schema.get_vocabulary_version()}".strip()

    def load(self) -> None:
        self._encoder_name = load_selection_model().directory.encoder
        self.entries, self._custom_count, self.matcher = build_tag_index(
            self.label_schema.taxonomy, self.label_schema.vocabulary, is_closed=self.setup.settings.closed_tags
        )

    def build_query(self, job: Job, parts: Sequence[EncodedPart]) -> MatchQuery:
        """Build the matcher's input, for calibration and for serving. `parts` must not be empty."""
        query = MatchQuery(
            passages=[passage for _, passage in parts],
            headline_flags=[part.field.is_headline for part, _ in parts],
            vector=compute_document_vector(to_weighted_document(parts)),
        )
        category_output = job.get(Categorise)
        if not category_output or not category_output.category:
            return query
        category = self.label_schema.resolve_category(category_output.category)
        return query._replace(category=category.path[0], category_score=category.score)

    def run(self, jobs: Sequence[Job]) -> list[TagsOutput]:
        documents = list(zip(jobs, encode_text_parts(jobs, self._encoder_name), strict=True))
        queries = [self.build_query(job, parts) for job, parts in documents if parts]
        candidates_by_query = self.matcher.find_candidates(queries)
        matches = zip(candidates_by_query, self.matcher.score_candidates(candidates_by_query), strict=True)
        return [
            TagsOutput(tags=list(self._select_tags(job, parts, *next(matches))) if parts else [])
            for job, parts in documents
        ]

    def _select_tags(
        self, job: Job, parts: Sequence[EncodedPart], candidates: MatchCandidates, probabilities: Sequence[float]
    ) -> Iterator[Tag]:
        """Yield the tags that reach their threshold, by descending probability."""
        matches = zip(probabilities, candidates.tag_indices, candidates.evidence, candidates.are_near, strict=True)
        is_closed = self.setup.settings.closed_tags
        min_custom_probability = MIN_BEST_CLOSED_PROBABILITY if is_closed else MIN_BEST_CUSTOM_PROBABILITY
        for probability, tag_index, evidence, is_near in sorted(matches, key=lambda match: -match[0]):
            entry = self.entries[tag_index]
            if tag_index < self._custom_count:
                if any(parts[index][0].field.is_headline for index in evidence.passage_indices):
                    probability = max(probability, HEADLINE_MENTION_PROBABILITY)
                if probability >= min_custom_probability:
                    yield _build_tag(entry.name, max(probability, MIN_CUSTOM_SCORE), evidence, parts)
                min_custom_probability = MIN_CUSTOM_PROBABILITY
            elif probability >= MIN_BUILT_IN_PROBABILITY and is_near and is_chinese_or_english(job):
                name = self.label_schema.get_built_in_name(entry, english=is_english(job))
                yield _build_tag(name, BUILT_IN_WEIGHT * probability, evidence, parts)


def _build_tag(name: str, score: float, evidence: Evidence, parts: Sequence[EncodedPart]) -> Tag:
    sources = list(dict.fromkeys(parts[index][0].field.source for index in evidence.passage_indices))
    return Tag(name=name, score=round(score, 3), sources=sources or [MEANING_SOURCE])
