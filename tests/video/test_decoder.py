"""The decoder process, on generated videos that have the irregularities of real ones."""

import io
import os
import signal
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from support import load_sample_image, write_video
from understanding.errors import ItemError
from understanding.video.decoder.frame_cache import FrameCache
from understanding.video.decoder.messages import RenderRequest
from understanding.video.decoder_client import Decoder

WIDTH = 160
HEIGHT = 96
CAT = load_sample_image("cat", (WIDTH, HEIGHT))
COFFEE = load_sample_image("coffee", (WIDTH, HEIGHT))
SPACE = load_sample_image("space", (WIDTH, HEIGHT))
BLACK = np.zeros_like(CAT)
WHITE = np.full_like(CAT, 255)


@pytest.fixture(scope="module")
def decoder():
    decoder = Decoder()
    yield decoder
    decoder.close()


def scan_video(decoder, path):
    """Return the samples and the metadata of the video at `path`."""
    *samples, metadata = decoder.scan_video(path)
    return samples, metadata


def decode_image(content):
    return Image.open(io.BytesIO(content))


def compute_mean_error(image, expected_image):
    return np.abs(np.asarray(image, float) - expected_image).mean()


@pytest.mark.parametrize(
    ("degrees", "is_mirrored", "expected_image"),
    [
        pytest.param(0, False, CAT, id="unrotated"),
        pytest.param(90, False, np.rot90(CAT), id="90"),
        pytest.param(180, False, np.rot90(CAT, 2), id="180"),
        pytest.param(-90, False, np.rot90(CAT, -1), id="270"),
        pytest.param(0, True, np.fliplr(CAT), id="mirrored"),
        pytest.param(-90, True, np.fliplr(np.rot90(CAT, -1)), id="270-mirrored"),
    ],
)
def test_samples_and_covers_follow_the_display_matrix(decoder, tmp_path, degrees, is_mirrored, expected_image):
    def set_rotation(stream):
        stream.set_display_rotation(degrees, hflip=is_mirrored)

    path = write_video(tmp_path / "a.mp4", [CAT] * 3, configure_stream=set_rotation)
    samples, metadata = scan_video(decoder, path)
    assert (metadata.height, metadata.width) == expected_image.shape[:2]
    assert compute_mean_error(samples[0].picture, expected_image) < 6
    [cover] = decoder.render_covers(RenderRequest(path, [samples[0].time_s], metadata.duration_s)).covers
    assert compute_mean_error(decode_image(cover), expected_image) < 6


