"""The outcome of one run of `generate-labels`."""

from dataclasses import dataclass, field

from understanding.profile import LabelTask


@dataclass
class LabellingReport:
    """The items that were sent for `task`, by outcome."""

    task: LabelTask
    remaining_requests: int
    """What is left of today's `daily_requests`."""
    labelled_ids: list[str] = field(default_factory=list)
    abstained_ids: list[str] = field(default_factory=list)
    """The items for which the model gave no class or no tags."""
    errors: dict[str, str] = field(default_factory=dict)
    """The cause of each failed request or invalid answer, by item id."""

    def __str__(self) -> str:
        return (
            f"{self.task}: {len(self.labelled_ids):,} items labelled, {len(self.abstained_ids):,} with no label, "
            f"{len(self.errors):,} failed; {self.remaining_requests:,} requests are left today"
        )
