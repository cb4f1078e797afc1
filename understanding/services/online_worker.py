"""The online worker: it keeps the text models loaded, and processes a few new items as soon as they are queued.

It leases from the same queue as the Airflow tasks. Videos, backfill and large deliveries are left to the profiles DAG,
which also updates the indexes and the probe scores for this worker's items.
"""

import logging
import time
from functools import partial

from understanding.pipeline.plan import Plan, create_plan
from understanding.pipeline.runner import PassRunner
from understanding.services import due_work
from understanding.services.analysis import Analyzer
from understanding.store import queue
from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)

PASS_NAME = "text"
POLL_INTERVAL_S = 0.1
IDLE_POLL_INTERVAL_S = 2
"""While the DAGs have work that this worker leaves to them."""
MAX_WAITING_ITEMS = 200
LEASE_PERIOD_S = 0.2
"""No batch is leased after this time without checking the queue again."""
WARM_UP_ROW = {"title": "央行宣布降息", "body": "The rate falls."}
"""Analysing it loads the models."""


def process_new_items() -> None:
    """Process new items until the settings or the active models change."""
    plan = _wait_for_current_plan()
    workspace = plan.workspace
    runner = PassRunner(plan, PASS_NAME, time.strftime("online__%Y-%m-%dT%H:%M:%SZ", time.gmtime()))
    Analyzer(workspace).analyze_row(WARM_UP_ROW, None)
    log.info("The online worker is ready")
    while not workspace.is_outdated:
        with workspace.begin_read() as db:
            if not plan.is_current(db):
                return
            entries = queue.list_unleased_entries(db, PASS_NAME, MAX_WAITING_ITEMS + 1)
        fresh_count = sum(entry.priority == queue.FRESH_PRIORITY for entry in entries)
        # An item that has an attempt may have killed its worker.
        if 0 < fresh_count <= MAX_WAITING_ITEMS and not entries[0].attempts:
            runner.process_pending(budget_s=LEASE_PERIOD_S, progress=partial(due_work.add_online_items, workspace))
        else:
            time.sleep(IDLE_POLL_INTERVAL_S if entries else POLL_INTERVAL_S)


def _wait_for_current_plan() -> Plan:
    """Wait until ingestion has queued the backfill of any changed settings. Until then nothing can be leased."""
    while True:
        plan = create_plan(Workspace(create=False))
        with plan.workspace.begin_read() as db:
            if plan.is_current(db):
                return plan
        plan.workspace.close()
        time.sleep(IDLE_POLL_INTERVAL_S)
