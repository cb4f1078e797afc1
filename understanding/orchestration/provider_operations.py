"""The functions behind the methods of `UnderstandingHook`, which calls them in a subprocess with JSON values."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from understanding.errors import UserError
from understanding.services.gc_control import reduce_gc_frequency
from understanding.settings import load_settings

if TYPE_CHECKING:
    from understanding.client import Store
    from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)


def get_connection_ids(home: str) -> dict[str, str]:
    """Return the setting `airflow.connections` of the workspace at `home`."""
    return load_settings(home).airflow.connections


@reduce_gc_frequency()
def ingest_feeds(
    home: str, paths: list[str], source: str | None, since: str | None, until: str | None, force: bool
) -> dict[str, int]:
    """Ingest `paths`, or else `source`, and return the number of rows by outcome. It always has `failed`."""
    from understanding.pipeline.plan import create_plan
    from understanding.services import ingest

    time_range = ingest.build_time_range(since, until, None if paths else source)
    plan = create_plan(_open_workspace(home))
    if paths:
        report = ingest.ingest_paths(plan, list(map(Path, paths)), source, force=force)
    elif source:
        report = ingest.ingest_source(plan, source, force=force, time_range=time_range)
    else:
        raise UserError("Ingestion needs paths or a source")
    log.info("Rows: %s", report)
    for error in report.errors:
        log.error("Bad row: %s", error)
    report.raise_outages()
    return {**report.counts, "failed": len(report.errors)}


def export_profiles(home: str, out: str, options: dict[str, Any]) -> dict[str, Any]:
    """Call `Store.export` with `out` and `options`, and return the manifest."""
    return _open_store(home).export(out, **options).model_dump(mode="json")


def get_profiles(home: str, item_ids: list[str]) -> list[dict[str, Any]]:
    """Return the profiles of `item_ids` in that order, leaving out the missing ones."""
    return [profile.model_dump(mode="json") for profile in _open_store(home).get_many(item_ids)]


def count_unfinished_items(home: str, item_ids: list[str], source: str | None) -> int:
    """Return how many of `item_ids` have not arrived or are queued, plus the pending items of `source`."""
    from understanding.store import progress

    with _open_workspace(home).begin_read() as db:
        source_count = progress.count_pending_in_source(db, source) if source else 0
        return len(progress.find_unfinished_ids(db, item_ids)) + source_count


def _open_workspace(home: str) -> Workspace:
    from understanding.store.workspace import Workspace

    return Workspace(home, create=False)


def _open_store(home: str) -> Store:
    from understanding.client import Store

    return Store(_open_workspace(home))
