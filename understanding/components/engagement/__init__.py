"""The engagement component: an item's measured and predicted rates, and the pools that they select."""

from collections.abc import Iterator
from pathlib import Path

from understanding.pipeline.component import Component, DisplayRow, TaskReference, TextFilter
from understanding.profile import Profile
from understanding.store import schema
from understanding.store.profiles import IS_POOL_MEMBER


def _format_measures(values_by_name: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.3g}" for name, value in values_by_name.items())


class EngagementComponent(Component):
    """Has no stage. `understanding.behaviour` computes `behaviour` and `probe` from events."""

    tasks = (
        TaskReference("probe", "understanding.learning.tasks.probe:ProbeTask"),
        TaskReference("clicks", "understanding.learning.tasks.clicks:ClicksTask"),
        TaskReference("fusion", "understanding.learning.tasks.fusion:FusionTask"),
        TaskReference("rating", "understanding.learning.tasks.rating:RatingTask"),
    )
    field = "behaviour"
    filters = (
        TextFilter(
            "pool", "A pool that the settings declare.", column=schema.pools.c.pool, row_condition=IS_POOL_MEMBER
        ),
    )
    template = Path(__file__).with_name("panel.html")

    def format_rows(self, profile: Profile) -> Iterator[DisplayRow]:
        if behaviour := profile.behaviour:
            rates = {name: rate.value for name, rate in behaviour.rates.items()}
            yield "engagement", f"{behaviour.exposures:,} impressions: {_format_measures(rates)}"
        if profile.probe:
            yield "probe", _format_measures(profile.probe.scores)
        if profile.pools:
            yield "pools", ", ".join(profile.pools)
