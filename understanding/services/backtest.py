"""Runs a backtest from the arguments that the interfaces take, and keeps the last report."""

import time
from datetime import datetime
from pathlib import Path

from understanding.behaviour.backtest_report import BacktestReport
from understanding.errors import UserError
from understanding.store import key_values
from understanding.store.workspace import Workspace
from understanding.tables.times import parse_time

_LAST_REPORT_KEY = "last backtest"


def run_backtest(
    workspace: Workspace, limit: int, since: datetime | str | None, held_out_path: Path | None, request_count: int
) -> BacktestReport:
    """Replay the stored events from `since`, or else score today's lists against the events in `held_out_path`."""
    from understanding.behaviour.backtest import backtest_held_out_events, backtest_stored_events
    from understanding.learning.readers.event_frames import read_impressions

    if limit < 1 or request_count < 1:
        raise UserError(f"A backtest's limit and requests must be at least 1, not {limit} and {request_count}")
    if held_out_path and since:
        raise UserError("A backtest takes either `since`, to replay stored events, or a held-out file, but not both")
    if held_out_path:
        impressions = read_impressions(held_out_path, settings=workspace.settings)
        report = backtest_held_out_events(workspace, impressions, limit, request_count)
    else:
        start_time = parse_time(str(since), workspace.settings.timezone).timestamp() if since else None
        report = backtest_stored_events(workspace, start_time, limit, request_count)
    with workspace.begin_write() as db:
        key_values.set_value(db, _LAST_REPORT_KEY, [time.time(), report.model_dump(mode="json")])
    return report


def load_last_backtest(workspace: Workspace) -> tuple[float, BacktestReport] | None:
    """Return the time and the report of the last backtest, or None if none has run."""
    with workspace.begin_read() as db:
        stored_value = key_values.get_value(db, _LAST_REPORT_KEY)
    return (stored_value[0], BacktestReport.model_validate(stored_value[1])) if stored_value else None
