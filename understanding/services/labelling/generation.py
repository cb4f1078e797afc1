"""Sends the chosen items to the language model, and stores its answers in batches."""

import logging
import math
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import get_args

from understanding.errors import ItemError, Outage, UserError
from understanding.pipeline.plan import Plan, create_plan
from understanding.profile import LabelTask
from understanding.services.editing.corrections import propagate_overrides
from understanding.services.labelling import budget
from understanding.services.labelling.labellers import LABELLER_CLASSES, Document, JsonObject, Labeller
from understanding.services.labelling.language_model import LanguageModel
from understanding.services.labelling.report import LabellingReport
from understanding.services.labelling.selection import select_item_ids
from understanding.settings import LanguageModelSettings
from understanding.store import generated_labels, items, profiles
from understanding.store.filters import Filter
from understanding.store.generated_labels import Answer
from understanding.store.sql import CHUNK_SIZE, split_into_chunks
from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)

LOCK_NAME = "generate-labels"
MIN_BATCH_SIZE = 16
"""A run stops after a batch of at least this many requests of which none had a valid answer."""


def generate_labels(
    workspace: Workspace,
    task: LabelTask,
    limit: int | None = None,
    item_filter: Filter | None = None,
    *,
    deadline: float = math.inf,
) -> LabellingReport:
    """Label up to `limit` items that match `item_filter`, within what is left of `daily_requests`.

    No batch starts after `deadline`, which is a value of `time.monotonic`. Raise `Outage` if the endpoint is unusable.
    The answers received until then are kept.
    """
    _validate_task(task)
    if limit is not None and limit < 0:
        raise UserError(f"limit must be at least 0, not {limit}")
    settings = _get_settings(workspace)
    with workspace.acquire_lock(LOCK_NAME):
        plan = create_plan(workspace)
        labeller = LABELLER_CLASSES[task](task, plan.setup, settings)
        with workspace.begin_read() as db:
            remaining_count = budget.count_remaining_requests(db, settings.daily_requests)
            count = remaining_count if limit is None else min(limit, remaining_count)
            item_ids = select_item_ids(db, labeller, item_filter or Filter(), settings.sources, count) if count else []
        report = LabellingReport(task, remaining_count)
        sent_count = 0
        with closing(LanguageModel(settings)) as language_model:
            for batch_ids in split_into_chunks(item_ids, max(MIN_BATCH_SIZE, 2 * settings.concurrency)):
                if time.monotonic() >= deadline:
                    break
                _label_batch(plan, labeller, language_model, batch_ids, report)
                sent_count += len(batch_ids)
                log.info("Sent %d of %d items for %s", sent_count, len(item_ids), task)
    return report


def generate_scheduled_labels(workspace: Workspace) -> list[LabellingReport]:
    """Divide today's remaining requests, and `task_budget_s`, equally among `scheduled_tasks`."""
    settings = _get_settings(workspace)
    tasks = list(dict.fromkeys(settings.scheduled_tasks))
    reports = []
    for task_index, task in enumerate(tasks):
        with workspace.begin_read() as db:
            remaining_count = budget.count_remaining_requests(db, settings.daily_requests)
        limit = remaining_count // (len(tasks) - task_index)
        deadline = time.monotonic() + workspace.settings.task_budget_s / len(tasks)
        reports.append(generate_labels(workspace, task, limit, deadline=deadline))
    return reports


def discard_labels(workspace: Workspace, task: LabelTask) -> int:
    """Delete all stored answers of `task`, restore the models' outputs in the profiles, and return the count."""
    _validate_task(task)
    discarded_count = 0
    with workspace.acquire_lock(LOCK_NAME):
        plan = create_plan(workspace)
        while True:
            with workspace.begin_write() as db:
                item_ids = generated_labels.delete_answers(db, task, CHUNK_SIZE)
                propagate_overrides(db, plan, item_ids, {task})
            if not item_ids:
                return discarded_count
            discarded_count += len(item_ids)


def _validate_task(task: str) -> None:
    if task not in get_args(LabelTask):
        raise UserError(f"There are no generated labels for {task!r}; the tasks are {', '.join(get_args(LabelTask))}")


def _get_settings(workspace: Workspace) -> LanguageModelSettings:
    if not workspace.settings.language_model:
        raise UserError(
            "No language model is configured; add a [language_model] table with base_url and model to "
            f"{workspace.settings.home / 'settings.toml'}"
        )
    return workspace.settings.language_model


def _label_batch(
    plan: Plan, labeller: Labeller, language_model: LanguageModel, item_ids: Sequence[str], report: LabellingReport
) -> None:
    """Request and store the labels of `item_ids`, and add the outcomes to `report`."""
    settings = _get_settings(plan.workspace)
    # The profiles are read again, so that an item that was taken down since the selection is not sent.
    with plan.workspace.begin_read() as db:
        batch_profiles = list(profiles.load_stored_profiles(db, item_ids))
        items_by_id = items.load_items(db, item_ids)

    def request_label(document: Document) -> JsonObject | ItemError | Outage | None:
        try:
            answer_json = language_model.request_json(labeller.instructions, document, labeller.schema)
            return labeller.parse_answer(answer_json, document)
        except (ItemError, Outage) as error:
            return error

    with ThreadPoolExecutor(settings.concurrency) as executor:
        outcomes = list(executor.map(request_label, map(labeller.build_document, batch_profiles)))

    answers = []
    errors = []
    for profile, outcome in zip(batch_profiles, outcomes, strict=True):
        value = outcome if isinstance(outcome, dict) else None
        if isinstance(outcome, Exception):
            errors.append(outcome)
            report.errors[profile.id] = str(outcome)
        elif value is None:
            report.abstained_ids.append(profile.id)
        else:
            report.labelled_ids.append(profile.id)
        if not isinstance(outcome, Outage):
            answers.append(Answer(items_by_id[profile.id], value))
    _save_answers(plan, labeller, settings.model, answers)
    report.remaining_requests -= len(answers)

    if errors and len(errors) == len(outcomes) and (not answers or len(outcomes) >= MIN_BATCH_SIZE):
        raise Outage(
            f"The language model {settings.model} at {settings.base_url} gave no valid answer to "
            f"{len(outcomes)} requests in a row. The last error: {errors[-1]}"
        )


def _save_answers(plan: Plan, labeller: Labeller, model: str, answers: Sequence[Answer]) -> None:
    with plan.workspace.begin_write() as db:
        budget.record_requests(db, len(answers))
        # An item may have been purged or edited while its request was in progress.
        current_items = items.load_items(db, [answer.item.id for answer in answers]).values()
        current_digests = {item.id: item.compute_content_digest() for item in current_items}
        stored_answers = [
            answer for answer in answers if current_digests.get(answer.item.id) == answer.item.compute_content_digest()
        ]
        generated_labels.save_answers(db, labeller.task, model, labeller.prompt_digest, stored_answers)
        labelled_ids = [answer.item.id for answer in stored_answers if answer.value is not None]
        propagate_overrides(db, plan, labelled_ids, {labeller.task})
