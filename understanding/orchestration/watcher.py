"""Poll for due work, and print it for the triggerer: python -m understanding.orchestration.watcher BINDING_JSON.

Each output line is a JSON object that maps the name of a DAG to the reason to start it. The process ends when its
standard input closes.
"""

import json
import logging
import select
import sys
import time
from collections.abc import Mapping, Sequence

from understanding.errors import Outage, UserError
from understanding.orchestration.binding import WorkspaceBinding, open_workspace
from understanding.orchestration.dag_config import SCHEDULE_KEYS_BY_DAG, list_watched_dags
from understanding.services import due_work
from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)

POLL_INTERVALS_S = {"ingest": 1, "profiles": 1}
DEFAULT_POLL_INTERVAL_S = 10
MAX_POLL_DUTY_CYCLE = 0.05
"""A check that takes long, as that of a large inbox does, is repeated less often."""
REPEAT_INTERVAL_S = 60
"""A reason that still holds, because its run failed or has not started, is reported again after this time."""
MAX_REASON_LENGTH = 500


class WorkWatcher:
    """Finds the due work of the workspace of `binding`, which it opens again whenever the settings change."""

    def __init__(self, binding: WorkspaceBinding) -> None:
        self._binding = binding
        self._workspace: Workspace | None = None
        self._report_times: dict[tuple[str, str], float] = {}
        self._next_check_times: dict[str, float] = {}
        self._logged_error_types: set[type[Exception]] = set()

    def find_reasons(self) -> dict[str, list[str]]:
        """Return the reasons to start the DAGs whose check is due. An error is a reason, so that a task reports it."""
        try:
            if not self._workspace or self._workspace.is_outdated:
                self._workspace = open_workspace(self._binding)
        except Exception as error:
            reason = self._describe_error(error)
            return {dag_name: [reason] for dag_name in SCHEDULE_KEYS_BY_DAG}
        reasons_by_dag = {}
        for dag_name in list_watched_dags(self._workspace.settings):
            start_time = time.monotonic()
            if start_time < self._next_check_times.get(dag_name, 0):
                continue
            try:
                reasons_by_dag[dag_name] = due_work.find_reasons(self._workspace, dag_name)
            except Exception as error:  # If it ended the watcher, no other DAG would start either.
                reasons_by_dag[dag_name] = [self._describe_error(error)]
            min_interval_s = min((time.monotonic() - start_time) / MAX_POLL_DUTY_CYCLE, REPEAT_INTERVAL_S)
            interval_s = max(POLL_INTERVALS_S.get(dag_name, DEFAULT_POLL_INTERVAL_S), min_interval_s)
            self._next_check_times[dag_name] = start_time + interval_s
        return reasons_by_dag

    def _describe_error(self, error: Exception) -> str:
        """Return the reason for `error`. An unexpected exception is logged, once for each type."""
        if isinstance(error, Outage | UserError | OSError):
            return str(error)
        if type(error) not in self._logged_error_types:
            self._logged_error_types.add(type(error))
            log.error("The check for due work failed", exc_info=error)
        return f"the check for due work failed with {type(error).__name__}"

    def select_unreported(self, reasons_by_dag: Mapping[str, Sequence[str]]) -> dict[str, str]:
        """Return one reason for each DAG that has any which was not returned within REPEAT_INTERVAL_S."""
        now = time.monotonic()
        self._report_times = {
            key: reported_at for key, reported_at in self._report_times.items() if now - reported_at < REPEAT_INTERVAL_S
        }
        new_reasons: dict[str, str] = {}
        for dag_name, reasons in reasons_by_dag.items():
            for reason in reasons:
                if (dag_name, reason) not in self._report_times:
                    self._report_times[dag_name, reason] = now
                    new_reasons.setdefault(dag_name, reason[:MAX_REASON_LENGTH])
        return new_reasons


def main() -> None:
    """Print the unreported work after each poll."""
    watcher = WorkWatcher(json.loads(sys.argv[1]))
    while True:
        if new_reasons := watcher.select_unreported(watcher.find_reasons()):
            print(json.dumps(new_reasons), flush=True)
        readable_files, _, _ = select.select([sys.stdin], [], [], min(POLL_INTERVALS_S.values()))
        if readable_files:
            return


if __name__ == "__main__":
    main()
