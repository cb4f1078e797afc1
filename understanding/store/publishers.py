"""Each author's and source's rates of quarantined, duplicate and clickbait items.

`publisher_counts` follows every write to `profiles`, so a rate reads one row a day however many items there are.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, get_args

from sqlalchemy import Connection, bindparam, func, select

from content_models.durations import SECONDS_PER_DAY
from understanding.errors import UserError
from understanding.profile import Profile, PublisherKind, PublisherRates
from understanding.store.facets import MAX_FACET_LENGTH
from understanding.store.schema import profiles, publisher_counts
from understanding.store.sql import insert_rows, sanitize_text, select_by_keys

WINDOW_DAYS = 28
PRIOR_ITEM_COUNT = 5
"""A ranking feature adds this many items with no flag, so that one bad item does not give a new author a rate of 1."""
FLAGS = ("quarantined", "duplicate", "clickbait")

_COUNT_COLUMNS = ("item_count", *(f"{flag}_count" for flag in FLAGS))
FLAGS_QUERY = select(*profiles.c["author", "source", "arrived_at", "moderation", "is_duplicate", "is_clickbait"])


class _CountKey(NamedTuple):
    """The primary key of `publisher_counts`."""

    name: str
    kind: str
    day: int


type _Counts = defaultdict[_CountKey, Counter[str]]


def _to_day(timestamp: float) -> int:
    return int(timestamp // SECONDS_PER_DAY)


def _encode_author(profile: Profile) -> str | None:
    return sanitize_text(profile.author)[:MAX_FACET_LENGTH] if profile.author else None


def _list_keys(author: str | None, source: str | None, arrived_at: float) -> list[_CountKey]:
    names_by_kind = {"author": author, "source": source}
    return [_CountKey(name, kind, _to_day(arrived_at)) for kind, name in names_by_kind.items() if name]


def build_profile_columns(profile: Profile) -> dict[str, Any]:
    """Return the columns of the row of `profile` that only the counts read."""
    return {
        "author": _encode_author(profile),
        "is_duplicate": profile.duplicate_of is not None,
        "is_clickbait": "clickbait" in profile.quality.flagged_labels if profile.quality else None,
    }


def update_counts(db: Connection, item_ids: Collection[str], new_rows: Iterable[Mapping[str, Any]]) -> None:
    """Count `new_rows` of `profiles` in place of the stored rows of `item_ids`. Call it before those are replaced."""
    count_changes = _count_rows(new_rows)
    stored_rows = select_by_keys(db, FLAGS_QUERY, profiles.c.item_id, item_ids)
    for key, counts in _count_rows(row._mapping for row in stored_rows).items():
        count_changes[key].subtract(counts)
    changed_keys = [key for key, counts in count_changes.items() if any(counts.values())]
    if not changed_keys:
        return
    stored_counts = _load_counts(db, changed_keys, 1)
    key_conditions = [publisher_counts.c[name] == bindparam(name) for name in _CountKey._fields]
    db.execute(publisher_counts.delete().where(*key_conditions), [key._asdict() for key in changed_keys])
    rows = [
        key._asdict() | {column: stored_counts[key][column] + count_changes[key][column] for column in _COUNT_COLUMNS}
        for key in changed_keys
    ]
    # A row with no items is dropped, so that purging an author's last item also erases the name.
    insert_rows(db, publisher_counts, [row for row in rows if row["item_count"] > 0])


def _count_rows(profile_rows: Iterable[Mapping[str, Any]]) -> _Counts:
    """Count those of `profile_rows` that have quality scores."""
    counts: _Counts = defaultdict(Counter)
    for row in profile_rows:
        if row["is_clickbait"] is None:
            continue
        for key in _list_keys(row["author"], row["source"], row["arrived_at"]):
            counts[key].update(
                item_count=1,
                quarantined_count=int(row["moderation"] == "quarantined"),
                duplicate_count=int(row["is_duplicate"]),
                clickbait_count=int(row["is_clickbait"]),
            )
    return counts


def _load_counts(db: Connection, keys: Collection[_CountKey], day_count: int) -> _Counts:
    """Return the counts of each of `keys`, summed over the `day_count` days that end with its day."""
    days_by_publisher = defaultdict(set)
    for key in keys:
        days_by_publisher[key.name, key.kind].add(key.day)
    days = [key.day for key in keys]
    query = select(publisher_counts).where(publisher_counts.c.day.between(min(days) - day_count + 1, max(days)))
    counts: _Counts = defaultdict(Counter)
    for row in select_by_keys(db, query, publisher_counts.c.name, {key.name for key in keys}):
        row_counts = {column: getattr(row, column) for column in _COUNT_COLUMNS}
        for day in days_by_publisher[row.name, row.kind].intersection(range(row.day, row.day + day_count)):
            counts[_CountKey(row.name, row.kind, day)].update(row_counts)
    return counts


def load_item_rates(db: Connection, item_profiles: Sequence[Profile]) -> list[dict[str, float]]:
    """Return the smoothed rates of each item's author and source, with keys such as `author_clickbait_rate`.

    They cover the WINDOW_DAYS that end with the day of the item's arrival, so later items do not leak into training.
    """
    item_keys = [
        _list_keys(_encode_author(profile), profile.source, (profile.arrived_at or profile.updated_at).timestamp())
        for profile in item_profiles
    ]
    all_keys = {key for keys in item_keys for key in keys}
    counts = _load_counts(db, all_keys, WINDOW_DAYS) if all_keys else defaultdict(Counter)
    return [
        {
            f"{key.kind}_{flag}_rate": counts[key][f"{flag}_count"] / (counts[key]["item_count"] + PRIOR_ITEM_COUNT)
            for key in keys
            for flag in FLAGS
        }
        for keys in item_keys
    ]


def list_rates(db: Connection, kind: PublisherKind, limit: int) -> list[PublisherRates]:
    """Return the rates of up to `limit` publishers of `kind` over the last WINDOW_DAYS, with the most flags first."""
    if kind not in get_args(PublisherKind):
        raise UserError(f"kind must be one of {', '.join(get_args(PublisherKind))}, not {kind!r}")
    item_count, *flag_counts = (func.sum(publisher_counts.c[column]) for column in _COUNT_COLUMNS)
    query = (
        select(publisher_counts.c.name, item_count, *flag_counts)
        .where(publisher_counts.c.kind == kind, publisher_counts.c.day > _to_day(time.time()) - WINDOW_DAYS)
        .group_by(publisher_counts.c.name)
        .order_by(sum(flag_counts[1:], flag_counts[0]).desc(), item_count.desc(), publisher_counts.c.name)
        .limit(limit)
    )
    return [
        PublisherRates(
            name=name, items=total, **{flag: count / total for flag, count in zip(FLAGS, counts, strict=True)}
        )
        for name, total, *counts in db.execute(query)
    ]
