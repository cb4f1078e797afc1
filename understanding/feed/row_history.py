"""Compare a table's rows with its earlier version, so that only new, changed and failed rows are applied."""

import hashlib
from itertools import batched
from typing import NamedTuple

from pydantic_core import to_json

from understanding.feed.urls import strip_url_signatures
from understanding.item import MEDIA_FIELDS, Edit, Item
from understanding.store import file_records, items
from understanding.store.file_records import ROW_DIGEST_SIZE, FileLink, FileRecord, RowDigests
from understanding.store.workspace import Workspace
from understanding.tables.row import Row


class RowIdentity(NamedTuple):
    """What identifies a row in any version of its table, wherever it stands and however the file is encoded."""

    digest: bytes
    """A hash of the parsed fields and of `preceding_digest`, so a value that returns is a different row."""
    preceding_digest: bytes
    """The digest of the table's previous row for the same item, or b"" if there is none."""


class RowHistory:
    """The rows that were applied from the file of `earlier_record`, which is None if all rows are new.

    `is_identical` says that the table has the same bytes as that file. Pass the rows to `identify_row` in order.
    """

    def __init__(
        self, workspace: Workspace, earlier_record: FileRecord | None = None, *, is_identical: bool = False
    ) -> None:
        self.is_identical = is_identical
        self.has_earlier_version = earlier_record is not None
        self._workspace = workspace
        self._record = earlier_record
        self._last_digests: dict[str, bytes] = {}
        self.earlier_digests: RowDigests | None = None
        if earlier_record:
            with workspace.begin_read() as connection:
                self.earlier_digests = file_records.load_row_digests(connection, earlier_record)
        row_digests = self.earlier_digests or RowDigests()
        self._applied_digests = _split_digests(b"" if is_identical else row_digests.digests)
        self._superseded_digests = _split_digests(b"" if is_identical else row_digests.superseded_digests)
        earlier_errors = earlier_record.errors if earlier_record else []
        self._failed_positions = {(error.line, error.sheet) for error in earlier_errors}
        self._links = earlier_record.links if earlier_record else {}
        self._links_by_address = {link.path: link for link in self._links.values()}

    def identify_row(self, edit: Edit, media_cells: dict[str, str]) -> RowIdentity:
        """Return the identity of the table's next row, which has `edit` and `media_cells`."""
        values = edit.values | {name: strip_url_signatures(cell) for name, cell in media_cells.items()}
        extra = sorted(edit.values.get("extra", {}).items())
        values.pop("extra", None)
        content = to_json([edit.id, edit.updated_at, edit.deleted, edit.comment, sorted(values.items()), extra])
        # Neither a comment nor a row whose id is not yet derived follows another row.
        is_chained = bool(edit.id) and edit.comment is None
        preceding_digest = self._last_digests.get(edit.id, b"") if is_chained else b""
        digest = hashlib.sha256(preceding_digest + content).digest()[:ROW_DIGEST_SIZE]
        if is_chained:
            self._last_digests[edit.id] = digest
        return RowIdentity(digest, preceding_digest)

    def is_applied(self, row: Row, edit: Edit, identity: RowIdentity) -> bool:
        """Return whether the earlier version applied `row`."""
        if self._record is None:
            return False
        if self.is_identical:
            return (row.line, row.sheet) not in self._failed_positions
        if self.earlier_digests is None:
            return self._matches_stored_revision(self._record, edit)
        return identity.digest in self._applied_digests

    def was_superseded(self, identity: RowIdentity) -> bool:
        """Return whether, in the earlier version, another row for the same item followed the row of `identity`."""
        return identity.digest in self._superseded_digests

    def get_earlier_link(self, row: Row, cell_name: str, link: FileLink) -> FileLink | None:
        """Return what `link`, from the cell `cell_name` of `row`, was in the earlier version."""
        link_at_position = self._links.get(format_link_key(row, cell_name))
        if self.is_identical or (link_at_position and link_at_position.path == link.path):
            return link_at_position
        return self._links_by_address.get(link.path)

    def _matches_stored_revision(self, record: FileRecord, edit: Edit) -> bool:
        """Return whether `edit` has the values that the file of `record`, which has no row digests, gave its item.

        Earlier releases recorded no digests. If the file made no revision, its row equalled some other revision.
        """
        if edit.deleted or edit.comment:
            return False
        with self._workspace.begin_read() as connection:
            current_items = items.load_items(connection, [edit.id]).values()
            revisions = [*items.load_earlier_revisions(connection, edit.id), *current_items]
        own_revisions = [item for item in revisions if item.file == file_records.get_file_name(record.path)]
        if edit.updated_at:  # The row also has to advance the stamps.
            revisions = [item for item in revisions if edit.updated_at in item.stamps.values()]
        candidates = [item for item in revisions if not own_revisions or item is own_revisions[-1]]
        return any(_has_values(item, edit) for item in candidates)


def format_link_key(row: Row, cell_name: str) -> str:
    """Return the key under which a file's record stores the link from the cell `cell_name` of `row`."""
    return f"{row.sheet or ''}!{row.line}!{cell_name}"


def _split_digests(digests: bytes) -> set[bytes]:
    return set(map(bytes, batched(digests, ROW_DIGEST_SIZE, strict=True)))


def _has_values(item: Item, edit: Edit) -> bool:
    values = {name: value for name, value in edit.values.items() if name not in ("extra", *MEDIA_FIELDS)}
    has_extra = all(item.extra.get(name) == value for name, value in edit.values.get("extra", {}).items())
    return has_extra and all(getattr(item, name) == value for name, value in values.items())
