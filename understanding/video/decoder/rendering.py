"""Render covers as JPEG, and a GIF around the first of them, with watermarks inpainted."""

import io
from collections.abc import Mapping, Sequence

import av
import cv2
import numpy as np
from PIL import Image

from understanding.errors import ItemError
from understanding.video.decoder.display import DisplayTransform
from understanding.video.decoder.messages import CoreBudget, RenderedCovers, RenderRequest, WatermarkRegion
from understanding.video.decoder.reader import build_packet_filter, open_video

COVER_MAX_SIDE = 1920
JPEG_QUALITY = 90
GIF_MAX_SIDE = 320
GIF_FRAME_COUNT = 70
MIN_GIF_INTERVAL_S = 0.04
MAX_GIF_INTERVAL_S = 0.1
MIN_GIF_DELAY_CS = 2
"""In centiseconds, the unit of GIF delays."""
TIME_TOLERANCE_S = 0.002
"""Requested times are rounded to milliseconds, so a frame may be this much earlier."""
OPAQUE_MASK_LEVEL = 110
"""Where the blurred mask, from 0 to 255, is at least this, the inpainted pixels replace the original completely."""


def render_covers(
    request: RenderRequest, core_budget: CoreBudget, cached_frames: Mapping[float, av.VideoFrame]
) -> RenderedCovers:
    """Render `request`, decoding only the packets of its GIF and of the covers whose time is not in `cached_frames`."""
    with open_video(request.path, core_budget) as reader:
        keyframe_times = reader.read_keyframe_times()
        gif_interval_s = float(np.clip(reader.frame_duration_s, MIN_GIF_INTERVAL_S, MAX_GIF_INTERVAL_S))
    gif_duration_s = GIF_FRAME_COUNT * gif_interval_s
    centred_start_s = request.cover_times[0] - GIF_FRAME_COUNT // 2 * gif_interval_s
    gif_start_s = max(0.0, min(centred_start_s, request.content_end_s - gif_duration_s))
    gif_end_s = min(request.content_end_s, gif_start_s + gif_duration_s)
    cover_frames = {cover_s: cached_frames[cover_s] for cover_s in request.cover_times if cover_s in cached_frames}
    missing_times_s = set(request.cover_times).difference(cover_frames)
    cover_intervals = [(cover_s - TIME_TOLERANCE_S, cover_s) for cover_s in missing_times_s]

    gif_times_s: list[float] = []
    gif_images: list[np.ndarray] = []
    with open_video(request.path, core_budget) as reader:
        transform = None
        for time_s, frame in reader.decode_frames(
            is_needed=build_packet_filter(keyframe_times, [(gif_start_s, gif_end_s), *cover_intervals]),
            needs_every_frame=lambda packet_time_s: gif_start_s <= packet_time_s < gif_end_s,
        ):
            transform = transform or DisplayTransform(frame, reader.stream.sample_aspect_ratio)
            for cover_s in missing_times_s:
                if time_s >= cover_s - TIME_TOLERANCE_S:
                    cover_frames.setdefault(cover_s, frame)
            next_gif_time_s = gif_start_s + len(gif_images) * gif_interval_s - TIME_TOLERANCE_S
            if time_s >= next_gif_time_s and (time_s < gif_end_s or not gif_images):
                gif_times_s.append(time_s)
                gif_image = transform.convert_frame(frame, GIF_MAX_SIDE)
                gif_images.append(_inpaint_regions(gif_image, time_s, request.watermark_regions))
            if time_s >= gif_end_s and missing_times_s <= cover_frames.keys():
                break
    if transform is None or not gif_images or not missing_times_s <= cover_frames.keys():
        raise ItemError("the video's timestamps are damaged: the frames selected as covers cannot be found again")
    covers = []
    for cover_s in request.cover_times:
        cover_image = transform.convert_frame(cover_frames[cover_s], COVER_MAX_SIDE)
        covers.append(_encode_jpeg(_inpaint_regions(cover_image, cover_s, request.watermark_regions)))
    return RenderedCovers(covers, _encode_gif(gif_images, [*gif_times_s, gif_times_s[-1] + gif_interval_s]))


def _inpaint_regions(image: np.ndarray, time_s: float, regions: Sequence[WatermarkRegion]) -> np.ndarray:
    """Fill each of `regions` that is shown at `time_s` from its surroundings, in place, and return `image`.

    Inpainting runs on a downscaled patch, which is fast and gives a smooth result.
    """
    height, width = image.shape[:2]
    for region in regions:
        if not region.start_s <= time_s <= region.end_s:
            continue
        left = round(region.left * width)
        top = round(region.top * height)
        right = round(region.right * width)
        bottom = round(region.bottom * height)
        margin = max(2, (bottom - top) // 4)
        patch_top = max(0, top - margin)
        patch_left = max(0, left - margin)
        patch = image[patch_top : bottom + margin, patch_left : right + margin]
        patch_height, patch_width = patch.shape[:2]
        mask = np.zeros((patch_height, patch_width), np.uint8)
        mask[top - patch_top : bottom - patch_top, left - patch_left : right - patch_left] = 255

        # At this scale the margin is 2 pixels wide, which is also the inpainting radius.
        small_size = (max(1, 2 * patch_width // margin), max(1, 2 * patch_height // margin))
        small_patch = cv2.resize(patch, small_size, interpolation=cv2.INTER_AREA)
        small_mask = cv2.resize(mask, small_size, interpolation=cv2.INTER_AREA)
        inpainted = cv2.resize(cv2.inpaint(small_patch, small_mask, 2, cv2.INPAINT_NS), (patch_width, patch_height))

        odd_kernel_side = margin | 1
        opacity = np.minimum(1, cv2.blur(mask, (odd_kernel_side, odd_kernel_side)) / np.float32(OPAQUE_MASK_LEVEL))
        patch[:] = cv2.blendLinear(inpainted, np.ascontiguousarray(patch), opacity, 1 - opacity)
    return image


def _encode_jpeg(image: np.ndarray) -> bytes:
    bgr_image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    _, encoded = cv2.imencode(".jpg", bgr_image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    return encoded.tobytes()


def _encode_gif(images: Sequence[np.ndarray], boundaries_s: Sequence[float]) -> bytes:
    """Encode a looping GIF that shows `images[i]` from `boundaries_s[i]` to `boundaries_s[i + 1]`.

    All frames share one palette, which is much faster than a palette each and prevents flicker.
    """
    pixel_sample = Image.fromarray(np.vstack([image[::4, ::4] for image in images[::3]]))
    palette = pixel_sample.quantize(256, Image.Quantize.FASTOCTREE, kmeans=1)
    stacked_frames = Image.fromarray(np.vstack(images)).quantize(palette=palette, dither=Image.Dither.NONE)
    height, width = images[0].shape[:2]
    frames = [stacked_frames.crop((0, index * height, width, (index + 1) * height)) for index in range(len(images))]
    # The boundaries are rounded, and not the delays, so that rounding errors do not accumulate.
    delays_cs = np.maximum(MIN_GIF_DELAY_CS, np.diff(np.round(np.array(boundaries_s) * 100))).astype(int)
    delays_ms = (10 * delays_cs).tolist()
    buffer = io.BytesIO()
    frames[0].save(buffer, "GIF", save_all=True, append_images=frames[1:], duration=delays_ms, loop=0, optimize=False)
    return buffer.getvalue()
