"""Read the YAML or TOML front matter of a Markdown document as the cells of a feed row."""

import re
import tomllib
from typing import Any

from understanding.feed.fields import get_field_name
from understanding.tables.cells import normalize_header

MAX_FRONT_MATTER_LENGTH = 65_536

_FRONT_MATTER = re.compile(
    r"(?P<fence>---|\+\+\+)[ \t]*\n(?P<source>.*?)^(?:(?P=fence)|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE
)
_ASSIGNMENT = re.compile(r"""^([\w-]+)[ \t]*[:：=][ \t]*["']?(.*?)["']?[ \t]*$""", re.MULTILINE)
_FIELDS = ("title", "author", "published_at", "tags", "category", "cover", "images")
_FIELD_BY_KEY = {
    **dict.fromkeys(("date", "pubdate", "publishdate", "日期"), "published_at"),
    **dict.fromkeys(("image", "featuredimage", "heroimage", "coverimage", "thumbnail", "banner"), "cover"),
    "authors": "author",
    "categories": "category",
}
"""The keys of Jekyll, Hugo, Hexo and Astro that are not a feed's headers for the same field."""


def split_front_matter(text: str, warnings: list[str]) -> tuple[dict[str, Any], str]:
    """Return the cells in the front matter of `text` by field name, and the Markdown that follows it."""
    front_matter = _FRONT_MATTER.match(text, 0, MAX_FRONT_MATTER_LENGTH)
    if not front_matter:
        return {}, text
    values = _parse_source(front_matter["source"], front_matter["fence"], warnings)
    if not isinstance(values, dict):  # The fences are horizontal rules.
        return {}, text
    # Zola keeps tags and categories in a table.
    taxonomies = values.get("taxonomies")
    cells: dict[str, Any] = {}
    for key, value in (values | (taxonomies if isinstance(taxonomies, dict) else {})).items():
        field_name = _FIELD_BY_KEY.get(normalize_header(key)) or get_field_name(key)
        if field_name in _FIELDS and value and not (field_name == "title" and isinstance(value, list | dict)):
            cells.setdefault(field_name, _select_value(field_name, value))
    return cells, text[front_matter.end() :]


def _parse_source(source: str, fence: str, warnings: list[str]) -> Any:
    """Parse `source`. If it is invalid, as with an unquoted colon in a title, take each line as a key and a value."""
    import yaml

    try:
        # The base loader gives strings, so that the tags 3.10 and no stay as they are written.
        return tomllib.loads(source) if fence == "+++" else yaml.load(source, yaml.BaseLoader) or {}
    except (yaml.YAMLError, tomllib.TOMLDecodeError, RecursionError) as error:
        values = dict(_ASSIGNMENT.findall(source))
        if values:
            cause = getattr(error, "problem", None) or error
            warnings.append(f"the front matter is invalid ({cause}), so only its single lines are read")
        return values or None


def _select_value(field_name: str, value: Any) -> Any:
    if field_name in ("author", "cover") and isinstance(value, list):
        value = value[0]
    if field_name == "cover" and isinstance(value, dict):
        return value.get("image") or value.get("src") or value.get("url")
    if field_name == "category" and isinstance(value, list) and isinstance(value[0], list):  # Hexo's several paths.
        return value[0]
    return value
