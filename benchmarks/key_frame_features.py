"""Cluster the frames of montages of `ucf101-11` clips by colour layout and by MobileNetV2 features.

A clip is one scene. The score is the Rand index: the fraction of frame pairs that are in one cluster if they are from
one clip, and in two otherwise.
"""

import time
from pathlib import Path

import numpy as np

from content_models.model_names import MOBILENET_V2
from content_models.vision.frame_clustering import cluster_frames
from content_models.vision.frame_features import SAME_SCENE_FEATURE_VARIANCE, FrameEncoder
from harness import create_parser, load_media_rows
from understanding.components.frames.stage import MAX_KEY_FRAMES, SAME_SCENE_VARIANCE, compute_layouts
from understanding.video.decoder.messages import FrameSample
from understanding.video.decoder_client import get_decoder

CLIP_COUNT = 60
MONTAGE_COUNT = 60
CLIPS_PER_MONTAGE = (1, 2, 4)


def decode_frames(path: Path) -> list[np.ndarray]:
    """Return the frames that the pipeline samples from the video at `path`."""
    return [message.picture for message in get_decoder().scan_video(path) if isinstance(message, FrameSample)]


def score_montages(clip_features: list[np.ndarray], clips_per_montage: int, target_error: float) -> str:
    """Return the mean Rand index and the mean cluster count of random montages, as a table cell."""
    rng = np.random.default_rng(0)
    scores = []
    cluster_counts = []
    for _ in range(MONTAGE_COUNT):
        montage = [clip_features[index] for index in rng.choice(len(clip_features), clips_per_montage, replace=False)]
        labels = cluster_frames(np.concatenate(montage), MAX_KEY_FRAMES, target_error)
        clip_indices = np.repeat(range(len(montage)), list(map(len, montage)))
        first, second = np.triu_indices(len(labels), 1)
        scores.append(np.mean((labels[first] == labels[second]) == (clip_indices[first] == clip_indices[second])))
        cluster_counts.append(len(set(labels)))
    return f"{np.mean(scores):.2f}, {np.mean(cluster_counts):.1f} clusters"


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--variance", type=float, nargs="+", default=[SAME_SCENE_FEATURE_VARIANCE])
    options = parser.parse_args()
    rows_by_group = {row["group"]: row for row in load_media_rows(options.data_directory, "ucf101-11", "train")}
    paths = [row["video"] for row in rows_by_group.values()]
    clips = [decode_frames(paths[index]) for index in np.random.default_rng(0).permutation(len(paths))[:CLIP_COUNT]]
    encoder = FrameEncoder(MOBILENET_V2)
    encoder.embed_frames(clips[0])
    methods = {
        "colour layout": (compute_layouts, [SAME_SCENE_VARIANCE]),
        "MobileNetV2": (encoder.embed_frames, options.variance),
    }
    print(f"| Features | Threshold | CPU time per frame | Montages of {CLIPS_PER_MONTAGE} clips |")
    for name, (compute_features, target_errors) in methods.items():
        start_time = time.process_time()
        clip_features = [compute_features(frames) for frames in clips]
        milliseconds = 1000 * (time.process_time() - start_time) / sum(map(len, clips))
        for target_error in target_errors:
            cells = [score_montages(clip_features, clip_count, target_error) for clip_count in CLIPS_PER_MONTAGE]
            print(f"| {name} | {target_error} | {milliseconds:.1f} ms | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
