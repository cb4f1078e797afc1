"""A log of takedowns and erased users, kept outside the database so that a restore can apply the later ones.

Entries go to a file in the workspace and, where `storage_url` or a private `media_url` is set, to a new file there.
They hold item ids and user digests, and no content.
"""

import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from understanding.profile import Record
from understanding.store import key_values
from understanding.store.items import DeletedBy
from understanding.store.remote import get_file_system, translate_storage_errors, write_small_file
from understanding.store.workspace import Workspace

LOG_NAME = "takedowns"


class LogEntry(Record):
    """One action on one item or user."""

    action: Literal["purge", "hide", "undo", "erase_user"]
    id: str
    """An item's id, or a user's digest."""
    deleted_at: float = 0
    deleted_by: DeletedBy = "command"
    logged_at: float = Field(default_factory=lambda: time.time())


def _get_local_path(home: Path, store_identity: str) -> Path:
    return home / LOG_NAME / f"{store_identity}.jsonl"


def _get_external_directory(workspace: Workspace, store_identity: str) -> str | None:
    settings = workspace.settings
    url = settings.storage_url or (None if settings.public_media_url else settings.media_url)
    return url and f"{url.rstrip('/')}/{LOG_NAME}/{store_identity}"


def _get_store_identity(workspace: Workspace) -> str:
    with workspace.begin_read() as db:
        return key_values.get_value(db, "identity")


def _serialize_entries(entries: Iterable[LogEntry]) -> bytes:
    # The leading newline keeps these entries apart from a line that a crash left incomplete.
    return "".join(f"\n{entry.model_dump_json()}" for entry in entries).encode()


def append_local_entries(workspace: Workspace, entries: Sequence[LogEntry]) -> None:
    """Write `entries` to the log in the workspace."""
    if not entries:
        return
    local_path = _get_local_path(workspace.settings.state_directory, _get_store_identity(workspace))
    with translate_storage_errors(f"The takedown log {local_path}"):
        local_path.parent.mkdir(exist_ok=True)
        with local_path.open("ab", buffering=0) as file:
            file.write(_serialize_entries(entries))


def append_entries(workspace: Workspace, entries: Sequence[LogEntry]) -> None:
    """Write `entries` to the log in the workspace, and then to the external one."""
    append_local_entries(workspace, entries)
    if entries and (directory := _get_external_directory(workspace, _get_store_identity(workspace))):
        workspace.check_owner("storage_url" if workspace.settings.storage_url else "media_url")
        with translate_storage_errors(f"The takedown log {directory}"):
            file_name = f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.jsonl"
            write_small_file(directory, file_name, _serialize_entries(entries))


def _parse_entries(content: bytes) -> Iterator[LogEntry]:
    for line in filter(None, content.split(b"\n")):
        try:
            yield LogEntry.model_validate_json(line)
        except ValidationError:
            continue  # a crash or a full disk cut the line short


def read_entries(workspace: Workspace, store_identity: str, homes: Iterable[Path]) -> list[LogEntry]:
    """Return the entries for `store_identity` from the logs in `homes` and the external log, oldest first."""
    paths = {_get_local_path(home, store_identity) for home in homes}
    contents = [path.read_bytes() for path in paths if path.is_file()]
    if directory := _get_external_directory(workspace, store_identity):
        with translate_storage_errors(f"The takedown log {directory}"):
            file_system = get_file_system(directory)
            if log_paths := file_system.find(directory):
                contents += file_system.cat(log_paths).values()
    entries = (entry for content in contents for entry in _parse_entries(content))
    distinct_entries = {(entry.logged_at, entry.action, entry.id): entry for entry in entries}
    return [distinct_entries[key] for key in sorted(distinct_entries)]
