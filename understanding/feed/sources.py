"""Create the connectors for explicit paths, the inbox and the configured sources."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from understanding.errors import UserError
from understanding.feed.bucket_connector import BucketConnector
from understanding.feed.connectors import SourceConnector
from understanding.feed.files import InputFile, find_input_files
from understanding.feed.partition_ranges import list_due_partitions
from understanding.feed.partitions import Partition, SourceTemplate
from understanding.feed.query_connector import QueryConnector
from understanding.feed.web_feed_connector import WebFeedConnector
from understanding.settings import Settings
from understanding.store.workspace import Workspace


def create_file_connectors(settings: Settings, input_files: Iterable[InputFile]) -> list[SourceConnector]:
    """Return one connector for each source of `input_files`, with that source's distinct paths in order."""
    paths_by_source: defaultdict[str | None, list[Path]] = defaultdict(list)
    for input_file in dict.fromkeys(input_files):
        paths_by_source[input_file.source].append(input_file.path)
    return [SourceConnector(settings, source_name, paths) for source_name, paths in paths_by_source.items()]


def create_path_connectors(settings: Settings, paths: Sequence[Path], source: str | None) -> list[SourceConnector]:
    """Return the connectors for the files at or under `paths`, as files of `source` if it is not None."""
    input_files = (input_file for path in paths for input_file in find_input_files(path, source, settings.inbox))
    return create_file_connectors(settings, input_files)


def create_source_connectors(
    workspace: Workspace,
    source_names: Collection[str],
    *,
    include_inbox: bool,
    reset_cursor: bool = False,
    row_limit: int | None = None,
    partitions: Sequence[Partition] | None = None,
) -> list[SourceConnector]:
    """Return the connectors for `source_names`, the local ones first. A source's directory need not exist yet.

    `include_inbox` adds the inbox files that belong to no configured source.
    `reset_cursor` applies to queries and web feeds, and `row_limit` to queries.
    A source with a template gets a connector for each of `partitions`, by default for each that is due.
    """
    settings = workspace.settings
    input_files = []
    if include_inbox and settings.inbox.exists():  # A dry run does not create the workspace.
        inbox_files = find_input_files(settings.inbox, None, settings.inbox)
        input_files = [input_file for input_file in inbox_files if input_file.source not in settings.sources]
    other_connectors: list[SourceConnector] = []
    for name in source_names:
        source = settings.get_source_settings(name)
        inbox_directory = settings.inbox / name
        if name not in settings.sources and not inbox_directory.is_dir():
            raise UserError(f"No source is called {name!r}; give a path, or one of: {', '.join(settings.sources)}")
        input_files += _find_existing_files(settings, inbox_directory, name)
        if source.is_partitioned:
            for partition in list_due_partitions(workspace, name) if partitions is None else partitions:
                other_connectors.append(create_partition_connector(workspace, name, partition, row_limit))
            continue
        input_files += _find_existing_files(settings, source.path, name)
        if source.query:
            other_connectors.append(QueryConnector(workspace, name, reset_cursor=reset_cursor, row_limit=row_limit))
        if source.feed_url:
            other_connectors.append(WebFeedConnector(workspace, name, reset_cursor=reset_cursor))
        if isinstance(source.path, str):
            other_connectors.append(BucketConnector(settings, name))
    return [*create_file_connectors(settings, input_files), *other_connectors]


def create_partition_connector(
    workspace: Workspace, source_name: str, partition: Partition, row_limit: int | None = None
) -> SourceConnector:
    """Return the connector for one partition of a source, which need not exist yet."""
    settings = workspace.settings
    source = SourceTemplate(settings, source_name).render_source(partition)
    if source.query:
        return QueryConnector(workspace, source_name, row_limit=row_limit, partition=partition)
    if isinstance(source.path, str):
        return BucketConnector(settings, source_name, partition=partition)
    paths = [input_file.path for input_file in _find_existing_files(settings, source.path, source_name)]
    return SourceConnector(settings, source_name, paths, partition=partition)


def _find_existing_files(settings: Settings, root: Path | str | None, source_name: str) -> list[InputFile]:
    return find_input_files(root, source_name, settings.inbox) if isinstance(root, Path) and root.exists() else []
