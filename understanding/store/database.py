"""SQLite and PostgreSQL behind one interface: each reader sees a snapshot, and writers are serialised.

Serialising writers costs little, because stages run between transactions. In return, what a write transaction has read
is still true when it commits, and the change feed's sequence numbers follow commit order.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, make_url, text

from understanding.errors import Outage, UserError
from understanding.settings import Settings
from understanding.store.schema import metadata

LOCK_TIMEOUT_S = 600
CHECKPOINT_TIMEOUT_MS = 200
MAX_AUTOMATIC_VACUUM_BYTES = 16 * 2**20
"""A database of this size is rewritten in about 0.1 s."""
POSTGRES_DRIVER = "postgresql+psycopg"


def parse_database_url(raw_url: str) -> URL:
    """Parse a SQLAlchemy URL. A PostgreSQL URL that names no driver gets psycopg."""
    url = make_url(raw_url)
    return url.set(drivername=POSTGRES_DRIVER) if url.drivername in ("postgres", "postgresql") else url


def _compute_lock_key(name: str) -> int:
    """Return a 56-bit key for a lock name. It must not change, or two releases would not exclude each other."""
    return int.from_bytes(hashlib.sha256(f"understanding {name}".encode()).digest()[:7])


class Database(ABC):
    """The operations that differ between the supported databases."""

    engine: Engine
    name: str
    """The database's path or URL for messages. It contains no password."""

    @abstractmethod
    def may_exist(self) -> bool:
        """Return False if the database is known not to exist. This does not create it."""

    @abstractmethod
    def begin_transaction(self, db: Connection, *, writing: bool) -> None:
        """Start a transaction on `db`. With `writing`, wait for the store's write lock."""

    @abstractmethod
    def acquire_lock(self, name: str) -> AbstractContextManager:
        """Wait for the named inter-process lock, and hold it. It is released if the process dies."""

    @abstractmethod
    def try_lock(self, name: str) -> AbstractContextManager[bool]:
        """Hold the named lock if it is free, and yield whether it was."""

    def compact_files(self, *, force: bool) -> bool:
        """Overwrite the bytes of deleted rows in the database's files. Return False if a reader prevented that."""
        return True

    def prepare_migration(self) -> None:
        """Apply the options that must be set outside a transaction, before migrations run."""
        return

    def finish_migration(self, db: Connection) -> None:
        """Adjust the schema after migrations have run, in their transaction."""
        return

    def finish_bulk_load(self, db: Connection) -> None:
        """Update sequences and planner statistics after rows were inserted with explicit keys."""
        return


class SqliteDatabase(Database):
    """`store.db` in the workspace, in WAL mode. Named locks are files under `locks/`."""

    def __init__(self, home: Path) -> None:
        self.name = str(home / "store.db")
        self._lock_directory = home / "locks"
        options = {"timeout": LOCK_TIMEOUT_S, "isolation_level": None}
        self.engine = create_engine(URL.create("sqlite", database=self.name), connect_args=options, max_overflow=-1)
        event.listen(self.engine, "connect", self._configure_connection)

    @staticmethod
    def _configure_connection(driver_connection: Any, _: Any) -> None:
        # In WAL mode, a power failure can then lose the last transactions, but cannot corrupt the database.
        driver_connection.execute("PRAGMA synchronous = NORMAL")
        driver_connection.execute("PRAGMA secure_delete = ON")

    def may_exist(self) -> bool:
        return Path(self.name).exists()

    def begin_transaction(self, db: Connection, *, writing: bool) -> None:
        db.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")

    def _get_lock_path(self, name: str) -> Path:
        return self._lock_directory / f"{_compute_lock_key(name):x}"

    def acquire_lock(self, name: str) -> AbstractContextManager:
        from filelock import FileLock

        return FileLock(self._get_lock_path(name))

    @contextmanager
    def try_lock(self, name: str) -> Iterator[bool]:
        from filelock import FileLock, Timeout

        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(self._get_lock_path(name), blocking=False))
            except Timeout:
                yield False
            else:
                yield True

    def compact_files(self, *, force: bool) -> bool:
        """Empty the write-ahead log. With `force`, or if the database is small, also rewrite the database.

        `secure_delete` zeroes deleted rows, but not the copies that splitting a page can leave in its unused space.
        """
        with self.engine.connect() as db:
            if force or Path(self.name).stat().st_size <= MAX_AUTOMATIC_VACUUM_BYTES:
                db.exec_driver_sql("VACUUM")
            # A checkpoint waits for every reader, and one may be an unfinished scan in this thread.
            db.exec_driver_sql(f"PRAGMA busy_timeout = {CHECKPOINT_TIMEOUT_MS}")
            is_blocked = db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
            db.exec_driver_sql(f"PRAGMA busy_timeout = {LOCK_TIMEOUT_S * 1000}")
        return not is_blocked

    def prepare_migration(self) -> None:
        with self.engine.connect() as db:
            db.exec_driver_sql("PRAGMA journal_mode = WAL")


