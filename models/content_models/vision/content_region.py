"""Find the part of a video's frames that lies inside letterbox bars or a blurred background."""

import numpy as np

MAX_MEASURED_FRAMES = 64
MAX_MARGIN_FRACTION = 0.42
"""The largest part of a side that one margin can take."""
MIN_CONTENT_FRACTION = 0.2
"""Margins that would leave less of a side than this are dark or smooth content."""
BAR_TOLERANCE = 7
"""How many grey levels a pixel of a letterbox bar may differ from the bar's level."""
MIN_BACKGROUND_WIDTH = 3
"""In pixels."""
MIN_MARGIN_RATIO = 0.4
"""The ratio of the narrower side of a blurred background to the wider one."""
NOISE_CURVATURE = 0.7
"""The second difference, in grey levels, that codec noise gives a smooth area."""
MIN_BORDER_STRENGTH = 6
"""The ratio of the second difference at the content's border to that within a blurred background."""
CENTRED_BONUS = 2
"""Borders that are equally far from the edges count as this many times stronger."""

type Region = tuple[slice, slice]


def find_content_region(frames: np.ndarray) -> Region:
    """Return the rows and the columns of the grey `frames` [steps, height, width] that hold the content."""
    frames = frames[:: len(frames) // MAX_MEASURED_FRAMES + 1]
    rows = range(frames.shape[1])
    columns = range(frames.shape[2])
    min_side = MIN_CONTENT_FRACTION * min(frames.shape[1:])
    # A repost can put a letterboxed video on a blurred background, and the reverse.
    for find_region in (_find_region_in_bars, _find_region_in_blur, _find_region_in_bars):
        row_slice, column_slice = find_region(frames)
        if min(len(rows[row_slice]), len(columns[column_slice])) >= min_side:
            frames = frames[:, row_slice, column_slice]
            rows = rows[row_slice]
            columns = columns[column_slice]
    return slice(rows.start, rows.stop), slice(columns.start, columns.stop)


def _find_region_in_bars(frames: np.ndarray) -> Region:
    """Bars have one arbitrary grey level and come in pairs of equal width, so if one has text, the other shows it."""
    low_levels, high_levels = np.percentile(frames, [3, 97], axis=0)
    _, height, width = frames.shape
    rows = slice(None)
    columns = slice(None)
    # The bars of one axis make the lines of the other look flat, so a second round measures with them cropped.
    for _ in range(2):
        row_margin = _measure_bar_width(low_levels[:, columns], high_levels[:, columns])
        rows = slice(row_margin, height - row_margin)
        column_margin = _measure_bar_width(low_levels.T[:, rows], high_levels.T[:, rows])
        columns = slice(column_margin, width - column_margin)
    return rows, columns


def _measure_bar_width(low_levels: np.ndarray, high_levels: np.ndarray) -> int:
    """Return how many rows at the top and at the bottom are bars, given the range of each pixel over time."""
    bar_level = np.median(high_levels[[0, -1]])
    is_bar_pixel = (low_levels > bar_level - BAR_TOLERANCE) & (high_levels < bar_level + BAR_TOLERANCE)
    bar_fractions = is_bar_pixel.mean(axis=1)
    bar_fractions = np.maximum(bar_fractions, bar_fractions[::-1])[: int(MAX_MARGIN_FRACTION * len(low_levels))]
    is_bar_row = (bar_fractions > 0.9) & (bar_fractions.cumsum() > 0.75 * np.arange(1, len(bar_fractions) + 1))
    return int(np.flatnonzero(is_bar_row).max(initial=-1)) + 1


def _find_region_in_blur(frames: np.ndarray) -> Region:
    columns = _find_rows_in_blur(frames.mT)
    rows = _find_rows_in_blur(frames[:, :, columns])
    if columns == slice(None):
        columns = _find_rows_in_blur(frames[:, rows].mT)
    return rows, columns


def _find_rows_in_blur(frames: np.ndarray) -> slice:
    """Return the rows between two straight, persistent borders that have only smooth rows beyond them, or all rows."""
    _, height, width = frames.shape
    central_columns = frames[:, :, width // 4 : width - width // 4].astype(np.int16)
    # The medians ignore an end card, and text on the background.
    curvatures = np.median(np.abs(np.diff(central_columns, 2, axis=1)), axis=(0, 2))
    margins = np.arange(MIN_BACKGROUND_WIDTH, int(MAX_MARGIN_FRACTION * height) + 1)
    top_margins, bottom_margins = np.meshgrid(margins, margins, indexing="ij")
    strengths = np.minimum.outer(*(_measure_borders(side, margins) for side in (curvatures, curvatures[::-1])))
    strengths[np.abs(top_margins - bottom_margins) <= 1] *= CENTRED_BONUS
    strengths[np.minimum(top_margins, bottom_margins) < MIN_MARGIN_RATIO * np.maximum(top_margins, bottom_margins)] = 0
    if strengths.max(initial=0) < MIN_BORDER_STRENGTH:
        return slice(None)
    best_index = strengths.argmax()
    return slice(top_margins.flat[best_index], height - bottom_margins.flat[best_index])


def _measure_borders(curvatures: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Return the strength of a border after each of `margins`. `curvatures[i]` spans the rows from i to i + 2."""
    background_curvatures = curvatures.cumsum()[margins - 3] / (margins - 2)
    return np.minimum(curvatures[margins - 2], curvatures[margins - 1]) / (background_curvatures + NOISE_CURVATURE)
