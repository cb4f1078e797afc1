"""The users whose events were erased. Only a salted digest of each id is stored."""

import hashlib
from collections.abc import Collection, Iterable

from sqlalchemy import Connection, select

from understanding.store import key_values
from understanding.store.schema import erased_users, recorded_events
from understanding.store.sql import insert_rows, select_by_keys, split_into_chunks

_DIGEST_QUERY = select(erased_users.c.user_digest)
_ANY_DIGEST_QUERY = _DIGEST_QUERY.limit(1)


def compute_digests(db: Connection, user_ids: Iterable[str]) -> dict[str, str]:
    """Return the user ids by their digests. The salt is the store's identity, which a restore keeps."""
    salt = key_values.get_value(db, "identity")
    return {hashlib.sha256(f"{salt}\0{user_id}".encode()).hexdigest()[:32]: user_id for user_id in user_ids}


def add_digests(db: Connection, digests: Collection[str]) -> None:
    """Record users as erased, and delete their `recorded_events`. The removal of their raw events stays pending."""
    for chunk in split_into_chunks(set(digests)):
        db.execute(recorded_events.delete().where(recorded_events.c.user_digest.in_(chunk)))
        db.execute(erased_users.delete().where(erased_users.c.user_digest.in_(chunk)))
        insert_rows(db, erased_users, [{"user_digest": digest, "pending": True} for digest in chunk])


def find_erased_ids(db: Connection, user_ids: Iterable[str]) -> list[str]:
    """Return those of `user_ids` that were erased."""
    if db.scalar(_ANY_DIGEST_QUERY) is None:
        return []
    ids_by_digest = compute_digests(db, user_ids)
    rows = select_by_keys(db, _DIGEST_QUERY, erased_users.c.user_digest, ids_by_digest)
    return [ids_by_digest[digest] for (digest,) in rows]


def list_pending_digests(db: Connection) -> list[str]:
    """Return the digests of the users whose stored events may not have been removed yet."""
    return list(db.scalars(select(erased_users.c.user_digest).where(erased_users.c.pending)))


def mark_complete(db: Connection, digests: Iterable[str]) -> None:
    """Record that the stored events of these users have been removed."""
    for chunk in split_into_chunks(digests):
        db.execute(erased_users.update().where(erased_users.c.user_digest.in_(chunk)).values(pending=False))
