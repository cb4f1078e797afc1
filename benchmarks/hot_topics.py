"""Replay the titles of `caixin_clicks` and list the hot topics at each cut; then time the steps on 100,000 items.

The data set has no publication times, so an item's time is its first click in `train`. An old article therefore counts
as new when it is first read, and one reader's visit to an archive can make a burst.
"""

import csv
import gzip
import json
import random
import re
import time
import tracemalloc
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from pathlib import Path

from sqlalchemy import select

from harness import (
    Row,
    create_parts_parser,
    load_text_rows,
    read_gzip_jsonl,
    run_cli,
    run_parts,
    write_jsonl,
)
from understanding import Store
from understanding.knowledge.annotations import ItemAnnotations, annotate_items, extract_topic_words, save_annotations
from understanding.knowledge.clusters import update_clusters
from understanding.knowledge.fusion import update_graph
from understanding.knowledge.hot_topics import update_hot_topics
from understanding.store.schema import item_annotations
from understanding.store.sql import replace_item_rows
from understanding.store.workspace import Workspace

BEIJING = timezone(timedelta(hours=8))
EVENT_CUT = datetime(2014, 3, 8, 20, tzinfo=BEIJING)
EVENING_CUTS = [datetime(2014, 3, day, 20, tzinfo=BEIJING) for day in range(2, 21)]
CUTS = sorted([*EVENING_CUTS, EVENT_CUT.replace(hour=18), EVENT_CUT.replace(hour=22)])
EVENT_PATTERN = re.compile("马航|失联|MH370|马来西亚")
"""A title of 8 March that matches this is counted as being about flight MH370."""
CHECKED_NAMES = ("阿里", "马航")
SHUFFLE_COUNT = 50
SCALE_ITEM_COUNT = 100_000
SCALE_INTERVAL_S = 10
TITLES_PER_SCALE_ITEM = 6
SAMPLED_TITLE_COUNT = 20_000


def load_feed_rows(data_directory: Path) -> list[Row]:
    """Return the items that were clicked in `train`, with the time of the first click as `published_at`."""
    dataset_directory = data_directory / "behaviour" / "caixin_clicks"
    first_click_times: dict[int, int] = {}
    with gzip.open(dataset_directory / "train.csv.gz", "rt") as lines:
        for click in sorted(csv.DictReader(lines), key=lambda click: int(click["time"])):
            first_click_times.setdefault(int(click["item_id"]), int(click["time"]))
    return [
        row | {"published_at": datetime.fromtimestamp(first_click_times[row["id"]], BEIJING)}
        for row in read_gzip_jsonl(dataset_directory / "items.jsonl.gz")
        if row["id"] in first_click_times
    ]


def report_event(home: Path, rows: list[Row]) -> Iterator[str]:
    """Yield how well the CLI's first hot topic matches MH370, the event's tag clusters, and the checked nodes."""
    run_cli(home, "knowledge")
    store = Store(home)
    day_rows = [row for row in rows if EVENT_CUT.replace(hour=0) <= row["published_at"] <= EVENT_CUT]
    event_ids = {str(row["id"]) for row in day_rows if EVENT_PATTERN.search(row["title"])}
    for topic in map(json.loads, run_cli(home, "topics", "--kind", "hot", "--json").output.splitlines()[:1]):
        member_ids = {member.id for member in store.members(topic["id"])}
        match_count = len(member_ids & event_ids)
        yield f"First: {topic['title']}, with {len(member_ids)} items; {match_count} of the {len(event_ids)} on MH370"
    yield from report_graph(store)


def report_graph(store: Store) -> Iterator[str]:
    """Yield the tag clusters that have a tag of the event, and the nodes of `CHECKED_NAMES`."""
    for cluster in store.clusters():
        if any(map(EVENT_PATTERN.search, cluster.words)):
            yield f"Cluster: {cluster.title}, with {cluster.items} items and the tags {cluster.words}"
    for name in CHECKED_NAMES:
        node = store.entity(name)
        yield f"Node of {name}: {node.name}, {node.type}, in {node.items} items, with the aliases {node.aliases}"


