"""The rules of the screen text stage, on synthetic OCR output that resembles that of real feed videos."""

from itertools import pairwise

import pytest
from hypothesis import given, strategies

from understanding.components.ocr.stage import FrameOcr, TextDetection
from understanding.components.screen_text.stage import extract_screen_text
from understanding.profile import Shot, Video, Watermark


def make_detection(text, top, left=0.15, right=0.85, height=0.05, score=0.98):
    return TextDetection(text, score, left, top, right, top + height)


def extract_from_detections(detections_by_frame, cuts=()):
    """Run `extract_screen_text` on a portrait video that has one frame per second, at 0.5 s, 1.5 s and so on."""
    duration_s = len(detections_by_frame)
    shots = [Shot(start_s=start_s, end_s=end_s) for start_s, end_s in pairwise([0, *cuts, duration_s])]
    video = Video(duration_s=duration_s, width=720, height=1280, shots=shots)
    frames = [FrameOcr(index + 0.5, detections) for index, detections in enumerate(detections_by_frame)]
    return extract_screen_text(frames, video)


def get_timed_lines(output):
    return [(line.text, line.start_s, line.end_s) for line in output.ocr.lines]


def test_misreadings_are_merged_and_brief_text_is_not_in_the_topic():
    frames = [[make_detection("第二行在下面", 0.2), make_detection("这个美女说得太逗了", 0.1)] for _ in range(10)]
    frames[4][1] = make_detection("这个美文说得太逗了", 0.1)
    for frame_index in (2, 3):
        frames[frame_index] += [make_detection("一句字幕", 0.8), make_detection("TE", 0.5, score=0.8)]
    output = extract_from_detections(frames, cuts=[3.8])
    assert output.ocr.topic == "这个美女说得太逗了 第二行在下面"
    assert get_timed_lines(output) == [("这个美女说得太逗了", 0, 10), ("第二行在下面", 0, 10), ("一句字幕", 2, 3.8)]


def test_numbered_subtitles_are_separate_captions_and_not_a_topic():
    captions = [f"Step {step} of the recipe" for step in (1, 2, 3)]
    output = extract_from_detections([[make_detection(caption, 0.8)] for caption in captions for _ in range(2)])
    assert output.captions == captions
    assert output.ocr.topic == ""


def test_a_moving_watermark_its_account_and_its_end_card_are_removed():
    top_watermark = [
        make_detection("小抖音", 0.01, left=0.02, right=0.2),
        make_detection("抖音号: abc_123", 0.06, left=0.02, right=0.35, height=0.03),
    ]
    bottom_watermark = [
        make_detection("抖音", 0.9, left=0.8, right=0.98),
        make_detection("料音号:abc_123", 0.95, left=0.65, right=0.98, height=0.03),
    ]
    end_card = [
        make_detection("来抖音 发现更多有趣创作者", 0.4),
        make_detection("抖音号: abc_123", 0.5, left=0.3, right=0.7),
    ]
    title = make_detection("夜市回来了", 0.2)
    frames = [[title, *top_watermark]] * 5 + [[title, *bottom_watermark]] * 5 + [end_card] * 3
    output = extract_from_detections(frames, cuts=[10.2])
    assert output.watermark == Watermark(platform="douyin", end_card_s=10.2)
    assert output.ocr.topic == "夜市回来了"
    assert get_timed_lines(output) == [("夜市回来了", 0, 10.2)]


def test_an_account_name_in_the_watermarks_row_is_removed_everywhere():
    detections = [
        make_detection("小红书", 0.95, left=0.86, right=0.98, height=0.03),
        make_detection("阿明航拍", 0.95, left=0.1, right=0.3, height=0.03),
        make_detection("阿明航拍", 0.7, left=0.4, right=0.6),
    ]
    output = extract_from_detections([detections] * 6)
    assert output.watermark == Watermark(platform="xiaohongshu", end_card_s=None)
    assert output.ocr.lines == []


def test_a_platform_name_in_the_content_is_not_a_watermark():
    title = make_detection("如何在抖音开店", 0.1)
    centred_name = make_detection("抖音", 0.5, left=0.4, right=0.6)
    output = extract_from_detections([[title]] * 6 + [[title, centred_name]] * 2)
    assert output.watermark is None
    assert output.ocr.topic == "如何在抖音开店"


