"""Exports each recent impression's features and labels as Parquet with a manifest, for training other rankers."""

import json
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pyarrow.parquet

from content_models.atomic_write import write_atomically
from understanding.behaviour.archive import open_archive
from understanding.behaviour.experiment import select_served_arm
from understanding.behaviour.feature_rows import FeatureBuilder
from understanding.behaviour.feature_schema import SCHEMA_VERSION, SCHEMAS_BY_ROLE
from understanding.behaviour.past_demographics import apply_past_demographics
from understanding.behaviour.recall_index import build_indexed_log, read_indexed_events
from understanding.errors import UserError
from understanding.profile import ACTIONS, AMOUNTS
from understanding.store import models
from understanding.store.workspace import Workspace

MANIFEST_SUFFIX = ".manifest.json"
_FILE_SCHEMA = pl.Schema([column for schema in SCHEMAS_BY_ROLE.values() for column in schema.items()])


def export_features(workspace: Workspace, output_path: Path, version_number: int | None = None) -> int:
    """Write one row for each impression of the last `history_days` to `output_path`, and return the row count.

    `version_number` selects the click model version, and defaults to the active one. No feature depends on an event
    at or after its impression. The manifest is written last, with `MANIFEST_SUFFIX` added to the file's name.
    """
    settings = workspace.settings
    archive = open_archive(workspace)
    impressions = apply_past_demographics(workspace, archive.scan_impressions(settings.history_days).collect())
    if impressions.is_empty():
        raise UserError("Features need events; load some with `understanding events FILE`")
    indexed_log = build_indexed_log(read_indexed_events(archive))
    with workspace.begin_read() as db:
        builder = FeatureBuilder(settings, models.get_version(db, settings, "clicks", version_number))
        batches = builder.iter_past_rows(db, impressions, indexed_log)
    logged_columns = impressions.select(
        pl.col(*ACTIONS, *AMOUNTS).name.prefix("label_"),
        pl.col("request_id", "position"),
        arm=select_served_arm(settings),
        model=pl.lit(str(builder.version)),
    )
    output_path = output_path.absolute()
    manifest_path = output_path.with_name(output_path.name + MANIFEST_SUFFIX)
    arrow_schema = pl.DataFrame(schema=_FILE_SCHEMA).to_arrow(compat_level=pl.CompatLevel.oldest()).schema
    with write_atomically(manifest_path) as temporary_manifest_path, write_atomically(output_path) as temporary_path:
        with pyarrow.parquet.ParquetWriter(temporary_path, arrow_schema, compression="zstd") as writer:
            for rows, feature_columns in batches:
                frame = feature_columns.hstack(logged_columns[rows])
                writer.write_table(frame.to_arrow(compat_level=pl.CompatLevel.oldest()))
        manifest = _build_manifest(builder, impressions, arrow_schema)
        temporary_manifest_path.write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
    return len(impressions)


def _build_manifest(builder: FeatureBuilder, impressions: pl.DataFrame, arrow_schema: pyarrow.Schema) -> dict:
    return {
        "schema_version": SCHEMA_VERSION,
        "created_at": datetime.now(UTC).isoformat(),
        "rows": len(impressions),
        "start": datetime.fromtimestamp(impressions["time"][0], UTC).isoformat(),
        "end": datetime.fromtimestamp(impressions["time"][-1], UTC).isoformat(),
        "model": str(builder.version),
        "vector_versions": builder.vector_versions,
        "window_days": builder.window_days,
        "labels": [f"label_{name}" for name in (*ACTIONS, *AMOUNTS) if impressions[name].is_not_null().any()],
        "columns": [
            {"name": name, "type": str(arrow_schema.field(name).type), "role": role}
            for role, schema in SCHEMAS_BY_ROLE.items()
            for name in schema
        ],
    }
