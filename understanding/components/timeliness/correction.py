"""Parses the correction of an item's `ttl_class`."""

from collections.abc import Iterator

from understanding.components.corrections import CorrectionContext, CorrectionRequest, CorrectionValue


def parse_corrections(request: CorrectionRequest, context: CorrectionContext) -> Iterator[CorrectionValue]:
    """Yield `request.ttl_class`, if it is set."""
    if request.ttl_class:
        yield "timeliness", {"ttl_class": request.ttl_class}
