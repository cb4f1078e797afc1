"""Stores assembled profiles, and loads them by id, by filter and as of a past time."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cache, lru_cache
from itertools import islice
from typing import Any, Protocol

from sqlalchemy import Connection, Row, Select, Text, func, select

from understanding.profile import Behaviour, Membership, ProbeScores, Profile
from understanding.settings import Settings
from understanding.store import history, publishers
from understanding.store.cover_selection import list_covers, order_covers
from understanding.store.facets import normalize_facet_value
from understanding.store.filter_paging import stream_candidate_ids
from understanding.store.filters import Filter
from understanding.store.media import MediaStore
from understanding.store.schema import (
    changes,
    engagement_rates,
    item_annotations,
    memberships,
    mentions,
    pools,
    probe_scores,
    profiles,
    topics,
)
from understanding.store.sql import replace_item_rows, select_by_keys, split_into_chunks
from understanding.store.visibility import HIDDEN_QUERY, NOW

QUARANTINE_CERTAINTY = -2
LOST_CORRECTION_CERTAINTY = -1
"""Both are below every margin, so that quarantined items are reviewed first, and then those with lost corrections."""
LAST_SEQUENCE_QUERY = select(func.coalesce(func.max(changes.c.sequence), 0))
IS_POOL_MEMBER = pools.c.expires_at.is_(None) | (pools.c.expires_at > NOW)
"""Whether the item of a row of `pools` is still within that pool's `max_age_days`."""
_STREAM_BATCH_SIZE = 200
_NODE_RANK_OFFSET = 1000
"""Added to a node's rank to give it a fixed number of digits, so that the prefixed names sort by rank."""
_NODE_RANK_DIGITS = len(str(_NODE_RANK_OFFSET))

# One line of JSON for each of the item's memberships.
_MEMBERSHIP_LINES = (
    select(func.aggregate_strings(topics.c.opening + memberships.c.score.cast(Text) + "}", "\n"))
    .where(memberships.c.item_id == profiles.c.item_id, memberships.c.topic_id == topics.c.topic_id)
    .label("membership_lines")
)
# One line for each node that the item mentions: its rank, and then its name.
_NODE_LINES = (
    select(func.aggregate_strings((mentions.c.place + _NODE_RANK_OFFSET).cast(Text) + mentions.c.node, "\n"))
    .where(mentions.c.item_id == profiles.c.item_id)
    .label("node_lines")
)
_POOL_LINES = (
    select(func.aggregate_strings(pools.c.pool, "\n"))
    .where(pools.c.item_id == profiles.c.item_id, IS_POOL_MEMBER)
    .correlate(profiles)
    .label("pool_lines")
)
_CHANGED_AT = (
    select(changes.c.changed_at).where(changes.c.item_id == profiles.c.item_id).correlate(profiles).label("changed_at")
)


class PublishingContext(Protocol):
    """The part of a `Workspace` that turns a stored profile into a published one."""

    @property
    def settings(self) -> Settings: ...

    @property
    def media(self) -> MediaStore: ...


def save_profiles(db: Connection, new_profiles: Sequence[Profile]) -> None:
    """Store `new_profiles`, archive the ones that they replace, and record a change for each.

    An identical profile keeps its row. Its probe scores and annotations are still invalidated, because its vectors may
    have changed.
    """
    saved_at = time.time()
    rows = [_to_row(profile, saved_at) for profile in new_profiles]
    changed_rows = history.archive_replaced_profiles(db, rows)
    publishers.update_counts(db, [row["item_id"] for row in changed_rows], changed_rows)
    replace_item_rows(db, profiles, changed_rows)
    item_ids = [profile.id for profile in new_profiles]
    for chunk in split_into_chunks(item_ids):
        db.execute(probe_scores.update().where(probe_scores.c.item_id.in_(chunk)).values(model=""))
        db.execute(item_annotations.update().where(item_annotations.c.item_id.in_(chunk)).values(stale=True))
    mark_changed(db, item_ids, saved_at)


def _to_row(profile: Profile, saved_at: float) -> dict[str, Any]:
    timeliness = profile.timeliness
    return {
        "item_id": profile.id,
        "kind": profile.kind,
        "state": profile.state,
        "source": profile.source,
        "language": profile.language,
        "document": profile.model_dump_json(),
        "revision": profile.revision,
        "saved_at": saved_at,
        "arrived_at": (profile.arrived_at or profile.updated_at).timestamp(),
        "first_level": profile.category.path[0] if profile.category else None,
        "confidence": profile.category.score if profile.category else None,
        "certainty": _compute_certainty(profile),
        "moderation": profile.moderation_status,
        **publishers.build_profile_columns(profile),
        "ttl_class": timeliness.ttl_class if timeliness else None,
        "stale_at": timeliness.stale_at.timestamp() if timeliness and timeliness.stale_at else None,
        "local_regions": " ".join(region.code for region in profile.regions if region.local) or None,
    }


