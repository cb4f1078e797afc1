"""Read the model-labelled tags and texts in `examples/`, whose format is in that directory's README."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from content_models.text.entities.model import Span

EXAMPLES_DIRECTORY = Path(__file__).with_name("examples")
TYPE_BY_ABBREVIATION = {
    "per": "person",
    "org": "organization",
    "loc": "place",
    "attr": "attraction",
    "mil": "military",
    "prod": "product",
}
_ENTITY_PATTERN = re.compile(r"\{([^{}]+):(\w+)\}")


class ExampleTag(NamedTuple):
    """An interest tag, with terms whose presence shows that a text is about it."""

    class_path: tuple[str, ...]
    name: str
    name_en: str
    aliases: list[str]
    broader: str
    related_terms: list[str]


class ExampleText(NamedTuple):
    """A headline, caption, post or sentence, with its labels."""

    class_path: tuple[str, ...]
    text: str
    spans: list[Span]
    tags: list[str]


def _read_lines(file_name: str) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    """Yield the fields of each line, after the path of the class whose heading precedes the line."""
    class_path: tuple[str, ...] = ()
    for line in (EXAMPLES_DIRECTORY / file_name).read_text(encoding="utf-8").splitlines():
        if line.startswith("# "):
            class_path = tuple(line.removeprefix("# ").split("/"))
        elif line:
            yield class_path, line.split("|")


def _split_list(field: str) -> list[str]:
    return [entry for entry in field.split(";") if entry]


def load_example_tags() -> list[ExampleTag]:
    """Return the tags of `tags.txt`."""
    return [
        ExampleTag(class_path, name, name_en, _split_list(aliases), broader, _split_list(related_terms))
        for class_path, (name, name_en, aliases, broader, related_terms) in _read_lines("tags.txt")
    ]


def load_example_texts(file_name: str = "texts.txt") -> list[ExampleText]:
    """Return the texts of `file_name`, with their entity markup converted to spans."""
    examples = []
    for class_path, (marked_text, tags) in _read_lines(file_name):
        spans = []
        for match in _ENTITY_PATTERN.finditer(marked_text):
            start = len(_ENTITY_PATTERN.sub(r"\1", marked_text[: match.start()]))
            spans.append(Span(start, start + len(match[1]), TYPE_BY_ABBREVIATION.get(match[2], match[2])))
        examples.append(ExampleText(class_path, _ENTITY_PATTERN.sub(r"\1", marked_text), spans, _split_list(tags)))
    return examples
