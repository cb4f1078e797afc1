"""Commands that back up, restore, prune, index and publish a store, and check its services."""

import json
import logging
from pathlib import Path
from typing import Annotated

from typer import Exit, Option, Typer

from understanding.cli.queries import JsonOption

app = Typer()
log = logging.getLogger(__name__)


@app.command()
def backup(directory: Path, media: Annotated[bool, Option(description="Copy videos and images too.")] = True) -> None:
    """Copy the store, its media, models, events and settings into a directory. Workers may keep running."""
    from understanding.services.maintenance.backup import create_backup
    from understanding.store.workspace import Workspace

    log.info("%s", create_backup(Workspace(create=False), directory, include_media=media))


@app.command()
def restore(
    directory: Path,
    take_over: Annotated[
        bool, Option("--take-over", description="This store replaces the one that owns its Redis, media and storage.")
    ] = False,
) -> None:
    """Fill an empty store, SQLite or PostgreSQL, from a backup."""
    from understanding.services.maintenance.restore import restore_backup

    log.info("%s", restore_backup(directory, take_over=take_over))


@app.command("take-over")
def take_over_stores() -> None:
    """Make this store the owner of the Redis prefix, media and storage that its settings name."""
    from understanding.services.maintenance.restore import take_over_external_stores
    from understanding.store.workspace import Workspace

    setting_names = take_over_external_stores(Workspace(create=False))
    log.info(
        "This store now owns: %s", ", ".join([*setting_names, "the backups of the store that it was restored from"])
    )


@app.command("check-services")
def check_configured_services(as_json: JsonOption = False) -> None:
    """Test the store, the storage, Redis, each source and the language model, with the permissions that we need."""
    from understanding.services.maintenance.service_checks import check_services
    from understanding.settings import load_settings

    has_failed = False
    for check in check_services(load_settings()):
        has_failed |= check.error is not None
        if as_json:
            print(json.dumps(check._asdict(), ensure_ascii=False))
        elif check.error:
            print(f"{check.service}: FAILED: {check.error}\n  Fix: {check.fix}")
        else:
            print(f"{check.service}: ok")
    if has_failed:
        raise Exit(1)


@app.command("prepare-models")
def prepare_models() -> None:
    """Download and compile the models that the settings need, for an image or a machine with no network."""
    from content_models.runtime.machine import get_cache_directory
    from understanding.services.maintenance import model_preparation
    from understanding.store.workspace import open_workspace_or_empty

    model_preparation.prepare_models(open_workspace_or_empty())
    log.info("The models are in the Hugging Face cache (HF_HOME) and in %s", get_cache_directory())


@app.command()
def prune(
    dry_run: Annotated[bool, Option("--dry-run", description="Only list what would be removed.")] = False,
) -> None:
    """Remove the media and model versions that nothing refers to."""
    from understanding.services.maintenance.pruning import prune_workspace
    from understanding.store.workspace import Workspace

    print(*prune_workspace(Workspace(create=False), dry_run=dry_run), sep="\n")


@app.command()
def index() -> None:
    """Rebuild the search indexes from the store, and verify the groups of duplicates."""
    from understanding.components.duplicates.comparison import verify_stored_groups
    from understanding.services.processing import update_search_indexes
    from understanding.store.workspace import Workspace

    workspace = Workspace(create=False)
    print(*update_search_indexes(workspace, rebuild=True), sep="\n")
    log.info("Verified %d group(s) of duplicates", verify_stored_groups(workspace))


@app.command()
def publish(rewrite_all: Annotated[bool, Option("--all", description="Write every item again.")] = False) -> None:
    """Write the changed profiles to Redis."""
    from understanding.services.export.redis_publisher import publish_to_redis
    from understanding.store.workspace import Workspace

    log.info("%s", publish_to_redis(Workspace(create=False), rewrite_all=rewrite_all))
