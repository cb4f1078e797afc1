"""Stores the recall index in three memory-mapped Arrow files: the log, a patch of the log, and the fitted models.

Each file is a table of one row, in which each array is a list. The files of one build share its `build_id`.
"""

import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow

from content_models.ranking.recall.collaborative import CollaborativeModel
from content_models.ranking.recall.event_index import EventIndex, Events, find_top_position
from content_models.ranking.recall.patched_index import PatchedEventIndex
from understanding.behaviour.archive import EventArchive, lock_archive, open_archive
from understanding.behaviour.archive_files import DamagedFileError
from understanding.behaviour.recall_index import IndexedLog, LogSnapshot, build_snapshot, get_skip_start
from understanding.profile import Record
from understanding.store.workspace import Workspace

REFRESH_INTERVAL_S = 1
"""How often a reader asks the database whether another machine has published an index."""

_PATCH_FILE_NAME = "recall_patch.arrow"
_MODELS_FILE_NAME = "recall_models.arrow"
_WEIGHT_NAMES = ("window_weights", "discounted_window_weights")


class PatchHeader(Record):
    """The scalar values of the patch file."""

    build_id: str
    count_id: str | None
    """The `ArchiveState.count_id` of the impressions that the index has, if that is known."""
    top_position: float | None
    skip_start: float
    history_start: float
    end_time: float
    unfitted_count: int = 0
    """The number of preferences that have changed since the models were fitted."""


class IndexPatch(NamedTuple):
    """The changes to the log since it was built."""

    header: PatchHeader
    removed_rows: np.ndarray
    added_events: Events
    new_item_ids: list[str]
    """The items whose indices follow those of the log's items."""


@dataclass(frozen=True)
class StoredIndex:
    """The content of the files."""

    base: EventIndex
    base_item_ids: pyarrow.Array
    """Sorted."""
    window_weights: dict[str, np.ndarray]
    patch: IndexPatch
    collaborative_model: CollaborativeModel
    well_received_items: np.ndarray

    def apply_patch(self) -> PatchedEventIndex:
        top_position = np.inf if self.patch.header.top_position is None else self.patch.header.top_position
        return PatchedEventIndex.from_patch(self.base, self.patch.removed_rows, self.patch.added_events, top_position)

    def to_snapshot(self) -> LogSnapshot:
        header = self.patch.header
        is_patched = len(self.patch.removed_rows) or len(self.patch.added_events.times)
        item_ids = pl.Series(self.base_item_ids).to_list() + self.patch.new_item_ids
        return LogSnapshot(
            log=IndexedLog(self.apply_patch() if is_patched else self.base, item_ids, header.history_start),
            collaborative_model=self.collaborative_model.add_items(len(item_ids)),
            window_weights=self.window_weights["window_weights"],
            discounted_window_weights=self.window_weights["discounted_window_weights"],
            well_received_items=self.well_received_items,
            time=header.end_time,
        )


def _write_arrays(archive: EventArchive, path: Path, build_id: str, arrays: Mapping[str, Any]) -> None:
    columns = {
        name: pyarrow.LargeListArray.from_arrays([0, len(array)], array)
        for name, array in {**arrays, "build_id": [build_id]}.items()
    }
    table = pyarrow.table(columns)
    with (
        archive.files.write_file(path) as temporary_path,
        pyarrow.ipc.new_file(str(temporary_path), table.schema) as writer,
    ):
        writer.write_table(table)


def _read_arrays(archive: EventArchive, path: Path) -> dict[str, Any]:
    """Return the arrays of a file without copying them, or none if it is missing or truncated. Strings stay Arrow."""
    try:
        if not archive.files.fetch_file(path):
            return {}
    except DamagedFileError:
        return {}
    batch = pyarrow.ipc.open_file(pyarrow.memory_map(str(path))).get_batch(0)
    arrays = {name: batch[name].values for name in batch.schema.names}
    return {
        name: array.to_numpy() if pyarrow.types.is_primitive(array.type) else array for name, array in arrays.items()
    }


def write_patch(archive: EventArchive, patch: IndexPatch) -> None:
    arrays = {
        "header": [patch.header.model_dump_json()],
        "removed_rows": patch.removed_rows,
        "new_item_ids": pyarrow.array(patch.new_item_ids, pyarrow.large_string()),
        **patch.added_events._asdict(),
    }
    _write_arrays(archive, archive.directory / _PATCH_FILE_NAME, patch.header.build_id, arrays)


def write_models(
    archive: EventArchive, build_id: str, model: CollaborativeModel, well_received_items: np.ndarray
) -> None:
    """Store the models. Write the patch first, because they may refer to its new items."""
    arrays = {
        **model._replace(factors=model.factors.ravel())._asdict(),
        "factor_shape": model.factors.shape,
        "well_received_items": well_received_items,
    }
    _write_arrays(archive, archive.directory / _MODELS_FILE_NAME, build_id, arrays)