def _compute_certainty(profile: Profile) -> float | None:
    """Return the sort key of `profile` in the review queue, or None if it needs no review.

    A quarantine needs review unless an editor decided it. Otherwise a duplicate needs none, and neither does a category
    from an editor or a mapping, which has no margin.
    """
    if profile.moderation and profile.is_quarantined:
        return None if profile.moderation.is_corrected else QUARANTINE_CERTAINTY
    if profile.lost_corrections:
        return LOST_CORRECTION_CERTAINTY
    if profile.state == "pending" or profile.duplicate_of or not profile.category:
        return None
    return profile.category.margin


def update_profiles(db: Connection, item_ids: Iterable[str], update: Callable[[Profile], None]) -> None:
    """Call `update` on the stored profiles of `item_ids`, and save them. A takedown can, since this needs no stages."""
    rows = select_by_keys(db, select(profiles.c.document), profiles.c.item_id, item_ids)
    stored_profiles = [Profile.model_validate_json(row.document) for row in rows]
    for profile in stored_profiles:
        update(profile)
    save_profiles(db, stored_profiles)


def mark_changed(db: Connection, item_ids: Iterable[str], changed_at: float | None = None) -> None:
    """Give each of `item_ids` a new sequence number in `changes`, as a change of its content."""
    content_sequence = db.execute(LAST_SEQUENCE_QUERY).scalar_one() + 1
    values = {"content_sequence": content_sequence, "changed_at": changed_at or time.time()}
    replace_item_rows(db, changes, [{"item_id": item_id, **values} for item_id in item_ids])


def mark_existing_changed(db: Connection, item_ids: Iterable[str]) -> int:
    """Record a change for those of `item_ids` that have a visible profile, and return their count.

    This is for the fields that are stored apart from the profile's document, so it keeps `content_sequence`.
    """
    query = Filter().select_ids().outerjoin(changes, changes.c.item_id == profiles.c.item_id)
    stored_rows = select_by_keys(db, query.add_columns(changes.c.content_sequence), profiles.c.item_id, item_ids)
    rows = [{"item_id": item_id, "content_sequence": content_sequence} for item_id, content_sequence in stored_rows]
    replace_item_rows(db, changes, rows)
    return len(rows)


def _add_document_columns(id_query: Select) -> Select:
    """Add the profile's document, and the fields that are stored apart from it because they change often."""
    query = id_query.add_columns(profiles.c.document)
    for table in (engagement_rates, probe_scores):
        query = query.outerjoin(table, table.c.item_id == profiles.c.item_id)
        query = query.add_columns(table.c.document.label(table.name))
    return query.add_columns(_MEMBERSHIP_LINES, _NODE_LINES, _POOL_LINES, _CHANGED_AT)


def parse_document(document: str, timestamp: float, changed_at: float | None = None) -> Profile:
    """Return the profile in `document`, with whether it is stale at `timestamp`."""
    profile = Profile.model_validate_json(document)
    profile.changed_at = datetime.fromtimestamp(changed_at, UTC) if changed_at else None
    if profile.timeliness and profile.timeliness.stale_at:
        profile.timeliness.stale = profile.timeliness.stale_at.timestamp() <= timestamp
    return profile


def _is_poolable(profile: Profile) -> bool:
    """Return False if the pools' next update will remove the item, whatever its estimates. Reads omit it at once."""
    is_stale = profile.timeliness and profile.timeliness.stale
    return not (is_stale or profile.is_quarantined or profile.duplicate_of or profile.state == "failed")


def _parse_row(row: Row) -> Profile:
    """Return the profile in a row of `_add_document_columns`. Unpacking it is faster than reading it by name."""
    _, document, rates, probes, membership_lines, node_lines, pool_lines, changed_at = row
    profile = parse_document(document, time.time(), changed_at)
    profile.behaviour = Behaviour.model_validate_json(rates) if rates else None
    profile.probe = ProbeScores.model_validate_json(probes) if probes else None
    if membership_lines:
        item_memberships = [Membership.model_validate_json(line) for line in membership_lines.split("\n")]
        item_memberships.sort(key=lambda membership: (-membership.score, membership.id))
        profile.topics = [membership for membership in item_memberships if membership.kind != "cluster"]
        profile.clusters = [membership for membership in item_memberships if membership.kind == "cluster"]
    if node_lines:
        profile.nodes = [line[_NODE_RANK_DIGITS:] for line in sorted(node_lines.split("\n"))]
    if pool_lines and _is_poolable(profile):
        profile.pools = sorted(pool_lines.split("\n"))
    return profile


@lru_cache(maxsize=64)
def _build_id_lookup(item_filter: Filter) -> Select:
    """Cached, as the other lookups are, because building the statement takes longer than running it."""
    return item_filter.select_ids_correlated()


@lru_cache(maxsize=64)
def _build_lookup(item_filter: Filter) -> Select:
    return _add_document_columns(_build_id_lookup(item_filter))


@cache
def _build_document_lookup() -> Select:
    return Filter().select_ids_correlated().add_columns(profiles.c.document)


