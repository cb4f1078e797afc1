"""The regions component: the locations that an item is about, and whether it is only of local interest."""

from collections.abc import Iterator
from datetime import tzinfo
from pathlib import Path

from sqlalchemy import case

from understanding.pipeline.component import Component, DisplayRow, TextFilter
from understanding.profile import Profile
from understanding.store import schema
from understanding.store.filter_fields import BOOLEAN_CHOICES
from understanding.taxonomy.regions import CHINA_CODE, list_enclosing_codes, resolve_region


class RegionFilter(TextFilter):
    """Matches a region by its code or any of its names."""

    def parse_term(self, value: object, timezone: tzinfo) -> str:
        return resolve_region(super().parse_term(value, timezone))


def _list_region_codes(profile: Profile) -> Iterator[str]:
    """Yield the code of each region of `profile`, and of all regions around it."""
    for region in profile.regions:
        yield from list_enclosing_codes(region.code)
        if region.code.isdecimal():
            yield CHINA_CODE


class RegionsComponent(Component):
    """Fills `regions`."""

    stage = "understanding.components.regions.stage:Regions"
    field = "regions"
    filters = (
        RegionFilter(
            "region",
            "A region's code or name. It includes the regions within it. For recommendations, it is the user's region.",
            extract=_list_region_codes,
        ),
        TextFilter(
            "local",
            "Whether the item is only of local interest.",
            extract=lambda profile: [any(region.local for region in profile.regions)],
            choices=BOOLEAN_CHOICES,
            column=case((schema.profiles.c.local_regions.is_(None), "false"), else_="true"),
            true_clause=schema.profiles.c.local_regions.is_not(None),
        ),
    )
    correction = "understanding.components.regions.correction:parse_corrections"
    template = Path(__file__).with_name("panel.html")

    def format_rows(self, profile: Profile) -> Iterator[DisplayRow]:
        descriptions = [
            f"{'/'.join(region.path)} ({region.code}{', local' if region.local else ''})" for region in profile.regions
        ]
        yield "regions", ", ".join(descriptions)
