"""Creates the tables of a new store, and migrates those of an older one with Alembic."""

import uuid
from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, PrimaryKeyConstraint, String, Table, select

from understanding.errors import UserError
from understanding.store import key_values
from understanding.store.schema import SCHEMA_REVISION, metadata

_IDENTITY_LENGTH = 12
# The table as Alembic defines it.
_VERSION_TABLE = Table(
    "alembic_version",
    MetaData(),
    Column("version_num", String(32), nullable=False),
    PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
)


def get_schema_revision(db: Connection) -> str | None:
    """Return the revision of the stored schema, or None if the database has no store."""
    if not db.dialect.has_table(db, _VERSION_TABLE.name):
        return None
    return db.scalar(select(_VERSION_TABLE.c.version_num))


def create_schema(db: Connection) -> None:
    """Create the current schema directly, which is faster than importing Alembic and running every migration."""
    metadata.create_all(db, checkfirst=False)
    _VERSION_TABLE.create(db, checkfirst=True)
    db.execute(_VERSION_TABLE.insert().values(version_num=SCHEMA_REVISION))
    identity = uuid.uuid4().hex[:_IDENTITY_LENGTH]
    key_values.set_value(db, "identity", identity)
    key_values.set_value(db, "owner id", identity)


def upgrade_schema(db: Connection, database_name: str) -> None:
    """Run the migrations that follow the stored revision. `database_name` is for the error message."""
    from alembic import command, config, util

    alembic_config = config.Config()
    script_location = str(Path(__file__).parent / "migrations")
    alembic_config.set_main_option("script_location", script_location.replace("%", "%%"))
    alembic_config.attributes["connection"] = db
    try:
        command.upgrade(alembic_config, "head")
    except util.CommandError:
        raise UserError(
            f"{database_name} was written by a newer release, or by another program such as Airflow"
        ) from None
