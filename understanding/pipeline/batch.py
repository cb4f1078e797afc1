"""Runs the stages of a pass on one batch of items, without reading or writing the store."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from pydantic import BaseModel

from content_models.runtime.cache import notify_model_loading, observe_model_loading
from content_models.runtime.worker_threads import raise_if_cancelled
from understanding.errors import Outage, UserError
from understanding.pipeline.assembly import ParsedOutputs, apply_overrides, is_output_unreadable, parse_stored_output
from understanding.pipeline.plan import Plan, get_upstream_stages
from understanding.pipeline.stage import Job, Stage
from understanding.pipeline.stage_errors import run_stage
from understanding.store import queue
from understanding.store.results import StageResult

MAX_ATTEMPTS = 3


@dataclass
class LeasedItem:
    """An item that this worker holds, with its stored results and those computed since."""

    entry: queue.QueueEntry
    job: Job
    results: dict[str, StageResult]
    updated_stages: set[str] = field(default_factory=set)
    parsed_outputs: ParsedOutputs = field(default_factory=dict)


@dataclass
class Batch:
    """The items that go through the stages together, and are committed in one transaction."""

    items: list[LeasedItem]
    model_loading_context: Callable[[], AbstractContextManager] = nullcontext
    """Entered while a stage loads its models."""
    stage_usage: dict[str, tuple[int, float]] = field(default_factory=dict)
    """The item count and the seconds of each stage. Items whose result was already current are not counted."""
    deferred_errors: dict[str, Outage] = field(default_factory=dict)
    """The errors of the items that stay pending, by item id. Those items are removed from `items`."""


class BatchExecutor:
    """Runs each stage whose fingerprint changed on a batch. Thread-safe."""

    def __init__(self, plan: Plan, stages: Sequence[Stage]) -> None:
        self._plan = plan
        self._stages = stages
        self._loaded_stage_names: set[str] = set()
        self._stage_locks = {stage.name: threading.Lock() for stage in stages}

    def run_batch(self, batch: Batch) -> Batch:
        """Compute the new results of the items in `batch`, and return it."""
        with observe_model_loading(batch.model_loading_context):
            return self._run_stages(batch)

    def _run_stages(self, batch: Batch) -> Batch:
        for stage in self._stages:
            stale_items = self._select_stale_items(stage, batch.items)
            if not stale_items:
                continue
            self._load_stage(stage)
            with nullcontext() if stage.concurrent else self._stage_locks[stage.name]:
                raise_if_cancelled()
                start_time = time.monotonic()
                outcomes = run_stage(stage, [leased_item.job for leased_item, _ in stale_items])
            for (leased_item, fingerprint), outcome in zip(stale_items, outcomes, strict=True):
                if isinstance(outcome, Outage):
                    batch.deferred_errors[leased_item.entry.item_id] = outcome
                else:
                    self._record_result(stage, leased_item, fingerprint, outcome)
            batch.items = [item for item in batch.items if item.entry.item_id not in batch.deferred_errors]
            batch.stage_usage[stage.name] = (len(stale_items), time.monotonic() - start_time)
        return batch

    def _select_stale_items(self, stage: Stage, leased_items: list[LeasedItem]) -> list[tuple[LeasedItem, str]]:
        """Return the items that `stage` must run on, with their new fingerprints.

        A stale item that the stage skips, or that has no attempts left, gets its result here.
        """
        stale_items = []
        is_off = bool(stage.off())
        upstream_names = {upstream_stage.name for upstream_stage in get_upstream_stages(stage)}
        for leased_item in leased_items:
            job = leased_item.job
            if stage not in job.stages:
                continue
            stored_result = leased_item.results.get(stage.name)
            fingerprint = self._plan.compute_fingerprint(stage, job.item, leased_item.results)
            is_current = stored_result and stored_result.fingerprint == fingerprint
            if is_current and not is_output_unreadable(stage, stored_result):
                continue
            # A correction gives an output even to a stage that has no result.
            available_names = upstream_names if job.item.has_overrides else upstream_names & leased_item.results.keys()
            for name in available_names - job.outputs.keys():
                upstream_stage = self._plan.stages[name]
                _provide_output(upstream_stage, job, parse_stored_output(upstream_stage, leased_item.results.get(name)))
            lacks_input = any(required_stage.name not in job.outputs for required_stage in stage.needs)
            if is_off or lacks_input or not stage.applies_to(job.item):
                self._record_result(stage, leased_item, fingerprint, None)
            elif leased_item.entry.attempts >= MAX_ATTEMPTS:
                cause = f"its worker died {MAX_ATTEMPTS} times while working on it"
                self._record_result(stage, leased_item, fingerprint, cause)
            else:
                stale_items.append((leased_item, fingerprint))
        return stale_items

    def _load_stage(self, stage: Stage) -> None:
        with self._stage_locks[stage.name]:
            if stage.name in self._loaded_stage_names:
                return
            try:
                with notify_model_loading():
                    stage.load()
            except UserError, Outage:
                raise
            except Exception as error:
                raise Outage(f"Stage {stage.name} cannot start: {error}") from error
            self._loaded_stage_names.add(stage.name)

    def _record_result(
        self, stage: Stage, leased_item: LeasedItem, fingerprint: str, outcome: BaseModel | str | None
    ) -> None:
        """Record `outcome`: the output, the cause of a failure, or None if the stage is skipped."""
        label = self._plan.stage_labels[stage.name]
        if isinstance(outcome, BaseModel):
            output_json = outcome.model_dump_json()
            result = StageResult(fingerprint, "done", label, output=output_json)
            parsed_output = parse_stored_output(stage, result)
            # An unreadable output is requeued, so storing one would make the stage run forever.
            if parsed_output is None:
                cause = f"its output cannot be read back from JSON as {stage.output.__name__}; check it for NaN"
                result = StageResult(fingerprint, "failed", label, error=cause)
            else:
                leased_item.parsed_outputs[stage.name, output_json] = parsed_output
                _provide_output(stage, leased_item.job, outcome)
        else:
            result = StageResult(fingerprint, "failed" if outcome else "skipped", label, error=outcome)
        leased_item.results[stage.name] = result
        leased_item.updated_stages.add(stage.name)


def _provide_output(stage: Stage, job: Job, output: BaseModel | None) -> None:
    """Make `output`, with its generated label and corrections, available to the later stages of `job`."""
    corrected_output = apply_overrides(stage, output, job.item)
    if corrected_output is not None:
        job.outputs[stage.name] = corrected_output
