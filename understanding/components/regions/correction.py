"""Parses the correction of an item's regions."""

from collections.abc import Iterator

from understanding.components.corrections import CorrectionContext, CorrectionRequest, CorrectionValue
from understanding.errors import Message, UserError
from understanding.taxonomy.regions import build_region, resolve_region


def parse_corrections(request: CorrectionRequest, context: CorrectionContext) -> Iterator[CorrectionValue]:
    """Yield the item's whole list of regions. Of `request.regions` and `request.local`, one that is None is kept."""
    if request.regions is None and request.local is None:
        return
    stored_regions = context.stored_profile.regions
    codes = [region.code for region in stored_regions]
    if request.regions is not None:
        codes = list(dict.fromkeys(map(resolve_region, request.regions)))
    if request.local and not codes:
        raise UserError(Message("A local item needs a region"))
    is_local = any(region.local for region in stored_regions) if request.local is None else request.local
    yield "regions", {"regions": [build_region(code, 1, local=is_local).model_dump() for code in codes]}
