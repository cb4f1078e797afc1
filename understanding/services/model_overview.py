"""Describes the model versions for an operator, and previews the effect of a promotion."""

import re
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from content_models.model_directory import CARD_FILE
from understanding.learning.label_validation import validate_model_labels
from understanding.pipeline.filters import build_filter
from understanding.pipeline.plan import create_plan
from understanding.pipeline.stage import Stage
from understanding.pipeline.task_registry import list_task_names, validate_task_name
from understanding.store import browsing, model_history, models, profiles
from understanding.store.model_history import LabelChange, ModelDecision, ModelEvaluation, StoredEvaluation
from understanding.store.models import ModelVersion
from understanding.store.workspace import Workspace

MAX_LISTED_VERSIONS = 8
"""For each task, besides the active version and the starter."""

type VersionState = Literal["active", "replaced", "rejected", "lost", "candidate", "inactive"]


class VersionSummary(NamedTuple):
    """A model version, or a candidate that lost and so got no version."""

    version: int | None
    state: VersionState
    added_at: float | None
    """None for version 1, which comes with the release."""
    decision: ModelDecision | None
    evaluation: ModelEvaluation | None


class TaskSummary(NamedTuple):
    """A task's versions and losing candidates, newest first."""

    name: str
    is_pinned: bool
    has_starter: bool
    versions: list[VersionSummary]


class PromotionPreview(NamedTuple):
    """What activating a version would process again."""

    stage_names: list[str]
    """The stages that read the model. The stages after them run only where their input changes."""
    item_count: int
    is_upper_bound: bool
    """Whether a stage chooses among the counted items, such as those that have pictures."""


class VersionDetails(NamedTuple):
    """All that is known about one version."""

    summary: VersionSummary
    card_facts: dict[str, str]
    examples: list[tuple[str, LabelChange]]
    """Each change with its item's headline."""


def list_task_summaries(workspace: Workspace) -> list[TaskSummary]:
    """Return every task, starting with those that were trained most recently."""
    with workspace.begin_read() as db:
        pinned_tasks = models.list_pinned_tasks(db)
        summaries = []
        for task in list_task_names():
            *added_versions, starter = _list_version_summaries(db, workspace, task)
            listed_versions = [
                summary
                for index, summary in enumerate(added_versions)
                if index < MAX_LISTED_VERSIONS or summary.state == "active"
            ]
            has_starter = models.get_starter_model(task).config["method"] != models.UNTRAINED_METHOD
            summaries.append(TaskSummary(task, task in pinned_tasks, has_starter, [*listed_versions, starter]))
    return sorted(summaries, key=lambda summary: -(summary.versions[0].added_at or 0))


def load_version_details(workspace: Workspace, task: str, number: int) -> VersionDetails:
    """Return version `number` of `task`, or raise UserError if there is none."""
    validate_task_name(task)
    with workspace.begin_read() as db:
        version = models.get_version(db, workspace.settings, task, number)
        [summary] = [summary for summary in _list_version_summaries(db, workspace, task) if summary.version == number]
        stored_evaluation = _find_evaluation(model_history.list_evaluations(db, task), number)
        label_changes = model_history.load_examples(db, stored_evaluation.id) if stored_evaluation else []
        changed_profiles = profiles.load_stored_profiles(db, [change.item_id for change in label_changes])
        headlines = {profile.id: profile.headline for profile in changed_profiles}
    examples = [(headlines[change.item_id], change) for change in label_changes if change.item_id in headlines]
    return VersionDetails(summary, _read_card_facts(workspace, version), examples)


def preview_promotion(workspace: Workspace, task: str, number: int) -> PromotionPreview:
    """Return what promoting version `number` of `task` would redo, or raise the UserError that would refuse it."""
    current_plan = create_plan(workspace)
    with workspace.begin_write() as db:
        models.promote_version(db, workspace.settings, task, number)
        plan = create_plan(workspace, db)
        validate_model_labels(db, plan.setup, [task])
        db.rollback()
    stages = [
        stage for name, stage in plan.stages.items() if plan.recipe_hashes[name] != current_plan.recipe_hashes[name]
    ]
    kinds = list({kind for stage in stages for kind in stage.kinds})
    # Probing is no stage, and scores every item again.
    item_filter = build_filter() if task == "probe" else build_filter(kind=kinds)
    with workspace.begin_read() as db:
        item_count = browsing.count_matches(db, item_filter, None)
    is_upper_bound = any(type(stage).applies_to is not Stage.applies_to for stage in stages)
    return PromotionPreview([stage.name for stage in stages], item_count, is_upper_bound)


def _list_version_summaries(db: Connection, workspace: Workspace, task: str) -> list[VersionSummary]:
    """Return the versions and the losing candidates of `task`, newest first, and so with version 1 last."""
    stored_evaluations = model_history.list_evaluations(db, task)
    decisions = model_history.load_decisions(db, task)
    addition_times = models.load_addition_times(db, task)
    summaries = [
        VersionSummary(None, "lost", stored.evaluation.evaluated_at, None, stored.evaluation)
        for stored in stored_evaluations
        if stored.version is None
    ]
    for version in models.list_versions(db, workspace.settings, task):
        decision = decisions.get(version.version)
        stored_evaluation = _find_evaluation(stored_evaluations, version.version)
        evaluation = stored_evaluation.evaluation if stored_evaluation else None
        state = _determine_state(version, decision, evaluation)
        summaries.append(
            VersionSummary(version.version, state, addition_times.get(version.version), decision, evaluation)
        )
    return sorted(summaries, key=lambda summary: -(summary.added_at or 0))


def _find_evaluation(stored_evaluations: list[StoredEvaluation], number: int) -> StoredEvaluation | None:
    return next((stored for stored in stored_evaluations if stored.version == number), None)


def _determine_state(
    version: ModelVersion, decision: ModelDecision | None, evaluation: ModelEvaluation | None
) -> VersionState:
    if version.active:
        return "active"
    if decision:
        return "replaced" if decision.is_promoted else "rejected"
    if evaluation:
        return "lost" if evaluation.rejection_reason else "candidate"
    return "replaced" if version.version == models.STARTER_VERSION else "inactive"


def _read_card_facts(workspace: Workspace, version: ModelVersion) -> dict[str, str]:
    """Return the rows of the Markdown table on the model card of an added `version`, without backslash escapes."""
    if version.version == models.STARTER_VERSION:
        return {}
    card_path = workspace.artifacts.fetch_artifact(f"models/{version.directory.path.name}") / CARD_FILE
    if not card_path.exists():
        return {}
    rows = re.findall(r"^\| (.+?) \| (.+) \|$", card_path.read_text("utf-8"), re.MULTILINE)
    return {name: re.sub(r"\\(.)", r"\1", value) for name, value in rows}
