"""Describe a video in a few words from its key frames alone: what it shows and, if that is clear, where.

`subjects.tsv` has a title for each of the built-in picture tags that can make one, and `locations.tsv` has the phrases
that its patterns take. A tag that would allege something, such as a fire or an arrest, has no title.
"""

import csv
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from understanding.components.frames.stage import FramesOutput
from understanding.image.zero_shot import embed_descriptions
from understanding.taxonomy.classes import load_taxonomy

MIN_SUBJECT_SIMILARITY = 0.095
MIN_SUBJECT_MARGIN = 0.01
"""The lead in cosine similarity of a subject over every subject of another first-level class."""
MAX_UNTITLED_LEAD = 0.02
"""A tag with no title, such as a celebrity or a portrait, fits many videos. It may lead the subject by this much."""
MIN_LOCATION_MARGIN = 0.003


class Subject(NamedTuple):
    """A row of `subjects.tsv`. A pattern has the placeholder `{location}` or `{quote}`, or is empty."""

    tag: str
    title: str
    title_en: str
    pattern: str
    pattern_en: str


class Location(NamedTuple):
    """A row of `locations.tsv`. One with no phrase stands for the frames that show no particular place."""

    looks: str
    phrase: str
    phrase_en: str


def _read_rows(file_name: str) -> list[dict[str, str]]:
    with Path(__file__).with_name(file_name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


@cache
def load_subjects() -> dict[str, Subject]:
    """Return the subjects by tag."""
    return {row["tag"]: Subject(**row) for row in _read_rows("subjects.tsv")}


@cache
def load_locations() -> list[Location]:
    """Return the rows of `locations.tsv`."""
    return [Location(**row) for row in _read_rows("locations.tsv")]


class VideoDescriber:
    """Chooses a subject and a location by zero-shot classification."""

    def __init__(self) -> None:
        classes_by_term = {term: leaf.path[0] for leaf in load_taxonomy(None).classes for term in leaf.pictures}
        self._subjects = [load_subjects().get(term.name) for term in classes_by_term]
        self._has_title = np.array([subject is not None for subject in self._subjects])
        self._class_names = np.array(list(classes_by_term.values()))
        self._subject_vectors = embed_descriptions([term.looks for term in classes_by_term])
        self._locations = load_locations()
        self._location_vectors = embed_descriptions([location.looks for location in self._locations])

    def describe_video(self, frames: FramesOutput, quote: str, *, is_english: bool) -> str:
        """Return a title for `frames`, or "" if their subject is uncertain. `quote` is a line of dialogue, or ""."""
        subject = self._find_subject(frames)
        if subject is None:
            return ""
        pattern = subject.pattern_en if is_english else subject.pattern
        if "{quote}" in pattern and quote:
            return pattern.format(quote=quote)
        if "{location}" in pattern and (location := self._find_location(frames)):
            return pattern.format(location=location.phrase_en if is_english else location.phrase)
        return subject.title_en if is_english else subject.title

    def _find_subject(self, frames: FramesOutput) -> Subject | None:
        similarities = frames.average_over_frames(frames.frame_vectors @ self._subject_vectors.T)
        best_index = int(np.argmax(np.where(self._has_title, similarities, -1)))
        is_rival = self._has_title & (self._class_names != self._class_names[best_index])
        min_similarity = max(
            MIN_SUBJECT_SIMILARITY,
            similarities[is_rival].max() + MIN_SUBJECT_MARGIN,
            similarities.max() - MAX_UNTITLED_LEAD,
        )
        return self._subjects[best_index] if similarities[best_index] >= min_similarity else None

    def _find_location(self, frames: FramesOutput) -> Location | None:
        similarities = frames.average_over_frames(frames.frame_vectors @ self._location_vectors.T)
        second_index, best_index = np.argsort(similarities)[-2:]
        location = self._locations[best_index]
        is_clear = similarities[best_index] - similarities[second_index] >= MIN_LOCATION_MARGIN
        return location if is_clear and location.phrase else None
