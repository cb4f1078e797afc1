"""Update the pages' Chinese catalogue from the source, and list the strings that still need a translation.

New strings get an empty entry, unused ones are removed, and the entries are sorted so that branches merge.
"""

import io
import sys
from collections.abc import Iterator
from pathlib import Path

from babel.messages import Catalog
from babel.messages.extract import DEFAULT_KEYWORDS, extract_from_file
from babel.messages.pofile import read_po, write_po

import understanding
from understanding.pipeline import registry
from understanding.pipeline.filters import ITEM_FILTERS
from understanding.profile import ENTITY_TYPES
from understanding.web.i18n import CATALOG_DIRECTORY, TERM_CONTEXT

PACKAGE_DIRECTORY = Path(understanding.__file__).parent
CATALOG_PATH = CATALOG_DIRECTORY / "zh.po"
HEADER = r"""msgid ""
msgstr ""
"Language: zh\n"
"Content-Type: text/plain; charset=utf-8\n"
"Plural-Forms: nplurals=1; plural=0;\n"

"""
PYTHON_KEYWORDS = {"gettext": None, "ngettext": (1, 2), "pgettext": ((1, "c"), 2), "Message": (1,)}
JINJA_OPTIONS = {"trimmed": "true", "silent": "false", "newstyle_gettext": "true"}

type MessageKey = tuple[str | tuple[str, ...], str | None]
"""A message's id, which is a pair for a plural, and its context."""


def extract_messages() -> Iterator[MessageKey]:
    """Yield the strings that the templates and the Python code mark for translation."""
    for path in PACKAGE_DIRECTORY.rglob("*.html"):
        for _, message_id, _, context in extract_from_file("jinja2", path, DEFAULT_KEYWORDS, options=JINJA_OPTIONS):
            yield message_id, context
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        source = path.read_text("utf-8")
        if any(f"{keyword}(" in source for keyword in PYTHON_KEYWORDS):
            for _, message_id, _, context in extract_from_file("python", path, PYTHON_KEYWORDS):
                yield message_id, context


def list_required_terms() -> Iterator[str]:
    """Yield the run-time values that every installation shows: the entity types, and the texts of the filters."""
    yield from ENTITY_TYPES
    component_fields = [field for component in registry.load_built_in_components() for field in component.filters]
    for field in (*ITEM_FILTERS, *component_fields):
        yield from (field.name, field.description, *field.choices)


def build_catalog() -> Catalog:
    """Return the entries that the catalogue should have, with their existing translations."""
    with CATALOG_PATH.open("rb") as catalog_file:
        old_catalog = read_po(catalog_file, abort_invalid=True)
    terms = [*list_required_terms(), *(message.id for message in old_catalog if message.context == TERM_CONTEXT)]
    catalog = Catalog("zh")
    for message_id, context in {*extract_messages(), *((term, TERM_CONTEXT) for term in terms)}:
        old_message = old_catalog.get(message_id, context)
        translation = old_message.string if old_message else ""
        # Chinese has one plural form.
        translation = translation if isinstance(translation, str) else translation[0]
        catalog.add(message_id, translation if isinstance(message_id, str) else (translation,), context=context)
    return catalog


def format_catalog(catalog: Catalog) -> str:
    """Return `catalog` as the text of a PO file, with no dates, flags or locations."""
    output = io.BytesIO()
    for message in catalog:
        message.flags.clear()
    write_po(output, catalog, width=0, omit_header=True, sort_output=True)
    return HEADER + output.getvalue().decode().rstrip() + "\n"


def list_untranslated(catalog: Catalog) -> list[str]:
    """Return the ids of the entries of `catalog` that have no translation."""
    return sorted(str(message.id) for message in catalog if message.id and not any(message.string))


def main() -> None:
    catalog = build_catalog()
    CATALOG_PATH.write_text(format_catalog(catalog), "utf-8")
    if untranslated_ids := list_untranslated(catalog):
        sys.exit("\n".join([f"Translate these in {CATALOG_PATH}:", *untranslated_ids]))


if __name__ == "__main__":
    main()
