"""Defines the base class of tasks in which a row's `path` names a video, audio or image file."""

import logging
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from content_models.model_directory import ModelDirectory
from understanding.errors import ItemError, UserError
from understanding.feed.file_formats import VIDEO_FORMATS
from understanding.item import Item
from understanding.learning.item_task import Examples, ItemTask
from understanding.learning.readers.item_rows import describe_headers
from understanding.pipeline.task import Example, Row
from understanding.video.decoder.messages import FrameSample
from understanding.video.decoder_client import get_decoder
from understanding.video.scan import FrameBuffer

log = logging.getLogger(__name__)

PROGRESS_INTERVAL_S = 30

type Predictor = Callable[[Item], Row]


def get_media_path(item: Item) -> Path:
    """Return the file of a row's `item`. `Item.video` holds the path for every media type."""
    return Path(item.video or "")


def is_video(item: Item) -> bool:
    """Return whether the file of a row's `item` has the suffix of a video."""
    return get_media_path(item).suffix.lower() in VIDEO_FORMATS


def load_video_frames(item: Item, max_frame_count: int, max_side: int) -> list[np.ndarray]:
    """Return at most `max_frame_count` evenly spaced RGB frames of the video of `item`, scaled to fit `max_side`."""
    frame_buffer = FrameBuffer(max_frame_count, max_side)
    for message in get_decoder().scan_video(get_media_path(item)):
        if isinstance(message, FrameSample):
            frame_buffer.see(message)
    return [sample.picture for sample in frame_buffer.samples]


@contextmanager
def prefix_item_errors(item: Item) -> Iterator[None]:
    """Convert a decoding failure to an `ItemError` whose message starts with the path of `item`."""
    try:
        yield
    except (ItemError, ChildProcessError) as error:
        raise ItemError(f"{item.video}: {error}" if item.video else str(error)) from None


def load_media_files[Label, Media](
    examples: Examples[Label], load_media: Callable[[Item], Media]
) -> Iterator[tuple[Media, Example[Label]]]:
    """Yield the result of `load_media` together with each of `examples`, and log the progress."""
    last_log_time = time.monotonic()
    for loaded_count, example in enumerate(examples, start=1):
        with prefix_item_errors(example.item):
            media = load_media(example.item)
        yield media, example
        if time.monotonic() - last_log_time > PROGRESS_INTERVAL_S:
            last_log_time = time.monotonic()
            log.info("Read %s of %s files", f"{loaded_count:,}", f"{len(examples):,}")


class MediaFileTask[Label](ItemTask[Label]):
    """An item task that predicts one file at a time, so that an unreadable file fails only its own row."""

    def read_item(self, fields: Row, row: Row) -> Row:
        path = row.get("path")
        if not isinstance(path, Path):
            raise UserError(f"it has no `path`; {describe_headers(row)}")
        if not path.is_file():
            raise UserError(f"there is no file {path}")
        return {"video": str(path)}

    @abstractmethod
    def load_predictor(self, model: ModelDirectory) -> Predictor:
        """Load `model`, and return a function that computes the prediction for one item."""

    def predict_items(self, model: ModelDirectory, items: Sequence[Item]) -> Iterator[Row]:
        predict_item = self.load_predictor(model)
        for item in items:
            try:
                with prefix_item_errors(item):
                    prediction = predict_item(item)
            except ItemError as error:
                prediction = {"error": str(error)}
            yield prediction