class PostgresDatabase(Database):
    """A PostgreSQL database. The write lock and the named locks are advisory locks."""

    def __init__(self, url: URL) -> None:
        self.name = url.set(drivername="postgresql", query={}).render_as_string(hide_password=True)
        options = {"connect_timeout": 20, "keepalives_idle": 60, "client_encoding": "utf8"} | dict(url.query)
        self.engine = create_engine(
            url, connect_args=options, isolation_level="REPEATABLE READ", max_overflow=40, pool_pre_ping=True
        )
        event.listen(self.engine, "connect", self._configure_connection)

    @staticmethod
    def _configure_connection(driver_connection: Any, _: Any) -> None:
        # The queries are small, so JIT compilation takes longer than executing them.
        driver_connection.execute("SET jit = off")
        # A named lock's connection is idle while the lock is held, and closing it would release the lock unnoticed.
        driver_connection.execute(
            "SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'"
        )
        driver_connection.commit()

    def may_exist(self) -> bool:
        return True

    def begin_transaction(self, db: Connection, *, writing: bool) -> None:
        """A writer that hangs or loses its machine also loses the write lock, after LOCK_TIMEOUT_S."""
        if not writing:
            return
        statements = [
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
            f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT_S}s'",
            f"SET LOCAL idle_in_transaction_session_timeout = '{LOCK_TIMEOUT_S}s'",
            f"SELECT pg_advisory_xact_lock({_compute_lock_key('writing')})",
        ]
        db.exec_driver_sql("; ".join(statements))

    def acquire_lock(self, name: str) -> AbstractContextManager:
        return self._hold_advisory_lock(name, blocking=True)

    def try_lock(self, name: str) -> AbstractContextManager[bool]:
        return self._hold_advisory_lock(name, blocking=False)

    @contextmanager
    def _hold_advisory_lock(self, name: str, *, blocking: bool) -> Iterator[bool]:
        lock_key = _compute_lock_key(f"alone {name}")  # The prefix keeps these keys apart from the write lock's.
        with self.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
            if blocking:
                db.exec_driver_sql(f"SELECT pg_advisory_lock({lock_key})")
            elif not db.exec_driver_sql(f"SELECT pg_try_advisory_lock({lock_key})").scalar():
                yield False
                return
            try:
                yield True
            finally:
                with suppress(exc.DBAPIError):  # A lost connection has already released the lock.
                    db.exec_driver_sql(f"SELECT pg_advisory_unlock({lock_key})")

    def finish_migration(self, db: Connection) -> None:
        """Give every text column the "C" collation, so that text sorts by its bytes as it does in SQLite."""
        query = """SELECT table_name, array_agg(column_name::text) FROM information_schema.columns
            WHERE table_schema = current_schema() AND data_type = 'text' AND collation_name IS NULL
            GROUP BY table_name"""
        for table_name, column_names in db.exec_driver_sql(query).all():
            if table_name in metadata.tables:
                # Each statement rebuilds the indexes on its columns, so one statement alters all of a table's.
                actions = ", ".join(f'ALTER "{name}" TYPE text COLLATE "C"' for name in column_names)
                db.exec_driver_sql(f'ALTER TABLE "{table_name}" {actions}')

    def finish_bulk_load(self, db: Connection) -> None:
        db.execute(text("SELECT setval(pg_get_serial_sequence('changes', 'sequence'), max(sequence)) FROM changes"))
        db.execute(text("ANALYZE"))


def open_database(settings: Settings) -> Database:
    """Return the PostgreSQL database at `store_url` or, if that is not set, the workspace's SQLite database."""
    if not settings.store_url:
        if connection_id := settings.airflow.connections.get("store_url"):
            raise Outage(
                f"The store of {settings.home} is that of the Airflow Connection {connection_id!r}; in a task, use "
                "`UnderstandingHook().get_store()`, and elsewhere set UNDERSTANDING_STORE_URL"
            )
        return SqliteDatabase(settings.home)
    with suppress(exc.ArgumentError, ValueError):
        url = parse_database_url(settings.store_url.get_secret_value())
        if url.drivername == POSTGRES_DRIVER:
            return PostgresDatabase(url)
    raise UserError("Setting store_url is not a PostgreSQL URL; use the form postgresql://user:password@host/database")
