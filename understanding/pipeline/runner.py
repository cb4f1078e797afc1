"""Runs one pass: leases batches from the queue, runs their stale stages in worker threads, and commits the results."""

import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from sqlalchemy import Connection

from content_models.runtime.machine import get_device, get_thread_count
from content_models.runtime.worker_threads import WorkerThreads
from understanding.errors import InternalError, Outage
from understanding.pipeline.batch import Batch, BatchExecutor, LeasedItem
from understanding.pipeline.commit import commit_results
from understanding.pipeline.plan import Plan
from understanding.pipeline.stage import Job
from understanding.pipeline.takedown import purge_media
from understanding.pipeline.worker import register_worker, release_dead_worker_leases
from understanding.store import activity, items, queue, results, schema
from understanding.store.results import StageFailure

log = logging.getLogger(__name__)

BATCH_ITEMS = {"video": 1, "text": 256}
BATCH_CHARACTERS = 40_000
MAX_WORKER_THREADS = {"video": 16, "text": 4}
"""More threads would only wait for the global interpreter lock."""

type ProgressCallback = Callable[[int], object]
"""Called with the number of rows or items that were finished since the last call."""


def ignore_progress(count: int) -> None:
    """Do nothing. This is the default ProgressCallback."""


@dataclass
class PassReport:
    """What one worker did in one pass."""

    item_count: int = 0
    seconds: float = 0
    stage_item_counts: Counter[str] = field(default_factory=Counter)
    """The items that each stage ran on. Those whose result was already current are not counted."""
    stage_seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    failures: list[StageFailure] = field(default_factory=list)

    def __str__(self) -> str:
        failed_count = len({failure.item_id for failure in self.failures})
        summary = f"{self.item_count:,} items in {self.seconds:.1f} s, {failed_count:,} failed"
        stage_summaries = [
            f"{name} {count:,} in {self.stage_seconds[name]:.1f} s" for name, count in self.stage_item_counts.items()
        ]
        return f"{summary} ({', '.join(stage_summaries)})" if stage_summaries else summary


