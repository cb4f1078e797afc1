"""Train each TSN variant to tell whether a clip of `ucf101-11` plays forwards or backwards, and score it on `dev`.

Each clip is used in both directions. Its sampled frames are reversed after decoding, so the codec gives no cue, and a
method that ignores their order scores exactly 0.5.
"""

import time
from pathlib import Path
from statistics import mean

import numpy as np

from content_models.training.options import TrainingOptions
from content_models.vision.videos.model import TSN_METHODS, VideoClassifier, VideoFrames
from content_models.vision.videos.training import LabelledVideo, train_video_model
from harness import create_parser, create_work_directory, load_media_rows
from understanding.learning.tasks.videos import decode_segments
from understanding.pipeline.task import create_item

CONFIG = {"task": "video-category", "classes": [["forwards"], ["backwards"]]}


def load_videos(data_directory: Path, split: str) -> list[LabelledVideo]:
    """Return each clip of `split` forwards and backwards."""
    videos = []
    for row in load_media_rows(data_directory, "ucf101-11", split):
        video = decode_segments(create_item(video=str(row["video"])))
        videos.append(LabelledVideo(video, np.array([True, False])))
        videos.append(LabelledVideo(VideoFrames(video.frames[::-1]), np.array([False, True])))
    return videos


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--work", type=Path, help="the directory for the trained models")
    options = parser.parse_args()
    work_directory = create_work_directory(options.work)
    train_videos = load_videos(options.data_directory, "train")
    dev_videos = load_videos(options.data_directory, "dev")
    for method in TSN_METHODS:
        start_time = time.process_time()
        model = train_video_model(train_videos, [], CONFIG, TrainingOptions(method), work_directory / method)
        training_s = time.process_time() - start_time
        classifier = VideoClassifier(model)
        accuracy = mean(bool(target[classifier.predict_logits(video).argmax()]) for video, target in dev_videos)
        print(f"| {method} | {accuracy:.3f} | {training_s:.0f} s of CPU time |", flush=True)


if __name__ == "__main__":
    main()
