"""Time the behaviour models on simulated users: beside DeepCTR-Torch, on 7 million events, and when ranking."""

import contextlib
import io
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import polars as pl

from content_models.durations import SECONDS_PER_DAY
from harness import (
    SIMULATION_START_TIME,
    create_parts_parser,
    load_text_rows,
    measure_median_s,
    measure_seconds,
    run_cli,
    run_parts,
    run_training,
    write_feed,
)
from understanding import Store
from understanding.behaviour.simulation import SimulatedItem, simulate_events
from understanding.learning.readers.event_frames import read_impressions

EPOCH_COUNT = 3
EMBEDDING_SIZE = 16
LEARNING_RATE = 3e-3
PREDICTION_BATCH_SIZE = 4096
WECHAT_ITEM_COUNT = 106_444
"""The number of items in the WeChat 2021 challenge."""
WECHAT_VECTOR_WIDTH = 512


class TrainingResult(NamedTuple):
    """The training time of a click model, and its AUC on the held-out rows."""

    seconds: float
    auc: float


class PeerComparison(NamedTuple):
    """The results of DeepCTR-Torch's implementation of `method`, and of this project's."""

    method: str
    peer_result: TrainingResult
    result: TrainingResult


def compare_with_deepctr(events: pl.DataFrame, train_row_count: int, *, is_simulated: bool) -> Iterator[PeerComparison]:
    """Train DeepFM and xDeepFM on the first `train_row_count` events in both libraries, and score them on the rest.

    Both libraries get the same features, layer sizes, batch size, learning rate and epoch count.
    """
    with mock.patch("threading.Thread.start"):  # The import starts a thread that checks online for a newer version.
        from deepctr_torch import inputs, models
    import torch
    from sklearn.metrics import roc_auc_score

    from content_models.ranking.clicks.training import HIDDEN_SIZES, ClickDataset, replay_history_features
    from content_models.ranking.features import FeatureTransformer, ItemFeatures
    from content_models.ranking.objectives import compute_batch_size
    from content_models.ranking.replay import LogReplay
    from content_models.training.array_rows import predict_rows
    from content_models.training.options import TrainingOptions
    from understanding.behaviour.impressions import build_impression_log, list_item_ids

    item_ids = list_item_ids(events)
    item_features = []
    for item_id in item_ids:
        names = {"author": str(int(item_id) % 500), "category": str(int(item_id) % 20)} if is_simulated else {}
        item_features.append(ItemFeatures(item_id, names=names))
    impressions = build_impression_log(events, item_ids, ["click"])
    catalogue = FeatureTransformer.fit(item_features, 1)(item_features)
    _, history_features = replay_history_features(
        impressions, catalogue, LogReplay(impressions, catalogue, 7, False, 0)
    )
    clicks = impressions.outcomes[:, 0].astype(np.float32)
    dev_indices = np.arange(train_row_count, len(events))

    for method, peer_class, peer_options in (
        ("deepfm", models.DeepFM, {}),
        ("xdeepfm", models.xDeepFM, {"cin_layer_size": (64, 64)}),
    ):
        dataset = ClickDataset(impressions, catalogue, history_features, train_row_count, method)
        sparse_features, dense_features = dataset.get_inputs(np.arange(len(events)))
        peer_inputs = {
            f"field{index}": np.unique(column, return_inverse=True)[1] for index, column in enumerate(sparse_features.T)
        }
        peer_columns = [inputs.SparseFeat(name, codes.max() + 1, EMBEDDING_SIZE) for name, codes in peer_inputs.items()]
        peer_columns.append(inputs.DenseFeat("dense", dense_features.shape[1]))
        peer_inputs["dense"] = dense_features
        peer_model = peer_class(peer_columns, peer_columns, dnn_hidden_units=HIDDEN_SIZES, **peer_options)
        peer_model.compile(torch.optim.Adam(peer_model.parameters(), LEARNING_RATE), "binary_crossentropy")
        dataset.train_network(TrainingOptions(method, epochs=1))  # Warms up torch.

        peer_train_inputs = {name: values[:train_row_count] for name, values in peer_inputs.items()}
        with contextlib.redirect_stdout(io.StringIO()):
            peer_seconds = measure_seconds(
                peer_model.fit,
                peer_train_inputs,
                clicks[:train_row_count],
                batch_size=compute_batch_size(train_row_count),
                epochs=EPOCH_COUNT,
                verbose=0,
            )
        start_time = time.perf_counter()
        network = dataset.train_network(TrainingOptions(method, epochs=EPOCH_COUNT))
        seconds = time.perf_counter() - start_time

        peer_dev_inputs = {name: values[dev_indices] for name, values in peer_inputs.items()}
        peer_auc = roc_auc_score(clicks[dev_indices], peer_model.predict(peer_dev_inputs, PREDICTION_BATCH_SIZE))
        auc = roc_auc_score(clicks[dev_indices], predict_rows(network, dataset.get_inputs, dev_indices))
        yield PeerComparison(method, TrainingResult(peer_seconds, peer_auc), TrainingResult(seconds, auc))


