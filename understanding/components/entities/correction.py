"""Parses the corrections of entities."""

from collections.abc import Iterator
from typing import Literal

from understanding.components.corrections import (
    CorrectionContext,
    CorrectionRequest,
    CorrectionValue,
    EntityCorrectionRequest,
)
from understanding.components.entities.span_anchor import SpanAnchor, find_occurrences
from understanding.errors import Message, UserError

_DESCRIPTION_BY_FIELD = {"title": Message("the title"), "body": Message("the body"), None: Message("the title or body")}


def parse_corrections(request: CorrectionRequest, context: CorrectionContext) -> Iterator[CorrectionValue]:
    """Yield an anchored span for each occurrence that `request.entities` refers to."""
    for entity in request.entities:
        fields: list[Literal["title", "body"]] = [entity.field] if entity.field else ["title", "body"]
        anchors = [
            SpanAnchor.from_offsets(field, getattr(context.item, field), start, start + len(entity.text), entity.type)
            for field in fields
            for start in _find_starts(entity, getattr(context.item, field))
        ]
        if not anchors:
            raise UserError(_describe_missing_text(entity))
        for anchor in anchors:
            yield "entities", anchor.model_dump()


def find_superseded_ids(request: CorrectionRequest, context: CorrectionContext) -> list[int]:
    """Return the lost corrections whose text `request` marks again, and which therefore need no more review."""
    marked_texts = {entity.text for entity in request.entities}
    return [
        correction.id
        for correction in context.item.corrections_of("entities")
        if correction.id in context.stored_profile.lost_corrections and correction.value["text"] in marked_texts
    ]


def _describe_missing_text(entity: EntityCorrectionRequest) -> Message:
    values = {"text": entity.text, "field": _DESCRIPTION_BY_FIELD[entity.field]}
    if entity.start is None:
        return Message("%(text)r is not in %(field)s", **values)
    return Message("%(text)r is not at offset %(start)d in %(field)s", start=entity.start, **values)


def _find_starts(entity: EntityCorrectionRequest, field_text: str) -> list[int]:
    if entity.start is None:
        return find_occurrences(entity.text, field_text)
    return [entity.start] if field_text.startswith(entity.text, entity.start) else []
