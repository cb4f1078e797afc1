"""Commands that take items down and erase users."""

import logging
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from understanding.cli.ingest import PARTIAL_FAILURE_EXIT_CODE
from understanding.cli.queries import JsonOption, LimitOption, open_store
from understanding.cli.terminal import MAX_TITLE_LENGTH, print_json_lines, print_table

app = Typer()
log = logging.getLogger(__name__)


@app.command()
def delete(
    ids: list[str],
    duplicates: Annotated[bool, Option("--duplicates", description="Take their duplicates down too.")] = False,
    undo: Annotated[
        bool, Option("--undo", description="Restore hidden items, and let purged ids be ingested again.")
    ] = False,
) -> None:
    """Purge items, with their revisions, vectors and media. Replaying an old file does not bring them back."""
    from understanding.services.processing import publish_changes
    from understanding.services.takedowns import open_takedown_workspace, take_down_items, undo_takedowns
    from understanding.store import items

    workspace = open_takedown_workspace()
    if undo:
        restored_ids, readmitted_ids = undo_takedowns(workspace, ids)
        with workspace.begin_read() as db:
            known_ids = {*readmitted_ids, *items.find_stored_ids(db, ids)}
        unknown_ids = [item_id for item_id in ids if item_id not in known_ids]
        log.info("%d restored", len(restored_ids))
        log.info("%d may be ingested again, with `understanding run --again FILE`", len(readmitted_ids))
    else:
        result = take_down_items(workspace, ids, purge=True, include_duplicates=duplicates)
        unknown_ids = result.unknown_ids
        log.info("%d taken down", len(result.removed_ids))
        if result.remaining_duplicate_ids:
            log.warning(
                "These duplicates are still live: %s. Delete them too, or next time pass --duplicates",
                ", ".join(map(repr, result.remaining_duplicate_ids)),
            )
    if not workspace.settings.is_partial:
        publish_changes(workspace)
    if unknown_ids:
        log.error("There is no item %s", ", ".join(map(repr, unknown_ids)))
        raise Exit(PARTIAL_FAILURE_EXIT_CODE if len(unknown_ids) < len(ids) else 2)


@app.command("hidden")
def list_hidden_items(limit: LimitOption = 100, as_json: JsonOption = False) -> None:
    """List the items that have expired or were taken down on the pages, and are not yet purged."""
    hidden_items = open_store().hidden_items(limit)
    if as_json:
        print_json_lines(hidden_items)
    else:
        rows = [
            (item.id, item.reason, f"{item.purged_at:%Y-%m-%d %H:%M}", item.title[:MAX_TITLE_LENGTH])
            for item in hidden_items
        ]
        print_table(["id", "reason", "purged after (UTC)", "title"], rows)


@app.command("delete-users")
def delete_users(users: Annotated[list[str], Argument(description="User ids, as the events give them.")]) -> None:
    """Erase users' events, age, gender and region. Their events never load again."""
    from understanding.services import takedowns

    removed_count = takedowns.delete_users(takedowns.open_takedown_workspace(), users)
    log.info("Erased %d user(s), with %s stored impressions", len(set(users)), f"{removed_count:,}")
