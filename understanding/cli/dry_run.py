"""Print the output of `run --dry-run`: how the first rows of a source would be ingested."""

from collections.abc import Sequence
from pathlib import Path

from pydantic_core import to_json

from understanding.cli.terminal import strip_control_characters
from understanding.errors import UserError
from understanding.feed import sources
from understanding.feed.fields import FIELD_NAMES
from understanding.feed.partition_ranges import TimeRange, list_range_partitions
from understanding.feed.preview import RowPreview, preview_rows
from understanding.pipeline.plan import Plan
from understanding.settings import Settings
from understanding.store.file_records import RowError
from understanding.taxonomy.label_schema import LabelSchema

MAX_VALUE_LENGTH = 160
"""A longer value is truncated."""


def print_row_previews(
    plan: Plan, paths: Sequence[Path], source: str | None, row_count: int, time_range: TimeRange | None
) -> bool:
    """Print the first `row_count` rows of `paths`, or else of `source`, or else of the inbox and all sources.

    Return whether all of those rows are valid.
    """
    settings = plan.workspace.settings
    if paths:
        connectors = sources.create_path_connectors(settings, paths, source)
    else:
        source_names = [source] if source else list(settings.sources)
        partitions = list_range_partitions(plan.workspace, source, time_range) if source and time_range else None
        connectors = sources.create_source_connectors(
            plan.workspace,
            source_names,
            include_inbox=not source,
            reset_cursor=True,
            row_limit=row_count,
            partitions=partitions,
        )
    previews = preview_rows(connectors, row_count)
    if not previews:
        input_name = _describe_input(settings, paths, source)
        file_count = sum(
            not connector.is_table(address) for connector in connectors for address in connector.list_addresses()
        )
        if not file_count:
            raise UserError(f"There are no rows in {input_name}")
        print(
            f"{file_count:,} document, picture or video file(s) in {input_name} would be read; only rows are previewed"
        )
    label_schema = LabelSchema(plan.setup)
    for preview in previews:
        _print_preview(preview, label_schema)
    return not any(preview.error for preview in previews)


def _describe_input(settings: Settings, paths: Sequence[Path], source: str | None) -> str:
    if paths:
        return ", ".join(map(str, paths))
    if source:
        return str(settings.get_source_settings(source).path or f"the source {source}")
    return "the inbox or the sources"


def _print_preview(preview: RowPreview, label_schema: LabelSchema) -> None:
    status = f"FAILS: {preview.error}" if preview.error else "fine"
    print(strip_control_characters(RowError(preview.address, preview.row.line, status, preview.row.sheet)))
    text_by_label = {name: to_json(preview.fields[name]).decode() for name in FIELD_NAMES if name in preview.fields}
    if mapped_class := label_schema.map_category(preview.source, preview.fields.get("category")):
        text_by_label["→ class"] = f"{'/'.join(mapped_class.path)} (id {mapped_class.id})"
    text_by_label["not read"] = ", ".join(preview.unused_headers)
    text_by_label["not found"] = ", ".join(preview.missing_paths)
    labelled_texts = [*text_by_label.items(), *(("warning", warning) for warning in preview.warnings)]
    for label, text in labelled_texts:
        if text:
            ellipsis = "…" if len(text) > MAX_VALUE_LENGTH else ""
            print(f"  {label:<13} {strip_control_characters(text[:MAX_VALUE_LENGTH])}{ellipsis}")
