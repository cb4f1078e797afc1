"""Render a source's `path` or `query` for each day or hour, and find the partition that a file belongs to."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from understanding.errors import UserError
from understanding.settings import Settings, SourceSettings
from understanding.store.file_records import FileLocation

if TYPE_CHECKING:
    from jinja2 import Template

MAX_LOOKUP_AGE = timedelta(days=5 * 366)
"""How far back `find_partition` searches."""
_HOUR = timedelta(hours=1)
_TIME_RESOLUTION = timedelta(microseconds=1)


class Partition(NamedTuple):
    """One day or hour of a source, in UTC. `end` is the start of the next one."""

    start: datetime
    end: datetime

    @property
    def last_time(self) -> datetime:
        """The latest time in the partition."""
        return self.end - _TIME_RESOLUTION


class SourceTemplate:
    """The partitions of the source `name`, whose `path` or `query` is a Jinja template."""

    def __init__(self, settings: Settings, name: str) -> None:
        self._name = name
        self._source = settings.get_source_settings(name)
        self._setting_name = "query" if self._source.query else "path"
        self.timezone = self._source.timezone or settings.timezone
        self._partitions_by_location: dict[PurePosixPath, Partition] = {}
        self._unindexed_partitions = self._iterate_backwards()

    def get_partition(self, time: datetime) -> Partition:
        """Return the partition that contains `time`."""
        if self._source.partition == "hour":
            # Counting from one origin keeps the hours contiguous where the clocks shift by half an hour.
            origin = datetime(2025, 1, 1, tzinfo=self.timezone).astimezone(UTC)
            hour_start = origin + (time - origin) // _HOUR * _HOUR
            return Partition(hour_start, hour_start + _HOUR)
        day_start = time.astimezone(self.timezone).replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
        return Partition(day_start.astimezone(UTC), (day_start + timedelta(days=1)).astimezone(UTC))

    def iterate_partitions(self, since: datetime, until: datetime) -> Iterator[Partition]:
        """Yield the partitions from the one that contains `since` to the one that contains `until`."""
        partition = self.get_partition(since)
        while partition.start <= until:
            yield partition
            partition = self.get_partition(partition.end)

    def render_source(self, partition: Partition) -> SourceSettings:
        """Return the source's settings with the `path` or the `query` of `partition`."""
        text = self._render_text(partition)
        value = Path(text) if isinstance(self._source.path, Path) else text
        return self._source.model_copy(update={self._setting_name: value})

    def get_location(self, partition: Partition) -> FileLocation:
        """Return the address that the files of `partition` are at or under. A query's result has one too."""
        if self._source.query:
            return f"sql:{self._name}/{partition.start.astimezone(self.timezone).isoformat()}"
        text = self._render_text(partition)
        return Path(text).resolve() if isinstance(self._source.path, Path) else text

    def index_partition(self, partition: Partition) -> None:
        """Make `find_partition` find the files of `partition` at once, however old it is."""
        self._partitions_by_location.setdefault(PurePosixPath(self.get_location(partition)), partition)

    def find_partition(self, address: FileLocation) -> Partition | None:
        """Return the partition that the file at `address` belongs to, or None if it is in none.

        A template cannot be inverted, so the partitions are rendered from the latest backwards until one matches.
        """
        path = PurePosixPath(address)
        locations = [path, *path.parents]
        while self._partitions_by_location.keys().isdisjoint(locations):
            if not path.is_relative_to(self.root) or not (partition := next(self._unindexed_partitions, None)):
                return None
            self.index_partition(partition)
        return next(filter(None, map(self._partitions_by_location.get, locations)))

    def _iterate_backwards(self) -> Iterator[Partition]:
        now = datetime.now(UTC)
        partition = self.get_partition(now)
        while now - partition.start < MAX_LOOKUP_AGE:
            yield partition
            partition = self.get_partition(partition.start - _TIME_RESOLUTION)

    @cached_property
    def root(self) -> PurePosixPath:
        """The deepest location that all partitions are under."""
        if self._source.query:
            return PurePosixPath(f"sql:{self._name}")
        root = Path(*takewhile(lambda part: "{" not in part, Path(str(self._source.path)).parts))
        return PurePosixPath(root.resolve() if isinstance(self._source.path, Path) else root)

    @cached_property
    def _template(self) -> Template:
        from jinja2 import StrictUndefined
        from jinja2.sandbox import SandboxedEnvironment

        return SandboxedEnvironment(undefined=StrictUndefined).from_string(str(self._source.query or self._source.path))

    def _render_text(self, partition: Partition) -> str:
        from jinja2 import TemplateError

        start = partition.start.astimezone(self.timezone)
        variables = {
            "ds": f"{start:%Y-%m-%d}",
            "ds_nodash": f"{start:%Y%m%d}",
            "data_interval_start": start,
            "data_interval_end": partition.end.astimezone(self.timezone),
        }
        try:
            return self._template.render(variables)
        except (TemplateError, TypeError, ValueError) as error:
            raise UserError(
                f"Setting sources.{self._name}.{self._setting_name} is not a valid template ({error}); "
                f"its variables are {', '.join(variables)}"
            ) from None
