"""The columns of an export, and the conversion of its rows to Arrow. Every store has the same schema."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic import BaseModel, TypeAdapter

from understanding.profile import Profile
from understanding.services.export.flat import FLAT_COLUMNS
from understanding.store.sql import split_into_chunks

if TYPE_CHECKING:
    import pyarrow as pa

type ExportRow = dict[str, Any]
"""A profile's columns and its vectors as arrays. The row of a deletion has only `id`, `deleted` and `changed_at`."""

VECTOR_COLUMNS = {"text": "embedding", "picture": "picture_embedding", "video": "video_embedding"}
VERSION_SUFFIX = "_version"
"""Turns the name of a vector column into the name of its version column."""
_JSON_TEXT_COLUMNS = ("extra", "extensions", "provenance")
"""Mappings whose keys differ between stores. Arrow holds them as JSON text, so that its schema is fixed."""


class ExportLayout(NamedTuple):
    """Selects the columns of an export."""

    is_flat: bool = False
    has_embeddings: bool = False

    def get_annotations(self) -> dict[str, Any]:
        """Return the Python type of each column, by name and in order. A vector's type is None."""
        fields = FLAT_COLUMNS if self.is_flat else Profile.model_fields
        annotations = {name: field.annotation for name, field in fields.items()} | {"deleted": bool}
        for name in VECTOR_COLUMNS.values() if self.has_embeddings else ():
            annotations |= {name: None, name + VERSION_SUFFIX: str}
        return annotations

    def build_arrow_schema(self) -> pa.Schema:
        """Return the schema of the tables of `convert_to_tables`."""
        import pyarrow as pa

        return pa.schema(
            (name, pa.list_(pa.float32()) if annotation is None else _to_arrow_type(annotation))
            for name, annotation in self.get_annotations().items()
        )

    def convert_to_tables(self, rows: Iterable[ExportRow]) -> Iterator[pa.Table]:
        """Yield one table for each chunk of `rows`."""
        import pyarrow as pa

        schema = self.build_arrow_schema()
        row_adapter = TypeAdapter(list[ExportRow])
        for chunk in split_into_chunks(rows):
            plain_rows = chunk if self.is_flat else map(_encode_mappings, row_adapter.dump_python(chunk))
            yield pa.Table.from_pylist([{"deleted": False} | row for row in plain_rows], schema)


def _encode_mappings(row: ExportRow) -> ExportRow:
    return row | {name: json.dumps(row[name], ensure_ascii=False) for name in _JSON_TEXT_COLUMNS if name in row}


def _to_arrow_type(annotation: Any) -> Any:
    """Return the Arrow type of a field with this `annotation`. Literals and open-ended mappings are strings."""
    import pyarrow as pa

    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin in (Union, UnionType):
        return _to_arrow_type(next(argument for argument in arguments if argument is not NoneType))
    if origin is list:
        return pa.list_(_to_arrow_type(arguments[0]))
    if origin is dict and get_origin(arguments[0]) is Literal:
        return pa.struct([(key, _to_arrow_type(arguments[1])) for key in get_args(arguments[0])])
    if origin is dict and arguments[1] not in (Any, str):
        return pa.map_(pa.string(), _to_arrow_type(arguments[1]))
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return pa.struct([(name, _to_arrow_type(field.annotation)) for name, field in annotation.model_fields.items()])
    scalar_types = {int: pa.int64(), float: pa.float64(), bool: pa.bool_(), datetime: pa.timestamp("us", "UTC")}
    return scalar_types.get(annotation, pa.string())
