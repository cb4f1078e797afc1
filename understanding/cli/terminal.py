"""Prints tables, profiles and progress. Users' text is never interpreted as markup or as control codes."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import BaseModel

    from understanding.pipeline.component import DisplayRow
    from understanding.profile import Profile

MAX_TITLE_LENGTH = 60
"""In characters, for a table cell."""
_MAX_BODY_LENGTH = 100
_LABEL_WIDTH = 12
_CONTROL_CHARACTERS = r"[\x00-\x1f\x7f-\x9f]"
_CONTROL_CHARACTERS_EXCEPT_NEWLINE = r"[\x00-\x09\x0b-\x1f\x7f-\x9f]"


def strip_control_characters(text: object, *, keep_newlines: bool = False) -> str:
    """Return `text` as a string with a space for each control character."""
    pattern = _CONTROL_CHARACTERS_EXCEPT_NEWLINE if keep_newlines else _CONTROL_CHARACTERS
    return re.sub(pattern, " ", str(text))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `rows` under `header` in aligned columns. A Chinese character counts as two cells."""
    from rich.cells import cell_len

    text_rows = [list(header), *([strip_control_characters(cell) for cell in row] for row in rows)]
    column_widths = [max(map(cell_len, column)) for column in zip(*text_rows, strict=True)]
    for row in text_rows:
        padded_cells = [cell + " " * (width - cell_len(cell)) for cell, width in zip(row, column_widths, strict=True)]
        print("  ".join(padded_cells).rstrip())


def print_json_lines(records: Iterable[BaseModel]) -> None:
    """Print each of `records` as one line of JSON."""
    for record in records:
        print(record.model_dump_json())


@contextmanager
def show_progress_bar(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Show a bar on standard error if that is a terminal, and yield the function that advances it."""
    if not sys.stderr.isatty():
        yield lambda step_count: None
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (description, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn())
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress_bar:
        task_id = progress_bar.add_task(description, total=total)
        yield lambda step_count: progress_bar.advance(task_id, step_count)


def print_profile(profile: Profile) -> None:
    """Print the content of `profile`, the rows of each component, and the errors."""
    for label, text in _format_profile_rows(profile):
        if text:
            print(f"{label:<{_LABEL_WIDTH}} {strip_control_characters(text)}")


def _format_profile_rows(profile: Profile) -> Iterator[DisplayRow]:
    from understanding.pipeline import registry

    summary = ", ".join(filter(None, [profile.kind, profile.language, profile.state]))
    yield "id", f"{profile.id}  ({summary}, revision {profile.revision})"
    yield "title", profile.title
    yield "body", profile.body if len(profile.body) <= _MAX_BODY_LENGTH else profile.body[:_MAX_BODY_LENGTH] + "…"
    yield "cover", profile.cover or ""
    # Finding and importing other packages is slow, and only their output needs it.
    components = registry.load_components() if profile.extensions else registry.load_built_in_components()
    for component in registry.sort_by_profile_field(components):
        yield from component.format_rows(profile)
    for error in profile.errors:
        yield "error", f"{error.stage}: {error.message}"
