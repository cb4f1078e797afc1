"""Computes the profiles of items that are not in the store, while their callers wait."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from understanding.item import Item
from understanding.pipeline import PASSES
from understanding.pipeline.assembly import assemble_unstored_profile
from understanding.pipeline.batch import Batch, BatchExecutor, LeasedItem
from understanding.pipeline.plan import Plan
from understanding.pipeline.runner import BATCH_CHARACTERS, BATCH_ITEMS
from understanding.pipeline.stage import Job
from understanding.profile import Profile
from understanding.store import queue


class _PassBatcher:
    """Runs one pass in its own thread. The items that arrive during a batch form the next one."""

    def __init__(self, plan: Plan, pass_name: str) -> None:
        self._stages = [stage for stage in plan.stages.values() if stage.pass_name == pass_name]
        self._executor = BatchExecutor(plan, self._stages)
        self._max_item_count = BATCH_ITEMS[pass_name]
        self._requests: deque[tuple[LeasedItem, Future[None]]] = deque()
        # One long-lived thread keeps its inference requests and its decoder process, which are thread-local.
        self._thread_pool = ThreadPoolExecutor(1, f"online-{pass_name}")

    def run_stages(self, leased_item: LeasedItem) -> None:
        """Add the results of those stages of the pass that `leased_item.entry` names to `leased_item.results`."""
        stage_names = leased_item.entry.stages.split()
        stages = [stage for stage in self._stages if stage.name in stage_names]
        if not stages:
            return
        leased_item.job = Job(leased_item.job.item, stages)
        future: Future[None] = Future()
        self._requests.append((leased_item, future))
        self._thread_pool.submit(self._run_next_batch)
        future.result()

    def _run_next_batch(self) -> None:
        requests: list[tuple[LeasedItem, Future[None]]] = []
        character_count = 0
        while self._requests and len(requests) < self._max_item_count and character_count < BATCH_CHARACTERS:
            requests.append(self._requests.popleft())
            item = requests[-1][0].job.item
            character_count += len(item.title) + len(item.body)
        if not requests:
            return
        try:
            batch = self._executor.run_batch(Batch([leased_item for leased_item, _ in requests]))
        except BaseException as error:
            for _, future in requests:
                future.set_exception(error)
            return
        for leased_item, future in requests:
            if deferred_error := batch.deferred_errors.get(leased_item.entry.item_id):
                future.set_exception(deferred_error)
            else:
                future.set_result(None)


class OnlinePipeline:
    """Keeps the stages of `plan` loaded. Thread-safe. Each pass has a thread, so no text waits for a video."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._batchers = [_PassBatcher(plan, pass_name) for pass_name in PASSES]

    def compute_profile(self, item: Item) -> Profile:
        """Return the profile that the queue's workers would store for `item`, whose id no concurrent call may have."""
        entry = queue.QueueEntry(item.id, "", "", queue.FRESH_PRIORITY, 0, "")
        entry = self.plan.assign_stages(entry, self.plan.find_affected_stages(self.plan.stages, item))
        leased_item = LeasedItem(entry, Job(item, ()), {})
        for batcher in self._batchers:
            batcher.run_stages(leased_item)
        return assemble_unstored_profile(self.plan, item, leased_item.results, leased_item.parsed_outputs)
