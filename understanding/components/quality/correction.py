"""Parses the corrections of quality scores."""

from collections.abc import Iterator

from understanding.components.corrections import CorrectionContext, CorrectionRequest, CorrectionValue


def parse_corrections(request: CorrectionRequest, context: CorrectionContext) -> Iterator[CorrectionValue]:
    """Yield one correction for each label in `request.quality`."""
    for label, applies in request.quality.items():
        yield "quality", {"label": label, "applies": applies}
