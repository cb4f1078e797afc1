"""Measure the rows of `features.py` for complete runs and for each stage."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import peers
from airflow_server import start_airflow
from content_models.model_names import SHARED_ENCODER
from content_models.text.encoder.model import load_text_encoder
from content_models.text.passage import split_words
from harness import Row, copy_to_inbox, load_media_rows, load_text_rows, run_cli, write_feed
from result_table import ResultTable
from timers import WallTimer
from understanding import Store
from understanding.components.ocr.stage import RawOcr
from understanding.components.shots.stage import Shots
from understanding.pipeline import PASSES
from understanding.pipeline.plan import Plan
from understanding.pipeline.registry import load_stage_types
from understanding.pipeline.stage import Stage
from understanding.services import ingest, processing
from understanding.store.workspace import Workspace

TEXT_STAGE_NAMES = (
    *("entities", "language", "category", "interest_tags", "ranked_tags", "quality", "moderation", "timeliness"),
    *("regions", "embedding", "duplicates"),
)
VIDEO_STAGE_NAMES = (
    "screen_text",
    "frames",
    "covers",
    "film",
    "video_defects",
    "subtitles",
    "video_embedding",
    "title",
)


class Feed(NamedTuple):
    """The input of one measurement. `kind` is `titles`, `articles` or `clips`."""

    kind: str
    rows: list[Row]
    warm_up_rows: list[Row]


class StageTiming(NamedTuple):
    """How to measure a feature, and its peer if it has one. Both functions return seconds."""

    feature: str
    measure: Callable[[], float]
    peer_name: str = ""
    measure_peer: Callable[[], float] | None = None


def load_feeds(data_directory: Path, table: ResultTable) -> Iterator[Feed]:
    """Yield a feed of each kind and selected size. `speed.py` uses none of these texts."""
    for kind, rows, small_size in (
        ("titles", load_text_rows(data_directory, "nlpcc2017_headlines", "train"), 200),
        ("articles", load_text_rows(data_directory, "thucnews_articles", "train"), 20),
        ("clips", load_media_rows(data_directory, "short-video-feed"), 2),
    ):
        for size in table.list_sizes(small_size):
            yield Feed(kind, rows[:size], rows[-2:])


def _measure_pixeltable(feed: Feed, timer: WallTimer) -> float:
    from peer_pixeltable import create_computed_table, start_pixeltable, to_pixeltable_rows

    start_pixeltable(timer)
    return timer.measure_call(create_computed_table(feed.warm_up_rows).insert, to_pixeltable_rows(feed.rows))


def measure_runs(data_directory: Path, work_directory: Path, table: ResultTable) -> None:
    """Time each feed through the CLI, `Store.run`, Pixeltable and Airflow."""
    feed_paths = []
    for feed in load_feeds(data_directory, table):
        feature = f"`run`: {feed.kind}"
        if not table.is_selected(feature):
            continue
        directory = work_directory / f"{feed.kind}{len(feed.rows)}"
        feed_path = write_feed(directory / "feed", feed.rows)
        table_row = table.add_input(feature, len(feed.rows), feed.kind)
        feed_paths.append((table_row, feed_path))
        if "CLI" in table.interfaces:
            table_row.add_command_result(table.timer.measure_command(run_cli, directory / "cli", "run", feed_path))
        if "Python" in table.interfaces:
            with Store(directory / "python") as store:
                store.run(write_feed(directory / "warm-up-feed", feed.warm_up_rows))
                table_row.add_time("Python", table.timer.measure_call(store.run, feed_path))
        if table.has_peers:
            table_row.add_peer_time("Pixeltable", _measure_pixeltable(feed, table.peer_timer))

    if not (feed_paths and "Airflow" in table.interfaces):
        return
    home = work_directory / "airflow"
    with start_airflow(home) as server:
        for index, (table_row, feed_path) in enumerate(feed_paths):
            copy_to_inbox(feed_path, home, f"feed{index}")
            table_row.add_time("Airflow", server.measure_dag_run("ingest", "profiles"))


def _create_plan(feed_path: Path, home: Path, stage_types: Sequence[type[Stage]]) -> Plan:
    """Ingest a feed into a new workspace at `home`, and return its plan, which has only `stage_types`."""
    plan = Plan(Workspace(home), stage_types)
    ingest.ingest_paths(plan, [feed_path])
    return plan


def _run_passes(plan: Plan) -> dict[str, float]:
    """Process the pending items of `plan`, and return the wall seconds by stage name."""
    seconds_by_stage: dict[str, float] = {}
    for pass_name in PASSES:
        seconds_by_stage |= processing.run_pass(plan, pass_name, "benchmark").stage_seconds
    return seconds_by_stage


@dataclass
class _StageBenchmark:
    """Times the stages on one feed, in workspaces under `directory`."""

    feed: Feed
    directory: Path
    timer: WallTimer

    def list_timings(self) -> list[StageTiming]:
        """Return the features that are timed on this kind of feed."""
        return self._list_video_timings() if self.feed.kind == "clips" else self._list_text_timings()

    def _measure_stages(self, stage_types: Sequence[type[Stage]]) -> dict[str, float]:
        """Return each stage's share of the timer's seconds for a warm run of `stage_types`."""
        directory = Path(tempfile.mkdtemp(dir=self.directory))
        warm_up_path = write_feed(directory / "warm-up-feed", self.feed.warm_up_rows)
        _run_passes(_create_plan(warm_up_path, directory / "warm-up", stage_types))
        plan = _create_plan(write_feed(directory / "feed", self.feed.rows), directory / "home", stage_types)
        seconds_by_stage: dict[str, float] = {}
        start_time = time.perf_counter()
        seconds = self.timer.measure_call(lambda: seconds_by_stage.update(_run_passes(plan)))
        clock_factor = seconds / (time.perf_counter() - start_time)
        return {name: clock_factor * stage_seconds for name, stage_seconds in seconds_by_stage.items()}

    @cached_property
    def _seconds_by_stage(self) -> dict[str, float]:
        return self._measure_stages(load_stage_types())

    def _get_stage_seconds(self, stage_name: str) -> float:
        return self._seconds_by_stage[stage_name]

    def _list_stage_shares(self, stage_names: Sequence[str]) -> list[StageTiming]:
        return [StageTiming(f"`{name}`", partial(self._get_stage_seconds, name)) for name in stage_names]

    def _measure_each(self, function: Callable[[Any], object], get_argument: Callable[[Row], object]) -> float:
        """Return the seconds of calling `function` for each row of the feed, after a call that loads its models."""
        function(get_argument(self.feed.warm_up_rows[0]))
        return self.timer.measure_total(function, list(map(get_argument, self.feed.rows)))

    def _measure_batch(self, function: Callable[[list[str]], object]) -> float:
        function(list(map(peers.join_text, self.feed.warm_up_rows)))
        return self.timer.measure_call(function, list(map(peers.join_text, self.feed.rows)))

    def _list_video_timings(self) -> list[StageTiming]:
        measure_videos = partial(self._measure_each, get_argument=itemgetter("video"))
        return [
            StageTiming(
                "`shots`, with the decoding",
                lambda: self._measure_stages([Shots])["shots"],
                "PySceneDetect",
                partial(measure_videos, peers.detect_scenes),
            ),
            StageTiming(
                "`ocr`, with the decoding",
                lambda: sum(self._measure_stages([Shots, RawOcr]).values()),
                "RapidOCR",
                partial(measure_videos, peers.run_ocr_per_second),
            ),
            *self._list_stage_shares(VIDEO_STAGE_NAMES),
        ]

    def _list_text_timings(self) -> list[StageTiming]:
        encoder_timing = StageTiming(
            f"The encoder pass: {self.feed.kind}",
            lambda: self._measure_batch(load_text_encoder(SHARED_ENCODER).embed_texts),
            "sentence-transformers",
            partial(self._measure_batch, peers.embed_texts),
        )
        if self.feed.kind != "articles":
            return [encoder_timing]
        measure_texts = partial(self._measure_each, get_argument=peers.join_text)
        return [
            encoder_timing,
            StageTiming(
                "Words and parts of speech",
                partial(measure_texts, split_words),
                "jieba",
                partial(measure_texts, peers.tag_parts_of_speech),
            ),
            StageTiming(
                "`tags`",
                partial(self._get_stage_seconds, "tags"),
                "jieba's TF-IDF",
                partial(measure_texts, peers.extract_tfidf_keywords),
            ),
            *self._list_stage_shares(TEXT_STAGE_NAMES),
        ]


def measure_stages(data_directory: Path, work_directory: Path, table: ResultTable) -> None:
    """Time each stage as its share of a complete pass. Work that stages share is timed separately, beside its peer."""
    if "Python" not in table.interfaces:
        return
    for feed in load_feeds(data_directory, table):
        for timing in _StageBenchmark(feed, work_directory, table.timer).list_timings():
            if not table.is_selected(timing.feature):
                continue
            table_row = table.add_input(timing.feature, len(feed.rows), feed.kind)
            table_row.add_time("Python", timing.measure())
            if timing.measure_peer and table.has_peers:
                table_row.add_peer_time(timing.peer_name, timing.measure_peer())
