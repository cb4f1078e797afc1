"""The list of origins that supplied user events, each with the files (segments) that hold its raw events."""

import hashlib
from collections.abc import Container, Iterable
from typing import Self

from sqlalchemy import Connection, select

from understanding.profile import Record
from understanding.store import key_values, schema

INGEST_LOCK_NAME = "loading events"
"""The workspace lock that is held while origins, their segments or the derived impressions change."""
SEGMENT_DIRECTORY = "event_segments"
RELEASED_ORIGIN_NAME = ":released"
"""The origin of the impressions that releases without raw events stored. Names with a leading colon are not files."""
RECORDED_ORIGIN_NAME = ":recorded"
"""The origin of the events from `Store.record_events`."""

_KEY_PREFIX = "event origin "


class Segment(Record):
    """One immutable Parquet file of raw events."""

    name: str
    """The name of the artifact."""
    row_count: int
    day_digests: dict[int, int]
    """A hash of the events of each UTC day, by the number of days since the Unix epoch."""
    implied_actions: list[str]
    """The actions that it logs only where they occurred. For other files' impressions, their absence means false."""
    complete_actions: list[str] = []
    """The actions that have a value in every row, so that no other file's implied actions apply."""
    logs_actions: bool


class Origin(Record):
    """A supplier of events."""

    name: str
    """For a file, its path, which is relative if the file is in the workspace."""
    source: str | None
    segments: list[Segment] = []
    users_segment: str | None = None
    """The name of the artifact with the ages, genders and regions that it gave."""
    removed_digest: str | None = None
    """The digest that the file had when it was unloaded. A scan of the inbox skips it while it is unchanged."""
    file_versions: dict[str, list[str]] = {}
    """For the released origin: "SIZE:MTIME_NS" of each file that it was merged from, by file name."""

    def count_events(self) -> int:
        return sum(segment.row_count for segment in self.segments)

    def omit_segments(self, names: Container[str]) -> Self:
        """Return a copy without the event segments that have `names`."""
        return self.model_copy(update={"segments": [segment for segment in self.segments if segment.name not in names]})


def list_origins(db: Connection) -> list[Origin]:
    """Return all origins, in a stable order."""
    table = schema.key_values
    query = select(table.c.value).where(table.c.name.startswith(_KEY_PREFIX)).order_by(table.c.name)
    return [Origin.model_validate_json(document) for document in db.scalars(query)]


def save_origin(db: Connection, origin: Origin) -> None:
    """Store `origin`, replacing the one with the same name and source."""
    digest = hashlib.sha256(f"{origin.source or ''}:{origin.name}".encode()).hexdigest()[:32]
    key_values.set_value(db, _KEY_PREFIX + digest, origin.model_dump(mode="json"))


def list_segment_names(origins: Iterable[Origin]) -> set[str]:
    """Return the names of all artifacts that `origins` refer to."""
    names: set[str] = set()
    for origin in origins:
        names.update(segment.name for segment in origin.segments)
        if origin.users_segment:
            names.add(origin.users_segment)
    return names
