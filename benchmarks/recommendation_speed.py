"""Time `Store.recommend` in a synthetic store of 100,000 items and ten million events. No model fills the store."""

import argparse
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl

from content_models.durations import SECONDS_PER_DAY
from content_models.vectors import l2_normalize
from harness import create_work_directory
from understanding import Profile, Store
from understanding.behaviour.archive import EventArchive
from understanding.behaviour.counting import update_counts
from understanding.behaviour.event_merging import IMPRESSION_SCHEMA
from understanding.behaviour.recall_files import write_recall_index
from understanding.learning.promotion import add_models
from understanding.store import profiles, schema, vectors
from understanding.store.sql import insert_rows, split_into_chunks
from understanding.store.workspace import Workspace

ITEM_COUNT = 100_000
EVENT_COUNT = 10_000_000
USER_COUNT = 100_000
DAY_COUNT = 30
START_TIME = 1_700_006_400
TOPIC_COUNT = 200
TOPICS_PER_USER = 3
TAG_COUNT = 20_000
TAGS_PER_ITEM = 8
VECTOR_WIDTH = 384
CLICK_RATE = 0.2
WARM_UP_REQUEST_COUNT = 50
TIMED_REQUEST_COUNT = 200


def sample_zipf(rng: np.random.Generator, value_count: int, shape: int | tuple[int, ...]) -> np.ndarray:
    """Return integers below `value_count` whose frequency is inversely proportional to their value."""
    return (value_count ** rng.random(shape)).astype(int) - 1


def build_profile(number: int, tag_numbers: np.ndarray) -> Profile:
    """Return a profile of the size of a short article's. The item's topic is its number modulo `TOPIC_COUNT`."""
    path = [f"class{number % 20}", f"topic{number % TOPIC_COUNT}"]
    entity = {"text": "名称", "type": "person", "field": "body", "start": 0, "end": 2, "score": 0.9}
    return Profile(
        id=str(number),
        kind="article",
        title=f"标题{number}" * 3,
        body="正文" * 300,
        revision=1,
        state="done",
        updated_at=datetime.fromtimestamp(START_TIME + number / ITEM_COUNT * DAY_COUNT * SECONDS_PER_DAY, UTC),
        author=f"author{number % 5000}",
        category={"path": path, "path_en": path, "score": 0.9, "source": "category@1"},
        tags=[{"name": f"tag{tag}", "score": 0.5, "sources": ["text"]} for tag in set(tag_numbers.tolist())],
        entities=[entity] * 5,
    )


def write_items(workspace: Workspace, rng: np.random.Generator) -> None:
    """Store the items' profiles, dates, tags and vectors."""
    topic_vectors = rng.normal(size=(TOPIC_COUNT, VECTOR_WIDTH))
    for numbers in split_into_chunks(range(ITEM_COUNT), 10_000):
        new_profiles = [build_profile(number, sample_zipf(rng, TAG_COUNT, TAGS_PER_ITEM)) for number in numbers]
        noise = rng.normal(size=(len(numbers), VECTOR_WIDTH))
        matrix = l2_normalize(topic_vectors[np.array(numbers) % TOPIC_COUNT] + noise)
        new_vectors = [
            (profile.id, vectors.Vector("text", "synthetic", values))
            for profile, values in zip(new_profiles, matrix, strict=True)
        ]
        item_rows = [
            {"item_id": item.id, "kind": item.kind, "content": "{}", "dated_at": item.updated_at.timestamp()}
            for item in new_profiles
        ]
        tag_rows = [
            {"item_id": item.id, "facet": "tag", "value": tag.name} for item in new_profiles for tag in item.tags
        ]
        with workspace.begin_write() as db:
            profiles.save_profiles(db, new_profiles)
            insert_rows(db, schema.items, item_rows)
            insert_rows(db, schema.facets, tag_rows)
            vectors.replace_vectors(db, "text", "synthetic", [], set(), new_vectors)
    with workspace.begin_write() as db:
        vectors.set_serving_version(db, "text", "synthetic")
        workspace.database.finish_bulk_load(db)


def write_impressions(archive: EventArchive, rng: np.random.Generator) -> None:
    """Write each day's impressions. A user sees a few topics, and mostly their newest items."""
    archive.impressions_directory.mkdir(parents=True)
    user_topics = sample_zipf(rng, TOPIC_COUNT, (USER_COUNT, TOPICS_PER_USER))
    row_count = EVENT_COUNT // DAY_COUNT + 1
    for day in range(DAY_COUNT):
        users = rng.integers(USER_COUNT, size=row_count)
        newest_rank = (day + 1) * ITEM_COUNT // (DAY_COUNT * TOPIC_COUNT)
        ranks = newest_rank - 1 - sample_zipf(rng, newest_rank, row_count)
        day_start = START_TIME + day * SECONDS_PER_DAY
        columns = {
            "user": users,
            "item": ranks * TOPIC_COUNT + user_topics[users, rng.integers(TOPICS_PER_USER, size=row_count)],
            "time": day_start + np.sort(rng.random(row_count)) * SECONDS_PER_DAY,
            "click": rng.random(row_count) < CLICK_RATE,
        }
        impressions = pl.DataFrame(columns).cast({name: IMPRESSION_SCHEMA[name] for name in columns})
        day_name = datetime.fromtimestamp(day_start, UTC).date()
        impressions.write_parquet(archive.impressions_directory / f"{day_name}.parquet")


def create_store(workspace: Workspace) -> Iterator[str]:
    """Fill the store, and yield the time that building the recall index takes."""
    archive = EventArchive(workspace.settings)
    rng = np.random.default_rng(0)
    write_items(workspace, rng)
    write_impressions(archive, rng)
    update_counts(workspace, archive)
    start_cpu_s = time.process_time()
    write_recall_index(archive)
    size_mb = archive.recall_index_path.stat().st_size / 1e6
    yield f"Recall index: {time.process_time() - start_cpu_s:.0f} s of CPU, {size_mb:.0f} MB"


def time_requests(home: Path) -> str:
    """Return the times of `recommend` for users who have not been served before, after a warm-up with other users."""
    store = Store(home)
    durations_ms = []
    for user_number in range(WARM_UP_REQUEST_COUNT + TIMED_REQUEST_COUNT):
        start_times = np.array([time.perf_counter(), time.process_time()])
        model = store.recommend(str(user_number))[0].model
        durations_ms.append(1000 * (np.array([time.perf_counter(), time.process_time()]) - start_times))
    wall_ms, cpu_ms = np.percentile(durations_ms[WARM_UP_REQUEST_COUNT:], [50, 95], axis=0).T
    return (
        f"recommend with {model or 'no model'}, median / 95th percentile: {wall_ms[0]:.1f} / {wall_ms[1]:.1f} ms, "
        f"CPU {cpu_ms[0]:.1f} / {cpu_ms[1]:.1f} ms. The first call takes {durations_ms[0][1] / 1000:.1f} s of CPU."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, help="the directory for the workspace, which a later run reuses")
    parser.add_argument("--model", type=Path, help="the directory of a click model, to promote before timing")
    options = parser.parse_args()
    home = create_work_directory(options.work) / "large"
    is_new = not home.exists()
    workspace = Workspace(home)
    if is_new:
        print(*create_store(workspace), flush=True)
    if options.model:
        add_models(workspace, options.model, promote=True)
    print(time_requests(home))


if __name__ == "__main__":
    main()
