"""Shared test helpers: a workspace harness, the CLI, and generated images and videos."""

import io
import json
import logging
import os
import re
import subprocess
import sys
import tarfile
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from unittest.mock import Mock

import av
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import understanding
from understanding import Store
from understanding.cli.main import main
from understanding.learning import promotion, training
from understanding.pipeline import PASSES
from understanding.pipeline.plan import Plan
from understanding.pipeline.registry import load_stage_types
from understanding.services import ingest, processing
from understanding.store.workspace import Workspace

SAMPLE_DIRECTORY = Path(understanding.__file__).parent / "sample"
DATA_DIRECTORY = Path(__file__).parent / "data"
WORKSPACE_ARCHIVES = sorted(DATA_DIRECTORY.glob("workspace-*.tar.xz"))
"""A workspace of each released schema revision, oldest first."""
FRAME_RATE = 10
AUDIO_SAMPLE_RATE = 16_000
TIME_BASE = Fraction(1, 1000)


class WorkspaceHarness:
    """Drives the workspace at `home` in this process. Set `stages` to run stages other than the built-in ones."""

    def __init__(self, home, feed_directory):
        self.home = home
        self.feed_directory = feed_directory
        self.stages = load_stage_types()
        feed_directory.mkdir()

    @property
    def store(self):
        """A new `Store`, which has read the current settings."""
        return Store(self.home)

    def create_plan(self):
        """Return a plan of `stages` with the current settings and models."""
        return Plan(Workspace(self.home), self.stages)

    def write_settings(self, text):
        """Replace the workspace's settings.toml with `text`."""
        (self.home / "settings.toml").write_text(text, encoding="utf-8")

    def write_file(self, name, content):
        """Write bytes, text, or a list of rows as JSON Lines to `name` in the feed directory, and return the path."""
        path = self.feed_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, list):
            content = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in content)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def ingest_content(self, content, name=None, **options):
        """Write `content` to `name`, by default a new JSON Lines file, ingest it, and return the report."""
        name = name or f"feed{len(list(self.feed_directory.iterdir()))}.jsonl"
        return self.ingest_paths(self.write_file(name, content), **options)

    def ingest_paths(self, *paths, **options):
        """Ingest `paths` without running any stage, and return the report."""
        return ingest.ingest_paths(self.create_plan(), paths, **options)

    def process_pending(self):
        """Run all pending work, and return the number of items that each stage ran on."""
        plan = self.create_plan()
        plan.sync_store()
        item_counts = {}
        for pass_name in PASSES:
            item_counts.update(processing.run_pass(plan, pass_name, "test").stage_item_counts)
        return item_counts

    def train_and_promote(self, task, rows, **options):
        """Train a model for `task` on `rows`, make it the active version, and return its directory."""
        model_directory = self.feed_directory.parent / task
        training.train(task, self.write_file(f"{task}.jsonl", rows), model_directory, **options)
        promotion.add_models(Workspace(self.home), model_directory, promote=True)
        return model_directory

    def get_titles(self):
        """Return the title of each visible item, by id."""
        return {profile.id: profile.title for profile in self.store.scan()}


def run_cli(*arguments, home=None, expected_status=0):
    """Run `understanding` with `arguments` in this process, assert its exit status, and return a `CompletedProcess`.

    The command reuses this process's imports and loaded models, which take seconds in a new process.
    """
    command = ["understanding", *map(str, arguments)]
    streams = [io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True) for _ in range(2)]
    with pytest.MonkeyPatch.context() as patch, ExitStack() as exit_stack:
        if home:
            patch.setenv("UNDERSTANDING_HOME", str(home))
        patch.setattr(sys, "argv", command)
        patch.setattr(sys, "stdout", streams[0])
        patch.setattr(sys, "stderr", streams[1])
        # A command configures garbage collection, signal handling and the loggers for the rest of its process.
        patch.setattr("gc.freeze", Mock())
        patch.setattr("signal.signal", Mock())
        patch.setattr("signal.set_wakeup_fd", Mock())
        for logger in map(logging.getLogger, ("understanding", "content_models")):
            patch.setattr(logger, "handlers", [])
            exit_stack.callback(logger.setLevel, logger.level)
        with pytest.raises(SystemExit) as exit_info:
            main()
    for stream in streams:
        stream.seek(0)
    process = subprocess.CompletedProcess(command, exit_info.value.code, *(stream.read() for stream in streams))
    assert process.returncode == expected_status, process.stderr
    return process


