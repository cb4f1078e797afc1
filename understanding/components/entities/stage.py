"""Find the named entities in an item's title, body and topic text, with offsets into the original texts."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from content_models.text.entities.lexicon import EntityLexicon
from content_models.text.entities.model import EntityTagger, Span, remove_overlaps
from content_models.text.foreign_names import find_name_start
from content_models.text.passage import Passage
from understanding.components.corrections import GENERATED_LABEL_SCORE
from understanding.components.entities.lexicon import BLOCKED_TYPE, get_lexicon_version, load_entity_lexicon
from understanding.components.entities.span_anchor import SpanAnchor
from understanding.components.screen_text.stage import TOPIC_FIELD
from understanding.components.subtitles.stage import EMBEDDED_TITLE_FIELD
from understanding.components.text_stage import TextStage
from understanding.item import Item
from understanding.pipeline.stage import Job
from understanding.profile import Entity, Profile, Record
from understanding.taxonomy.files import compute_digest
from understanding.text.normalise import fold_text
from understanding.text.parts import TextPart, encode_text_parts

MIN_SCORE = 0.5
"""The model's spans with a lower score are dropped."""
SURNAME_VOTE_WEIGHT = 3
"""How many times a person's full name counts towards the type of the surname alone."""
_FIELD_ORDER = ("title", "body", TOPIC_FIELD.name, EMBEDDED_TITLE_FIELD.name)


class EntitiesOutput(Record):
    """An item's entity mentions, in text order."""

    entities: list[Entity]


def _unify_types(entities: Sequence[Entity]) -> None:
    """Give all mentions of a name the same type, in place, by a vote that is weighted by score."""
    votes_by_name: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    for entity in entities:
        votes_by_name[entity.text][entity.type] += entity.score
        surname = re.split("[ ·]", entity.text)[-1]
        if entity.type == "person" and surname != entity.text:
            votes_by_name[surname]["person"] += SURNAME_VOTE_WEIGHT * entity.score
    for entity in entities:
        votes = votes_by_name[entity.text]
        entity.type = max(votes, key=lambda entity_type: votes[entity_type])


def _complete_names(spans: Sequence[Span], passage: Passage) -> list[Span]:
    """Extend each foreign name in `spans` to its first character, but not into the span before it."""
    completed_spans: list[Span] = []
    for span in spans:
        previous_end = completed_spans[-1].end if completed_spans else 0
        completed_spans.append(span._replace(start=max(previous_end, find_name_start(passage, span.start, span.end))))
    return completed_spans


def _to_entity(span: Span, part: TextPart) -> Entity:
    """Convert `span`, whose offsets are in the normalised text of `part`, to an entity in the original text."""
    start, end = part.normalised.to_original_span(span.start, span.end)
    return Entity.model_validate(
        {
            "text": part.original[start:end],
            "type": span.type,
            "field": part.field.name,
            "start": start,
            "end": end,
            "score": round(span.score, 3),
        }
    )


