"""Resolve a failed video whose file has been replaced, where no changed row brings the new content."""

from pathlib import PurePosixPath

from understanding.feed.connectors import SourceConnector
from understanding.feed.media import validate_media
from understanding.item import Edit, Item
from understanding.pipeline.edits import apply_edits
from understanding.pipeline.plan import Plan
from understanding.pipeline.takedown import retract_items
from understanding.store import file_records, items, results
from understanding.store.file_records import FileLink, FileRecord
from understanding.store.media import compute_file_digest
from understanding.store.workspace import Workspace


def retract_failed_video(workspace: Workspace, connector: SourceConnector, earlier_record: FileRecord) -> None:
    """Remove the item of a standalone video's earlier content if it failed, since the new content is another item."""
    item_id = connector.get_item_id(earlier_record.item_id or "")
    with workspace.begin_read() as db:
        has_failed = any(result.state == "failed" for result in results.load_results(db, [item_id])[item_id].values())
    if has_failed:
        retract_items(workspace, [item_id])


def reload_failed_videos(
    plan: Plan, connector: SourceConnector, record: FileRecord, links: list[FileLink]
) -> list[str]:
    """Give the file of `record` to the failed items whose rows loaded it in one of the earlier states `links`.

    A table that is still there has done this already, because tables are read first. Return each edit's outcome.
    """
    old_digests = {link.digest for link in links if link.digest and link.change_token != record.change_token}
    if not old_digests:
        return []
    workspace = plan.workspace
    with workspace.begin_read() as db:
        failed_items = [
            item
            for item in items.stream_items(db, results.find_failed_ids(db))
            if item.source == connector.name
            and _get_video_digest(item) in old_digests
            # Files with the same content, such as one error page, leave it open which item has which file.
            and file_records.count_link_targets(db, _get_video_digest(item)) == 1
        ]
    if not failed_items:
        return []
    with connector.open_local_copy(record.path) as local_path:
        validate_media("video", local_path, PurePosixPath(record.path).name)
        digest = compute_file_digest(local_path)
        keys = {item.id: workspace.media.put_file(item.id, local_path, digest) for item in failed_items}
    edits = [
        Edit(item.id, {"video": keys[item.id]}, item.source, item.file, keeps_subtitles=True) for item in failed_items
    ]
    outcomes: list[str] = []
    apply_edits(plan, edits, lambda _, edit_outcomes: outcomes.extend(edit_outcomes))
    with workspace.begin_write() as db:
        for old_digest in set(map(_get_video_digest, failed_items)):
            file_records.replace_links(db, old_digest, FileLink(record.path, record.change_token, digest))
    return outcomes


def _get_video_digest(item: Item) -> str:
    return PurePosixPath(item.video or "").name