def make_centred_line(text, score=0.99):
    half_width = 0.02 * len(text.encode()) / 3
    return make_detection(text, 0.8, left=0.5 - half_width, right=0.5 + half_width, score=score)


def extract_from_captions(texts):
    return extract_from_detections([[make_centred_line(text)] for text in texts])


@pytest.mark.parametrize("frame_count", [1, 2, 3])
@pytest.mark.parametrize(
    "captions",
    [
        ["孕妇可以喝这种茶", "孕妇不可以喝这种茶"],
        ["可以空腹喝牛奶", "不可以空腹喝牛奶"],
        ["不可以空腹喝牛奶", "可以空腹喝牛奶"],
        ["然后向左转动旋钮", "然后向右转动旋钮"],
        ["You can freeze the dough", "You can't freeze the dough"],
    ],
    ids="/".join,
)
def test_captions_that_differ_by_one_word_are_separate(captions, frame_count):
    output = extract_from_captions([caption for caption in captions for _ in range(frame_count)])
    assert get_timed_lines(output) == [(captions[0], 0, frame_count), (captions[1], frame_count, 2 * frame_count)]


def test_a_caption_that_returns_after_a_similar_one_is_a_third_line():
    captions = ["红色的线接正极", "黑色的线接正极", "红色的线接正极"]
    output = extract_from_captions([caption for caption in captions for _ in range(2)])
    assert [line.text for line in output.ocr.lines] == captions


def test_a_held_caption_that_gains_one_word_is_not_typed_text():
    captions = ["This one is safe to eat", "This one is safe to eat cooked"]
    assert extract_from_captions([caption for caption in captions for _ in range(2)]).captions == captions


def test_a_lasting_misreading_with_a_low_score_does_not_split_the_topic():
    frames = [[make_centred_line("老王家常菜开业了")]] * 6 + [[make_centred_line("老土家常菜开业了", 0.93)]] * 4
    assert get_timed_lines(extract_from_detections(frames)) == [("老王家常菜开业了", 0, 10)]


@given(strategies.sets(strategies.integers(2, 15), max_size=8), strategies.integers(1, 3))
def test_typed_text_is_one_line(prefix_lengths, held_frame_count):
    sentence = "明天早上八点我们在学校南门口集合"
    texts = [sentence[:length] for length in sorted(prefix_lengths)] + [sentence] * held_frame_count
    assert get_timed_lines(extract_from_captions(texts)) == [(sentence, 0, len(texts))]


def test_columns_are_read_from_the_right_after_a_row_above_them():
    row = make_detection("唐诗三百首", 0.05, left=0.3, right=0.7)
    left_column = make_detection("疑是地上霜", 0.2, left=0.4, right=0.48, height=0.3)
    right_column = make_detection("床前明月光", 0.3, left=0.52, right=0.6, height=0.3)
    ocr = extract_from_detections([[left_column, right_column, row]] * 3).ocr
    assert ocr.topic == "唐诗三百首 床前明月光 疑是地上霜"
    assert [line.text for line in ocr.lines] == ocr.topic.split()


@pytest.mark.parametrize("speed", [2, 5, 11])
def test_a_ticker_is_one_line_of_scene_text(speed):
    news = "本市地铁五号线今天起延长运营时间末班车推迟到零点气象台提醒明天有大风请关好门窗注意出行安全"
    offsets = range(0, len(news) - 20, speed)
    title = make_detection("女排三比零获胜", 0.1)
    frames = [[title, make_detection(news[offset : offset + 20], 0.9, left=0, right=1)] for offset in offsets]
    ocr = extract_from_detections(frames).ocr
    assert [(line.text, line.role) for line in ocr.lines] == [
        (title.text, "topic"),
        (news[: offsets[-1] + 20], "scene"),
    ]


@pytest.mark.parametrize(("blank_indices", "expected_topic"), [(range(8), "三分钟学会包饺子"), ((), "")])
def test_a_blank_opening_does_not_count_towards_the_duration_of_the_topic(blank_indices, expected_topic):
    frames = [FrameOcr(index + 0.5, []) for index in range(8)]
    frames += [FrameOcr(index + 0.5, [make_detection("三分钟学会包饺子", 0.1)]) for index in range(8, 12)]
    video = Video(duration_s=12, width=720, height=1280, shots=[Shot(start_s=0, end_s=12)])
    assert extract_screen_text(frames, video, blank_indices).ocr.topic == expected_topic
