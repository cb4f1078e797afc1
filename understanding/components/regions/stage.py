"""Find the regions that an item is about."""

import hashlib
from collections.abc import Sequence
from functools import cache

from understanding.components.category.stage import Categorise
from understanding.components.entities.stage import Entities
from understanding.components.regions.mentions import MentionFinder
from understanding.components.regions.salience import select_regions
from understanding.components.text_stage import TextStage
from understanding.item import Item
from understanding.pipeline.stage import Job
from understanding.profile import Profile, Record, Region
from understanding.taxonomy.regions import TABLE_PATH
from understanding.text.parts import get_text_parts

_DIGEST_LENGTH = 8


class RegionsOutput(Record):
    """The regions that an item is about, best first."""

    regions: list[Region]


@cache
def _compute_table_digest() -> str:
    return hashlib.sha256(TABLE_PATH.read_bytes()).hexdigest()[:_DIGEST_LENGTH]


class Regions(TextStage[RegionsOutput]):
    """Match the region table in each item's texts. The entities tell a location from a name that contains one."""

    name = "regions"
    uses = (*TextStage.uses, Entities, Categorise)
    output = RegionsOutput
    concurrent = True
    corrects = "regions"

    def model(self) -> str:
        return f"regions-{_compute_table_digest()}"

    def load(self) -> None:
        self._finder = MentionFinder()

    def run(self, jobs: Sequence[Job]) -> list[RegionsOutput]:
        return [RegionsOutput(regions=self._find_regions(job)) for job in jobs]

    def _find_regions(self, job: Job) -> list[Region]:
        parts = get_text_parts(job)
        entities_output = job.get(Entities)
        mentions = self._finder.find_mentions(parts, entities_output.entities if entities_output else ())
        category_output = job.get(Categorise)
        return (
            select_regions(mentions, parts, category_output.category if category_output else None) if mentions else []
        )

    def corrected(self, output: RegionsOutput | None, item: Item) -> RegionsOutput:
        """Replace `output` with the regions of the latest correction."""
        return RegionsOutput(**item.corrections_of(self.corrects)[-1].value)

    def publish(self, output: RegionsOutput, profile: Profile) -> None:
        profile.regions = output.regions
