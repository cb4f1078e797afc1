"""Parses the corrections of tags."""

from collections.abc import Iterator

from understanding.components.corrections import CorrectionContext, CorrectionRequest, CorrectionValue
from understanding.errors import Message, UserError
from understanding.tables.cells import parse_tags


def parse_corrections(request: CorrectionRequest, context: CorrectionContext) -> Iterator[CorrectionValue]:
    """Yield `request.remove_tags` and then `request.add_tags`, under their names in the vocabulary."""
    vocabulary = context.label_schema.vocabulary
    for names, is_addition in ((request.remove_tags, False), (request.add_tags, True)):
        for name in _split_names(names, context):
            entry = vocabulary.find_entry(name) or vocabulary.by_id.get(name)
            if is_addition and not context.label_schema.is_tag_allowed(entry):
                if entry:
                    raise UserError(Message("The tag %(name)r is blocked", name=name))
                raise UserError(Message("The tag %(name)r is not in the closed vocabulary", name=name))
            yield (
                "tags",
                {"id": entry.id if entry else None, "name": entry.name if entry else name, "keep": is_addition},
            )


def _split_names(texts: list[str], context: CorrectionContext) -> list[str]:
    """Split and clean `texts` like a feed's cell of tags. A tag of the item or of the vocabulary stays whole."""
    vocabulary = context.label_schema.vocabulary
    item_names = {tag.name for tag in context.stored_profile.tags}
    names = []
    for text in texts:
        is_known = text in item_names or text in vocabulary.by_id or vocabulary.find_entry(text)
        names += [text] if is_known else parse_tags(text)
    return list(dict.fromkeys(names))