def load_documents(db: Connection, item_ids: Iterable[str]) -> dict[str, Profile]:
    """Return the stored documents of the visible `item_ids`, by id, for a caller that reads only their content.

    They have media keys, and none of the fields that `_add_document_columns` joins.
    """
    rows = select_by_keys(db, _build_document_lookup(), profiles.c.item_id, item_ids)
    return {item_id: Profile.model_validate_json(document) for item_id, document in rows}


def load_stored_profiles(
    db: Connection, item_ids: Iterable[str], item_filter: Filter | None = None
) -> Iterator[Profile]:
    """Yield the profiles of `item_ids` that match `item_filter`, with every feed column and with media keys."""
    query = _build_lookup(item_filter or Filter())
    yield from map(_parse_row, select_by_keys(db, query, profiles.c.item_id, item_ids))


def to_published_profile(profile: Profile, context: PublishingContext) -> Profile:
    """Replace the media keys of `profile` by URIs, set its tags' stable ids and drop unpublished columns, in place.

    Doing this on each read lets a moved workspace or a changed setting take effect at once.
    """
    media = context.media
    profile.extra = {name: profile.extra[name] for name in context.settings.publish_columns if name in profile.extra}
    for tag in profile.tags:
        tag.stable_id = tag.id or f"name:{normalize_facet_value(tag.name)}"
    if profile.cover:
        profile.cover = media.get_uri(profile.cover)
    for image in profile.images:
        image.uri = media.get_uri(image.uri)
    covers = list_covers(profile)
    for cover in covers:
        cover.uri = media.get_uri(cover.uri)
    profile.covers = order_covers(covers, profile.behaviour)
    if video := profile.video:
        if video.gif:
            video.gif = media.get_uri(video.gif)
        video.covers = profile.covers
    return profile


def load_profiles(
    db: Connection, item_ids: Iterable[str], context: PublishingContext, item_filter: Filter | None = None
) -> dict[str, Profile]:
    """Return the published profiles of `item_ids` that match `item_filter`, by id."""
    stored_profiles = load_stored_profiles(db, item_ids, item_filter)
    return {profile.id: to_published_profile(profile, context) for profile in stored_profiles}


def stream_profiles(
    db: Connection,
    item_filter: Filter,
    context: PublishingContext,
    *,
    after: str | None = None,
    limit: int | None = None,
) -> Iterator[Profile]:
    """Yield up to `limit` published profiles that match `item_filter`, in id order, from the id after `after`."""
    if limit is not None:
        stored_profiles = _stream_first_profiles(db, item_filter, after or "", limit)
    else:
        query = _add_document_columns(item_filter.select_ids()).order_by(profiles.c.item_id)
        if after is not None:
            query = query.where(profiles.c.item_id > after)
        stored_profiles = map(_parse_row, db.execute(query, execution_options={"yield_per": _STREAM_BATCH_SIZE}))
    return (to_published_profile(profile, context) for profile in stored_profiles)


def _stream_first_profiles(db: Connection, item_filter: Filter, after: str, limit: int) -> Iterator[Profile]:
    id_query = _build_id_lookup(item_filter)
    matching_ids = (
        item_id
        for candidate_ids in split_into_chunks(stream_candidate_ids(db, item_filter, after), _STREAM_BATCH_SIZE)
        for (item_id,) in sorted(select_by_keys(db, id_query, profiles.c.item_id, candidate_ids))
    )
    for item_ids in split_into_chunks(islice(matching_ids, limit), _STREAM_BATCH_SIZE):
        yield from sorted(load_stored_profiles(db, item_ids), key=lambda profile: profile.id)


def stream_past_profiles(
    db: Connection, timestamp: float, item_filter: Filter, context: PublishingContext
) -> Iterator[Profile]:
    """Yield each item's last finished profile and probe scores at `timestamp`, if it matches `item_filter`, by id."""
    past_rows = history.stream_documents_at(db, timestamp)
    past_profiles = (parse_document(document, timestamp, saved_at) for document, saved_at in past_rows)
    for chunk in split_into_chunks(filter(item_filter.matches_profile, past_profiles), _STREAM_BATCH_SIZE):
        scores_by_id = history.load_probe_scores_at(db, [profile.id for profile in chunk], timestamp)
        for profile in chunk:
            profile.probe = scores_by_id.get(profile.id)
            yield to_published_profile(profile, context)


def count_by_state(db: Connection) -> dict[str, int]:
    """Return the number of visible profiles in each state that has any."""
    query = select(profiles.c.state, func.count()).group_by(profiles.c.state)
    # Testing every item's visibility would read every row, whereas counting all of them reads only an index.
    hidden_counts = dict(db.execute(query.where(profiles.c.item_id.in_(HIDDEN_QUERY))).all())
    visible_counts = {state: count - hidden_counts.get(state, 0) for state, count in db.execute(query)}
    return {state: count for state, count in visible_counts.items() if count}
