"""Parses an editor's choice of the copy to keep, and the statement that items are not copies."""

from collections.abc import Iterator

from understanding.components.corrections import CorrectionContext, CorrectionRequest, CorrectionValue
from understanding.errors import Message, UserError


def parse_corrections(request: CorrectionRequest, context: CorrectionContext) -> Iterator[CorrectionValue]:
    """Yield the corrections for `request.keep` and `request.not_copy_of`, which need an item with duplicates."""
    if not (request.keep or request.not_copy_of):
        return
    other_ids = set(context.load_group_members()) - {request.id}
    if not other_ids:
        raise UserError(Message("Item %(id)r has no duplicates", id=request.id))
    if unrelated_ids := set(request.not_copy_of) - other_ids:
        raise UserError(
            Message(
                "not_copy_of has %(other_id)r, which is not a duplicate of item %(id)r",
                other_id=min(unrelated_ids),
                id=request.id,
            )
        )
    if request.not_copy_of:
        yield "duplicates", {"not_copy_of": list(dict.fromkeys(request.not_copy_of))}
    if request.keep:
        yield "duplicates", {"keep": True}
