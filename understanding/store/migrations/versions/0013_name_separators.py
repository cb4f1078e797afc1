"""Respell the stored name keys that have a full stop inside a foreign name, as text normalisation does."""

import sqlalchemy as sa
from alembic import op

from content_models.text.foreign_names import unify_name_separators

revision = "0013"
down_revision = "0012"

# For each query of keys, the statements that respell one key. If both spellings are stored, the later decision remains.
STATEMENTS_BY_KEY_QUERY = {
    "SELECT name FROM decided_names WHERE name LIKE '%.%'": (
        "DELETE FROM decided_names WHERE name IN (:old_key, :new_key) AND name != "
        "(SELECT name FROM decided_names WHERE name IN (:old_key, :new_key) ORDER BY made_at DESC LIMIT 1)",
        "UPDATE decided_names SET name = :new_key WHERE name = :old_key",
    ),
    "SELECT DISTINCT spelling FROM names WHERE spelling LIKE '%.%'": (
        "DELETE FROM names WHERE spelling = :old_key AND node IN (SELECT node FROM names WHERE spelling = :new_key)",
        "UPDATE names SET spelling = :new_key WHERE spelling = :old_key",
    ),
}


def upgrade() -> None:
    db = op.get_bind()
    for key_query, statements in STATEMENTS_BY_KEY_QUERY.items():
        for old_key in db.scalars(sa.text(key_query)).all():
            new_key = unify_name_separators(old_key)
            if new_key != old_key:
                for statement in statements:
                    db.execute(sa.text(statement), {"old_key": old_key, "new_key": new_key})