def run_cli_subprocess(*arguments, home=None, expected_status=0):
    """Do what `run_cli` does in a new process, for a test that sets a variable which is read once, like PYTHONPATH."""
    environment = os.environ | ({"UNDERSTANDING_HOME": str(home)} if home else {})
    command = [sys.executable, "-m", "understanding", *map(str, arguments)]
    process = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", check=False)
    assert process.returncode == expected_status, process.stderr
    return process


def extract_workspace(archive_path, output_directory):
    """Extract one of WORKSPACE_ARCHIVES, and return its home directory. `expected.json` is beside that."""
    with tarfile.open(archive_path) as archive:
        archive.extractall(output_directory, filter="data")
    return output_directory / "home"


def parse_json_lines(text):
    """Return the rows of JSON Lines `text`."""
    return [json.loads(line) for line in text.splitlines()]


def load_sample_image(name, size=(480, 270)):
    """Return the first frame of a sample video as an RGB array of `size`, cropped to exclude its captions."""
    with av.open(SAMPLE_DIRECTORY / "videos" / f"{name}.mp4") as container:
        image = next(container.decode(video=0)).to_image()
    return np.array(image.resize(size, box=(0, image.height * 0.2, image.width, image.height * 0.8)))


def make_panning_frames(image, frame_count, speed=1.0):
    """Return crops of three quarters of each side of `image`, along a smooth path that depends on `speed`."""
    height, width = image.shape[:2]
    crop_height = height // 8 * 6
    crop_width = width // 8 * 6
    times = np.arange(frame_count) / FRAME_RATE * speed
    left_offsets = ((1 + np.sin(1.3 * times)) * width / 8).astype(int)
    top_offsets = ((1 + np.sin(0.5 * times**1.3)) * height / 8).astype(int)
    return [
        image[top : top + crop_height, left : left + crop_width].copy()
        for left, top in zip(left_offsets, top_offsets, strict=True)
    ]


def draw_captions(pixels, *captions):
    """Return `pixels` with each (text, x, y, font size) drawn on it. x and y give the centre, from 0 to 1."""
    image = Image.fromarray(pixels)
    for text, relative_x, relative_y, font_size in captions:
        centre = (relative_x * image.width, relative_y * image.height)
        font = ImageFont.load_default(font_size)
        ImageDraw.Draw(image).text(centre, text, "white", font, anchor="mm", stroke_width=2, stroke_fill="black")
    return np.array(image)


def _write_audio(container, samples):
    stream = container.add_stream("aac", AUDIO_SAMPLE_RATE, layout="mono")
    frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
    frame.rate = AUDIO_SAMPLE_RATE
    frame.pts = 0
    container.mux([*stream.encode(frame), *stream.encode()])


def write_video(
    path,
    images,
    *,
    times=None,
    codec="libx264",
    pixel_format="yuv420p",
    configure_stream=None,
    options=None,
    audio=None,
):
    """Encode the RGB arrays in `images` to `path`, and return `path`.

    `times` gives each frame's time in seconds, by default at FRAME_RATE. `configure_stream` is called with the video
    stream before encoding. `options` are the container's. `audio` holds mono samples at AUDIO_SAMPLE_RATE.
    """
    with av.open(path, "w", options=options) as container:
        height, width = images[0].shape[:2]
        stream = container.add_stream(codec, FRAME_RATE, width=width, height=height, pix_fmt=pixel_format)
        stream.codec_context.time_base = TIME_BASE
        if configure_stream:
            configure_stream(stream)
        if audio is not None:
            _write_audio(container, audio)
        for frame_index, image in enumerate(images):
            time_s = times[frame_index] if times else frame_index / FRAME_RATE
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts = round(time_s * TIME_BASE.denominator)
            frame.time_base = TIME_BASE
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def open_image(uri):
    """Open the image at a local `file://` URI."""
    return Image.open(uri.removeprefix("file://"))


def export_comparable_profiles(store):
    """Return the exported profiles and vectors by id, with null timestamps, and media keys in place of URIs."""
    buffer = io.BytesIO()
    store.export(buffer, embeddings=True)
    text = re.sub(r'"[^"]*/([0-9a-f]{2}/[0-9a-f]{22}/)', r'"\1', buffer.getvalue().decode())
    null_timestamps = dict.fromkeys(["updated_at", "arrived_at", "changed_at"])
    return {row["id"]: row | null_timestamps for row in parse_json_lines(text)}


def mark_slow(values, *slow_values):
    """Return `values` as test parameters, of which `slow_values` run only in `make test-all`."""
    return [pytest.param(value, marks=pytest.mark.slow) if value in slow_values else value for value in values]
