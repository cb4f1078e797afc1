"""Commands that read the store."""

import json
import logging
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Context, Option, Typer

from understanding.cli.filters import FilterCommand, get_filter_arguments
from understanding.cli.terminal import (
    MAX_TITLE_LENGTH,
    print_json_lines,
    print_profile,
    print_table,
    strip_control_characters,
)

if TYPE_CHECKING:
    from understanding.client import Store
    from understanding.results import Match

app = Typer()
log = logging.getLogger(__name__)

JsonOption = Annotated[bool, Option("--json", description="Print JSON, for programs.")]
LimitOption = Annotated[int, Option("--limit", "-k", ge=1)]
OffsetOption = Annotated[int, Option(ge=0, description="Skip this many results.")]


def open_store() -> Store:
    """Open the existing store. A mistyped UNDERSTANDING_HOME is an error, and creates no workspace."""
    from understanding.client import Store
    from understanding.store.workspace import Workspace

    return Store(Workspace(create=False))


def print_matches(matches: Sequence[Match], as_json: bool) -> None:
    """Print `matches` as a table or as JSON Lines."""
    if as_json:
        print_json_lines(matches)
        return
    rows = [(f"{match.score:.2f}", match.id, match.kind, match.title[:MAX_TITLE_LENGTH]) for match in matches]
    print_table(["score", "id", "kind", "title"], rows)


@app.command()
def show(id: str, as_json: JsonOption = False) -> None:
    """Print one profile."""
    profile = open_store().require(id)
    if as_json:
        print_json_lines([profile])
    else:
        print_profile(profile)


