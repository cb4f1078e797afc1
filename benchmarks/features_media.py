"""Measure the rows of `features.py` for saved pages, pictures and speech. Their inputs have one size."""

import random
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import pictures
import saved_pages
import speech
from content_models.model_names import WHISPER
from harness import load_media_rows
from result_table import ResultTable

PICTURE_COUNT = 6
PAGE_REPEAT_COUNT = 3


class Comparison(NamedTuple):
    """A feature and its peer. Each loader returns a function of one input."""

    feature: str
    unit: str
    load_inputs: Callable[[], Sequence]
    load_ours: Callable[[], Callable[[Any], object]]
    peer_name: str
    load_peer: Callable[[], Callable[[Any], object]]
    repeat_count: int = 1


def _list_comparisons(data_directory: Path, work_directory: Path) -> list[Comparison]:
    load_picture_reader = cache(partial(pictures.load_picture_reader, work_directory))
    load_stock_reader = cache(pictures.load_stock_reader)

    def sample_pictures(dataset: str) -> list[Path]:
        return random.Random(0).sample(pictures.list_photos(data_directory, dataset), PICTURE_COUNT)

    def load_captioned_audio() -> list:
        rows = load_media_rows(data_directory, "short-video-feed")
        return list(speech.load_audio([row for row in rows if row["id"] in speech.CAPTIONED_CLIPS]).values())

    return [
        Comparison(
            "Reading saved pages",
            "pages",
            lambda: sorted((data_directory / "pages" / "saved_pages").glob("*.html.gz")),
            lambda: saved_pages.extract_with_understanding,
            "trafilatura",
            lambda: saved_pages.extract_with_trafilatura,
            PAGE_REPEAT_COUNT,
        ),
        *(
            Comparison(
                f"`images`: {unit}",
                unit,
                partial(sample_pictures, dataset),
                load_picture_reader,
                "RapidOCR and SigLIP",
                load_stock_reader,
            )
            for unit, dataset in (("photos", "oasis-beauty"), ("posters", "mtwi-web-images"))
        ),
        Comparison(
            "`speech`",
            "clips",
            load_captioned_audio,
            partial(speech.load_ours, WHISPER),
            "faster-whisper",
            partial(speech.load_faster_whisper, WHISPER),
        ),
    ]


def _measure_inputs(
    function: Callable[[Any], object], inputs: Sequence, repeat_count: int, table: ResultTable
) -> float:
    """Return the seconds of one pass over `inputs`, after a call that loads the models."""
    function(inputs[0])
    return table.timer.measure_total(function, repeat_count * list(inputs)) / repeat_count


def measure_media_features(data_directory: Path, work_directory: Path, table: ResultTable) -> None:
    """Time each comparison in Python. The other interfaces reach these features only through `run`."""
    for comparison in _list_comparisons(data_directory, work_directory):
        if not ("Python" in table.interfaces and table.is_selected(comparison.feature)):
            continue
        inputs = comparison.load_inputs()
        measure = partial(_measure_inputs, inputs=inputs, repeat_count=comparison.repeat_count, table=table)
        table_row = table.add_input(comparison.feature, len(inputs), comparison.unit)
        table_row.add_time("Python", measure(comparison.load_ours()))
        if table.has_peers:
            table_row.add_peer_time(comparison.peer_name, measure(comparison.load_peer()))
