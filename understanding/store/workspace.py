"""Opens a workspace: its settings, its database at the current schema, and its files."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from sqlalchemy import Connection, StaticPool, create_engine, exc

from understanding.errors import Outage, UserError
from understanding.settings import Settings, load_settings, resolve_home
from understanding.store import key_values, staleness, visibility_transitions
from understanding.store.artifacts import ArtifactStore
from understanding.store.database import SqliteDatabase, open_database
from understanding.store.media import MediaStore
from understanding.store.ownership import Owner, check_owner
from understanding.store.private_videos import PRIVATE_VIDEOS_KEY, SplitMediaStore
from understanding.store.schema import SCHEMA_REVISION, metadata
from understanding.store.schema_versions import create_schema, get_schema_revision, upgrade_schema

# These exact types mean that the database is unavailable. Subclasses such as IntegrityError indicate a bug.
_OUTAGE_ERRORS = (exc.OperationalError, exc.DatabaseError, exc.InterfaceError, exc.InternalError, exc.TimeoutError)


class StoreNotFoundError(Outage):
    """The SQLite file does not exist, or the PostgreSQL database has no tables."""


class Workspace:
    """The settings, database, media store and artifacts of one home directory. Thread-safe."""

    def __init__(self, home: Path | str | Settings | None = None, *, create: bool = True) -> None:
        """Open and migrate the store. If there is none, create it or, without `create`, raise StoreNotFoundError.

        Settings that are loaded from `home` are applied to the stored expiry times. A `Settings` object is not.
        """
        # Read before the settings, so that a change in between makes the workspace outdated.
        self._settings_bytes = None if isinstance(home, Settings) else _read_settings_bytes(resolve_home(home))
        settings = home if isinstance(home, Settings) else load_settings(home)
        self.settings = settings
        self.database = open_database(settings)
        self.loaded_indexes: dict[str, Any] = {}
        """This process's `LoadedIndex` of each searched space, its `LexicalReader`, and its picture sample."""
        schema_revision = None
        if self.database.may_exist():
            with self.begin_read() as db:
                schema_revision = get_schema_revision(db)
        if not (schema_revision or create):
            raise StoreNotFoundError(
                f"There is no store at {self.database.name}; check UNDERSTANDING_HOME and store_url"
            )
        try:
            inboxes = (settings.inbox, settings.event_inbox, settings.graph_inbox)
            for directory in (settings.state_directory,) if settings.is_read_only else inboxes:
                directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"Cannot create the workspace {settings.home}: {error.strerror}") from None
        if schema_revision != SCHEMA_REVISION:
            self._migrate_schema()
        self._load_state(applies_expiry_rules=not isinstance(home, Settings))

    @property
    def is_outdated(self) -> bool:
        """Whether settings.toml has changed since this workspace loaded it."""
        return self._settings_bytes is not None and self._settings_bytes != _read_settings_bytes(self.settings.home)

    def _load_state(self, *, applies_expiry_rules: bool) -> None:
        """Load the owner id and the recorded time zone, and apply changed `expire_days` settings."""
        with self.begin_read() as db:
            self.owner = Owner(key_values.get_value(db, "owner id"), bool(key_values.get_value(db, "adopts unmarked")))
            self._private_videos_state: str | None = key_values.get_value(db, PRIVATE_VIDEOS_KEY)
            recorded_zone = key_values.get_value(db, "timezone")
            rules_are_current = visibility_transitions.has_current_expiry_rules(db, self.settings)
        if recorded_zone and "timezone" not in self.settings.model_fields_set:
            self.settings.timezone = ZoneInfo(recorded_zone)
        if applies_expiry_rules and not rules_are_current:
            with self.begin_write() as db:
                visibility_transitions.apply_expiry_rules(db, self.settings)

    def record_due_transitions(self) -> int:
        """Write a change for each item that has gone stale or expired, and return the number that has expired."""
        with self.begin_read() as db:
            has_stale_items = staleness.has_due_transitions(db)
        if has_stale_items:
            with self.begin_write() as db:
                staleness.record_due_transitions(db)
        expired_count = 0
        while True:
            with self.begin_read() as db:
                if not visibility_transitions.has_due_transitions(db):
                    return expired_count
            with self.begin_write() as db:
                expired_count += visibility_transitions.record_due_transitions(db)

    def check_owner(self, setting_name: str) -> None:
        """Raise ForeignStoreError if another store owns the location that `setting_name` gives."""
        if url := self.settings.external_urls.get(setting_name):
            check_owner(url, setting_name, self.owner)

    @cached_property
    def media(self) -> MediaStore:
        """The store of videos, covers and previews."""
        setting_name = "media_url" if self.settings.media_url else "storage_url"
        arguments = (
            self.settings.media_location,
            self.settings.public_media_url,
            partial(self.check_owner, setting_name),
        )
        if not (self.settings.public_media_url or self._private_videos_state):
            return MediaStore(*arguments)
        video_store = MediaStore(self.settings.private_video_location, None, partial(self.check_owner, "storage_url"))
        return SplitMediaStore(*arguments, video_store)

    def protect_source_videos(self) -> None:
        """Move the source videos out of the media location, once, if `public_media_url` makes that public."""
        if self._private_videos_state == "moved" or not isinstance(self.media, SplitMediaStore):
            return
        with self.acquire_lock("private videos"):
            with self.begin_write() as db:
                key_values.set_value(db, PRIVATE_VIDEOS_KEY, "pending")
            self.media.move_videos()
            with self.begin_write() as db:
                key_values.set_value(db, PRIVATE_VIDEOS_KEY, "moved")
        self._private_videos_state = "moved"

    @cached_property
    def artifacts(self) -> ArtifactStore:
        """The store of model versions and search indexes."""
        return ArtifactStore(self.settings, partial(self.check_owner, "storage_url"))

    @contextmanager
    def acquire_lock(self, name: str) -> Iterator[None]:
        """Wait for the named inter-process lock, and hold it. It is released if the process dies."""
        with self._translate_errors(), self.database.acquire_lock(name):
            yield

    @contextmanager
    def try_lock(self, name: str) -> Iterator[bool]:
        """Hold the named lock if it is free, and yield whether it was."""
        with self._translate_errors(), self.database.try_lock(name) as is_locked:
            yield is_locked

    def compact(self, *, force: bool = False) -> bool:
        """Overwrite the bytes of deleted rows in the database's files. Return False if a reader prevented that."""
        with self._translate_errors():
            return self.database.compact_files(force=force)

    @contextmanager
    def begin_read(self) -> Iterator[Connection]:
        """Yield a connection in a read transaction, which sees one snapshot of the store."""
        with self._translate_errors(), self.database.engine.begin() as db:
            self.database.begin_transaction(db, writing=False)
            yield db

    @contextmanager
    def begin_write(self) -> Iterator[Connection]:
        """Yield a connection that holds the write lock from the start, so that what it reads cannot change."""
        with self._translate_errors(), self.database.engine.begin() as db:
            self.database.begin_transaction(db, writing=True)
            yield db

    def close(self) -> None:
        """Close the pooled database connections."""
        self.database.engine.dispose()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Raise a rejected value as UserError, and an unreachable database as Outage."""
        try:
            yield
        except exc.DataError as error:
            raise UserError(f"The store rejected a value: {error.orig}") from error
        except exc.SQLAlchemyError as error:
            if type(error) not in _OUTAGE_ERRORS:
                raise
            raise Outage(f"The store {self.database.name} is unavailable: {getattr(error, 'orig', error)}") from error

    def _migrate_schema(self) -> None:
        with self.acquire_lock("migration"):
            self.database.prepare_migration()
            with self.begin_write() as db:
                if previous_revision := get_schema_revision(db):
                    upgrade_schema(db, self.database.name)
                    if previous_revision < "0007":
                        key_values.set_value(db, "adopts unmarked", True)
                else:
                    create_schema(db)
                    key_values.set_value(db, "timezone", _get_machine_zone())
                self.database.finish_migration(db)


def _read_settings_bytes(home: Path) -> bytes:
    try:
        return (home / "settings.toml").read_bytes()
    except OSError:
        return b""


def _get_machine_zone() -> str:
    """Return the IANA name of the machine's time zone or, if it has none, that of its UTC offset in whole hours."""
    import tzlocal

    with suppress(LookupError):
        if zone_name := tzlocal.get_localzone_name():
            return zone_name
    return f"Etc/GMT{-round(time.localtime().tm_gmtoff / 3600):+d}"  # these names invert the sign


def open_workspace_or_empty(home: Path | str | None = None) -> Workspace:
    """Open the workspace at `home` for reading. If it has no store, create none and return an empty one in memory.

    This is for commands that are useful before the first ingestion, such as `models list` and `run --dry-run`.
    """
    try:
        return Workspace(home, create=False)
    except StoreNotFoundError:
        return _EmptyWorkspace(load_settings(home))


class _EmptyWorkspace(Workspace):
    """A workspace with real settings and an empty in-memory SQLite database."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.loaded_indexes = {}
        self.owner = Owner("")
        self._settings_bytes = None
        self._private_videos_state = None
        self.database = SqliteDatabase(settings.home)
        self.database.engine = create_engine(
            "sqlite://", poolclass=StaticPool, connect_args={"isolation_level": None, "check_same_thread": False}
        )
        metadata.create_all(self.database.engine)
        if "timezone" not in settings.model_fields_set:
            settings.timezone = ZoneInfo(_get_machine_zone())
