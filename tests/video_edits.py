"""Write copies of a video with the edits that are typical of reposts. The duplicates benchmark uses them too."""

from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import av
import cv2
import numpy as np

FRAME_RATE = 15
MAX_SIDE = 480


def resize_image(image, long_side):
    """Scale `image` so that its longer side is `long_side`. Both sides are even, as x264 requires."""
    height, width = image.shape[:2]
    scale = long_side / max(height, width)
    size = (2 * round(width * scale / 2), 2 * round(height * scale / 2))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def add_black_bars(image):
    """Pillarbox a portrait `image`, or letterbox a landscape one."""
    height, width = image.shape[:2]
    is_portrait = height > width
    bar_width = height - width // 2 if is_portrait else 0
    bar_height = 0 if is_portrait else width - height // 2 - width // 4
    padded_image = cv2.copyMakeBorder(image, bar_height, bar_height, bar_width, bar_width, cv2.BORDER_CONSTANT)
    return resize_image(padded_image, MAX_SIDE)


def add_logo(image):
    """Return a copy of `image` with an opaque logo in its top right corner."""
    height, width = image.shape[:2]
    output_image = image.copy()
    cv2.rectangle(output_image, (width * 2 // 3, height // 20), (width * 19 // 20, height // 5), (250, 220, 0), -1)
    return cv2.circle(output_image, (width * 4 // 5, height // 8), min(width, height) // 18, (200, 0, 30), -1)


def remove_colour(image):
    """Return `image` as grey levels in three channels."""
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def mirror_image(image):
    """Return `image` flipped from left to right."""
    return cv2.flip(image, 1)


def crop_image(image, fraction=1 / 6, anchor=0.5):
    """Cut `fraction` off the width and the height of `image`, and `anchor` of that off the left and the top."""
    height, width = image.shape[:2]
    top = round(anchor * fraction * height)
    left = round(anchor * fraction * width)
    cropped_image = image[top : top + round((1 - fraction) * height), left : left + round((1 - fraction) * width)]
    return cv2.resize(cropped_image, (width, height))


def add_blurred_background(image, scale=1.0, *, is_rotated=True):
    """Centre `image` on a blurred enlargement of itself, at `scale` times the largest size that fits.

    With `is_rotated`, a portrait image gets a landscape background, and a landscape image a portrait one.
    """
    height, width = image.shape[:2]
    canvas_height, canvas_width = (width, height) if is_rotated else (height, width)
    fit_ratio = min(canvas_height / height, canvas_width / width)
    background_source = _take_centre(image, round(canvas_height * fit_ratio), round(canvas_width * fit_ratio))
    small_background = cv2.resize(background_source, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    canvas = cv2.resize(cv2.GaussianBlur(small_background, (0, 0), 3 * fit_ratio), (canvas_width, canvas_height))
    foreground = resize_image(image, scale * fit_ratio * max(height, width))
    _take_centre(canvas, *foreground.shape[:2])[:] = foreground
    return canvas


def _take_centre(image, height, width):
    top = (image.shape[0] - height) // 2
    left = (image.shape[1] - width) // 2
    return image[top : top + height, left : left + width]


class VideoEdit(NamedTuple):
    """A transform of each frame, the range of the video that is retained, x264's constant rate factor and a speed."""

    transform: Callable = lambda image: image
    start_fraction: float = 0
    end_fraction: float = 1
    crf: int = 28
    speed: float = 1


EDITS = {
    "small": VideoEdit(lambda image: resize_image(image, 240), crf=36),
    "bars": VideoEdit(add_black_bars),
    "logo": VideoEdit(add_logo),
    "grey": VideoEdit(remove_colour),
    "trimmed": VideoEdit(start_fraction=0.23, end_fraction=0.82),
}
DISGUISES = {
    "mirrored": VideoEdit(mirror_image),
    "cropped": VideoEdit(crop_image),
    "faster": VideoEdit(speed=1.2),
    "blurred": VideoEdit(add_blurred_background),
    "excerpt": VideoEdit(start_fraction=0.4, end_fraction=0.7),
    "combined": VideoEdit(
        lambda image: add_blurred_background(mirror_image(crop_image(image, 0.1, anchor=0.2)), 0.8, is_rotated=False),
        start_fraction=0.1,
        speed=1.1,
    ),
}
"""The edits that are made in order to evade duplicate detection."""


def read_frames(video_path):
    """Return the rotated RGB frames of `video_path` by frame index at FRAME_RATE, with MAX_SIDE as the long side."""
    images_by_index = {}
    with av.open(video_path) as container:
        for frame in container.decode(video=0):
            frame_index = round(FRAME_RATE * frame.time)
            if frame_index not in images_by_index:
                image = resize_image(frame.to_ndarray(format="rgb24"), MAX_SIDE)
                images_by_index[frame_index] = np.rot90(image, frame.rotation // 90).copy()
    return images_by_index


def write_edited_copies(video_path, output_directory, edits=EDITS):
    """Write a copy of `video_path` to `output_directory` for each of `edits`, and yield its path."""
    images_by_index = read_frames(video_path)
    frame_count = len(images_by_index)
    for edit_name, edit in edits.items():
        start = int(edit.start_fraction * frame_count)
        end = int(edit.end_fraction * frame_count)
        frame_indices = sorted(images_by_index)[start:end]
        height, width = edit.transform(images_by_index[frame_indices[0]]).shape[:2]
        output_path = output_directory / f"{video_path.stem}-{edit_name}.mp4"
        with av.open(output_path, "w") as container:
            options = {"crf": str(edit.crf), "preset": "superfast"}
            stream = container.add_stream("libx264", FRAME_RATE, options, width=width, height=height)
            indices_by_timestamp = {round((index - frame_indices[0]) / edit.speed): index for index in frame_indices}
            for timestamp, frame_index in indices_by_timestamp.items():
                frame = av.VideoFrame.from_ndarray(edit.transform(images_by_index[frame_index]), "rgb24")
                frame.pts = timestamp
                frame.time_base = Fraction(1, FRAME_RATE)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        yield output_path
