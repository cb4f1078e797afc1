"""Parses an editor's decision to quarantine or allow an item."""

from collections.abc import Iterator

from understanding.components.corrections import CorrectionContext, CorrectionRequest, CorrectionValue


def parse_corrections(request: CorrectionRequest, context: CorrectionContext) -> Iterator[CorrectionValue]:
    """Yield the decision in `request.moderation`, with the rules that the item matched when the editor saw it."""
    if request.moderation is None:
        return
    current_moderation = context.stored_profile.moderation
    current_reasons = current_moderation.reasons if current_moderation else []
    # The reasons of an earlier decision may be about an earlier revision.
    reviewed_reasons = [] if current_moderation and current_moderation.is_corrected else current_reasons
    status = request.moderation.status
    default_reasons = current_reasons if status == context.stored_profile.moderation_status else []
    reasons = request.moderation.reasons or default_reasons
    yield "moderation", {"status": status, "reasons": reasons, "reviewed_reasons": reviewed_reasons}
