"""Commands that ingest feeds and process the pending work."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Exit, Option, Typer

from understanding.cli.filters import FilterCommand, get_filter_arguments
from understanding.cli.shutdown import start_shutdown_watchdog
from understanding.cli.terminal import show_progress_bar
from understanding.errors import UserError
from understanding.services.gc_control import freeze_allocated_objects

if TYPE_CHECKING:
    from understanding.feed.ingest import IngestReport
    from understanding.pipeline.plan import Plan

app = Typer()
log = logging.getLogger(__name__)

PARTIAL_FAILURE_EXIT_CODE = 3
MAX_REPORTED_ERRORS = 50


@app.command()
def run(
    paths: Annotated[
        list[Path] | None, Argument(description="Files or directories. By default, the inbox and sources.")
    ] = None,
    source: Annotated[str | None, Option(description="Read this source, or read the paths as its files.")] = None,
    again: Annotated[bool, Option("--again", description="Apply the files even if they have not changed.")] = False,
    since: Annotated[str | None, Option(description="Read the source's partitions from this date or time.")] = None,
    until: Annotated[str | None, Option(description="Read them up to this one, inclusive. By default, now.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", description="Only show how the first rows would be read.")] = False,
    rows: Annotated[int, Option(ge=1, description="How many rows a dry run shows.")] = 5,
) -> None:
    """Ingest files, then do all pending work, without Airflow."""
    with freeze_allocated_objects():
        from understanding.pipeline.plan import create_plan
        from understanding.pipeline.registry import load_stage_types
        from understanding.services import ingest
        from understanding.store.workspace import Workspace, open_workspace_or_empty

        with suppress(UserError):  # `create_plan` raises it again, after which the takedowns are still applied
            load_stage_types()

    time_range = ingest.build_time_range(since, until, None if paths else source)
    if dry_run:
        from understanding.cli.dry_run import print_row_previews

        plan = create_plan(open_workspace_or_empty())
        raise Exit(0 if print_row_previews(plan, paths or (), source, rows, time_range) else PARTIAL_FAILURE_EXIT_CODE)
    if again and not (paths or source):
        raise UserError("--again needs the files or the source to apply again")
    start_shutdown_watchdog()
    try:
        plan = create_plan(Workspace())
    except UserError:
        ingest.apply_feed_takedowns(None, paths or (), source)
        raise
    with show_progress_bar("Reading rows", None) as advance:
        if paths:
            ingest_report = ingest.ingest_paths(plan, paths, source, force=again, progress=advance)
        elif source:
            ingest_report = ingest.ingest_source(plan, source, force=again, progress=advance, time_range=time_range)
        else:
            ingest_report = ingest.ingest_watched(plan, advance)
    _process_and_report(plan, ingest_report)


@app.command()
def retry(
    ids: Annotated[list[str] | None, Argument(description="By default, every failed item and row.")] = None,
) -> None:
    """Retry failed stages and rows."""
    from understanding import Store
    from understanding.pipeline.plan import create_plan
    from understanding.services import ingest
    from understanding.store.workspace import Workspace

    start_shutdown_watchdog()
    workspace = Workspace(create=False)
    for item_id in ids or ():
        Store(workspace).require(item_id)
    plan = create_plan(workspace)
    _process_and_report(plan, ingest.retry_failed_work(plan, ids or ()))


@app.command(cls=FilterCommand)
def reprocess(
    context: Context,
    ids: Annotated[list[str] | None, Argument(description="By default, every item that matches the filters.")] = None,
    stages: Annotated[
        list[str] | None, Option("--stage", description="A stage to run again. By default, all. Repeat for several.")
    ] = None,
    all_items: Annotated[bool, Option("--all", description="Confirm that every item is to be recomputed.")] = False,
) -> None:
    """Run stages again on chosen items, even if their inputs have not changed."""
    from understanding import Store
    from understanding.pipeline.plan import create_plan
    from understanding.services.processing import process_pending
    from understanding.store.workspace import Workspace

    filters = get_filter_arguments(context)
    if not (ids or stages or filters or all_items):
        raise UserError("Choose what to recompute with ids, filters or --stage, or pass --all")
    start_shutdown_watchdog()
    workspace = Workspace(create=False)
    item_count = Store(workspace).reprocess(ids or None, stages=stages or (), **filters)
    log.info("Queued %s items", f"{item_count:,}")
    report_problems(process_pending(create_plan(workspace), "cli", show_progress_bar))


def _process_and_report(plan: Plan, ingest_report: IngestReport) -> None:
    from understanding.services.processing import process_pending

    log.info("Rows: %s", ingest_report)
    failures = process_pending(plan, "cli", show_progress_bar)
    try:
        report_problems([*ingest_report.errors, *failures])
    finally:
        ingest_report.raise_outages()


def report_problems(problems: Sequence[object]) -> None:
    """Log the first of `problems`, and exit with `PARTIAL_FAILURE_EXIT_CODE` if there are any."""
    for problem in problems[:MAX_REPORTED_ERRORS]:
        log.error("%s", problem)
    if problems:
        log.error("%s failed; `understanding errors` lists every failure", f"{len(problems):,}")
        raise Exit(PARTIAL_FAILURE_EXIT_CODE)
