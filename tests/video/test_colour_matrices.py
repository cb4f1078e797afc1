"""Videos decode to the right colours with every matrix of ITU-T H.273. The tests encode by its forward equations."""

import av
import numpy as np
import pytest

from understanding.video.decoder.frame_cache import FrameCache
from understanding.video.decoder.messages import CoreBudget
from understanding.video.decoder.reader import open_video
from understanding.video.decoder.sampling import scan_video

COLOURS = [np.array(colour) / 255 for colour in [(200, 80, 40), (60, 110, 190)]]
BT709_TRANSFER = 1
PQ_TRANSFER = 16
BT2020_PRIMARIES = 9
BT2020_MATRIX = 9
BT2020_WEIGHTS = np.array([0.2627, 0.678, 0.0593])


def encode_ycbcr(rgb, red_weight, blue_weight):
    luma = rgb @ [red_weight, 1 - red_weight - blue_weight, blue_weight]
    return luma, (rgb[2] - luma) / (2 - 2 * blue_weight), (rgb[0] - luma) / (2 - 2 * red_weight)


def encode_constant_luminance(rgb):
    """Use the divisors in table 4 of ITU-R BT.2020."""
    luma = 1.099 * (((rgb + 0.099) / 1.099) ** (1 / 0.45) @ BT2020_WEIGHTS) ** 0.45 - 0.099
    red, _, blue = rgb - luma
    return luma, blue / (1.9404 if blue <= 0 else 1.5816), red / (1.7184 if red <= 0 else 0.9936)


def encode_through_lms(rgb, rgb_to_lms, lms_to_components):
    power = rgb ** (32 / 2523)
    light = ((power - 107 / 128) / (2413 / 128 - 2392 / 128 * power)) ** (8192 / 1305)
    lms_power = (np.array(rgb_to_lms) / 4096 @ light) ** (1305 / 8192)
    lms_signal = ((107 / 128 + 2413 / 128 * lms_power) / (1 + 2392 / 128 * lms_power)) ** (2523 / 32)
    return np.array(lms_to_components) / 4096 @ lms_signal


def quantise_components(components, is_full_range=False):
    """Return 10-bit code values."""
    if is_full_range:
        return np.array(components) * 1023 + [0, 512, 512]
    return np.array(components) * [876, 896, 896] + [64, 512, 512]


def decode_colour(tmp_path, code_values, matrix, transfer=BT709_TRANSFER, is_full_range=False):
    """Write a lossless video of one colour with these tags, and return the RGB of its first sample."""
    path = tmp_path / "a.mkv"
    planes = np.rint(code_values).astype(np.uint16)[:, None, None] * np.ones((32, 32), np.uint16)
    frame = av.VideoFrame(32, 32, "yuv444p10le")
    for plane, values in zip(frame.planes, planes, strict=True):
        plane.update(values)
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", 10, width=32, height=32, pix_fmt="yuv444p10le")
        for target in (frame, stream.codec_context):
            target.colorspace = matrix
            target.color_trc = transfer
            target.color_primaries = BT2020_PRIMARIES
            target.color_range = 2 if is_full_range else 1
        container.mux([*stream.encode(frame), *stream.encode()])
    with open_video(path, CoreBudget(1, 1)) as reader:
        sample, *_ = scan_video(reader, FrameCache())
    return sample.picture[16, 16].astype(int)


ENCODERS = {
    1: lambda rgb: encode_ycbcr(rgb, 0.2126, 0.0722),
    3: lambda rgb: encode_ycbcr(rgb, 0.299, 0.114),  # reserved, and so treated as untagged
    4: lambda rgb: encode_ycbcr(rgb, 0.3, 0.11),
    5: lambda rgb: encode_ycbcr(rgb, 0.299, 0.114),
    7: lambda rgb: encode_ycbcr(rgb, 0.212, 0.087),
    9: lambda rgb: encode_ycbcr(rgb, 0.2627, 0.0593),
    10: encode_constant_luminance,
    11: lambda rgb: (rgb[1], (0.986566 * rgb[2] - rgb[1]) / 2, (rgb[0] - 0.991902 * rgb[1]) / 2),
    12: lambda rgb: encode_ycbcr(rgb, 0.2627, 0.0593),
    13: encode_constant_luminance,
}


@pytest.mark.parametrize("is_full_range", [False, True])
@pytest.mark.parametrize("matrix", ENCODERS)
def test_colour_difference_matrices_are_inverted(tmp_path, matrix, is_full_range):
    for rgb in COLOURS:
        code_values = quantise_components(ENCODERS[matrix](rgb), is_full_range)
        assert decode_colour(tmp_path, code_values, matrix, is_full_range=is_full_range) == pytest.approx(
            255 * rgb, abs=2
        )


@pytest.mark.parametrize(("matrix", "luma_scale", "chroma_scale"), [(8, 4, 4), (16, 1, 2), (17, 2, 4)])
def test_ycgco_matrices_are_inverted(tmp_path, matrix, luma_scale, chroma_scale):
    for rgb in COLOURS:
        red, green, blue = 16 + 219 * rgb
        components = np.array([green / 2 + (red + blue) / 4, green / 2 - (red + blue) / 4, (red - blue) / 2])
        code_values = components * [luma_scale, chroma_scale, chroma_scale] + [0, 512, 512]
        assert decode_colour(tmp_path, code_values, matrix) == pytest.approx(255 * rgb, abs=2)


@pytest.mark.parametrize(
    ("matrix", "rgb_to_lms", "lms_to_components"),
    [
        (
            14,
            [[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]],
            [[2048, 2048, 0], [6610, -13613, 7003], [17933, -17390, -543]],
        ),
        (
            15,
            [[1747, 2169, 180], [673, 3029, 394], [50, 207, 3839]],
            [[1638, 1638, 820], [18248, -19870, 1622], [3300, 1463, -4763]],
        ),
    ],
    ids=["ICtCp", "IPT-C2"],
)
def test_lms_matrices_give_the_colour_of_the_same_video_in_ycbcr(tmp_path, matrix, rgb_to_lms, lms_to_components):
    rgb = np.array([0.52, 0.45, 0.38])
    expected = decode_colour(tmp_path, quantise_components(ENCODERS[BT2020_MATRIX](rgb)), BT2020_MATRIX, PQ_TRANSFER)
    code_values = quantise_components(encode_through_lms(rgb, rgb_to_lms, lms_to_components))
    assert decode_colour(tmp_path, code_values, matrix, PQ_TRANSFER) == pytest.approx(expected, abs=4)
