"""Read a source's `category_map` or `tag_map`, which is either a table in the settings or the path of a file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from understanding.errors import InvalidSettingsError, UserError
from understanding.tables.cells import parse_text
from understanding.taxonomy.files import read_schema_table
from understanding.text.normalise import to_name_key

type MappingKind = Literal["category_map", "tag_map"]

_HEADERS_BY_COLUMN = {"from": "from external 来源 原", "to": "to id 目标 映射"}


def to_mapping_key(name: str) -> str:
    """Return the lookup key of a source's tag or category, with any levels separated by `/`."""
    levels = to_name_key(name).replace(">", "/").split("/")
    return "/".join(level.strip() for level in levels)


def load_mapping(
    setting_name: str, setting_value: dict[str, str] | Path, resolve_target: Callable[[str], str]
) -> dict[str, str]:
    """Return the target of each mapping key in `setting_value`, as validated and converted by `resolve_target`.

    An error names the line of a file, or `setting_name` for a table in the settings.
    """
    targets_by_key: dict[str, str] = {}

    def add_row(cells: dict[str, Any]) -> None:
        if cells.keys() != _HEADERS_BY_COLUMN.keys():
            raise UserError("a mapping needs the columns `from` and `to`")
        # `understanding unmapped --csv` puts an apostrophe before a cell that a spreadsheet would take for a formula.
        name = parse_text(cells["from"]).removeprefix("'")
        raw_target = parse_text(cells["to"]).removeprefix("'")
        if not raw_target:
            return  # no target has been chosen yet
        target = resolve_target(raw_target)
        if targets_by_key.setdefault(to_mapping_key(name), target) != target:
            raise UserError(f"{name!r} is mapped twice, to different targets")

    if isinstance(setting_value, Path):
        read_schema_table(setting_value, _HEADERS_BY_COLUMN, add_row)
    else:
        try:
            for name, target in setting_value.items():
                add_row({"from": name, "to": target})
        except UserError as error:
            raise InvalidSettingsError(f"Setting {setting_name}: {error}") from None
    return targets_by_key