def test_anamorphic_video_is_scaled_to_square_pixels(decoder, tmp_path):
    def set_pixel_aspect_ratio(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    path = write_video(tmp_path / "a.mp4", [CAT] * 3, configure_stream=set_pixel_aspect_ratio)
    samples, metadata = scan_video(decoder, path)
    assert (metadata.width, metadata.height) == (240, 96)
    assert samples[0].picture.shape == (96, 240, 3)


@pytest.mark.parametrize(
    ("transfer", "white_signal", "peak_signal"), [(16, 0.58, 0.75), (18, 0.75, 1.0)], ids=["PQ", "HLG"]
)
def test_high_dynamic_range_is_tone_mapped_without_clipping(decoder, tmp_path, transfer, white_signal, peak_signal):
    def set_transfer(stream):
        stream.codec_context.color_trc = transfer

    band_levels = np.uint8([0, 255 * white_signal, 255 * peak_signal])
    frame = np.repeat(band_levels, 32)[:, None, None] * np.ones_like(CAT)
    path = write_video(tmp_path / "a.mkv", [frame] * 3, pixel_format="yuv420p10le", configure_stream=set_transfer)
    samples, _ = scan_video(decoder, path)
    black_level, reference_white_level, peak_level = samples[0].picture[16::32, 80, 1]
    assert black_level < 10
    assert 185 < reference_white_level < 220
    assert peak_level > 245


@pytest.mark.parametrize(
    ("file_name", "codec", "start_s"),
    [
        ("a.mp4", "libx264", 7),
        ("a.ts", "libx264", 7),
        ("a.flv", "libx264", 7),
        ("a.webm", "libvpx-vp9", 7),
        ("a.avi", "mpeg4", 0),  # AVI has no start time
    ],
)
def test_times_are_correct_with_a_variable_frame_rate_and_a_start_offset(decoder, tmp_path, file_name, codec, start_s):
    frames = [CAT] * 30 + [COFFEE] * 10 + [SPACE] * 15
    times_s = [index / 20 for index in range(30)]
    times_s += [1.5 + index / 5 for index in range(10)]
    times_s += [3.5 + index / 10 for index in range(15)]
    path = write_video(tmp_path / file_name, frames, times=[start_s + time_s for time_s in times_s], codec=codec)
    samples, metadata = scan_video(decoder, path)
    assert metadata.cuts == pytest.approx([1.5, 3.5], abs=0.11)
    assert metadata.duration_s == pytest.approx(5, abs=0.15)

    coffee_time_s = next(sample.time_s for sample in samples if 1.5 < sample.time_s < 3.5)
    request = RenderRequest(path, [samples[-1].time_s, coffee_time_s], metadata.duration_s)
    space_cover, coffee_cover = decoder.render_covers(request).covers
    assert compute_mean_error(decode_image(space_cover), SPACE) < 15
    assert compute_mean_error(decode_image(coffee_cover), COFFEE) < 15


@pytest.mark.parametrize(("first_start_s", "second_start_s"), [(0, 3000), (0, 40_000), (3000, 0), (5, 5)])
def test_a_timestamp_jump_in_mpeg_ts_adds_no_time(decoder, tmp_path, first_start_s, second_start_s):
    path = tmp_path / "a.ts"
    content = b""
    for image, start_s in [(CAT, first_start_s), (COFFEE, second_start_s)]:
        content += write_video(path, [image] * 30, times=[start_s + index / 10 for index in range(30)]).read_bytes()
    path.write_bytes(content)
    samples, metadata = scan_video(decoder, path)
    assert metadata.duration_s == pytest.approx(6, abs=0.25)
    assert metadata.cuts == pytest.approx([3], abs=0.25)
    [cover] = decoder.render_covers(RenderRequest(path, [samples[-1].time_s], metadata.duration_s)).covers
    assert compute_mean_error(decode_image(cover), COFFEE) < 15


def test_a_long_frame_in_mp4_is_not_a_timestamp_jump(decoder, tmp_path):
    path = write_video(tmp_path / "a.mp4", [CAT, CAT, COFFEE, COFFEE], times=[0, 0.1, 30, 30.1])
    _, metadata = scan_video(decoder, path)
    assert metadata.duration_s == pytest.approx(30.2, abs=0.15)


def test_a_video_that_changes_its_frame_size_has_samples_of_one_shape(decoder, tmp_path):
    path = tmp_path / "a.ts"
    path.write_bytes(b"".join(write_video(path, [image] * 20).read_bytes() for image in (CAT, COFFEE[:64, :48])))
    samples, _ = scan_video(decoder, path)
    assert samples[-1].time_s > 2
    assert {sample.picture.shape for sample in samples} == {CAT.shape}


def test_a_flash_and_a_pan_are_not_cuts(decoder, tmp_path):
    panning_frames = [np.roll(COFFEE, 4 * index, axis=1) for index in range(20)]
    frames = [COFFEE] * 10 + [WHITE] + [COFFEE] * 10 + panning_frames
    _, metadata = scan_video(decoder, write_video(tmp_path / "a.mkv", frames, codec="ffv1"))
    assert metadata.cuts == []


def test_a_single_frame_of_odd_size_is_scanned_and_rendered(decoder, tmp_path):
    path = write_video(tmp_path / "a.webm", [CAT[:95, :159]], codec="libvpx-vp9")
    [sample], metadata = scan_video(decoder, path)
    assert (metadata.width, metadata.height) == (159, 95)
    assert metadata.duration_s > 0
    rendered = decoder.render_covers(RenderRequest(path, [sample.time_s], metadata.duration_s))
    assert decode_image(rendered.gif).size == (159, 95)


def test_covers_are_the_same_with_and_without_the_frames_of_the_scan(decoder, tmp_path):
    frames = [np.roll(CAT, index, axis=1) for index in range(100)]
    path = write_video(tmp_path / "a.mp4", frames)
    samples, metadata = scan_video(decoder, path)
    request = RenderRequest(path, [round(samples[index].time_s, 3) for index in (0, 8, 9)], metadata.duration_s)
    cached_result = decoder.render_covers(request)
    assert decoder.render_covers(request) == cached_result

    scan_video(decoder, write_video(tmp_path / "b.mp4", frames[::-1]))
    assert decoder.render_covers(request) == cached_result


def test_the_frame_cache_retains_frames_up_to_its_size_limit(tmp_path):
    frame = av.VideoFrame(1024, 1024, "gray")
    frame_cache = FrameCache()
    frame_cache.reset_cache(tmp_path)
    for time_s in range(100):
        frame_cache.add_frame(time_s + 0.0001, frame)
    assert list(frame_cache.pop_frames(tmp_path)) == list(range(64))
    assert frame_cache.pop_frames(tmp_path) == {}


def test_the_gif_has_70_frames_and_ends_at_content_end(decoder, tmp_path):
    frames = [np.roll(CAT, index, axis=1) for index in range(100)] + [BLACK] * 25
    path = write_video(tmp_path / "a.mp4", frames, times=[index / 25 for index in range(125)])
    gif = decode_image(decoder.render_covers(RenderRequest(path, [3.6], content_end_s=4.0)).gif)
    assert gif.n_frames == 70
    gif.seek(69)
    assert compute_mean_error(gif.convert("RGB"), frames[99]) < 8


@pytest.mark.parametrize(
    "playlist",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nprivate.ts\n#EXT-X-ENDLIST",
        "ffconcat version 1.0\nfile private.ts",
    ],
    ids=["hls", "concat"],
)
def test_a_playlist_is_rejected(decoder, tmp_path, playlist):
    write_video(tmp_path / "private.ts", [CAT] * 3)
    (tmp_path / "list.m3u8").write_text(playlist)
    with pytest.raises(ItemError, match="not a video"):
        scan_video(decoder, tmp_path / "list.m3u8")


