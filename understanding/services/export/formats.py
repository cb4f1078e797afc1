"""Writes export rows as JSON Lines, CSV or Parquet, in constant memory."""

import codecs
from collections.abc import Callable, Iterable
from itertools import chain
from typing import IO, Any

from pydantic_core import to_json

from understanding.services.export.layout import ExportLayout, ExportRow
from understanding.tables.formulas import escape_formula

_VECTOR_DECIMALS = 6
_LINE_SEPARATOR_ESCAPES = {"\u2028".encode(): rb"\u2028", "\u2029".encode(): rb"\u2029", "\x85".encode(): rb"\u0085"}
"""JSON allows these characters unescaped, but some readers split lines at them."""


def convert_vector(vector: Any) -> list[float]:
    """Return the array `vector` as a list, with no more digits than its precision."""
    return vector.astype(float).round(_VECTOR_DECIMALS).tolist()


def _write_json_lines(rows: Iterable[ExportRow], layout: ExportLayout, output_file: IO[bytes]) -> None:
    for row in rows:
        line = to_json(row, fallback=convert_vector)
        for separator, escape in _LINE_SEPARATOR_ESCAPES.items():
            line = line.replace(separator, escape)
        output_file.write(line + b"\n")


def _encode_csv_cell(value: object) -> bytes:
    """Return `value` as text or JSON with doubled quotes, and with an apostrophe before a spreadsheet's formula."""
    if value is None:
        return b""
    if isinstance(value, str):
        cell = escape_formula(value).encode()
    else:
        cell = to_json(value, fallback=convert_vector)
        if cell[0] not in b"[{":
            cell = escape_formula(cell.decode().strip('"')).encode()
    return cell.replace(b'"', b'""')


def write_csv(header: Iterable[str], rows: Iterable[Iterable[Any]], output_file: IO[bytes]) -> None:
    """Write `header` and `rows` to `output_file` as UTF-8 with a byte-order mark, which Excel needs for Chinese.

    The output equals that of `csv.QUOTE_ALL`, whose writer is slower because it copies one character at a time.
    """
    output_file.write(codecs.BOM_UTF8)
    for row in chain([header], rows):
        output_file.write(b'"%b"\r\n' % b'","'.join(map(_encode_csv_cell, row)))
    output_file.flush()


def _write_profile_csv(rows: Iterable[ExportRow], layout: ExportLayout, output_file: IO[bytes]) -> None:
    columns = list(layout.get_annotations())
    complete_rows = ({"deleted": False} | row for row in rows)
    if layout.is_flat:
        write_csv(columns, (map(row.get, columns) for row in complete_rows), output_file)
        return

    def list_cells(row: ExportRow) -> list[Any]:
        category_path = row["category"].path if row.get("category") else []
        tag_names = [tag.name for tag in row.get("tags", ())]
        timeliness = row.get("timeliness")
        lifetime_cells = [timeliness.ttl_class, timeliness.stale_at] if timeliness else [None, None]
        region_codes = "|".join(region.code for region in row.get("regions", ()))
        return [*map(row.get, columns), "/".join(category_path), "|".join(tag_names), *lifetime_cells, region_codes]

    flat_columns = ["category_path", "tag_names", "ttl_class", "stale_at", "region_codes"]
    write_csv([*columns, *flat_columns], map(list_cells, complete_rows), output_file)


def _write_parquet(rows: Iterable[ExportRow], layout: ExportLayout, output_file: IO[bytes]) -> None:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetWriter(output_file, layout.build_arrow_schema(), compression="zstd") as writer:
        for table in layout.convert_to_tables(rows):
            writer.write_table(table)


WRITERS: dict[str, Callable[[Iterable[ExportRow], ExportLayout, IO[bytes]], None]] = {
    "jsonl": _write_json_lines,
    "csv": _write_profile_csv,
    "parquet": _write_parquet,
}
"""The writer of each format. It takes the rows, their layout, and the output file."""