class Entities(TextStage[EntitiesOutput]):
    """Tag entities with the active model, the `entity_lexicon` file, and the names that editors have reviewed."""

    name = "entities"
    output = EntitiesOutput
    concurrent = True
    corrects = "entities"

    def model(self) -> str:
        lexicon_version = get_lexicon_version(self.setup.settings.entity_lexicon)
        return f"{self.setup.get_model_label('entities')} {lexicon_version}".strip()

    def watches(self) -> str:
        return compute_digest(sorted(self.setup.decided_names.items()))

    def reads(self, item: Item) -> dict[str, str]:
        """Return the reviewed names that `item` may contain: all of them for a video, whose screen text is unknown."""
        types_by_name = self.setup.decided_names
        if not types_by_name or item.kind == "video":
            return dict(types_by_name)
        folded_text = fold_text(f"{item.title}\n{item.body}")
        return {name: entity_type for name, entity_type in types_by_name.items() if name in folded_text}

    def load(self) -> None:
        model_directory = self.setup.models["entities"].directory
        model_terms = model_directory.config.get("terms")
        self._encoder_name = model_directory.encoder
        self._tagger = EntityTagger(model_directory) if model_terms is None else EntityLexicon(model_terms)
        reviewed_terms = {name: (entity_type, 1.0) for name, entity_type in self.setup.decided_names.items()}
        self._lexicon = EntityLexicon(load_entity_lexicon(self.setup.settings.entity_lexicon) | reviewed_terms)

    def run(self, jobs: Sequence[Job]) -> list[EntitiesOutput]:
        documents = [
            [(part, passage) for part, passage in parts if not (part.field.is_spoken or part.field.is_illustration)]
            for parts in encode_text_parts(jobs, self._encoder_name)
        ]
        passages = [passage for document in documents for _, passage in document]
        spans_by_passage = iter(self._tagger.find_entities(passages))
        outputs = []
        for document in documents:
            entities = []
            for part, passage in document:
                spans = self._merge_with_lexicon(next(spans_by_passage), passage)
                entities += [_to_entity(span, part) for span in spans]
            _unify_types(entities)
            outputs.append(EntitiesOutput(entities=entities))
        return outputs

    def _merge_with_lexicon(self, model_spans: Sequence[Span], passage: Passage) -> list[Span]:
        """Merge `model_spans` with the lexicon's matches in `passage`, and drop blocked names.

        Of two overlapping spans, the earlier is kept, then the longer, and then the lexicon's.
        """
        lexicon_spans = self._lexicon.match_entities(passage.text, passage.words) if self._lexicon.terms else []
        confident_spans = _complete_names([span for span in model_spans if span.score >= MIN_SCORE], passage)
        return [span for span in remove_overlaps([*lexicon_spans, *confident_spans]) if span.type != BLOCKED_TYPE]

    def apply_generated_label(self, output: EntitiesOutput, value: Mapping[str, Any]) -> EntitiesOutput:
        """Replace the entities of the requested types in the text that was sent. The lexicon outranks the label."""
        lexicon_names = self._lexicon_names
        entities = [entity for entity in output.entities if fold_text(entity.text) in lexicon_names]
        label_entities = [
            Entity(**span, score=GENERATED_LABEL_SCORE)
            for span in value["spans"]
            if fold_text(span["text"]) not in lexicon_names
        ]
        uncovered_entities = [
            entity
            for entity in output.entities
            if entity.type not in value["types"] or entity.end > value["lengths"].get(entity.field, 0)
        ]
        for lower_ranked_entities in (label_entities, uncovered_entities):
            offsets = {(entity.field, offset) for entity in entities for offset in range(entity.start, entity.end)}
            entities += [
                entity
                for entity in lower_ranked_entities
                if offsets.isdisjoint((entity.field, offset) for offset in range(entity.start, entity.end))
            ]
        entities.sort(key=lambda entity: (_FIELD_ORDER.index(entity.field), entity.start))
        return EntitiesOutput(entities=entities)

    @cached_property
    def _lexicon_names(self) -> set[str]:
        """The folded names in the `entity_lexicon` file, and those that editors have reviewed."""
        return {*load_entity_lexicon(self.setup.settings.entity_lexicon), *self.setup.decided_names}

    def corrected(self, output: EntitiesOutput | None, item: Item) -> EntitiesOutput:
        """Apply the corrections in order. Each corrected span replaces every entity that it overlaps."""
        entities = output.entities if output else []
        for correction in item.corrections_of(self.corrects):
            anchor = SpanAnchor(**correction.value)
            start = anchor.find_start(getattr(item, anchor.field))
            if start is None:
                continue
            end = start + len(anchor.text)
            entities = [
                entity
                for entity in entities
                if entity.field != anchor.field or entity.end <= start or entity.start >= end
            ]
            if anchor.type != BLOCKED_TYPE:
                corrected_entity = Entity(
                    text=anchor.text,
                    type=anchor.type,
                    field=anchor.field,
                    start=start,
                    end=end,
                    score=1,
                    corrected=True,
                )
                entities.append(corrected_entity)
        entities = sorted(entities, key=lambda entity: (_FIELD_ORDER.index(entity.field), entity.start))
        return EntitiesOutput(entities=entities)

    def lost(self, item: Item) -> list[int]:
        """Return the ids of the corrections whose span is gone, except those that only removed an entity."""
        lost_ids = []
        for correction in item.corrections_of(self.corrects):
            anchor = SpanAnchor(**correction.value)
            if anchor.type != BLOCKED_TYPE and anchor.find_start(getattr(item, anchor.field)) is None:
                lost_ids.append(correction.id)
        return lost_ids

    def publish(self, output: EntitiesOutput, profile: Profile) -> None:
        """Publish the mentions whose offsets still match the text, which an edit changes before the stage runs."""
        texts = profile.get_text_fields()
        profile.entities = [
            entity for entity in output.entities if texts[entity.field][entity.start : entity.end] == entity.text
        ]