def write_recall_index(archive: EventArchive, count_id: str | None = None) -> None:
    """Rebuild the index of the locked `archive` from the stored impressions."""
    snapshot = build_snapshot(archive)
    index = snapshot.log.index
    top_position = find_top_position(index.positions)
    header = PatchHeader(
        build_id=uuid.uuid4().hex,
        count_id=count_id,
        top_position=top_position if np.isfinite(top_position) else None,
        skip_start=get_skip_start(archive),
        history_start=snapshot.log.history_start,
        end_time=snapshot.time,
    )
    arrays = {
        **{field.name: getattr(index, field.name) for field in fields(index)},
        **{name: getattr(snapshot, name) for name in _WEIGHT_NAMES},
        "item_ids": pyarrow.array(snapshot.log.item_ids, pyarrow.large_string()),
    }
    _write_arrays(archive, archive.recall_index_path, header.build_id, arrays)
    no_rows = np.zeros(0, np.int64)
    write_patch(archive, IndexPatch(header, no_rows, index.select_events(no_rows), []))
    write_models(archive, header.build_id, snapshot.collaborative_model, snapshot.well_received_items)
    # An earlier release kept the users' histories in this file, where an erased user must not remain.
    archive.files.delete_file(archive.directory / "history.parquet")


def _list_paths(archive: EventArchive) -> list[Path]:
    """Return the files in the opposite order to that in which they are written, which is safe to read in."""
    return [archive.directory / _MODELS_FILE_NAME, archive.directory / _PATCH_FILE_NAME, archive.recall_index_path]


def read_recall_index(archive: EventArchive) -> StoredIndex | None:
    """Return the stored index, or None if a file is missing, is truncated, or is of another build than the others."""
    models, patch, log = files = [_read_arrays(archive, path) for path in _list_paths(archive)]
    if not all(files) or len({arrays["build_id"][0].as_py() for arrays in files}) > 1:
        return None
    models["factors"] = models["factors"].reshape(models["factor_shape"])
    return StoredIndex(
        base=EventIndex(**{field.name: log[field.name] for field in fields(EventIndex)}),
        base_item_ids=log["item_ids"],
        window_weights={name: log[name] for name in _WEIGHT_NAMES},
        patch=IndexPatch(
            header=PatchHeader.model_validate_json(patch["header"][0].as_py()),
            removed_rows=patch["removed_rows"],
            added_events=Events._make(patch[name] for name in Events._fields),
            new_item_ids=patch["new_item_ids"].to_pylist(),
        ),
        collaborative_model=CollaborativeModel._make(models[name] for name in CollaborativeModel._fields),
        well_received_items=models["well_received_items"],
    )


class RecallIndexReader:
    """Keeps the index of a workspace open until its files change. Not thread-safe."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._archive = open_archive(workspace)
        self._paths = _list_paths(self._archive)
        self._refreshed_at = time.monotonic()
        self._snapshot: LogSnapshot | None = None
        self._change_tokens: list[str] = []

    def refresh_archive(self) -> None:
        """Adopt the files that another machine has published, at most once in `REFRESH_INTERVAL_S`."""
        if time.monotonic() - self._refreshed_at >= REFRESH_INTERVAL_S:
            self._archive.files.refresh(self._workspace)
            self._refreshed_at = time.monotonic()

    def get_snapshot(self) -> LogSnapshot:
        """Return the log as of its last event that was not in the future when the index was updated.

        A missing index is built, if the workspace has events.
        """
        self.refresh_archive()
        change_tokens = list(map(self._archive.files.get_change_token, self._paths))
        is_missing = not all(change_tokens) and bool(self._archive.list_day_files())
        if self._snapshot is None or change_tokens != self._change_tokens or is_missing:
            self._snapshot = self._load_snapshot(is_missing=is_missing)
            self._change_tokens = change_tokens
        return self._snapshot if self._snapshot.log.item_ids else self._snapshot.advance_to(time.time())

    def _load_snapshot(self, *, is_missing: bool) -> LogSnapshot:
        if stored_index := read_recall_index(self._archive):
            return stored_index.to_snapshot()
        if self._snapshot and not is_missing:
            return self._snapshot  # A writer is replacing the files, whose tokens will change again.
        if self._archive.list_day_files():
            with lock_archive(self._workspace) as archive:
                if not read_recall_index(archive):
                    write_recall_index(archive)
                stored_index = read_recall_index(archive)
        return stored_index.to_snapshot() if stored_index else build_snapshot(self._archive)
