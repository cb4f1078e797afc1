"""Turn an item's quality scores into a moderation status, by the rules in the settings."""

from collections.abc import Sequence

from sqlalchemy import Connection

from understanding.components.quality.stage import Quality
from understanding.item import Item
from understanding.pipeline.stage import Job, Stage
from understanding.profile import Moderation, Profile, QualityScores
from understanding.serving_settings import ModerationRuleSettings
from understanding.store.visibility import find_quarantined_ids


class ModerationOutput(Moderation):
    """The profile's `moderation`."""

    lost_correction_id: int | None = None
    """An editor's `allowed` that an edit of the item has outdated."""


def matches_rule(rule: ModerationRuleSettings, item: Item, quality: QualityScores) -> bool:
    """Return whether `rule` quarantines `item`, whose scores are `quality`."""
    is_in_scope = (
        rule.enabled
        and (rule.source is None or item.source in rule.source)
        and item.source not in (rule.exempt_sources or ())
        and item.author not in (rule.exempt_authors or ())
    )
    return (
        is_in_scope
        and all(getattr(quality, label) >= min_score for label, min_score in rule.min.items())
        and (not rule.contact_details or bool(quality.contact_details))
        and (not rule.video_defects or any(defect in quality.video_defects for defect in rule.video_defects))
    )


class Moderate(Stage[ModerationOutput]):
    """Quarantine an item that matches any of the `moderation` rules."""

    name = "moderation"
    fields = ("source", "author")
    needs = (Quality,)
    settings = ("moderation",)
    output = ModerationOutput
    concurrent = True
    corrects = "moderation"

    def run(self, jobs: Sequence[Job]) -> list[ModerationOutput]:
        return [self._apply_rules(job.item, job[Quality]) for job in jobs]

    def _apply_rules(self, item: Item, quality: QualityScores) -> ModerationOutput:
        reasons = [name for name, rule in self.setup.settings.moderation.items() if matches_rule(rule, item, quality)]
        return ModerationOutput(status="quarantined" if reasons else "allowed", reasons=reasons, source=quality.source)

    def corrected(self, output: ModerationOutput | None, item: Item) -> ModerationOutput:
        """Return the latest decision, unless it allows an item that was then edited and matches a further rule.

        Without that exception, an author could replace an allowed article with a scam.
        """
        corrections = item.corrections_of(self.corrects)
        decision = corrections[-1]
        if output and decision.value["status"] == "allowed" and decision.revision != item.revision:
            reviews = [correction.value for correction in corrections if correction.revision == decision.revision]
            reviewed_reasons = {reason for review in reviews for reason in review["reviewed_reasons"]}
            if not reviewed_reasons.issuperset(output.reasons):
                return output.model_copy(update={"lost_correction_id": decision.id})
        return ModerationOutput(status=decision.value["status"], reasons=decision.value["reasons"], source="correction")

    def publish(self, output: ModerationOutput, profile: Profile) -> None:
        profile.moderation = Moderation(status=output.status, reasons=output.reasons, source=output.source)
        if output.lost_correction_id:
            profile.lost_corrections.append(output.lost_correction_id)

    def complete_profiles(self, db: Connection, new_profiles: Sequence[Profile]) -> None:
        """Keep the quarantine of an item that has no status because a stage failed."""
        failed_profiles = {profile.id: profile for profile in new_profiles if profile.errors and not profile.moderation}
        for item_id in find_quarantined_ids(db, failed_profiles):
            failed_profiles[item_id].moderation = Moderation(status="quarantined", source="previous")
