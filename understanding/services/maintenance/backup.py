"""Creates backups. A backup is a SQLite database with its files, and restores into SQLite or PostgreSQL.

A backup directory holds `backup.json`, the snapshot directory that it names, and the `media` and `models` that all
snapshots share. Replacing `backup.json` commits a new snapshot, so an interruption leaves the previous one intact.
"""

import shutil
import sqlite3
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError
from sqlalchemy import Connection, func, select

from content_models.atomic_write import write_atomically
from understanding.errors import UserError
from understanding.profile import Record
from understanding.services.maintenance.redaction import redact_settings
from understanding.services.maintenance.references import find_referenced_media, find_referenced_models
from understanding.settings import Settings
from understanding.store import event_origins, key_values, schema
from understanding.store.artifacts import ArtifactStore
from understanding.store.media import MediaStore
from understanding.store.sql import insert_rows, split_into_chunks
from understanding.store.workspace import Workspace

MANIFEST_NAME = "backup.json"
DATABASE_NAME = "backup.db"
FILES_DIRECTORY = "files"
SNAPSHOTS_DIRECTORY = "snapshots"
FORMAT_VERSION = 2
COPY_THREAD_COUNT = 8


class BackupManifest(Record):
    """The content of `backup.json`. Format 1 has only the first four fields."""

    format: int
    made_at: datetime
    items: int
    media: bool
    snapshot: str = "."
    """The directory of `backup.db` and `files`, relative to the backup."""
    owner_id: str | None = None
    home: Path | None = None
    """The workspace that was backed up, whose takedown log a restore reads."""


def read_manifest(backup_directory: Path) -> BackupManifest:
    """Return the manifest of the backup in `backup_directory`."""
    manifest_path = backup_directory / MANIFEST_NAME
    if not manifest_path.is_file():
        raise UserError(f"{backup_directory} is not a complete backup: it has no {MANIFEST_NAME}")
    try:
        manifest = BackupManifest.model_validate_json(manifest_path.read_bytes())
    except ValidationError as error:
        raise UserError(f"{manifest_path} is not a backup's manifest: {error.errors()[0]['msg']}") from None
    if manifest.format > FORMAT_VERSION:
        raise UserError(f"{backup_directory} was written by a newer release; upgrade content-understanding")
    return manifest


def build_isolated_settings(home: Path) -> Settings:
    """Return default settings for `home` that ignore settings.toml and the environment, which name the live store."""
    return Settings.model_construct(home=home)


def copy_tables(source: Connection, target: Connection) -> None:
    """Replace the rows of every table in `target` with those in `source`."""
    for table in schema.metadata.sorted_tables:
        target.execute(table.delete())
        for rows in source.execute(select(table), execution_options={"yield_per": 500}).mappings().partitions():
            insert_rows(target, table, list(map(dict, rows)))


def copy_media(source: MediaStore, target: MediaStore, keys: set[str]) -> int:
    """Copy the files in `keys` that `target` lacks, and return how many are in neither store."""
    missing_count = 0
    with ThreadPoolExecutor(COPY_THREAD_COUNT) as pool:
        for chunk in split_into_chunks(keys):
            missing_count += list(pool.map(lambda key: source.copy_to(target, key), chunk)).count(False)
    return missing_count


def copy_models(source: ArtifactStore, target: ArtifactStore, names: set[str]) -> None:
    """Copy the model directories in `names` into the local directory of `target`."""
    for name in names:
        if not (target.home / name).exists():
            with target.stage_artifact(name) as path:
                shutil.copytree(source.fetch_artifact(name), path)


def _list_workspace_files(settings: Settings) -> Iterator[Path]:
    """Yield the relative paths of settings.toml, the tables in the workspace that it names, and the events."""
    sections = (settings, *settings.sources.values())
    table_paths = (getattr(section, key, None) for section in sections for key in Settings.TABLE_FILE_KEYS)
    home = settings.home.resolve()
    for path in (settings.home / "settings.toml", *table_paths, *(settings.home / "behaviour").rglob("*")):
        if isinstance(path, Path) and path.is_file() and path.resolve().is_relative_to(home):
            relative_path = path.resolve().relative_to(home)
            is_temporary = any(name.startswith(".") for name in relative_path.parts)
            if relative_path.parts[:2] != ("behaviour", "training") and not is_temporary:
                yield relative_path


def _copy_workspace_files(workspace: Workspace, segment_names: set[str], files_directory: Path) -> None:
    """Copy the workspace's files, and the raw events in `segment_names`, which may be only under `storage_url`."""
    files_directory.mkdir(parents=True)
    if workspace.settings.storage_url:
        from understanding.behaviour.archive import open_archive

        open_archive(workspace)  # It deletes this machine's outdated files, which may have erased users.
    source_paths = {path: workspace.settings.home / path for path in _list_workspace_files(workspace.settings)}
    source_paths |= {Path(name): workspace.artifacts.fetch_artifact(name) for name in segment_names}
    for relative_path, source_path in source_paths.items():
        target_path = files_directory / relative_path
        target_path.parent.mkdir(parents=True, exist_ok=True)
        if relative_path == Path("settings.toml"):
            target_path.write_text(redact_settings(source_path.read_text(encoding="utf-8-sig")), encoding="utf-8")
        else:
            shutil.copy2(source_path, target_path)


