"""Turn a submitted row into a draft: a new item that is analysed and never stored."""

import copy
import logging
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from understanding.errors import UserError
from understanding.feed.connectors import SourceConnector
from understanding.feed.edit_builder import EditBuilder, _ParsedRow, describe_empty_row
from understanding.feed.media_loader import RETRY_SUFFIX, MediaReference
from understanding.feed.submission import API_ADDRESS, number_rows
from understanding.item import Edit, Item
from understanding.pipeline.edit_rules import resolve_edit
from understanding.store.media import MediaStore
from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)


class Draft(NamedTuple):
    """The item of one row."""

    item: Item
    """Its id is unique to the draft, so that concurrent drafts of one row share no media files."""
    item_id: str
    """The id that ingestion would give it."""


class _DraftMediaStore(MediaStore):
    """Stores every file in the directory of `draft_id`."""

    def __init__(self, directory: str, draft_id: str) -> None:
        super().__init__(directory)
        self._draft_id = draft_id

    def put_file(self, item_id: str, content: Path | bytes, digest: str) -> str:
        return super().put_file(self._draft_id, content, digest)


class _DraftEditBuilder(EditBuilder):
    """Builds an edit as for a store that has no items. It calls `before_video` before it fetches a video."""

    def __init__(self, workspace: Workspace, source_name: str | None, before_video: Callable[[], object]) -> None:
        super().__init__(workspace, SourceConnector(workspace.settings, source_name), API_ADDRESS)
        self._before_video = before_video

    def _resolve_item_id(self, local_id: str) -> str:
        return self._connector.get_item_id(local_id)

    def _load_item_state(self, parsed_row: _ParsedRow) -> tuple[None, bool]:
        return None, False

    def _add_media(self, parsed_row: _ParsedRow, references: list[MediaReference], warnings: list[str]) -> Edit | None:
        if "video" in parsed_row.media_cells:
            self._before_video()
        return super()._add_media(parsed_row, references, warnings)


class DraftFactory:
    """Applies the rules of submitted rows, including those for paths and URLs, and writes nothing to `workspace`."""

    def __init__(self, workspace: Workspace) -> None:
        self._media_directory = tempfile.mkdtemp(prefix="understanding-drafts-")
        weakref.finalize(self, shutil.rmtree, self._media_directory, ignore_errors=True)
        self.workspace = copy.copy(workspace)
        """`workspace`, with a temporary media store that holds the files of the open drafts."""
        self.workspace.media = MediaStore(self._media_directory)

    @contextmanager
    def open_draft(
        self, values: object, source_name: str | None, before_video: Callable[[], object]
    ) -> Iterator[Draft]:
        """Yield the draft of the row `values`, or raise UserError. Its media exists until the block ends.

        If the row has a video, `before_video` is called before that is fetched.
        """
        draft_id = uuid.uuid4().hex
        workspace = copy.copy(self.workspace)
        workspace.media = _DraftMediaStore(self._media_directory, draft_id)
        try:
            item = _build_item(_DraftEditBuilder(workspace, source_name, before_video), values)
            yield Draft(item.model_copy(update={"id": draft_id}), item.id)
        finally:
            self.workspace.media.remove_items([draft_id])


def _build_item(builder: EditBuilder, values: object) -> Item:
    [[prepared_row]] = builder.prepare_rows(number_rows([values]))
    edit = prepared_row.edit
    if not edit:
        raise UserError((prepared_row.error or "").removesuffix(RETRY_SUFFIX))
    if edit.deleted or edit.comment:
        raise UserError("a deletion or a comment has no content to analyse; submit the row instead")
    for warning in prepared_row.warnings:
        log.warning("Analysis of item %r: %s", edit.id, warning.removesuffix(RETRY_SUFFIX))
    now = datetime.now(UTC)
    if edit.updated_at:
        edit = replace(edit, updated_at=min(edit.updated_at, now))
    _, item = resolve_edit(edit, None, None, now, set())
    if not item:
        raise UserError(describe_empty_row(prepared_row.row))
    return item
