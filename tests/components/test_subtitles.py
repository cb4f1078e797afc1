"""Subtitle files, subtitle tracks and embedded titles."""

import av
import numpy as np
import pytest
from av.stream import Disposition
from hypothesis import given, strategies

from support import write_video
from understanding.components.subtitles.cues import convert_cues, parse_subtitle_file
from understanding.components.subtitles.embedded_title import parse_embedded_title
from understanding.components.subtitles.stage import UNUSABLE_FILE_NOTE
from understanding.tables.encoding import SUBTITLE_ENCODINGS, detect_encoding

SRT = "1\n00:00:00,200 --> 00:00:01,000\n{\\an8}<i>网球决赛</i>\n\n2\n00:00:01,000 --> 00:00:09,000\n发球 & 截击\n"
VTT = """WEBVTT

NOTE from 00:00.000 to 00:01.000

first
00:00.200 --> 00:01.000 align:start
<v 解说><ruby>网<rt>wǎng</rt></ruby><00:00.400>球<00:00.600><c>决赛</c>

NOTE a comment

second
00:01.000 --> 00:01.500
发球 &amp; 截击

00:01.500 --> 00:09.000
发球 &amp; 截击
"""
ASS = r"""[Script Info]
ScriptType: v4.00+

[V4+ Styles]

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:01.00,0:00:09.00,Default,,0,0,0,,发球\h& 截击
Comment: 0,0:00:00.00,0:00:01.00,Default,,0,0,0,,a comment
Dialogue: 0,0:00:00.00,0:00:01.00,Default,,0,0,0,,{\p1}m 0 0 l 100 0 100 100{\p0}
Dialogue: 0,0:00:00.20,0:00:01.00,Default,,0,0,0,,{\k20}网球{\k20}决赛
Dialogue: 1,0:00:00.20,0:00:01.00,Default,,0,0,0,,{\blur3}网球决赛
Dialogue: 0,0:00:05.00,0:00:06.00,Default,,0,0,0,,after the end
"""
EXPECTED_LINES = [("网球决赛", 0.2, 1), ("发球 & 截击", 1, 2)]
BLACK_FRAMES = [np.zeros((64, 64, 3), np.uint8)] * 20


def to_tuples(lines):
    return [(line.text, line.start_s, line.end_s) for line in lines]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("content", [SRT, VTT, ASS], ids=["srt", "vtt", "ass"])
def test_every_format_gives_the_same_plain_lines(content, newline):
    cues = parse_subtitle_file(content.replace("\n", newline))
    assert to_tuples(convert_cues(cues, duration_s=2)) == EXPECTED_LINES


@pytest.mark.parametrize("content", ['{"info":{"code":403}}', '<tt xmlns="http://www.w3.org/ns/ttml"><body>'])
def test_an_unsupported_format_gives_no_cues(content):
    assert parse_subtitle_file(content) == []


@given(strategies.sampled_from([SRT, VTT, ASS]), strategies.integers(0, 500), strategies.integers(0, 40))
def test_a_damaged_file_gives_only_valid_lines(content, start, length):
    lines = convert_cues(parse_subtitle_file(content[:start] + content[start + length :]), duration_s=2)
    assert all(line.text and 0 <= line.start_s < line.end_s <= 2 for line in lines)


@pytest.mark.parametrize(
    "title",
    [
        "我的第一次露营",
        "剪映新手教程：三步学会卡点",
        "使用空气炸锅制作",
        "New York in 4K",
        "Sourdough",
        "2027年高考作文解析",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_a_written_title_is_kept(title, encoding):
    assert parse_embedded_title(title.encode(encoding)) == title


@pytest.mark.parametrize(
    "title",
    [
        *["", "Untitled Project", "My Movie 3", "Sequence 01", "未命名项目", "1月8日(2)", "序列 01_1"],
        *["Lavf58.29.100", "HandBrake 1.6.1 2023012300", "Packed by Bilibili XCoder v2.0.2", "Made with CapCut"],
        *[
            "本视频由某某剪辑制作",
            "VID_20270108_101500",
            "my holiday.MOV",
            "Film.2019.1080p.BluRay",
            "来自 www.example.com",
        ],
    ],
)
def test_a_default_name_or_a_credit_is_not_a_title(title):
    assert parse_embedded_title(title.encode()) is None


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("先把面粉和鸡蛋搅匀", "gbk"),
        ("先把麵粉和雞蛋攪勻", "big5"),
        ("밀가루와 달걀을 먼저 섞어 주세요", "cp949"),
        ("まず小麦粉と卵を混ぜてください", "cp932"),
        ("Сначала смешайте муку и яйца", "cp1251"),
    ],
)
def test_legacy_subtitle_encodings_are_detected(text, encoding):
    content = f"1\n00:00:00,000 --> 00:00:02,000\n{text}\n".encode(encoding)
    assert text in content.decode(detect_encoding([content], SUBTITLE_ENCODINGS))


def write_subtitled_video(directory, name, title):
    """Write a Matroska video with a forced track, and then a track of `SRT`."""
    (directory / "forced.txt").write_text("1\n00:00:00,000 --> 00:00:01,000\nExit\n", encoding="utf-8")
    (directory / "full.txt").write_text(SRT, encoding="utf-8")
    inputs = [av.open(write_video(directory / "plain.mkv", BLACK_FRAMES))]
    inputs += [av.open(directory / file_name, format="srt") for file_name in ("forced.txt", "full.txt")]
    with av.open(directory / name, "w") as container:
        container.metadata["title"] = title
        streams = [container.add_stream_from_template(source.streams[0]) for source in inputs]
        streams[1].disposition = Disposition.forced
        for source, stream in zip(inputs, streams, strict=True):
            for packet in filter(lambda packet: packet.size, source.demux()):
                packet.stream = stream
                container.mux(packet)
            source.close()


def test_subtitles_and_the_embedded_title_reach_the_profile_the_text_stages_and_search(harness):
    write_subtitled_video(harness.feed_directory, "track.mkv", "温网男单集锦")
    harness.write_file("recipe.srt", "1\n00:00:00,000 --> 00:00:02,000\n今天教大家做红烧肉\n".encode("gbk"))
    harness.write_file("empty.srt", "no cues")
    write_video(harness.feed_directory / "recipe.mp4", BLACK_FRAMES)
    harness.ingest_content([{"id": "track", "video": "track.mkv"}, {"id": "sidecar", "video": "recipe.mp4"}])
    harness.process_pending()
    store = harness.store
    track_profile = store.get("track")
    assert to_tuples(track_profile.video.subtitles) == EXPECTED_LINES
    assert track_profile.video.embedded_title == "温网男单集锦"
    assert track_profile.category.path == ["体育", "网球"]
    assert store.search("截击")[0].highlights != []
    assert store.get("sidecar").category.path[0] == "美食"
    assert store.subtitles("sidecar") == "1\n00:00:00,000 --> 00:00:02,000\n今天教大家做红烧肉\n\n"

    harness.ingest_content([{"id": "track", "subtitles": "recipe.srt"}])
    assert "shots" not in harness.process_pending()
    assert to_tuples(store.get("track").video.subtitles) == [("今天教大家做红烧肉", 0, 2)]

    harness.ingest_content([{"id": "track", "subtitles": "empty.srt"}])
    harness.process_pending()
    assert to_tuples(store.get("track").video.subtitles) == EXPECTED_LINES
    assert store.get("track").video.notes == [UNUSABLE_FILE_NOTE]
