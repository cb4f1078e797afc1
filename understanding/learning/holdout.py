"""Holds out rows such that no duplicate of a held-out row is trained on."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from understanding.item import Item
from understanding.learning.training_record import ROW_DIGEST_BYTES
from understanding.pipeline.task import Example, Split
from understanding.store.media import compute_file_digest
from understanding.text.normalise import to_name_key

MAX_COMPARED_LENGTH = 1000
"""Texts that share this many first characters are duplicates."""
_NON_WORD_PATTERN = re.compile(r"[\W_]+")


def _compute_content_key(item: Item) -> str:
    """Return a hash of the text of `item`, ignoring case, script, spaces and punctuation, or else of its media."""
    text = "".join([item.title, item.body, *item.comments])
    if text:
        words = _NON_WORD_PATTERN.sub("", unicodedata.normalize("NFKC", text[: 2 * MAX_COMPARED_LENGTH]))
        content = to_name_key(words[:MAX_COMPARED_LENGTH]) or text
    elif item.video and Path(item.video).is_file():
        content = compute_file_digest(Path(item.video))
    else:
        content = repr([item.video, sorted(item.tags), item.extra])
    return hashlib.sha256(content.encode(errors="replace")).hexdigest()


def compute_row_digest(item: Item) -> bytes:
    """Return a short digest that `item` shares with its duplicates."""
    return bytes.fromhex(_compute_content_key(item))[:ROW_DIGEST_BYTES]


def split_by_content[Row](rows: Sequence[Row], items: Sequence[Item], max_held_out_count: int) -> Split[list[Row]]:
    """Hold out the first groups of `rows` whose `items` are duplicates, up to `max_held_out_count` rows."""
    keys = [_compute_content_key(item) for item in items]
    held_out_keys = set()
    remaining_count = max_held_out_count
    for key, row_count in Counter(keys).items():
        if row_count <= remaining_count:
            held_out_keys.add(key)
            remaining_count -= row_count
    training_rows = [row for row, key in zip(rows, keys, strict=True) if key not in held_out_keys]
    held_out_rows = [row for row, key in zip(rows, keys, strict=True) if key in held_out_keys]
    return Split(training_rows, held_out_rows or None)


def count_shared_items(training_examples: Sequence[Example], dev_examples: Sequence[Example]) -> int:
    """Return the number of `dev_examples` whose item is a duplicate of one in `training_examples`."""
    training_keys = {_compute_content_key(example.item) for example in training_examples}
    return sum(_compute_content_key(example.item) in training_keys for example in dev_examples)
