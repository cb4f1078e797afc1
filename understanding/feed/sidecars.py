"""Match videos with the subtitle files beside them, such as clip.srt or clip.zh-Hans.vtt for clip.mp4."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from understanding.feed.file_formats import SUBTITLE_FORMATS, VIDEO_FORMATS

_QUALIFIER = re.compile(r"(?:[a-z]{2,3}(?:[-_&+][a-z\d]{2,8})*|chinese|english|default|forced|[简繁中英][\w&+]{0,5})")
"""A part of a file name that states the language or the role of subtitles."""
_CHINESE_QUALIFIER = re.compile(r"(?:zh|zho|chi|chs|cht|sc|tc|cn|chinese)(?![a-z])|[简繁中]")
MAX_QUALIFIER_COUNT = 3


def index_sidecars(file_names: Iterable[str]) -> dict[str, str]:
    """Return the best subtitle file among one directory's `file_names`, by the name or the stem of its video.

    A file with no language in its name is preferred, then a Chinese one.
    """
    candidates = []
    for file_name in file_names:
        if not file_name.lower().endswith(SUBTITLE_FORMATS):
            continue
        stem = file_name.rpartition(".")[0]
        candidates.append((0, file_name, stem))
        is_chinese = False
        for _ in range(MAX_QUALIFIER_COUNT):
            stem, _, qualifier = stem.rpartition(".")
            if not (stem and _QUALIFIER.fullmatch(qualifier.lower())) or f".{qualifier.lower()}" in VIDEO_FORMATS:
                break
            is_chinese |= bool(_CHINESE_QUALIFIER.match(qualifier.lower()))
            candidates.append((1 if is_chinese else 2, file_name, stem))
    return {stem: file_name for _, file_name, stem in sorted(candidates, reverse=True)}


def get_sidecar_name(sidecar_index: dict[str, str], video_name: str) -> str | None:
    """Return the name of the subtitle file for `video_name`, from the result of `index_sidecars`."""
    return sidecar_index.get(video_name) or sidecar_index.get(PurePosixPath(video_name).stem)