def _check_backup_directory(workspace: Workspace, backup_directory: Path) -> None:
    """Raise UserError unless `backup_directory` is empty or holds a backup of this store."""
    if not (backup_directory / MANIFEST_NAME).exists():
        was_interrupted = any((backup_directory / name).is_dir() for name in (SNAPSHOTS_DIRECTORY, FILES_DIRECTORY))
        if backup_directory.exists() and any(backup_directory.iterdir()) and not was_interrupted:
            raise UserError(
                f"{backup_directory} holds other files; pass a new or empty directory, or an earlier backup"
            )
        return
    manifest = read_manifest(backup_directory)
    database_uri = (backup_directory / manifest.snapshot / DATABASE_NAME).as_uri()
    try:
        with closing(sqlite3.connect(f"{database_uri}?immutable=1", uri=True)) as backup_db:
            saved_values = dict(
                backup_db.execute("SELECT name, value ->> '$' FROM marks WHERE name IN ('identity', 'epoch')")
            )
    except sqlite3.Error as error:
        raise UserError(f"Cannot read the backup in {backup_directory}: {error}; pass a new directory") from None
    saved_owner_id = manifest.owner_id or saved_values.get("epoch") or saved_values["identity"]
    with workspace.begin_read() as db:
        is_same_lineage = key_values.get_value(db, "identity") == saved_values["identity"]
        has_taken_over = bool(key_values.get_value(db, "took over"))
    replaces_saved_store = has_taken_over or manifest.home == workspace.settings.home
    if not is_same_lineage or not (workspace.owner.id == saved_owner_id or replaces_saved_store):
        hint = ", or run `understanding take-over` if this store replaces that one" if is_same_lineage else ""
        raise UserError(
            f"{backup_directory} holds the backup of another store than {workspace.database.name}, and was left "
            f"unchanged. Check UNDERSTANDING_HOME, or pass a new directory{hint}"
        )


def create_backup(workspace: Workspace, backup_directory: Path, *, include_media: bool = True) -> str:
    """Back up the store while work goes on, and return a summary. An earlier backup's media is not copied again."""
    backup_directory = backup_directory.absolute()
    settings = workspace.settings
    model_store = ArtifactStore(build_isolated_settings(backup_directory))
    media_store = MediaStore(str(backup_directory / "media"))
    with workspace.acquire_lock("models"):
        _check_backup_directory(workspace, backup_directory)
        backup_directory.mkdir(0o700, parents=True, exist_ok=True)
        snapshot_name = f"{SNAPSHOTS_DIRECTORY}/{uuid.uuid4().hex[:12]}"
        with write_atomically(backup_directory / snapshot_name) as snapshot_directory:
            work_directory = snapshot_directory.with_name("workspace")
            # Loading events replaces their files, so it waits until those that the copied tables list are copied.
            with workspace.acquire_lock(event_origins.INGEST_LOCK_NAME):
                with (
                    closing(Workspace(build_isolated_settings(work_directory))) as copy_workspace,
                    workspace.begin_read() as live_db,
                    copy_workspace.begin_write() as db,
                ):
                    copy_tables(live_db, db)
                    keys = find_referenced_media(db)
                    names = find_referenced_models(db, settings)
                    segment_names = event_origins.list_segment_names(event_origins.list_origins(db))
                    item_count = count_items(db)
                _copy_workspace_files(workspace, segment_names, snapshot_directory / FILES_DIRECTORY)
            copy_models(workspace.artifacts, model_store, names)
            missing_count = copy_media(workspace.media, media_store, keys) if include_media else 0
            (work_directory / "store.db").replace(snapshot_directory / DATABASE_NAME)
        manifest = BackupManifest(
            format=FORMAT_VERSION,
            made_at=datetime.now(UTC),
            items=item_count,
            media=include_media,
            snapshot=snapshot_name,
            owner_id=workspace.owner.id,
            home=settings.home,
        )
        with write_atomically(backup_directory / MANIFEST_NAME) as manifest_path:
            manifest_path.write_text(manifest.model_dump_json() + "\n", encoding="utf-8")

        # Purged items must not remain in the backup.
        _remove_old_snapshots(backup_directory, snapshot_name)
        media_store.remove_files([key for key, _, _ in media_store.list_files() if key not in keys])
        model_store.remove_unreferenced(["models/*"], names)
    media_count = len(keys) if include_media else 0
    summary = f"Backed up {item_count:,} items, {media_count:,} media files and {len(names)} model directories"
    summary += f" to {backup_directory}"
    return f"{summary}; {missing_count:,} media files were no longer in the store" if missing_count else summary


def count_items(db: Connection) -> int:
    """Return the number of stored items, hidden ones included."""
    return db.scalar(select(func.count()).select_from(schema.items)) or 0


def _remove_old_snapshots(backup_directory: Path, current_name: str) -> None:
    (backup_directory / DATABASE_NAME).unlink(missing_ok=True)  # format 1 kept its one snapshot at the top level
    for path in [backup_directory / FILES_DIRECTORY, *(backup_directory / SNAPSHOTS_DIRECTORY).iterdir()]:
        if path.is_dir() and path != backup_directory / current_name:
            shutil.rmtree(path)