def replay_feed(data_directory: Path, work_directory: Path) -> Iterator[str]:
    """Yield the hot topics at each of `CUTS`, and the number that are found once the times are shuffled."""
    rows = load_feed_rows(data_directory)
    home = work_directory / "replay"
    workspace = Workspace(home)
    store = Store(workspace)
    for cut in CUTS:
        cut_rows = [row for row in rows if row["published_at"] <= cut]
        store.run(write_jsonl(work_directory / "feed.jsonl", cut_rows))
        annotate_items(workspace)
        update_hot_topics(workspace)
        hot_topics = [f"{topic.title} ({topic.items} items, heat {topic.heat})" for topic in store.topics("hot")]
        yield f"| {cut:%d %B %H:%M} | {len(cut_rows):,} items | {'; '.join(hot_topics)} |"
        if cut == EVENT_CUT:
            yield from report_event(home, rows)
    update_graph(workspace)
    update_clusters(workspace)
    yield from report_graph(store)
    yield f"With shuffled times: {count_shuffled_topics(workspace)} hot topics in {SHUFFLE_COUNT} runs"


def count_shuffled_topics(workspace: Workspace) -> int:
    """Return the number of hot topics over `SHUFFLE_COUNT` permutations of the items' times. Each is a false one."""
    with workspace.begin_read() as db:
        rows = [row._asdict() for row in db.execute(select(item_annotations).order_by(item_annotations.c.item_id))]
    times = [row["at"] for row in rows]
    topic_count = 0
    for seed in range(SHUFFLE_COUNT):
        random.Random(seed).shuffle(times)
        shuffled_rows = [row | {"at": item_time, "serial": seed} for row, item_time in zip(rows, times, strict=True)]
        with workspace.begin_write() as db:
            replace_item_rows(db, item_annotations, shuffled_rows)
        update_hot_topics(workspace)
        topic_count += len(Store(workspace).topics("hot"))
    return topic_count


def generate_annotation_rows(data_directory: Path) -> Iterator[Row]:
    """Yield `SCALE_ITEM_COUNT` rows of `item_annotations`. Each has the words of several titles, as an article would.

    The first title is one of a few that are current at the item's time, which makes many bursts.
    """
    title_rows = load_text_rows(data_directory, "toutiao", "train")[:SAMPLED_TITLE_COUNT]
    title_words = [extract_topic_words(row["title"]) for row in title_rows]
    rng = random.Random(0)
    for index in range(SCALE_ITEM_COUNT):
        current_words = title_words[(index // 50 + rng.randrange(50)) % len(title_words)]
        other_words = [word for words in rng.sample(title_words, TITLES_PER_SCALE_ITEM - 1) for word in words]
        tags = current_words[:4] + other_words[:2]
        yield {
            "item_id": str(index),
            "stale": False,
            "at": EVENT_CUT.timestamp() + index * SCALE_INTERVAL_S,
            "words": " ".join(current_words + other_words),
            "document": json.dumps(ItemAnnotations(tags, [], [(tag, "organization") for tag in tags[:3]])),
        }


def measure_scale(data_directory: Path, work_directory: Path) -> Iterator[str]:
    """Yield the CPU time of each step on generated annotations, and the peak allocation of the hot topics."""
    workspace = Workspace(work_directory / "scale")
    with workspace.begin_write() as db:
        save_annotations(db, list(generate_annotation_rows(data_directory)), [])
    for update in (update_hot_topics, update_graph, update_clusters):
        start_time = time.process_time()
        summary = update(workspace)
        yield f"| {SCALE_ITEM_COUNT:,} items | {time.process_time() - start_time:.1f} CPU s | {summary} |"
    with workspace.begin_write() as db:
        db.execute(item_annotations.update().filter_by(item_id="0").values(serial=item_annotations.c.serial + 1))
    tracemalloc.start()
    update_hot_topics(workspace)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    yield f"Peak allocation of the hot topics: {peak_bytes / 2**20:.0f} MB"


BENCHMARKS = {"replay": replay_feed, "scale": measure_scale}


def main() -> None:
    parser = create_parts_parser(__doc__, BENCHMARKS, "a new directory for the workspaces")
    run_parts(BENCHMARKS, parser.parse_args())


if __name__ == "__main__":
    main()
