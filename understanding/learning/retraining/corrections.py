"""Trains a candidate for each task whose labels have changed, and registers those that pass the gate."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, get_args

from sqlalchemy import Connection

from content_models.model_names import SHARED_ENCODER
from content_models.pretrained import get_model_version
from understanding.errors import Conflict, InsufficientDataError
from understanding.learning import promotion
from understanding.learning.evaluations import record_evaluation, select_examples
from understanding.learning.lifecycle import run_lifecycle
from understanding.learning.retraining import labels
from understanding.learning.retraining.adapter_base import get_adapter_base
from understanding.learning.retraining.correction_run import CorrectionRun
from understanding.learning.retraining.labels import RetrainedTask, TrainingProfiles
from understanding.learning.retraining.schedule import DataState, is_retraining_due
from understanding.pipeline.plan import Plan, create_plan
from understanding.profile import Profile
from understanding.store import generated_labels, key_values
from understanding.store.workspace import Workspace
from understanding.taxonomy.classes import get_taxonomy_version
from understanding.taxonomy.files import compute_digest, compute_file_digest


class RetrainingResult(NamedTuple):
    """The outcome of retraining one task. Airflow stores these fields while a candidate waits for approval."""

    task: str
    summary: str
    version: int | None = None
    """The version of the candidate, if it passed the gate and was registered."""
    rival: int | None = None
    """The active version that the candidate was compared with."""
    examples: Sequence[tuple[str, str]] = ()
    """The ids of some items that it would change, each with the change of its class.

    Tags and entities are left out, because they quote the item, and a takedown cannot reach Airflow's database.
    """


def train_candidates(workspace: Workspace, *, force: bool = False) -> list[RetrainingResult]:
    """Retrain each correctable task that has new labels, or with `force` each one. Nothing is promoted."""
    with workspace.acquire_lock("retraining"):
        plan = create_plan(workspace)
        return [_retrain_task(plan, task, force) for task in get_args(RetrainedTask)]


def promote_candidate(workspace: Workspace, result: RetrainingResult, *, approved_by: str | None = None) -> str:
    """Promote the candidate in `result`, and return a summary. Only an approved one replaces a pinned version.

    Approval can take days. If another version has become active meanwhile, the task is marked for retraining instead.
    """
    if result.version is None or result.rival is None:
        return result.summary
    try:
        promotion.promote_retrained_version(
            workspace, result.task, result.version, result.rival, approved_by=approved_by
        )
    except promotion.PinnedVersionError as error:
        return f"{result.task}@{result.version} is not promoted, since {error}"
    except Conflict as conflict:
        with workspace.begin_write() as db:
            key_values.delete_value(db, _get_state_key(result.task))
        return (
            f"{result.task}@{result.version} is not promoted, since {conflict}; "
            "the next run trains and compares a new candidate"
        )
    return f"{result.task}@{result.version} is active"


def _get_state_key(task: str) -> str:
    return f"retrained {task}"


def _retrain_task(plan: Plan, task: RetrainedTask, force: bool) -> RetrainingResult:
    with plan.workspace.begin_read() as db:
        corrected_profiles = labels.load_corrected_profiles(db, task)
        model_labelled_profiles = labels.load_model_labelled_profiles(db, task)
        input_digest = _compute_input_digest(db, plan, task, corrected_profiles, model_labelled_profiles)
        previous_digest = key_values.get_value(db, _get_state_key(task))
        if not (force or is_retraining_due(DataState(input_digest), DataState(previous_digest))):
            return RetrainingResult(task, f"{task}: no correction is new")
        if not corrected_profiles and not model_labelled_profiles:
            return RetrainingResult(task, f"{task} is not trained: there are no corrections")
        training_profiles = TrainingProfiles(
            corrected_profiles,
            labels.exclude_similar_profiles(db, model_labelled_profiles, corrected_profiles),
            labels.load_unlabelled_profiles(db, task),
        )
    try:
        run = _create_run(plan, task, training_profiles)
        run.input_key = input_digest
        result = _train_candidate(plan.workspace, run)
    except InsufficientDataError as error:
        return RetrainingResult(task, f"{task} is not trained: {error}")
    with plan.workspace.begin_write() as db:
        key_values.set_value(db, _get_state_key(task), input_digest)
    return result


def _compute_input_digest(
    db: Connection,
    plan: Plan,
    task: RetrainedTask,
    corrected_profiles: Sequence[Profile],
    model_labelled_profiles: Sequence[Profile],
) -> str:
    """Return a digest of the labels and the default encoder, and of the other inputs of `category`.

    A new base model needs a new category adapter. For the other tasks the digest omits the active model, because
    each promoted candidate would otherwise trigger another run.
    """
    other_inputs: list[object] = [get_model_version(SHARED_ENCODER)]
    if task == "category":
        base_model = get_adapter_base(plan.setup.models[task].directory)
        held_out_path = plan.workspace.settings.held_out_categories
        other_inputs += [base_model.digest, compute_file_digest(held_out_path) if held_out_path else None]
        if taxonomy_path := plan.workspace.settings.taxonomy:
            other_inputs.append(get_taxonomy_version(taxonomy_path))
    if model_labelled_profiles:
        creation_times = generated_labels.list_recent_labels(db, task, labels.MAX_MODEL_LABELLED_ITEMS)
        other_inputs.append([(profile.id, creation_times[profile.id]) for profile in model_labelled_profiles])
    return compute_digest(other_inputs, labels.list_correction_ids(db, task, corrected_profiles))


def _create_run(plan: Plan, task: RetrainedTask, training_profiles: TrainingProfiles) -> CorrectionRun:
    """Return the run for `task`. The imports are deferred because most calls have no corrections to train on."""
    if task == "category":
        from understanding.learning.retraining.category import CategoryRun

        return CategoryRun(plan, training_profiles)
    if task == "quality":
        from understanding.learning.retraining.quality import QualityRun

        return QualityRun(plan, training_profiles)
    from understanding.learning.retraining.spans import SpanRun

    return SpanRun(plan, task, training_profiles)


def _train_candidate(workspace: Workspace, run: CorrectionRun) -> RetrainingResult:
    active = run.active_version
    with TemporaryDirectory() as temporary_directory:
        [outcome] = run_lifecycle(run, Path(temporary_directory))
        scores = outcome.report.summary
        comparison = outcome.report.comparison
        if not outcome.is_promotable:
            record_evaluation(workspace, comparison, active, None)
            return RetrainingResult(active.task, f"{active.task}: the candidate is no better than {active}: {scores}")
        [candidate] = promotion.add_models(workspace, Path(temporary_directory))
    record_evaluation(workspace, comparison, active, candidate.version)
    examples = [
        (item_id, f"{''.join(old_labels)} → {''.join(new_labels)}" if active.task == "category" else "")
        for item_id, old_labels, new_labels in select_examples(comparison)
    ]
    summary = f"{candidate} is better than {active}: {scores}"
    return RetrainingResult(active.task, summary, candidate.version, active.version, examples)