def test_a_truncated_file_is_rejected(decoder, tmp_path):
    noise_frames = np.random.default_rng(0).integers(0, 255, (60, *CAT.shape), np.uint8)
    path = write_video(tmp_path / "a.mp4", list(noise_frames), options={"movflags": "faststart"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ItemError, match="the video is truncated"):
        scan_video(decoder, path)


def test_metadata_that_is_not_utf_8_is_ignored(decoder, tmp_path):
    def set_titles(stream):
        stream.metadata["title"] = "PLACEHOLDER!"
        stream.container.metadata["title"] = "PLACEHOLDER!"

    path = write_video(tmp_path / "a.avi", [CAT] * 3, codec="mpeg4", configure_stream=set_titles)
    content = path.read_bytes()
    assert content.count(b"PLACEHOLDER!") == 2
    path.write_bytes(content.replace(b"PLACEHOLDER!", "网球比赛集锦".encode("gbk")))
    _, metadata = scan_video(decoder, path)
    assert metadata.width == WIDTH


@pytest.mark.parametrize(
    ("signal_number", "expected_error"), [(signal.SIGSTOP, ItemError), (signal.SIGKILL, ChildProcessError)]
)
def test_a_decoder_that_hangs_or_crashes_is_replaced(decoder, tmp_path, monkeypatch, signal_number, expected_error):
    path = write_video(tmp_path / "a.mp4", [CAT] * 3)
    decoder.start()
    os.kill(decoder._child.process.pid, signal_number)
    with monkeypatch.context() as patch:
        patch.setattr("understanding.video.decoder_client.REPLY_TIMEOUT_S", 0.5)
        with pytest.raises(expected_error, match="the decoder"):
            scan_video(decoder, path)
    _, metadata = scan_video(decoder, path)
    assert metadata.width == WIDTH