def simulate_event_log(work_directory: Path, user_count: int) -> pl.DataFrame:
    """Return 250 simulated impressions for each of `user_count` users, as the training reader gives them."""
    items = [SimulatedItem(str(index), str(index % 20)) for index in range(5 * user_count // 2)]
    events = simulate_events(items, user_count, day_count=10, impressions_per_day=25, start_time=SIMULATION_START_TIME)
    events.write_parquet(work_directory / "log.parquet")
    return read_impressions(work_directory / "log.parquet")


def compare_peer_auc(data_directory: Path, work_directory: Path) -> Iterator[str]:
    """Yield DeepCTR-Torch's AUC and this project's, on KuaiRand and on simulated events."""
    train_events = read_impressions(data_directory / "behaviour" / "kuairand_feedback" / "train.csv.gz")
    dev_events = read_impressions(data_directory / "behaviour" / "kuairand_feedback" / "dev.csv.gz")
    for dataset, events, train_row_count in (
        ("kuairand_feedback", pl.concat([train_events, dev_events]), len(train_events)),
        ("simulated", simulate_event_log(work_directory, user_count=2000), 450_000),
    ):
        comparisons = compare_with_deepctr(events, train_row_count, is_simulated=dataset == "simulated")
        for method, peer_result, result in comparisons:
            label = f"{dataset}, {train_row_count:,} rows"
            yield f"| {label} | {method} | AUC {peer_result.auc:.4f} | AUC {result.auc:.4f} |"


def write_wechat_events(path: Path) -> int:
    """Write simulated events with the size and the columns of the WeChat 2021 challenge. Return their count."""
    items = [SimulatedItem(str(index), str(index % 50)) for index in range(WECHAT_ITEM_COUNT)]
    events = simulate_events(
        items, user_count=20_000, day_count=14, impressions_per_day=26, start_time=SECONDS_PER_DAY, drift=0.1
    )
    events.select(
        "read_comment",
        "like",
        "click_avatar",
        userid="user_id",
        feedid="item_id",
        date_=pl.col("time") // SECONDS_PER_DAY,
        forward="share",
        play=(pl.col("watch_s") * 1000).cast(int),
    ).write_csv(path)
    return len(events)


def write_wechat_items(directory: Path) -> None:
    """Write the challenge's item table and item vectors for the simulated items."""
    ids = np.arange(WECHAT_ITEM_COUNT)
    item_columns = {
        "feedid": ids,
        "authorid": ids % 18_800,
        "bgm_song_id": ids % 25_001,
        "videoplayseconds": 5 + ids % 56,
        "manual_tag_list": [f"{index % 50};{50 + index % 299};{400 + index % 7}" for index in ids],
    }
    pl.DataFrame(item_columns).write_csv(directory / "feed_info.csv")
    rng = np.random.default_rng(0)
    topic_vectors = rng.normal(size=(50, WECHAT_VECTOR_WIDTH))
    vectors = topic_vectors[ids % 50] + rng.normal(size=(WECHAT_ITEM_COUNT, WECHAT_VECTOR_WIDTH))
    vector_cells = pl.Series(vectors.round(3)).arr.to_list().cast(pl.List(pl.String)).list.join(" ")
    pl.DataFrame({"feedid": ids, "feed_embedding": vector_cells}).write_csv(directory / "feed_embeddings.csv")


def measure_large_log(data_directory: Path, work_directory: Path) -> Iterator[str]:
    """Time reading, feature extraction and training on a log of the WeChat 2021 challenge's size, and its ingestion."""
    events_path = work_directory / "user_action.csv"
    event_count = write_wechat_events(events_path)
    write_wechat_items(work_directory)
    home = work_directory / "large"
    result = run_training(home, "clicks", work_directory, work_directory / "uscp")
    score = result.output.splitlines()[1]
    yield f"| `train clicks` on {event_count:,} events | {result.seconds:.0f} s | {result.peak_mb:,.0f} MB | {score} |"
    result = run_cli(home, "events", events_path, "--no-train")
    yield f"| `events --no-train` on the same | {result.seconds:.0f} s | {result.peak_mb:,.0f} MB |"


def measure_ranking(data_directory: Path, work_directory: Path) -> Iterator[str]:
    """Time `understanding events` on 5,000 real titles, and then `Store.rank` for 100 users."""
    rows = load_text_rows(data_directory, "toutiao", "train")[:5000]
    home = work_directory / "ranking"
    run_cli(home, "run", write_feed(work_directory / "feed", rows))
    items = [SimulatedItem(row["id"], str(row["label"])) for row in rows]
    events_path = work_directory / "events.parquet"
    simulate_events(
        items, user_count=5000, day_count=10, impressions_per_day=24, start_time=SIMULATION_START_TIME
    ).write_parquet(events_path)
    result = run_cli(home, "events", events_path)
    yield f"| `events` on 1,200,000 events, with both trainings | {result.seconds:.0f} s | {result.peak_mb:,.0f} MB |"

    store = Store(home)
    candidate_ids = [row["id"] for row in rows[:500]]
    for warm_up_user in ("simulated-5000", "simulated-1"):
        store.rank(warm_up_user, candidate_ids)
    users = [f"simulated-{number}" for number in range(2, 102)]
    median_s = measure_median_s(lambda user: store.rank(user, candidate_ids), users)
    yield f"| `Store.rank`, 500 candidates | {1000 * median_s:.1f} ms |"


BENCHMARKS = {"peer": compare_peer_auc, "large": measure_large_log, "ranking": measure_ranking}


def main() -> None:
    parser = create_parts_parser(__doc__, BENCHMARKS, "the directory for the generated files and workspaces")
    run_parts(BENCHMARKS, parser.parse_args())


if __name__ == "__main__":
    main()
