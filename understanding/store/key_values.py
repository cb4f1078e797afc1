"""Named JSON values: the store's identity, counters, and the progress of each incremental reader or writer."""

import json
from typing import Any

from sqlalchemy import Connection, bindparam, select

from understanding.store.schema import key_values

# Built once, because building a statement takes longer than running it.
_VALUE_QUERY = select(key_values.c.value).where(key_values.c.name == bindparam("name"))


def get_value(db: Connection, name: str) -> Any:
    """Return the value stored under `name`, or None if there is none."""
    value_json = db.scalar(_VALUE_QUERY, {"name": name})
    return json.loads(value_json) if value_json else None


def delete_value(db: Connection, name: str) -> None:
    """Delete the value stored under `name`, if there is one."""
    db.execute(key_values.delete().where(key_values.c.name == name))


def set_value(db: Connection, name: str, value: Any) -> None:
    """Store the JSON-serialisable `value` under `name`."""
    delete_value(db, name)
    db.execute(key_values.insert().values(name=name, value=json.dumps(value)))


def allocate_numbers(db: Connection, name: str, count: int) -> range:
    """Return the next `count` numbers of the counter `name`, which starts at 1 and never repeats a number."""
    last_number = get_value(db, name) or 0
    set_value(db, name, last_number + count)
    return range(last_number + 1, last_number + count + 1)