@app.command(cls=FilterCommand)
def query(
    context: Context,
    limit: LimitOption = 100,
    after: Annotated[
        str | None, Option(description="Start after this id, which is the last of the previous page.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the items that match every filter, in id order."""
    from understanding.pipeline import registry

    profiles = open_store().query(after=after, limit=limit, **get_filter_arguments(context))
    if as_json:
        print_json_lines(profiles)
    else:
        extensions = {
            component.extension_name: component
            for component in registry.load_extension_components()
            if component.extension_name
        }
        rows = [
            (
                profile.id,
                profile.kind,
                "/".join(profile.category.path) if profile.category else "",
                *("; ".join(text for _, text in component.format_rows(profile)) for component in extensions.values()),
                profile.headline[:MAX_TITLE_LENGTH],
            )
            for profile in profiles
        ]
        print_table(["id", "kind", "category", *extensions, "title"], rows)
    if len(profiles) == limit:
        log.info("Stopped at --limit %d; for the next page, pass --after %r", limit, profiles[-1].id)


@app.command(cls=FilterCommand)
def search(
    context: Context,
    text: str,
    limit: LimitOption = 10,
    offset: OffsetOption = 0,
    sort: Annotated[
        Literal["relevance", "newest"], Option(description="newest lists the items that have every word.")
    ] = "relevance",
    as_json: JsonOption = False,
) -> None:
    """Find items by what they say or show, in Chinese or English. Exact names, codes and quoted phrases come first."""
    print_matches(open_store().search(text, limit, offset=offset, sort=sort, **get_filter_arguments(context)), as_json)


@app.command(cls=FilterCommand)
def similar(
    context: Context,
    id: str,
    limit: LimitOption = 10,
    offset: OffsetOption = 0,
    space: Annotated[
        Literal["text", "picture", "video"] | None, Option(description="Compare in this space alone.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Find the items that are most similar to one."""
    print_matches(open_store().similar(id, limit, offset=offset, space=space, **get_filter_arguments(context)), as_json)


@app.command()
def copies(id: str) -> None:
    """Print the ids of an item and its duplicates, best first."""
    for item_id in open_store().copies(id):
        print(strip_control_characters(item_id))


@app.command()
def subtitles(
    id: str,
    speech: Annotated[bool, Option("--speech", description="Print the transcript, and not the subtitles.")] = False,
) -> None:
    """Print a video's subtitles or captions as SubRip (SRT)."""
    print(strip_control_characters(open_store().subtitles(id, speech=speech), keep_newlines=True), end="")


@app.command(cls=FilterCommand)
def export(
    context: Context,
    out: Annotated[
        str | None, Option("--out", "-o", description="A file or a bucket's URL. By default, standard output.")
    ] = None,
    format: Annotated[
        Literal["jsonl", "csv", "parquet"] | None, Option(description="By default, from the file's name.")
    ] = None,
    embeddings: Annotated[bool, Option("--embeddings", description="Add each item's vectors.")] = False,
    flat: Annotated[bool, Option("--flat", description="Only scalars and lists of them, for data frames.")] = False,
    since: Annotated[
        str | None, Option(description="Only what changed after this cursor or manifest, or since this time.")
    ] = None,
    as_of: Annotated[str | None, Option(description="The profiles as they were at this time.")] = None,
) -> None:
    """Write every profile that matches the filters, by default as JSON Lines."""
    manifest = open_store().export(
        out or sys.stdout.buffer,
        format,
        embeddings=embeddings,
        flat=flat,
        since=since,
        as_of=as_of,
        **get_filter_arguments(context),
    )
    summary = f"Wrote {manifest.profiles:,} profiles"
    if since:
        summary += f" and {manifest.deletions:,} deletions"
    if manifest.cursor:
        summary += f"; the cursor is {manifest.cursor}"
    log.info("%s", summary)


@app.command()
def unmapped(
    source: Annotated[str | None, Option(description="Only items of this source.")] = None,
    categories: Annotated[bool, Option("--categories", description="The sources' categories, not their tags.")] = False,
    limit: LimitOption = 50,
    as_csv: Annotated[
        bool, Option("--csv", description="Print CSV, to edit into a tag_map or a category_map.")
    ] = False,
) -> None:
    """List the source tags that are most often left unmapped, or the categories that no mapping covers."""
    from understanding.learning.unmapped import UnmappedName, find_unmapped_names
    from understanding.pipeline.plan import create_plan
    from understanding.services.export.formats import write_csv
    from understanding.store.workspace import Workspace

    plan = create_plan(Workspace(create=False))
    unmapped_names = find_unmapped_names(plan, source, categories=categories)[:limit]
    header = ["from", *UnmappedName._fields[1:]]
    if as_csv:
        write_csv(header, unmapped_names, sys.stdout.buffer)
    else:
        print_table(header, unmapped_names)


@app.command()
def status(as_json: JsonOption = False) -> None:
    """Count done, pending and failed work by stage."""
    from understanding.pipeline.plan import create_plan
    from understanding.store import file_records, profiles, queue, results, visibility
    from understanding.store.workspace import Workspace

    plan = create_plan(Workspace(create=False))
    with plan.workspace.begin_read() as db:
        profile_counts = profiles.count_by_state(db)
        result_counts = results.count_by_stage_and_state(db)
        pending_counts = queue.count_pending_by_stage(db)
        bad_row_count = sum(len(record.errors) for record in file_records.list_records_with_errors(db))
        hidden_count = visibility.count_hidden_items(db)
        is_plan_current = plan.is_current(db)
    item_counts = {state: profile_counts.get(state, 0) for state in ("done", "pending", "failed")}
    stage_reports = {
        name: {
            "pending": pending_counts[name],
            **{state: result_counts.get((name, state), 0) for state in ("done", "failed", "skipped")},
            "model": label,
        }
        for name, label in plan.stage_labels.items()
    }
    if as_json:
        report = {"items": item_counts, "hidden": hidden_count, "bad_rows": bad_row_count, "stages": stage_reports}
        print(json.dumps(report, ensure_ascii=False))
    else:
        summary = ", ".join(f"{count:,} {state}" for state, count in item_counts.items())
        print(f"{plan.workspace.settings.home}: {summary}, {hidden_count:,} hidden, {bad_row_count:,} bad rows\n")
        columns = ["done", "pending", "failed", "skipped", "model"]
        rows = [(name, *(stage_report[column] for column in columns)) for name, stage_report in stage_reports.items()]
        print_table(["stage", *columns], rows)
    if profile_counts and not is_plan_current:
        log.warning("The stages, models or settings have changed; the next run queues the backfill")


@app.command()
def errors(as_json: JsonOption = False) -> None:
    """List each bad row and each failed stage, with its cause."""
    from understanding.store import file_records, results
    from understanding.store.workspace import Workspace

    def print_error(error: object, **json_fields: object) -> None:
        print(json.dumps(json_fields, ensure_ascii=False) if as_json else strip_control_characters(error))

    with Workspace(create=False).begin_read() as db:
        for record in file_records.list_records_with_errors(db):
            for error in record.errors:
                print_error(error, file=str(error.path), sheet=error.sheet, line=error.line, message=error.message)
        for failure in results.stream_failures(db):
            print_error(failure, id=failure.item_id, file=failure.file, stage=failure.stage, message=failure.message)
