"""The Tantivy schema, and the conversion of changed profiles to Tantivy documents.

Tantivy only splits at spaces: `understanding.search.terms` has already made the terms.
"""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from sqlalchemy import Connection, select
from tantivy import Document, Index, IndexWriter, Query, SchemaBuilder, Searcher

from understanding.profile import CONTENT_IMAGE_ROLES, Profile
from understanding.search.terms import list_bigrams, list_trigrams, split_clauses
from understanding.store import schema
from understanding.store.sql import paginate_query, select_by_keys
from understanding.store.visibility import is_visible

FORMAT_VERSION = 1
"""Increment it when the schema or the terms change. An index of another version is ignored, and is then rebuilt."""
WRITER_HEAP_BYTES = 128_000_000

TANTIVY_SCHEMA = (
    SchemaBuilder()
    .add_text_field("item_id", stored=True, tokenizer_name="raw", index_option="basic")
    # See `compute_item_key`.
    .add_integer_field("item_key", indexed=True, fast=True)
    # Identifies the stored profile that the document was made from.
    .add_integer_field("profile_key", indexed=True, fast=True)
    .add_integer_field("published_at", fast=True)
    # True in every document. Its frequency counts deleted documents too, as Tantivy's BM25 statistics do.
    .add_boolean_field("is_document", indexed=True)
    # These two cover every text and keyword of the item.
    .add_text_field("units", tokenizer_name="whitespace", index_option="position")
    .add_text_field("bigrams", tokenizer_name="whitespace", index_option="freq")
    # The units, bigrams and trigrams of the headlines and keywords.
    .add_text_field("key_terms", tokenizer_name="whitespace", index_option="freq")
    .build()
)

type ProfileKeys = dict[str, int | None]
"""The key of each item's current profile, by item id. It is None for an item that is hidden or purged."""


def open_tantivy_index(directory: Path | None) -> Index:
    """Open or create the index in `directory` or, if that is None, create one in memory."""
    index = Index(TANTIVY_SCHEMA, str(directory) if directory else None)
    index.config_reader("manual")
    return index


def create_writer(index: Index) -> IndexWriter:
    """Return a context manager that commits its changes to `index`, and waits for the merges that they cause."""
    return index.writer(WRITER_HEAP_BYTES, num_threads=1)


def compute_item_key(text: str) -> int:
    """Return a 56-bit hash of an item id. Tantivy returns a hit's integers much faster than its stored text."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())


def list_headlines(profile: Profile) -> list[str]:
    """Return the title of `profile`, and its video's on-screen topic and embedded title."""
    video = profile.video
    video_headlines = [video.ocr.topic if video.ocr else "", video.embedded_title or ""] if video else []
    return [profile.title, *filter(None, video_headlines)]


def list_body_texts(profile: Profile) -> list[str]:
    """Return the body of `profile`, each distinct line that its video shows or speaks, and its pictures' text."""
    video = profile.video
    screen_lines = video.ocr.lines if video and video.ocr else []
    speech_lines = [*video.subtitles, *(video.speech or ())] if video else []
    image_texts = [image.text for image in profile.images if image.text and image.role in CONTENT_IMAGE_ROLES]
    return list(dict.fromkeys([profile.body, *image_texts, *(line.text for line in [*screen_lines, *speech_lines])]))


def _list_keywords(profile: Profile) -> list[str]:
    """Return the tags and entities. A pending profile's are those of its previous text, so only its source's count."""
    if profile.state == "pending":
        return profile.source_tags
    return [
        *profile.source_tags,
        *(tag.name for tag in profile.tags),
        *(name for tag in profile.mapped_tags for name in (tag.name, tag.name_en)),
        *(entity.text for entity in profile.entities),
    ]


def extract_terms(profile: Profile) -> dict[str, list[str]]:
    """Return the values of the text fields of the document of `profile`, by field name."""
    headlines = list_headlines(profile)
    keywords = list(dict.fromkeys(_list_keywords(profile)))
    full_text = "\n".join([*headlines, *list_body_texts(profile)])
    # A keyword that was extracted from the text does not count as a further occurrence.
    additional_keywords = [keyword for keyword in keywords if keyword not in full_text]
    clauses = split_clauses("\n".join([full_text, *additional_keywords]))
    key_clauses = split_clauses("\n".join([*headlines, *keywords]))
    key_terms = (term for units in key_clauses for term in units + list_bigrams(units) + list_trigrams(units))
    return {
        "units": [" ".join(units) for units in clauses],  # Tantivy leaves a gap between the positions of two values.
        "bigrams": [" ".join(bigram for units in clauses for bigram in list_bigrams(units))],
        "key_terms": [" ".join(dict.fromkeys(key_terms))],
    }


def build_document(item_id: str, profile_key: int, profile: Profile, terms: Mapping[str, list[str]]) -> Document:
    """Return the document of `item_id`, which has the time of `profile` and the `terms` from `extract_terms`."""
    document = Document()
    document.add_text("item_id", item_id)
    document.add_integer("item_key", compute_item_key(item_id))
    document.add_integer("profile_key", profile_key)
    document.add_boolean("is_document", True)
    published_at = profile.published_at or profile.arrived_at or profile.updated_at
    document.add_integer("published_at", int(published_at.timestamp()))
    for field_name, values in terms.items():
        for value in values:
            document.add_text(field_name, value)
    return document


def stream_profile_keys(db: Connection, sequence: int) -> Iterator[ProfileKeys]:
    """Yield pages of the items that have a change after `sequence`.

    New rates and topics are changes too, but they keep the stored profile and so its key.
    """
    changes = schema.changes
    profiles = schema.profiles
    has_visible_profile = (profiles.c.item_id == changes.c.item_id) & is_visible(changes.c.item_id)
    query = select(changes.c.sequence, changes.c.item_id, profiles.c.saved_at)
    query = query.outerjoin_from(changes, profiles, has_visible_profile)
    for page in paginate_query(db, query.where(changes.c.sequence > sequence), changes.c.sequence):
        yield {
            item_id: None if saved_at is None else compute_item_key(f"{item_id} {saved_at!r}")
            for _, item_id, saved_at in page
        }


def find_indexed_keys(searcher: Searcher, profile_keys: ProfileKeys) -> set[int | float | None]:
    """Return those of `profile_keys` for which `searcher` has a document."""
    keys = [key for key in profile_keys.values() if key is not None]
    if not keys:
        return set()
    hits = searcher.search(Query.term_set_query(TANTIVY_SCHEMA, "profile_key", keys), len(keys), count=False).hits
    return set(searcher.fast_field_values("profile_key", [address for _, address in hits]))


def replace_documents(db: Connection, writer: IndexWriter, profile_keys: ProfileKeys) -> None:
    """Delete the documents of the items in `profile_keys`, and add a new one for each that has a key."""
    for item_id in profile_keys:
        writer.delete_documents_by_term("item_id", item_id)
    visible_keys = {item_id: key for item_id, key in profile_keys.items() if key is not None}
    profiles = schema.profiles
    for row in select_by_keys(db, select(profiles.c.document), profiles.c.item_id, visible_keys):
        profile = Profile.model_validate_json(row.document)
        writer.add_document(build_document(profile.id, visible_keys[profile.id], profile, extract_terms(profile)))
