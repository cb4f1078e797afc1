"""Select the partitions to read: those of a range that the user gives, or those that are due."""

import re
from datetime import UTC, datetime, time, timedelta
from itertools import islice
from typing import TypedDict

from understanding.errors import UserError
from understanding.feed.partitions import Partition, SourceTemplate
from understanding.store import key_values
from understanding.store.workspace import Workspace
from understanding.tables.times import parse_time

MAX_RANGE_PARTITIONS = 10_000
FILE_LOOKBACK = timedelta(days=3)
"""A scheduled read lists the partitions from this long before the previous read, for files that are delivered late."""
QUERY_LOOKBACK = timedelta(hours=1)
"""The same for a query, whose rows can be committed late. It is shorter, because each read fetches every row."""
_DATE = re.compile(r"\d{8}|\d{4}\D\d\d?\D\d\d?日?")


class TimeRange(TypedDict):
    """Two times, both inclusive. One with no offset is in the source's time zone, and a date covers its whole day."""

    since: str
    until: str | None
    """None is the present."""


def list_range_partitions(workspace: Workspace, source_name: str, time_range: TimeRange) -> list[Partition]:
    """Return the partitions of the source that overlap `time_range` and have started."""
    if not workspace.settings.get_source_settings(source_name).is_partitioned:
        raise UserError(f"A time range needs a template, such as {{{{ ds }}}}, in the path or query of {source_name}")
    template = SourceTemplate(workspace.settings, source_name)
    since = parse_time(time_range["since"], template.timezone)
    until = datetime.now(UTC)
    if until_text := time_range["until"]:
        range_end = parse_time(until_text, template.timezone).astimezone(template.timezone)
        if _DATE.fullmatch(until_text.strip()):
            range_end = datetime.combine(range_end, time.max, template.timezone)
        until = min(until, range_end)
    if since > until:
        raise UserError(f"The range starts at {since.isoformat()}, which is in the future or after its end")
    partitions = list(islice(template.iterate_partitions(since, until), MAX_RANGE_PARTITIONS + 1))
    if len(partitions) > MAX_RANGE_PARTITIONS:
        raise UserError(f"The range has over {MAX_RANGE_PARTITIONS:,} partitions; split it into shorter ones")
    return partitions


def list_due_partitions(workspace: Workspace, source_name: str) -> list[Partition]:
    """Return the current partition, and those that can have changed since the source was last read.

    They go back to the first partition of the first such read at most. Earlier ones need a range.
    """
    now = datetime.now(UTC)
    since = now
    with workspace.begin_read() as db:
        progress = key_values.get_value(db, _format_progress_key(source_name))
    if progress:
        lookback = QUERY_LOOKBACK if workspace.settings.sources[source_name].query else FILE_LOOKBACK
        since_timestamp = max(progress["first_start"], progress["read_at"] - lookback.total_seconds())
        since = min(now, datetime.fromtimestamp(since_timestamp, UTC))
    return list(SourceTemplate(workspace.settings, source_name).iterate_partitions(since, now))


def save_progress(workspace: Workspace, source_name: str, first_start: datetime, read_at: datetime) -> None:
    """Record that the due partitions, from the one at `first_start`, were read at `read_at`."""
    key = _format_progress_key(source_name)
    with workspace.begin_write() as db:
        progress = key_values.get_value(db, key) or {"first_start": first_start.timestamp()}
        key_values.set_value(db, key, progress | {"read_at": read_at.timestamp()})


def _format_progress_key(source_name: str) -> str:
    return f"partitions of {source_name}"