class PassRunner:
    """Processes the queue of one pass. The calling thread leases and commits, and worker threads run the stages."""

    def __init__(self, plan: Plan, pass_name: str, run_id: str) -> None:
        self._plan = plan
        self._workspace = plan.workspace
        self._pass_name = pass_name
        self._run_id = run_id
        self._stages = [stage for stage in plan.stages.values() if stage.pass_name == pass_name]
        self._executor = BatchExecutor(plan, self._stages)
        self._report = PassReport()
        self._deferred_errors: dict[str, Outage] = {}

    def process_pending(
        self, *, budget_s: float = math.inf, progress: ProgressCallback = ignore_progress
    ) -> PassReport:
        """Process batches until nothing is left to lease or `budget_s` has passed.

        An item that meets a bug of ours or runs out of memory stays leased, so that the rest of the queue is processed.
        Its error is then raised, which returns those items to the queue with no attempt counted.
        """
        start_time = time.monotonic()
        deadline = start_time + budget_s
        with register_worker(self._workspace) as worker_name:
            while batches := self._lease_batches(worker_name, self._get_max_thread_count(), deadline, is_idle=True):
                self._run_in_threads(worker_name, batches, deadline, progress)
            if self._deferred_errors:
                raise self._build_deferred_error()
        with self._workspace.begin_write() as db:
            if self._plan.is_current(db):
                self._plan.switch_spaces(db)
        self._report.seconds = time.monotonic() - start_time
        return self._report

    def _build_deferred_error(self) -> Outage:
        item_id, error = next(iter(self._deferred_errors.items()))
        cause = "A bug in content-understanding" if isinstance(error, InternalError) else "A lack of memory"
        return type(error)(
            f"{cause} left {len(self._deferred_errors):,} item(s) pending in the {self._pass_name} pass. "
            f"On item {item_id!r}, {error}"
        )

    def _get_max_thread_count(self) -> int:
        thread_count = get_thread_count()
        if get_device() == "cuda":
            thread_count += 1  # one thread feeds the GPU while another decodes, even with one core
        elif self._pass_name == "text" and thread_count > 1:
            thread_count += 1  # one thread feeds the encoder while others wait for the interpreter lock or a commit
        return min(MAX_WORKER_THREADS[self._pass_name], thread_count)

    def _run_in_threads(
        self, worker_name: str, first_batches: list[Batch], deadline: float, progress: ProgressCallback
    ) -> None:
        """Start a thread for each of `first_batches`. If that is the maximum, keep them supplied with new batches."""
        with WorkerThreads(len(first_batches)) as threads:
            futures = {threads.submit_task(self._executor.run_batch, batch) for batch in first_batches}
            while futures:
                finished_futures, futures = wait(futures, return_when=FIRST_COMPLETED)
                for future in finished_futures:
                    batch = future.result()
                    self._deferred_errors |= batch.deferred_errors
                    self._commit_batch(worker_name, batch, threads.thread_count)
                    progress(len(batch.items) + len(batch.deferred_errors))
                if threads.thread_count == self._get_max_thread_count():
                    idle_thread_count = threads.thread_count - len(futures)
                    batches = self._lease_batches(worker_name, idle_thread_count, deadline, is_idle=False)
                    futures |= {threads.submit_task(self._executor.run_batch, batch) for batch in batches}

    def _lease_batches(self, worker_name: str, max_count: int, deadline: float, *, is_idle: bool) -> list[Batch]:
        """Lease up to `max_count` batches.

        An item whose worker died is leased alone, and only when the process `is_idle`. So only the item that kills
        its worker runs out of attempts.
        """
        if time.monotonic() >= deadline:
            return []
        batches: list[Batch] = []
        with self._workspace.begin_write() as db:
            if not self._plan.is_current(db):
                if is_idle:
                    log.info("The models or settings have changed; the next run goes on with the new ones")
                return []
            release_dead_worker_leases(db)
            while len(batches) < max_count:
                entries = queue.list_unleased_entries(db, self._pass_name, BATCH_ITEMS[self._pass_name])
                if not entries:
                    break
                if entries[0].attempts:
                    if is_idle and not batches:
                        batch = self._lease_batch(db, worker_name, entries[:1])
                        batch.model_loading_context = partial(self._suspend_attempt, entries[0], worker_name)
                        batches.append(batch)
                    break
                batches.append(self._lease_batch(db, worker_name, [entry for entry in entries if not entry.attempts]))
        return batches

    def _lease_batch(self, db: Connection, worker_name: str, entries: Sequence[queue.QueueEntry]) -> Batch:
        """Lease the first of `entries`, up to BATCH_CHARACTERS of text."""
        jobs_by_entry = {}
        character_count = 0
        for entry, item in zip(entries, items.stream_items(db, [entry.item_id for entry in entries]), strict=True):
            queued_names = entry.stages.split()
            queued_stages = [stage for stage in self._stages if stage.name in queued_names]
            jobs_by_entry[entry] = Job(item, queued_stages, is_backfill=entry.priority == queue.BACKFILL_PRIORITY)
            character_count += len(item.title) + len(item.body)
            if character_count >= BATCH_CHARACTERS:
                break
        item_ids = [entry.item_id for entry in jobs_by_entry]
        queue.lease_entries(db, item_ids, worker_name)
        stored_results = results.load_results(db, item_ids)
        return Batch([LeasedItem(entry, job, stored_results[entry.item_id]) for entry, job in jobs_by_entry.items()])

    @contextmanager
    def _suspend_attempt(self, entry: queue.QueueEntry, worker_name: str) -> Iterator[None]:
        """Leave the item's current attempt uncounted within the block, in which a kill is not the item's fault."""
        update = schema.queue.update().filter_by(item_id=entry.item_id, worker=worker_name, ticket=entry.ticket)
        with self._workspace.begin_write() as db:
            db.execute(update.values(attempts=entry.attempts))
        try:
            yield
        finally:
            with self._workspace.begin_write() as db:
                db.execute(update.values(attempts=entry.attempts + 1))

    def _commit_batch(self, worker_name: str, batch: Batch, thread_count: int) -> None:
        # The threads run at the same time, so a stage is charged its share of the elapsed time.
        stage_usage = {name: (count, seconds / thread_count) for name, (count, seconds) in batch.stage_usage.items()}
        with self._workspace.begin_write() as db:
            failures = commit_results(db, self._plan, self._stages, batch.items, worker_name, self._run_id)
            activity.record_activity(db, stage_usage)
            # An item may have been purged while its covers were being written.
            purged_ids = list(items.load_tombstones(db, [leased_item.entry.item_id for leased_item in batch.items]))
            items.mark_for_purge(db, purged_ids)
        self._report.failures += failures
        self._report.item_count += len(batch.items)
        for name, (count, seconds) in stage_usage.items():
            self._report.stage_item_counts[name] += count
            self._report.stage_seconds[name] += seconds
        purge_media(self._workspace, purged_ids)
